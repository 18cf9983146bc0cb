"""Small configs for these tests to vary."""

import pytest

from transom.config.document import ConfigError
from transom.plan import deployment_from

YAML = """\
pipelines:
  p:
    input: {topics: [in], time: {field: ts}, fields: {v: int}}
    window: {type: tumbling, size: 10s}
    watermark: {delay: 0}
    aggregates: {n: count(*)}
    output: {topic: out}
"""


def pipeline(fields=None, **changes):
    """A valid pipeline. `input` is merged into its input, and a setting given as `...` is left out."""
    given = {"topics": ["in"], "time": {"field": "ts"}, "fields": fields or {"v": "int", "s": "string"}}
    settings = {
        "input": given | changes.pop("input", {}),
        "window": {"type": "tumbling", "size": "10s"},
        "watermark": {"delay": "0"},
        "aggregates": {"n": "count(*)"},
        "output": {"topic": "out"},
    }
    return {name: value for name, value in (settings | changes).items() if value is not ...}


def refusal(pipelines=None, **top):
    with pytest.raises(ConfigError) as raised:
        deployment_from({"pipelines": pipelines or {"p": pipeline()}, **top})
    return raised.value


def settings_at_fault(error):
    return sorted(".".join(map(str, p.path)).removeprefix("pipelines.p.") for p in error.problems)
