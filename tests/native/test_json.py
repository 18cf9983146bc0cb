"""The native parser against the Python decoder, which is the reference."""

import random

import polars as pl
import pytest

from tests.native.records import NUMBERS, TEXTS, TYPES, assert_read_alike, check_seed, natively
from tests.unit.formats.feeding import T0
from transom.native import NativeValues

pytestmark = pytest.mark.usefixtures("native")


@pytest.mark.parametrize("seed", range(25))
def test_random_records_are_read_alike(seed):
    check_seed(random.Random(seed), 250)


@pytest.mark.parametrize("kind", TYPES)
def test_every_spelling_is_read_alike_as_a_field_and_when_skipped(kind):
    spellings = [*NUMBERS, *(f'"{it}"' for it in TEXTS), "true", "false", "null", "[]", "{}"]
    values = [f'{{"ts": {T0}, "{name}": {it}}}' for it in spellings for name in ("v", "other")]
    assert_read_alike({"v": kind}, [values, values, values])


def test_it_takes_what_is_plainly_right_and_leaves_the_rest(native):
    fields = native.Fields([(["i"], "int"), (["n", "t"], "text"), (["d"], "token"), (["f"], "float")])
    values = [
        b'{"i": -9223372036854775808, "n": {"t": "\\u00e9"}, "d": 1.50, "f": 2, "more": [{"i": 1}]}',
        b'\0\0\0\0\1{"n": null, "d": "7"}',
        b'{"i": 1, "i": 2}',
        b'{"i": 1, "n": 3}',
        b'{"i": 1.0}',
        b'{"i": 1} {}',
        None,
    ]
    columns, left = native.Values(values).parse_json(fields)
    rows = list(zip(*map(pl.Series, columns), strict=True))
    assert rows == [(-(2**63), "é", "1.50", 2.0), (None, None, "7", None), *[(None,) * 4] * 5]
    assert left == [2, 3, 4, 5, 6]


def test_a_record_owes_nothing_to_the_one_before_it(native):
    fields = native.Fields([(["i"], "int"), (["n", "t"], "text")])
    before = b'{"i":1,"n":{"t":"a","x":2},"y":3}'
    expected = {
        b'{"i": null,"n":{"t":"\\u00e9","x":[{"t":"b"}]},"y":{"i":4}}': (None, "é"),
        b'{"i":5,"n":{"u":"a","x":2},"y":3}': (5, None),
        b'{"i":5,"n":null,"y":3}': (5, None),
        b'{"n":{"t":"b"},"i":5}': (5, "b"),
        b'{"i":5,"n":{"t":"b","x":2},"y":3} ': (5, "b"),
        b'{"i":5,"n":{"t":"b","x":2},"y":3,"i":6}': None,
        b'{"i":5,"n":{"t":"b","x":2,"t":"c"},"y":3}': None,
        b'{"i":5,"n":{"t":"b","x":02},"y":3}': None,
        b'{"i":5,"n":{"t":"b","x":},"y":3}': None,
        b'{"i":5,"n":{"t":"b","x":2},"y":3}}': None,
        b'{"i":5,"n":{"t":"b","x":2},"y":3': None,
        b'{"i":5,"n":{"t":"b","x":2},"y":"\xff"}': None,
        b'{"i":5,"n":{"t":"b","x":%b},"y":3}' % (b"[" * 99 + b"]" * 99): None,
    }
    for value, row in expected.items():
        columns, left = native.Values([before, value, value, before]).parse_json(fields)
        rows = list(zip(*map(pl.Series, columns), strict=True))
        assert rows == [(1, "a"), *[row or (None, None)] * 2, (1, "a")], value
        assert left == ([] if row else [1, 2]), value


def test_paths_that_lie_within_each_other_are_read_in_python():
    fields = {"whole": {"type": "string", "path": "n"}, "part": {"type": "int", "path": "n.x"}}
    assert_read_alike(fields, [[f'{{"ts": {T0}, "n": {it}}}' for it in ('{"x": 1}', '"a"')]])


def test_a_part_of_a_batch_stays_native():
    part = natively([b"a", None, b"", b"d"]).only(pl.Series([False, True, True, True])).values
    assert isinstance(part, NativeValues)
    assert (list(part), part[-1], part[1:], len(part)) == ([None, b"", b"d"], b"d", [b"", b"d"], 3)
    with pytest.raises(IndexError):
        part[3]
