"""One worker on ever-new keys. Exits 1 unless its memory, its store and its open files stay flat."""

import argparse
import sys
import time
from contextlib import suppress
from itertools import count
from statistics import mean

import psutil

from tests.chaos.stage import feeding, say, staged

_PARTITIONS = 4
_KEYS_A_PIECE = 50
_SAMPLES = 240
# What is sampled, and by how much its mean may grow from the run's middle third to its last. The first
# third fills the caches. Whatever leaks steadily from nothing grows by two thirds.
_ALLOWED = {"memory, MiB": 0.03, "store on disk, MiB": 0.2, "state, KiB": 0.2, "open files": 0.05}
_KINDS = {
    "tumbling": {},
    "session": {"window": {"type": "session", "gap": "5s"}},
    "regrouped": {"group_by": ["user"]},
}


class Stream:
    """Two records for each key, stamped now, and never that key again."""

    def __init__(self):
        self._numbers = count()
        self.sent = 0

    def __next__(self):
        now_ms, numbers = time.time_ns() // 10**6, [next(self._numbers) for _ in range(_KEYS_A_PIECE)]
        self.sent += 2 * len(numbers)
        return [(it % _PARTITIONS, f"k{it}", {"ts": now_ms, "v": 1, "user": f"u{it}"}) for it in numbers * 2]


def sample(worker):
    process, on_disk = psutil.Process(worker.process.pid), 0
    for path in worker.state_dir.rglob("*"):
        with suppress(FileNotFoundError):  # compaction has just removed it
            on_disk += path.stat().st_size
    state = sum(it["state_bytes"] for it in worker.get("/status").json()["pipelines"])
    return process.memory_info().rss / 2**20, on_disk / 2**20, state / 2**10, process.num_fds()


def judge(samples):
    """Prints each measure's mean over each third of the run, and gives whether all are flat."""
    print(f"{'':20}{'first':>9}{'middle':>9}{'last':>9}{'growth':>9}{'allowed':>9}")
    flat, third = True, len(samples) // 3
    for (name, allowed), series in zip(_ALLOWED.items(), zip(*samples, strict=True), strict=True):
        first, middle, last = (mean(series[at * third : (at + 1) * third]) for at in range(3))
        growth = last / middle - 1
        flat &= growth <= allowed
        print(f"{name:20}{first:9.1f}{middle:9.1f}{last:9.1f}{growth:9.1%}{allowed:9.0%}")
    return flat


def run(minutes):
    with staged(1) as (_, rig):
        rig.create(_PARTITIONS)
        source = {**rig.pipeline["input"], "fields": {"v": "int", "user": "string"}}
        shared = {**rig.pipeline, "input": source, "watermark": {"delay": "1s", "idle_timeout": "never"}}
        rig.config["pipelines"] = {
            name: {**shared, "output": {"topic": f"{rig.output}-{name}"}, **kind}
            for name, kind in _KINDS.items()
        }
        rig.config["state"] = {"memory": "32MiB"}  # the caches are full within the first third
        worker, stream, samples = rig.worker().start(), Stream(), []
        for name in _KINDS:
            worker.wait_running(name)
        with feeding(rig, stream, 0.2):
            for number in range(_SAMPLES):
                time.sleep(minutes * 60 / _SAMPLES)
                samples.append(sample(worker))
                if number % 12 == 11:
                    say(
                        "; ".join(f"{name}: {it:.1f}" for name, it in zip(_ALLOWED, samples[-1], strict=True))
                    )
        ahead_ms = time.time_ns() // 10**6 + 20_000
        time.sleep(20)  # a record moves the watermark only as far as now
        rig.send([(it, "end", {"ts": ahead_ms}) for it in range(_PARTITIONS)])
        # A worker that had stopped working would be flat too.
        for name in _KINDS:
            topic = f"{rig.output}-{name}"
            assert sum(row["n"] for row in rig.rows(stream.sent // 2, topic)) == stream.sent, name
        worker.stop()
        print(f"{minutes:g} minutes, {stream.sent // 2:,} keys, and a result for each in every pipeline.")
        if not judge(samples):
            sys.exit("FAILED: something keeps growing")
    print("All flat.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default 20; a short run is all warm-up")
    run(parser.parse_args().minutes)
