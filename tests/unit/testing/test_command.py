import logging
import sys
from pathlib import Path

import pytest

from transom.cli.main import main

PIPELINE = """\
pipeline:
  input: {topics: [in], time: {field: t, unit: s}, fields: {v: "decimal(20,2)", s: string}}
  window: {type: tumbling, size: 10s}
  watermark: {delay: 0}
  aggregates: {total: sum(v), mean: avg(v), word: last(s), all: stats(v), seen: collect(v)}
  output: {topic: out}
"""
HEAD = PIPELINE + "steps:\n"  # the first step is on line 8
TWO_ROWS = HEAD + (
    "  - send: [{key: 007, value: {t: 1, v: 0.10, s: '1'}}, {key: b, value: {t: 1, v: 0x10}}]\n"
    "  - finish: true\n"
)
WHEEL = HEAD.replace("tumbling, size: 10s", "wheel").replace(", seen: collect(v)", "")
WHEEL = WHEEL.replace("output: {topic: out}", "where: v > 0")


@pytest.fixture
def transom_test(tmp_path, monkeypatch, capsys):
    """Gives the exit code and all that was printed."""
    monkeypatch.chdir(tmp_path)
    level = logging.getLogger("transom").level

    def run(text, *others):
        Path("t.yaml").write_text(text)
        monkeypatch.setattr(sys, "argv", ["transom", "test", "t.yaml", *others])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    yield run
    logging.getLogger("transom").setLevel(level)


@pytest.mark.parametrize(
    "rows",
    [
        "{}, {key: '007'}",  # the first would take the only row that the second fits
        "{}, {key: b}",
        "{key: 007, total: 0.1, mean: 0.1000000001, word: '1'}, {total: 16, word: null, seen: [16.0]}",
        "{window_end: 10000, all: {max: 16}}, {window_end: '1970-01-01T01:00:10+01:00'}",
    ],
)
def test_rows_match_by_the_columns_listed(transom_test, rows):
    assert transom_test(f"{TWO_ROWS}  - expect: [{rows}]") == (0, "ok      t.yaml:1\n1 passed, 0 failed\n")


@pytest.mark.parametrize(
    "rows",
    [
        "",
        "{key: b}",
        "{key: b}, {key: b}",
        "{}, {}, {}",
        "{}, {key: 7}",
        "{}, {total: 0.1000000000000000001}",
        "{}, {mean: 0.10001}",
        "{}, {total: null}",
        "{}, {all: {count: true}}",
        "{}, {seen: []}",
        "{}, {window_end: 10001}",
    ],
)
def test_rows_that_differ_fail(transom_test, rows):
    code, printed = transom_test(f"{TWO_ROWS}  - expect: [{rows}]")
    assert code == 1
    assert "t.yaml:10: step 3, expect" in printed


def test_a_failure_shows_what_is_missing_and_unexpected_and_later_tests_still_run(transom_test):
    first = f"name: sums\n{TWO_ROWS}  - expect: [{{key: b, total: 1.50}}, {{key: '007'}}]\n"
    code, printed = transom_test(f"{first}---\nname: quiet\n{HEAD}  - expect: []")
    lines = printed.splitlines()
    assert code == 1
    assert lines[:5] == [
        "FAILED  sums",
        "  t.yaml:11: step 3, expect",
        "    missing:",
        '      {"key":"b","total":1.50}',
        "    unexpected:",
    ]
    assert '"key":"b","total":16.00' in lines[5]
    assert lines[6:] == ["ok      quiet", "1 passed, 1 failed"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (HEAD + "  - send: [{key: a, value: {}}]\n  - expect: [{}]", "dead letters:\n      bad_time: "),
        (HEAD + "  - send: [{key: a, value: {t: 1}}]\n  - expect: [{}]", "status: "),
        (
            HEAD + "  - send: [{raw: x}, {raw: x}]\n  - expect_dead_letters: [decode]",
            "unexpected:\n      decode",
        ),
        (HEAD + "  - expect_dead_letters: [late]", "missing:\n      late"),
        (PIPELINE + "  dead_letters: {stop_on_error: true}\nsteps: [send: [raw: x], expect: []]", "Halted"),
        (WHEEL + "  - {query: {}, answer: {values: {total: 1}}}", "answered: "),
        (WHEEL + "  - {query: {lats: 1m}, answer: {exact: true}}", "the query is refused"),
    ],
    ids=range(7),
)
def test_a_failure_shows_its_cause(transom_test, text, shown):
    code, printed = transom_test(text)
    assert code == 1
    assert shown in printed


