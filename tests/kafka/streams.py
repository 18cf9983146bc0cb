"""A seeded stream for the rig's pipeline, and its rows by a naive count."""

import random
from collections import defaultdict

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
