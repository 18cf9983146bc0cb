import re
from pathlib import Path

import polars as pl
import pytest

from tests.unit.aggregates.records import SCHEMA, each, rows_of, value
from transom.aggregates import Algebra
from transom.aggregates.calls import split_calls, text_of
from transom.aggregates.catalog import FUNCTIONS, is_aggregate
from transom.columns import ERROR, OFFSET
from transom.errors import SettingsError
from transom.sql import evaluate, parse


def problems(entries, **options):
    with pytest.raises(SettingsError) as raised:
        Algebra(entries, SCHEMA, **options)
    return raised.value.problems


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("i", "`i` is outside any aggregate", "last(i)"),
        ("sum(i) + f", "`f` is outside any aggregate", "group_by"),
        ("sum(max(i))", "max is inside sum", "second pipeline"),
        ("sum(i) FILTER (WHERE count(*) > 1)", "count is inside sum", "having"),
        ("sum(i) OVER ()", "OVER needs a window", "type: over"),
        ("lag(i, 1)", "lag needs a window", "type: over"),
        ("summ(i)", "no function `summ`", "Did you mean `sum`?"),
        ("sum(nope)", "no column `nope`", "columns here"),
        ("sum(s)", "`s` is string", "CAST"),
        ("avg(t)", "`t` is timestamp, at character 5", "extract(epoch FROM t)"),
        ("sum(*)", "does not take *", "sum(x)"),
        ("avg(DISTINCT i)", "does not take DISTINCT", "avg(x)"),
        ("sum(DISTINCT s)", "`s` is string", "CAST"),
        ("collect(DISTINCT s, 3)", "takes one value", "collect(DISTINCT x)"),
        ("1 + count_if(i)", "needs a condition, not `i`, at character 14", "Compare"),
        ("count_if(*)", "not supported", ""),
        ("bool_and(s)", "needs a condition", "Compare"),
        ("1 + corr(i)", "takes 2 arguments, not 1, at character 5", "corr(x, y)"),
        ("histogram(i)", "1 to 100 bounds", "histogram(x, 10, 50, 100)"),
        (f"histogram(i, {', '.join(map(str, range(101)))})", "1 to 100 bounds", "histogram(x,"),
        ("histogram(i, 5, 5.0)", "`5.0` is not above the number before it, at character 17", "least first"),
        ("histogram(i, f)", "plain number", "histogram(x,"),
        ("histogram(i, 1e999)", "not a number that fits", "38 digits"),
        (
            "1 + upper(sum(i))",
            "string is needed in `upper(sum(i))`, at character 11",
            "CAST(sum(i) AS string)",
        ),
        ("count()", "takes 1 argument, not 0", "count(*)"),
        ("count(DISTINCT i, s)", "takes one value", "count(DISTINCT x)"),
        ("min(i, f)", "takes 1 argument, not 2", "least"),
        ("min(NULL)", "always NULL", "min(x)"),
        ("NULL", "always NULL", "CAST"),
        ("percentile(i, 95)", "from 0 to 1", "0.95"),
        ("percentile(i, f)", "from 0 to 1", "0.95"),
        ("percentile(i, 1e)", "from 0 to 1", "0.95"),
        ("top_k(s, 0)", "whole number", "top_k(x, 10)"),
        ("top_k(s, 1.5)", "whole number", "top_k(x, 10)"),
        ("top_k(s, " + "9" * 5000 + ")", "whole number", "top_k(x, 10)"),
        ("collect(s, '3')", "whole number", "collect(x, 100)"),
        ("collect(s ORDER BY i)", "not supported", ""),
        ("sum(i) FILTER (WHERE i)", "needs a condition", "Compare"),
        ("abs(sum(i)) FILTER (WHERE b)", "FILTER", ""),
        ("collect(i) + 1", "list", ""),
        ("sum(i", "cannot read", ""),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_fix(text, message, fix):
    [problem] = problems({"x": text})
    assert problem.path == ("aggregates", "x")
    assert message in problem.message
    assert fix in problem.fix


def test_all_mistakes_come_at_once_in_the_order_of_the_config():
    assert [problem.path[1] for problem in problems({"z": "i", "ok": "sum(i)", "a": "f"})] == ["z", "a"]


def test_bounded_state_refuses_what_grows_with_the_input():
    growing = ["count(DISTINCT s)", "median(i)", "percentile(i, 0.5)", "collect(i)", "collect(i, 2)"]
    growing += ["sum(DISTINCT i)", "collect(DISTINCT i)"]
    entries = {text: text for text in [*growing, "approx_count_distinct(s)", "top_k(s, 3)", "stats(i)"]}
    assert [problem.path[1] for problem in problems(entries, bounded=True)] == growing


def test_calls_share_their_arguments_and_state():
    algebra = Algebra({"a": "sum(i)", "b": 'SUM( "i" ) / count(i)', "c": "avg(i)"}, SCHEMA)
    assert list(algebra.arguments) == ["#a:0:0"]
    assert list(algebra.state_schema) == ["#a:0:sum", "#a:0:count"]
    assert not algebra.needs_position


