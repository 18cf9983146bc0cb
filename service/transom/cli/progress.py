"""A progress bar for reading a file."""

import sys
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from transom.files import Chunk, RecordFile


def with_progress(records: RecordFile, chunks: Iterable[Chunk], *, shown: bool = True) -> Iterator[Chunk]:
    """The bar is drawn on stderr, when that is a terminal, and is gone afterwards."""
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[count]:,} records"),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns,
        console=Console(stderr=True),
        disable=not (shown and sys.stderr.isatty()),
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task, count = progress.add_task("", total=records.size, count=0), 0
        for chunk in chunks:
            yield chunk
            count += len(chunk.values)
            progress.update(task, completed=records.position, count=count)
