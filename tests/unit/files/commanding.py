"""Runs commands in this process, on files in the working directory."""

import json
from pathlib import Path

from typer.testing import CliRunner

from transom.cli.main import app

T0 = 1_767_225_600_000


def transom(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_lines(name, records):
    Path(name).write_text("".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in records))


def write_config(**changes):
    pipeline = {
        "input": {"topics": ["in"], "time": {"field": "ts"}, "fields": {"v": "int"}},
        "window": {"type": "tumbling", "size": "10s"},
        "watermark": {"delay": "0"},
        "aggregates": {"total": "sum(v)"},
        "output": {"topic": "out", "time_format": "epoch_ms"},
    }
    Path("config.yaml").write_text(json.dumps({"pipelines": {"p": pipeline | changes}}))


def event(user, second, v=1):
    return {"user": user, "ts": T0 + second * 1000, "v": v}


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]
