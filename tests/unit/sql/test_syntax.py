import random

import polars as pl
import pytest
from sqlglot import exp

from transom.sql import SqlError, compile_expression, evaluate, normalized, parse

SCHEMA = {"qty": pl.Int64(), "city": pl.String(), "ts": pl.Datetime("ms"), "fine": pl.Decimal(38, 20)}
NAMES = (
    "user values offset key end date time timestamp from to order group limit left first last rows range row "
    "filter over interval select table index default if any all desc show set int text "
    "current_date count größe"
)


@pytest.mark.parametrize("name", NAMES.split())
def test_ordinary_words_are_names(name):
    frame = pl.DataFrame({name: [3]})
    texts = [name, f"{name} - 1", f"CASE WHEN {name} > 1 THEN abs({name}) ELSE {name} END"]
    result = evaluate(frame, {text: compile_expression(text, frame.schema) for text in texts})
    assert result[texts].row(0) == (3, 2, 3)


@pytest.mark.parametrize("name", ["*", "^q.*$", "a b", "a.b", "case", "value"])
def test_a_quoted_name_is_one_column_and_never_a_pattern(name):
    frame = pl.DataFrame({"qty": [1], name: [5]})
    compiled = compile_expression(f'"{name}" * "{name}" + qty', frame.schema)
    assert compiled.columns == {name, "qty"}
    assert evaluate(frame, {"x": compiled})["x"].to_list() == [26]


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("qyt > 0", "no column `qyt`", "`qty`"),
        ("Qty", "no column `Qty`", "Case matters"),
        ('city = "Oslo"', "no column `Oslo`", "single quotes"),
        ("address.city", "not a column", "path: address.city"),
        ("city > 3", "mixes string (`city`) with int (`3`)", "CAST"),
        ("city + 1", "`city` is string, but a number is needed in `city + 1`", "Declare the field"),
        ("qty AND TRUE", "bool is needed", "Compare"),
        ("ts - ts", "is timestamp", "epoch"),
        ("ts > 'noon'", "not a time", "2026-01-31"),
        ("lower(qty)", "string is needed", "CAST"),
        ("sum(qty)", "row by row", "aggregates"),
        ("lenght(city)", "row by row", "`length`"),
        ("abs(qty, 1)", "number of arguments", "abs(x)"),
        ("round(fine, qty)", "fixed number", "whole number"),
        ("fine * fine", "40 digits", "Round"),
        ("regexp_like(city, '(a')", "unclosed group", "Mend"),
        ("city LIKE city", "not a pattern", "single quotes"),
        ("city || 'a'", "not supported", "concat"),
        ("CAST(qty AS blob)", "not a type", "decimal(p,s)"),
        ("CAST(qty AS decimal)", "does not name a type", "decimal(p,s)"),
        ("CAST(qty AS timestamp)", "int cannot be cast", "Declare"),
        ("extract(eon FROM ts)", "not a part", "year"),
        ("1" * 39, "not a number that fits", "38 digits"),
        ("(" * 500 + "1" + ")" * 500, "nested", "derive"),
        ("NOT " * 2000 + "TRUE", "the expression", ""),
        ("+".join(["1"] * 600), "chains", "derive"),
        ("+".join(["1"] * 6000), "10,000", "derive"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_fix(text, message, fix):
    with pytest.raises(SqlError) as caught:
        compile_expression(text, SCHEMA)
    assert message in caught.value.message
    assert fix in caught.value.fix


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "-- nothing",
            "'open",
            "qty +",
            "qty qty",
            "qty; qty",
            "qty, qty",
            "(qty, qty)",
            "()",
            "*",
            "5m",
        ),
        *(
            "SELECT 1",
            "(SELECT 1)",
            "qty IN ()",
            "qty IN qty",
            "abs(qty,)",
            "abs(DISTINCT qty)",
            "abs(qty x)",
        ),
        *(
            "qty[0]",
            "qty & 1",
            "qty IS 3",
            "CASE END",
            "CASE WHEN TRUE THEN 1",
            "CAST(qty)",
            "?",
            "@qty",
            "1e999",
        ),
        *("abs(qty) OVER ()", "ts + INTERVAL '1' DAY", "qty BETWEEN 1", "qty BETWEEN 1 3", "abs(qty", "0x10"),
        *(
            "CASE WHEN TRUE 1 END",
            "CASE WHEN TRUE THEN 1 ELSE END",
            "qty NOT",
            "extract(year)",
            "qty IN (1",
            "1.2.3",
        ),
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(SqlError):
        compile_expression(text, SCHEMA)


@pytest.mark.parametrize(
    "name", ["first", "last", "stats", "top_k", "min_by", "collect", "lag", "If", "my_own"]
)
def test_calls_keep_their_names_and_arguments(name):
    call = parse(f"{name}(values, 2) FILTER (WHERE end > 1) OVER (ROWS 2 PRECEDING)").this.this
    assert isinstance(call, exp.Anonymous)
    assert [call.name, *(argument.name for argument in call.expressions)] == [name, "values", "2"]


def test_the_stored_form_is_fixed():
    text = "Sum(\"a\"*b) filter(where c!='It''s' /* why */) over (rows between 2 preceding and current row)"
    assert normalized(text) == (
        'SUM ( "a" * "b" ) FILTER ( WHERE "c" <> \'It\'\'s\' ) '
        "OVER ( ROWS BETWEEN 2 PRECEDING AND CURRENT ROW )"
    )
    assert normalized("extract(hour from t)::int") == 'EXTRACT ( HOUR FROM "t" ) :: INT'


@pytest.mark.parametrize(
    ("one", "other"), [("a", "A"), ("'a'", "'A'"), ("a", "'a'"), ("1", "1.0"), ("end", "END")]
)
def test_the_stored_form_tells_different_meanings_apart(one, other):
    assert normalized(one) != normalized(other)


def test_any_jumble_of_words_runs_or_is_refused_with_a_message():
    words = (
        "qty city ts fine 1 1.5 2e0 'a' NULL TRUE ( ) ( ) , + - * / % = < AND OR NOT IN IS "
        "LIKE ESCAPE BETWEEN CASE WHEN THEN ELSE END AS :: int . : DISTINCT FROM DATE INTERVAL OVER FILTER "
        "abs( round( least( coalesce( nullif( concat( substr( power( CAST( extract("
    )
    chance, frame, ran = random.Random(1), pl.DataFrame(schema=SCHEMA).clear(2), 0
    for _ in range(6000):
        text = " ".join(chance.choices(words.split(), k=chance.randint(1, 5)))
        text += ")" * (text.count("(") - text.count(")"))
        try:
            compiled = compile_expression(text, SCHEMA)
        except SqlError:
            continue
        assert evaluate(frame, {"x": compiled})["x"].dtype == compiled.dtype, text
        ran += 1
    assert ran > 100
