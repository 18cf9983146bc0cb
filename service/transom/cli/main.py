"""The table of commands. Each imports the engine only once it runs, so that `--help` is quick."""

import os
import sys
from typing import Annotated

import typer

from transom.cli.adopt import adopt
from transom.cli.advise import advise
from transom.cli.check import check
from transom.cli.demo import demo
from transom.cli.init import init
from transom.cli.migrate import migrate
from transom.cli.query import query
from transom.cli.replay import replay
from transom.cli.reset import reset
from transom.cli.run import run
from transom.cli.schema import schema
from transom.cli.skip import skip
from transom.cli.status import status
from transom.cli.test import test
from transom.errors import UserError

app = typer.Typer(
    help="Kafka in, closed windows out, exactly once.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can show local variables, and so secrets
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"transom {version('transom')}")
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    pass


app.command()(run)
app.command()(demo)
app.command()(check)
app.command()(schema)
app.command()(replay)
app.command()(test)
app.command()(init)
app.command()(advise)
app.command()(status)
app.command()(query)
app.command()(migrate)
app.command()(reset)
app.command()(skip)
app.command()(adopt)


def main() -> None:
    # Transom scales by workers. Polars' own threads cost more CPU than they save on batches this small.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    # Polars' allocator gives memory back after half a second, and the next commit would fault it in again.
    # A buffer of more than 8 MiB it gives back at once.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:3000,oversize_threshold:0")
    os.environ.setdefault("POLARS_THP", "1")  # huge pages: a quarter of the page faults
    try:
        app(prog_name="transom")
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
