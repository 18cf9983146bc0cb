"""Checks that would otherwise wait for the first record to be read or written."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

import fastavro

from transom.config.draft import Draft
from transom.config.yaml_text import MAX_BYTES
from transom.problems import Problem

_SAMPLE_TIME: Final = datetime(2031, 11, 23, tzinfo=UTC)


def format_problems(draft: Draft, columns: Iterable[str], has_registry: bool) -> Iterator[Problem]:
    given, output = draft.settings.input, draft.settings.output
    if given.time.format is not None and (flaw := _time_format_flaw(given.time.format)):
        yield Problem(("input", "time", "format"), flaw, "write a strptime pattern, like '%d/%m/%Y %H:%M:%S'")
    if given.format == "avro" and given.schema_file is not None:
        if flaw := _schema_flaw(given.schema_file):
            fix = "name an Avro schema in JSON (.avsc); a relative path starts from the config's directory"
            yield Problem(("input", "schema"), f"{given.schema_file} {flaw}", fix)
    elif given.format == "avro" and not has_registry and draft.sound("input.schema"):
        fix = "set `schema_registry.url` for Confluent's wire format, or `input.schema` for bare datums"
        yield Problem(("input", "format"), "Avro cannot be read without a schema", fix)
    if output is not None and output.format == "avro":
        for name in columns:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                fix = "rename the column with letters, digits and `_`, or leave it out of `output.columns`"
                yield Problem(("output", "format"), f"`{name}` is not a name that Avro allows", fix)


def _time_format_flaw(pattern: str) -> str | None:
    try:
        read = datetime.strptime(_SAMPLE_TIME.strftime(pattern), pattern)
    except (ValueError, re.error):
        return "strptime cannot read with this pattern"
    # strptime would put in 1900, January or the 1st.
    return None if read.date() == _SAMPLE_TIME.date() else "this pattern lacks the year, the month or the day"


def _schema_flaw(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        return f"cannot be read: {getattr(error, 'strerror', error)}"
    if len(content) > MAX_BYTES:
        return "is larger than 1 MiB"
    try:
        fastavro.parse_schema(json.loads(content))
    except json.JSONDecodeError as error:
        return f"is not JSON, at line {error.lineno}"
    except Exception as error:  # fastavro raises whatever a malformed schema happens to cause
        return f"is not an Avro schema ({type(error).__name__}: {str(error)[:200]})"
    return None