MISTAKES = [
    ("# nothing\n", 1, "holds no test"),
    ("- a\n", 1, "must be a mapping"),
    ("pipelines: {}\n", 1, "a config, not a test"),
    (PIPELINE, 1, "steps: this is required"),
    ("steps: [expect: []]\n", 1, "needs one pipeline"),
    ("config: gone.yaml\nsteps: [expect: []]\n", 1, "there is no file gone.yaml"),
    (HEAD.replace("10s", "10") + "  - expect: []", 3, "window.size"),
    (HEAD + "  - expect: []\npartitons: 2", 9, "did you mean `partitions`?"),
    (HEAD + "  - expect: []\npartitions: 100000", 9, "at most 1000"),
    (HEAD + "  - expect: []\nclock: noon", 9, "not a time"),
    (HEAD + "  - finish: true", 7, "checks nothing"),
    (HEAD + "  - expcet: []", 8, "did you mean `expect`?"),
    (HEAD + "  - expect:", 8, "has no value"),
    (HEAD + "  - finish", 8, "must be a mapping"),
    (HEAD + "  - finish: false", 8, "can only be true"),
    (HEAD + "  - restart: true", 8, "lose_disk"),
    (HEAD + "  - watermark: 999999999999999", 8, "outside the years"),
    (HEAD + "  - wait: 5", 8, "unit"),
    (HEAD + "  - wait: 5s\n    expect: []", 8, "a step does one thing"),
    (HEAD + "  - expect: [{}]\n    expect: []", 9, "already given on line 8"),
    (HEAD + "  - expect:\n    - {totl: null}", 9, "did you mean `total`?"),
    (HEAD + "  - expect: [{all: {cout: 1}}]", 8, "did you mean `count`?"),
    (HEAD + "  - expect: [{window_end: soon}]", 8, "not a time"),
    (HEAD + "  - expect_dead_letters: [lat]", 8, "did you mean `late`?"),
    (HEAD + "  - send:\n    - {kye: a, value: {}}", 9, "did you mean `key`?"),
    (HEAD + "  - send: [{key: a}]", 8, "either `value` or `raw`"),
    (HEAD + "  - send: [{raw: {t: 1}}]", 8, "put quotes around"),
    (HEAD + "  - send: [{value: {}, partition: 1}]", 8, "there is no partition 1"),
    (HEAD + "  - send: [{value: {}, topic: out}]", 8, "does not read `out`"),
    (HEAD + '  - send: [{value: "\\ud800"}]', 1, "not valid Unicode"),
    (HEAD + "  - {query: {}, answer: {exact: true}}", 8, "only a wheel"),
    (WHEEL + "  - expect: []", 8, "writes no rows"),
    (WHEEL + "  - query: {key: a}", 8, "go together"),
    (WHEEL + "  - {query: {}, answer: {values: {}}}", 8, "checks nothing"),
    (WHEEL + "  - {query: {}, answer: {values: {sum: null}}}", 8, "no such column"),
]


@pytest.mark.parametrize(("text", "line", "message"), MISTAKES, ids=[it[2] for it in MISTAKES])
def test_a_mistake_is_refused_with_its_line(transom_test, text, line, message):
    code, printed = transom_test(text)
    assert code == 2
    assert printed.startswith(f"t.yaml:{line}: ")
    assert message in printed


def test_no_test_runs_while_any_file_has_a_mistake(transom_test):
    code, printed = transom_test(HEAD + "  - expect: []", "gone.yaml")
    assert code == 2
    assert printed.startswith("gone.yaml: cannot be read")


def test_a_production_config_with_avro_and_secrets_is_tested_as_it_is(transom_test):
    Path("real.yaml").write_text("""
kafka: {bootstrap_servers: "${UNSET_BROKERS}", create_topics: false}
schema_registry: {url: "${UNSET_REGISTRY}"}
pipelines:
  calls: &calls
    input: {topics: [in], format: avro, start: "2999-01-01T00:00:00Z"}
    window: {type: count, size: 2}
    aggregates: {n: count(*)}
    output: {topic: out, format: avro}
  other: {<<: *calls, output: {topic: other}}
""")
    steps = "steps: [send: [{key: a, value: {}}, {key: a, value: {}}], expect: [n: 2]]"
    assert transom_test(f"config: real.yaml\npipeline: calls\n{steps}")[0] == 0
    code, printed = transom_test(f"config: real.yaml\n{steps}")
    assert code == 2
    assert "one of: calls, other" in printed
