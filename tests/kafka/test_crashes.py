"""Each result comes once, however the worker dies."""

import random
from collections import defaultdict

import pytest

from tests.kafka.harness import T0, event


def stream(count, partitions, seed=1):
    """Slightly out of order, and never late under a delay of 5 s."""
    chance = random.Random(seed)
    keys = [chance.randrange(200) for _ in range(count)]
    return [
        event(f"k{key}", 5 + index / 100 - chance.random() * 5, chance.randrange(100), key % partitions)
        for index, key in enumerate(keys)
    ]


def closers(partitions):
    return [event("end", 1_000_000, 0, partition) for partition in range(partitions)]


def tumbling_rows(events):
    windows = defaultdict(list)
    for _, key, value in events:
        windows[key, T0 + (value["ts"] - T0) // 10_000 * 10_000].append(value["v"])
    return sorted((*group, len(values), sum(values)) for group, values in windows.items())


def as_tuples(rows):
    return sorted((row["key"], row["window_start"], row["n"], row["total"]) for row in rows)


@pytest.mark.parametrize("lose_disk", [False, True])
def test_sigkill_in_mid_stream_neither_loses_nor_repeats_a_row(rig, lose_disk):
    rig.create(4)
    rig.pipeline["watermark"]["delay"] = "5s"
    events = stream(90_000, 4)
    worker = rig.worker().start()
    for start in (0, 30_000):
        rig.send(events[start : start + 15_000])
        rig.wait_committed(start + 1)
        rig.send(events[start + 15_000 : start + 30_000])
        worker.kill()
        if lose_disk:
            worker.lose_disk()
        worker.start()
    rig.send(events[60_000:] + closers(4))
    rig.wait_committed(90_004)
    worker.stop()

    assert as_tuples(rig.rows()) == tumbling_rows(events)
    assert rig.read(rig.dead_letters) == []