def test_calls_that_differ_only_in_a_literal_s_case_share_nothing():
    text = "count(*) FILTER (WHERE s = 'a') * 10 + count(*) FILTER (WHERE s = 'A')"
    assert value(text, each("s", "a", "A", "A")) == 12


@pytest.mark.parametrize("order", [1, -1])
def test_stored_columns_never_change_whatever_the_order_of_entries(order):
    entries = {
        "a": "CASE WHEN count(*) > 0 THEN sum(i) ELSE sum(w) END",
        "b": "stats(i)",
        "c": "variance(f)",
        "d": "last(s)",
        "e": "top_k(s, 2, f)",
        "f": "approx_percentile(i, 0.5) + approx_count_distinct(s) + median(i)",
        "g": "collect(b)",
        "h": "histogram(i, 1)",
        "i": "corr(i, f)",
    }
    whole, position = pl.Decimal(38, 0), {"source": pl.Int32, "offset": pl.Int64}
    assert dict(Algebra(dict(list(entries.items())[::order]), SCHEMA).state_schema) == {
        "#a:0:count": pl.Int64,
        "#a:1:sum": whole,
        "#a:1:count": pl.Int64,
        "#a:2:sum_high": whole,
        "#a:2:sum_low": whole,
        "#a:2:count": pl.Int64,
        "#b:0:min": pl.Int64,
        "#b:0:max": pl.Int64,
        "#c:0:n": pl.Int64,
        "#c:0:anchor": pl.Float64,
        "#c:0:mean": pl.Float64,
        "#c:0:squares": pl.Float64,
        "#d:0:pick": pl.Struct({"by": pl.Int64, **position, "value": pl.String}),
        "#e:0:items": pl.List(pl.Struct({"value": pl.String, "sum": pl.Float64})),
        "#f:0:items": pl.List(pl.Struct({"bucket": pl.Int32, "count": pl.Int64})),
        "#f:1:hashes": pl.List(pl.UInt64),
        "#f:1:registers": pl.Binary,
        "#f:2:items": pl.List(pl.Struct({"value": pl.Int64, "count": pl.Int64})),
        "#g:0:items": pl.List(pl.Struct({"time": pl.Int64, **position, "value": pl.Boolean})),
        "#h:0:up_to_0": pl.Int64,
        "#h:0:up_to_1": pl.Int64,
        "#i:0:n": pl.Int64,
        **{f"#i:0:{field}_{side}": pl.Float64 for side in "xy" for field in ("anchor", "mean", "squares")},
        "#i:0:products": pl.Float64,
    }


def test_names_that_look_like_patterns_are_only_names():
    algebra = Algebra({"*": 'sum("^.*$")', "^.*$": "count(*) + 1"}, {"^.*$": pl.Int64()})
    rows = evaluate(pl.DataFrame({"^.*$": [4, 5], "other": [1, 1]}), algebra.arguments)
    assert algebra.finish(algebra.fold(rows, [])).to_dicts() == [{"*": 9, "^.*$": 3, ERROR: None}]


def test_extra_aggregations_come_beside_the_state_and_groups_can_keep_their_order():
    algebra = Algebra({"x": "collect(i)"}, SCHEMA)
    rows = rows_of(algebra, [{"g": group, "i": 1} for group in (5, 2, 5, None)])
    folded = algebra.fold(rows, ["g"], [pl.col(OFFSET).max()])
    assert algebra.finish(folded).drop(ERROR).rows() == [(5, 2, [1, 1]), (2, 1, [1]), (None, 3, [1])]


@pytest.mark.parametrize(("entries", "rest"), [({}, ()), ({"x": "7"}, (7,))])
def test_entries_without_state_still_give_a_row_for_each_group(entries, rest):
    algebra = Algebra(entries, SCHEMA)
    folded = algebra.fold(rows_of(algebra, each("g", 1, 1, 2)), ["g"])
    assert algebra.finish(algebra.scan(folded, [])).drop(ERROR).rows() == [(1, *rest), (2, *rest)]


def test_an_expression_splits_into_its_calls_which_build_an_algebra_of_their_own():
    rest, calls = split_calls(
        parse("max(i) FILTER (WHERE b) - abs(min(i))"), lambda node: is_aggregate(node, {}), "c"
    )
    assert text_of(rest) == "c0 - abs(c1)"
    algebra = Algebra(calls, SCHEMA)
    rows = rows_of(algebra, [{"i": 9}, {"i": 3, "b": True}, {"i": -1}])
    assert algebra.finish(algebra.fold(rows, [])).to_dicts() == [{"c0": 3, "c1": -1, ERROR: None}]


def test_the_manuals_table_has_every_aggregate_and_no_other():
    manual = (Path(__file__).parents[3] / "docs/aggregates.md").read_text()
    table = manual.partition("## Reference")[2].partition("###")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)\(", first_cells)) == set(FUNCTIONS)
    with_distinct = {name for name, function in FUNCTIONS.items() if "DISTINCT" in function.usage}
    assert set(re.findall(r"`(\w+)\(DISTINCT", first_cells)) == with_distinct
