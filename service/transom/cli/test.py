"""`transom test`"""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer


def test(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="YAML files, one test per document.")
    ],
) -> None:
    """Run pipeline tests: the real worker on a log in memory, with no broker."""
    from transom.observe.logs import printable
    from transom.testing.case_file import read_cases
    from transom.testing.cases import run_case

    cases = read_cases(files)
    # A test may well cause dead letters and halts. A failure shows them.
    logging.getLogger("transom").setLevel(logging.CRITICAL)
    failed = 0
    for case in cases:
        failure = run_case(case)
        lines = [f"{'FAILED' if failure else 'ok    '}  {case.name}", *(f"  {line}" for line in failure)]
        print("\n".join(map(printable, lines)), flush=True)
        failed += bool(failure)
    print(f"{len(cases) - failed} passed, {failed} failed", file=sys.stderr)
    if failed:
        raise typer.Exit(1)
