from datetime import datetime
from decimal import Decimal

import pytest

from tests.unit.formats.feeding import T0, decode
from transom.columns import ERROR, REASON


def both_ways(kind, token):
    """The outcome alone, and in a feed that always spells the value so."""
    value = f'{{"v": {token}}}'
    return [decode([value] * count, {"v": kind}).select("v", REASON, ERROR).row(-1) for count in (1, 500)]


@pytest.mark.parametrize(
    ("kind", "token", "expected"),
    [
        ("int", "12", 12),
        ("int", '"12"', 12),
        ("int", "12.0", 12),
        ("int", "1.2e1", 12),
        ("int", "9007199254740993.0", 9007199254740993),
        ("int", "-9223372036854775808", -(2**63)),
        ("int", '""', None),
        ("int", "NaN", None),
        ("float", "1", 1.0),
        ("float", '"0.1"', 0.1),
        ("float", "1e999", None),
        ("float", "-Infinity", None),
        ("float", '"NaN"', None),
        ("bool", "true", True),
        ("bool", '"false"', False),
        ("bool", '""', None),
        ("string", '""', ""),
        ("string", '"null"', "null"),
        ("string", "1.50", "1.50"),
        ("string", "123456789012345678901234567890", "123456789012345678901234567890"),
        ("string", r'"\ud83d\ude00\""', '😀"'),
        ("string", "NaN", None),
        ("decimal(9,2)", "0.1", Decimal("0.10")),
        ("decimal(9,2)", '"1.500"', Decimal("1.50")),
        ("decimal(9,2)", "15e-2", Decimal("0.15")),
        ("decimal(9,2)", "null", None),
        ("decimal(2,2)", "-0.99", Decimal("-0.99")),
        ("decimal(38,8)", "9" * 30 + ".12345678", Decimal("9" * 30 + ".12345678")),
        ("timestamp", '"2026-01-01T01:00:00+01:00"', datetime(2026, 1, 1)),
        ("timestamp", str(T0 + 1), datetime(2026, 1, 1, 0, 0, 0, 1000)),
    ],
)
def test_lossless_spellings_convert(kind, token, expected):
    assert both_ways(kind, token) == [(expected, None, None)] * 2


@pytest.mark.parametrize(
    ("kind", "token", "cause"),
    [
        ("int", "1.5", "1.5 has a fraction"),
        ("int", "1.00000000000000000001", "has a fraction"),
        ("int", "true", "true is not a number"),
        ("int", "9223372036854775808", "does not fit in 64 bits"),
        ("int", "9" * 5000, "999... does not fit"),
        ("int", "1e999999999", "does not fit"),
        ("int", "1e" + "9" * 30, "exponent"),
        ("int", '"1_000"', '"1_000" is not a number'),
        ("float", '"1,5"', "has a comma"),
        ("float", "[1]", "an array is not a single value"),
        ("bool", "1", "1 is not true or false"),
        ("string", '{"a": 1}', "an object is not a single value"),
        ("string", r'"\ud83d"', "half of a surrogate pair"),
        ("decimal(9,2)", "1.005", "1.005 has over 2 digits after the point"),
        ("decimal(9,2)", "10000000", "over 7 digits before the point"),
        ("decimal(9,2)", "1e-999999999", "after the point"),
        ("timestamp", '"soon"', "neither ISO 8601 nor a number"),
    ],
    ids=lambda value: value[:24],
)
def test_lossy_spellings_are_bad_fields_that_name_the_field_and_the_cause(kind, token, cause):
    alone, in_a_feed = both_ways(kind, token)
    assert alone == in_a_feed
    assert alone[1] == "bad_field"
    assert alone[2].startswith(f"field `v` ({kind}): ")
    assert cause in alone[2]
    assert len(alone[2].encode()) < 250


def test_negative_zero_is_zero():
    frame = decode(['{"v": -0.0}', '{"v": -0}', '{"v": "-0.0"}'], {"v": "float"})
    assert list(map(str, frame["v"])) == ["0.0"] * 3


def test_a_path_that_leads_nowhere_is_null():
    values = ['{"a": {"b": "x"}, "a.b": "y"}', '{"a": {}}', '{"a": null}', '{"a": 1}', '{"a": [{"b": "x"}]}']
    frame = decode(values, {"nested": {"type": "string", "path": "a.b"}, "a.b": "string"})
    assert frame.select("nested", "a.b", REASON).rows() == [("x", "y", None)] + [(None, None, None)] * 4


def test_one_value_can_be_read_as_several_types():
    fields = {name: {"type": name, "path": "v"} for name in ("string", "int", "float")}
    assert decode(['{"v": 2.0}'], fields).select(*fields).rows() == [("2.0", 2, 2.0)]


def test_a_path_may_be_both_a_field_and_the_way_to_one():
    frame = decode(['{"a": 1}', '{"a": {"b": 2}}'], {"a": "int", "b": {"type": "int", "path": "a.b"}})
    assert frame["a"][0] == 1
    assert frame[REASON].to_list() == [None, "bad_field"]


def test_a_name_that_json_must_escape_is_found():
    assert decode([r'{"say \"hi\"": 1}'], {'say "hi"': "int"})['say "hi"'].to_list() == [1]
