from datetime import datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from xxhash import xxh3_64_intdigest

from tests.unit.aggregates.records import SCHEMA, each, rows_of, value
from transom.aggregates import Algebra
from transom.sql import evaluate
from transom.state.blocks import decode_block, encode_block


def fold(algebra, frame, by=()):
    return algebra.fold(evaluate(frame, algebra.arguments), by)


def in_pieces(algebra, frame, size):
    blocks = [encode_block(fold(algebra, piece)) for piece in frame.iter_slices(size)]
    return algebra.merge(pl.concat(decode_block(block) for block in reversed(blocks)), [])


@pytest.mark.parametrize(("distinct", "groups"), [(2_049, 40), (12_000, 30), (45_000, 30)])
def test_distinct_counts_have_a_standard_error_within_one_percent(distinct, groups):
    algebra = Algebra({"x": "approx_count_distinct(i)"}, SCHEMA)
    frame = pl.select(i=pl.int_range(distinct * groups)).with_columns(g=pl.col("i") // distinct)
    errors = algebra.finish(fold(algebra, frame, ["g"]))["x"].to_numpy() / distinct - 1
    assert np.sqrt(np.mean(errors**2)) < 0.01
    assert abs(errors.mean()) < 0.004


def test_small_groups_are_counted_exactly_beside_large_ones_whose_state_is_bounded():
    algebra = Algebra({"x": "approx_count_distinct(s)"}, SCHEMA)
    sizes = [3, 30_000, 2_048, 5_000, 1]
    frame = pl.concat(pl.select(s=pl.int_range(size).cast(pl.String), g=at) for at, size in enumerate(sizes))
    state = fold(algebra, frame, ["g"]).sort("g")
    counts = algebra.finish(state)["x"].to_list()
    assert counts[::2] == [3, 2_048, 1]
    assert counts[1::2] == pytest.approx([30_000, 5_000], rel=0.03)
    assert len(encode_block(state[1])) < 17_000


@pytest.mark.parametrize("size", [700, 3_000])
def test_sketches_give_the_same_answer_for_any_batching(size):
    algebra = Algebra({"n": "approx_count_distinct(f)", "p": "approx_percentile(f, 0.9)"}, SCHEMA)
    frame = pl.DataFrame({"f": np.random.default_rng(1).normal(size=10_000).round(4)})
    assert (
        algebra.finish(in_pieces(algebra, frame, size)).rows() == algebra.finish(fold(algebra, frame)).rows()
    )


def test_percentiles_are_within_one_percent_for_either_sign_and_any_size():
    fractions = [0, 0.001, 0.1, 0.3, 0.5, 0.7, 0.95, 0.999, 1]
    algebra = Algebra({str(p): f"approx_percentile(f, {p})" for p in fractions}, SCHEMA)
    chance = np.random.default_rng(2)
    ends = [-1.7976931348623157e308, 1.7976931348623157e308, 1e-300]
    for numbers in (
        chance.lognormal(0, 3, 5_000),
        -chance.pareto(1, 5_000),
        np.concatenate(
            [-np.exp(chance.uniform(-600, 600, 2_000)), np.zeros(999), chance.uniform(1, 9, 1_999), ends]
        ),
    ):
        found = algebra.finish(fold(algebra, pl.DataFrame({"f": numbers}))).row(0)[:-1]
        assert found == pytest.approx(np.quantile(numbers, fractions), rel=0.01, abs=0)


def test_a_percentile_sketch_grows_with_the_range_and_not_with_the_records():
    algebra = Algebra({"x": "approx_percentile(i, 0.5)"}, SCHEMA)
    assert fold(algebra, pl.select(i=pl.int_range(10_000, 100_000)))["#x:0:items"].list.len().item() <= 118


def test_an_approximate_percentile_of_one_value_is_that_value():
    assert value("approx_percentile(i, 0.5)", each("i", 42, 42)) == 42.0


def test_a_bounded_top_k_keeps_its_heaviest_candidates():
    algebra = Algebra({"x": "top_k(i, 2)"}, SCHEMA, bounded=True)
    frame = pl.DataFrame({"i": [number for at in range(3_000) for number in (at, 9_000 + (at % 3 == 0))]})
    state = in_pieces(algebra, frame, 2_500)
    assert state["#x:0:items"].list.len().item() == 1_000
    assert algebra.finish(state)["x"].to_list() == [
        [{"value": 9_000, "weight": 2_000}, {"value": 9_001, "weight": 1_000}]
    ]


def test_collect_keeps_no_more_than_its_limit():
    algebra = Algebra({"x": "collect(i, 3)"}, SCHEMA)
    state = algebra.fold(rows_of(algebra, each("i", *range(50))), [])
    assert algebra.merge(pl.concat([state, state]), [])["#x:0:items"].list.len().item() == 3


def test_the_hashes_that_are_stored_never_change():
    algebra = Algebra({name: f"approx_count_distinct({name})" for name in "ifbtsd"}, SCHEMA)
    record = {"i": 0, "f": -0.0, "b": False, "t": datetime(1970, 1, 1), "s": "125", "d": Decimal("1.25")}
    state = algebra.lift(rows_of(algebra, [record]))
    splitmix_of_zero = 0xE220A8397B1DCDAF
    expected = [splitmix_of_zero] * 4 + [xxh3_64_intdigest(b"125")] * 2
    assert [state[f"#{name}:0:hashes"][0][0] for name in "ifbtsd"] == expected
