"""The outside programs that these tests run."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CACHED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "transom/tools/bin"


def find(program):
    path = shutil.which(program) or shutil.which(program, path=CACHED)
    if not path:
        give_up = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
        give_up(f"{program} is not installed. .ci/tools installs it.")
    return path


def attempt(program, *arguments, cwd=ROOT, **options):
    command = [find(program), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)


def run(program, *arguments, **options):
    done = attempt(program, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def eventually(check, patience_s=90, pause_s=0.3):
    """Repeats `check` until it raises nothing, and gives what it returns."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return check()
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(pause_s)
