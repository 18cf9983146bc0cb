"""A starter config as YAML."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from transom.sampling.starter import Starter

# These have one entry on each line; all else is short enough for one line.
_BLOCKS = frozenset({"kafka", "schema_registry", "client", "input", "fields", "aggregates"})


def starter_yaml(name: str, starter: Starter, connection: dict[str, Any]) -> str:
    pipelines = CommentedMap({name: _styled(starter.pipeline, block=True)})
    config = _styled(connection, block=True)
    config["pipelines"] = pipelines
    yaml = YAML()
    yaml.width = 200
    text = io.StringIO()
    yaml.dump(config, text)
    return "".join(f"# {doubt}\n" for doubt in starter.doubts) + text.getvalue()


def _styled(value: Any, *, block: bool, under: str = "") -> Any:
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap(
            (name, _styled(inner, block=name in _BLOCKS and under != "fields", under=name))
            for name, inner in value.items()
        )
    elif isinstance(value, list):
        styled = CommentedSeq(value)
    else:
        return value
    if not block:
        styled.fa.set_flow_style()
    return styled
