import pytest

from tests.unit.config.configs import pipeline
from transom.plan import deployment_from, plan_from


class Tally:
    result_type = "int"

    def start(self):
        return 0

    def add(self, state, value):
        return state + 1

    def merge(self, left, right):
        return left + right

    def result(self, state):
        return state


def changed(**changes):
    before, after = plan_from(pipeline()).fingerprint, plan_from(pipeline(**changes)).fingerprint
    return sorted({setting for setting, _ in before.items() ^ after.items()})


def test_the_stored_text_never_changes():
    settings = pipeline(
        {"price": "decimal(12, 2)", "city": {"type": "string", "path": "a.city"}},
        input={"topics": ["b", "a"], "time": {"field": "ts", "unit": "s"}, "partitioned_by_key": False},
        derive={"twice": "price*2"},
        group_by=["key", "city"],
        window={"type": "tumbling", "size": "1 week", "offset": "-90m", "timezone": "Europe/Oslo"},
        late={"policy": "fire_per_message", "when": "behind_watermark"},
        aggregates={"n": "tally(twice) filter (where city != 'x')"},
        top={"n": 3, "by": "n"},
    )
    target = "tests.unit.plan.test_fingerprint:Tally"
    deployment = deployment_from(
        {"functions": {"Tally": target, "unused": target}, "pipelines": {"p": settings}}
    )
    assert deployment.pick("p").fingerprint == {
        "aggregates.n": """TALLY ( "twice" ) FILTER ( WHERE "city" <> 'x' )""",
        "derive.twice": '"price" * 2',
        "functions.tally": target,
        "group_by": '["key", "city"]',
        "input.fields.city": "string at a.city",
        "input.fields.price": "decimal(12,2)",
        "input.partitioned_by_key": "false",
        "input.time.field": "ts",
        "input.time.unit": "s",
        "input.topics": '["a", "b"]',
        "late.policy": "fire_per_message",
        "late.when": "behind_watermark",
        "top.by": "n",
        "top.n": "3",
        "window.offset": "-1h30m",
        "window.size": "1w",
        "window.timezone": "Europe/Oslo",
        "window.type": "tumbling",
    }


def test_the_settings_that_may_change_leave_it_alone():
    assert not changed(
        input={"start": "latest", "time": {"field": "ts", "max_future": "never"}},
        where="v > 0",
        having="n > 0",
        watermark={"delay": "1h", "idle_timeout": "never"},
        late={"policy": "drop"},
        dead_letters={"topic": "d", "stop_on_error": True},
        output={"topic": "other", "format": "avro", "columns": ["n"], "updates": {"topic": "u"}},
    )


def test_another_way_to_write_the_same_leaves_it_alone():
    assert not changed(
        fields={"s": {"type": "string", "path": "s"}, "v": {"type": "int"}},
        input={
            "format": "json",
            "time": {"source": "field", "field": "ts", "unit": "auto", "timezone": "UTC"},
        },
        group_by=["key"],
        window={"size": "10000ms", "type": "tumbling", "offset": 0, "fill_empty": "never"},
        watermark={"delay": "0", "scope": "pipeline"},
        late={"when": "window_closed", "policy": "dead_letter"},
        aggregates={"n": "COUNT( * ) -- all of them"},
    )


@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({"aggregates": {"n": "count(v)"}}, ["aggregates.n"]),
        ({"fields": {"v": "float", "s": "string"}}, ["input.fields.v"]),
        ({"group_by": []}, ["group_by"]),
        ({"input": {"time": "ingest"}}, ["input.time.field", "input.time.source"]),
        ({"watermark": {"delay": "0", "scope": "key", "max_key_lag": "1h"}}, ["watermark.scope"]),
        ({"late": {"policy": "place_in_oldest_window"}}, ["late.policy"]),
        ({"window": {"type": "hopping", "size": "10s", "slide": "5s"}}, ["window.slide", "window.type"]),
        ({"window": {"type": "count", "size": 2, "slide": 2}}, ["window.size", "window.type"]),
        (
            {"window": {"type": "wheel", "retain": {"1s": "1h"}}},
            ["window.retain.1s", "window.size", "window.type"],
        ),
    ],
)
def test_any_other_change_shows_under_its_setting(changes, settings):
    assert changed(**changes) == settings


def test_a_schema_file_counts_by_what_it_says(tmp_path):
    def digest(name, text):
        (tmp_path / name).write_text(text)
        settings = pipeline(input={"format": "avro", "schema": str(tmp_path / name)})
        return plan_from(settings).fingerprint["input.schema"]

    first = digest("a", '{"type": "record", "name": "r", "fields": [{"name": "v", "type": "int"}]}')
    assert first == digest("b", '{"name":"r","doc":"!","type":"record","fields":[{"name":"v","type":"int"}]}')
    assert first != digest("a", '{"type": "record", "name": "r", "fields": [{"name": "v", "type": "long"}]}')
