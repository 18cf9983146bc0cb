import json
from datetime import datetime
from decimal import Decimal

import polars as pl
import pytest

from transom.columns import ERROR
from transom.formats import JsonEncoder

NEW_YEAR = datetime(2026, 1, 1)


def written(columns, time_format="iso"):
    frame = pl.DataFrame(columns)
    encoded = JsonEncoder(frame.schema, time_format).encode(frame.with_columns(unlisted=1))
    assert encoded[ERROR].null_count() == frame.height
    return [value.decode() for value in encoded["value"]]


def test_decimals_are_numbers_with_all_their_digits():
    digits = "123456789012345678901234567890.10000000"
    values = pl.Series([Decimal(digits), Decimal("-1e-8"), None], dtype=pl.Decimal(38, 8))
    assert written({"v": values}) == [f'{{"v":{digits}}}', '{"v":-0.00000001}', '{"v":null}']


def test_every_timestamp_follows_the_time_format():
    columns = {"at": [NEW_YEAR, None], "all": [[NEW_YEAR, None], None], "stats": [{"min": NEW_YEAR}, None]}
    nothing = '{"at":null,"all":null,"stats":null}'
    for time_format, text in (("iso", '"2026-01-01T00:00:00.000Z"'), ("epoch_ms", "1767225600000")):
        expected = f'{{"at":{text},"all":[{text},null],"stats":{{"min":{text}}}}}'
        assert written(columns, time_format) == [expected, nothing]


def test_lists_of_objects_keep_their_numbers():
    top = [[{"value": "a", "weight": Decimal("1.50")}, {"value": None, "weight": Decimal("2.00")}], []]
    assert written({"top": top}) == [
        '{"top":[{"value":"a","weight":1.50},{"value":null,"weight":2.00}]}',
        '{"top":[]}',
    ]


def test_any_text_and_any_name_read_back_the_same():
    texts = ["", '"}', "\\", "é😀\u2028", "".join(map(chr, range(128))), None]
    names = ['a"b', "^.*$", "*", "0"]
    rows = written(dict.fromkeys(names, texts))
    assert list(map(json.loads, rows)) == [dict.fromkeys(names, text) for text in texts]


def test_floats_read_back_the_same_and_those_that_json_lacks_are_null():
    rows = written({"v": [0.1, 1e300, 5e-324, 2.0, float("nan"), float("-inf")]})
    assert [json.loads(row)["v"] for row in rows] == [0.1, 1e300, 5e-324, 2.0, None, None]


def test_a_row_with_no_columns_is_an_empty_object():
    assert JsonEncoder({}).encode(pl.DataFrame({"other": [1, 2]}))["value"].to_list() == [b"{}", b"{}"]


def test_a_time_that_cannot_be_printed_fails_its_row_alone():
    frame = pl.DataFrame({"at": pl.Series([0, 2**62]).cast(pl.Datetime("ms"))})
    good, bad = JsonEncoder(frame.schema).encode(frame).rows()
    assert good == (b'{"at":"1970-01-01T00:00:00.000Z"}', None)
    assert bad[0] is None
    assert "epoch_ms" in bad[1]


@pytest.mark.parametrize("time_ms", [0, None, 2**62])
@pytest.mark.parametrize("last_ms", ["same", 1, None])
def test_many_rows_with_one_time_are_written_as_few_are(time_ms, last_ms):
    times_ms = [time_ms] * 5999 + [time_ms if last_ms == "same" else last_ms]
    rows = pl.DataFrame({"at": pl.Series(times_ms, dtype=pl.Int64).cast(pl.Datetime("ms"))})
    encoder = JsonEncoder(rows.schema)
    assert encoder.encode(rows).equals(pl.concat(map(encoder.encode, rows.iter_slices(3000))))


@pytest.mark.parametrize("last", [None, "", '"', "\\", "/", "\x7f", "é\u2028😀", *map(chr, range(0x21))])
def test_many_rows_of_text_are_written_as_few_are(last):
    rows = pl.DataFrame({"a": ["plain"] * 5999 + [last], "n": 1, "b": "{}"})
    encoder = JsonEncoder(rows.schema)
    encoded = encoder.encode(rows)
    assert encoded["value"][0] == b'{"a":"plain","n":1,"b":"{}"}'
    assert encoded.tail(1).equals(encoder.encode(rows.tail(1)))
