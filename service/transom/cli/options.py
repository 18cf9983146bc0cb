"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config file.")]
PipelineOption = Annotated[
    str | None, typer.Option("--pipeline", metavar="NAME", help="Pick one where the config has several.")
]
EnvelopeOption = Annotated[bool, typer.Option("--envelope", help="Each line is what `kcat -J` prints.")]
KeyFieldOption = Annotated[
    str | None, typer.Option("--key-field", metavar="NAME", help="The field that holds each record's key.")
]
