"""Reading partitions whole, for the manifest and for commands."""

import time
from collections.abc import Collection, Iterator
from contextlib import closing

from transom.log.port import Entry, Log, Place
from transom.problems import UnavailableError


def read_all(
    log: Log, group: str, places: Collection[Place], *, patience_s: float = 10.0, last: int | None = None
) -> Iterator[Entry]:
    """Every committed record written before this call, or those among each partition's `last` offsets.

    Waits for open transactions, and gives up after `patience_s` without progress.
    """
    ends = log.offsets(places, "end").result()
    starts = log.offsets(places, "earliest").result()
    left = {place for place in places if starts[place] < ends[place]}
    if not left:
        return
    with closing(log.reader(group)) as reader:
        for place in sorted(left):
            reader.add(place, starts[place] if last is None else max(starts[place], ends[place] - last))
        deadline = time.monotonic() + patience_s
        while left:
            entries, reached = reader.poll(1000, 0.02)
            yield from (entry for entry in entries if entry.offset < ends[entry.place])
            reached = {entry.place: entry.offset + 1 for entry in entries} | reached
            for place in left & reached.keys():
                if reached[place] >= ends[place]:
                    left.remove(place)
                    reader.remove(place)
            if entries:
                deadline = time.monotonic() + patience_s
            elif left and time.monotonic() > deadline:
                raise UnavailableError(
                    f"{min(left)} cannot be read to its end: a transaction is open, or its broker is away"
                )
