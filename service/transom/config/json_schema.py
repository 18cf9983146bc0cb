"""The config's JSON Schema. It describes the YAML as written, before variables are filled in."""

from typing import Any, Final

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from transom.config.settings import Config

_VARIABLE: Final = {"type": "string", "pattern": r"\$\{"}


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        # Defaults are held in ms and bytes, which is not how a user may write them.
        return self.generate_inner(schema["schema"])

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        # Not `oneOf`: a window whose type is a variable may fit several.
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}


def _with_variables(node: Any) -> Any:
    """Let a variable stand wherever plain text would not do."""
    if isinstance(node, list):
        return [_with_variables(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("type") in ("integer", "boolean") or "enum" in node or "const" in node:
        return {"anyOf": [node, _VARIABLE]}
    return {
        name: {key: _with_variables(item) for key, item in value.items()}
        if name in ("properties", "$defs")
        else value
        if name == "propertyNames"
        else _with_variables(value)
        for name, value in node.items()
    }


def json_schema() -> dict[str, Any]:
    schema = _with_variables(Config.model_json_schema(schema_generator=_AsWritten))
    return {"$schema": _AsWritten.schema_dialect, **schema}
