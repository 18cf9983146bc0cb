"""Drives a session or count operator as a worker would, and states their rules record by record."""

from dataclasses import dataclass

import polars as pl

from tests.memory_shelf import MemoryShelf
from transom import columns as c
from transom.config.settings import PipelineSettings
from transom.sql import evaluate
from transom.windows.contract import Blueprint, Marks
from transom.windows.kinds import build_window

SCHEMA = {"v": pl.Int64(), "city": pl.String(), "key": pl.String()}
ROWS = {
    c.TASK: pl.Int32,
    c.SOURCE: pl.Int32,
    c.OFFSET: pl.Int64,
    c.KEY: pl.Binary,
    c.GROUP: pl.Binary,
    c.TIME: pl.Int64,
    c.CLOCK: pl.Int64,
    c.MARK: pl.Int64,
    c.KEPT: pl.Boolean,
    "v": pl.Int64,
}


@dataclass(frozen=True)
class Record:
    key: str
    time: int
    v: int = 1
    partition: int = 0
    kept: bool = True
    city: str = ""

    @property
    def group(self):
        return self.key + self.city


def pipeline(window, delay=0, watermark=None, **settings):
    return PipelineSettings.model_validate(
        {
            "input": {"topics": ["in"], "fields": {"v": "int", "city": "string"}},
            "window": window,
            "watermark": {"delay": f"{delay}ms", **(watermark or {})},
            "aggregates": {"total": "sum(v)"},
            "output": {"topic": "out"},
            **settings,
        }
    )


class Rig:
    """Results are tuples: group, start, end and the aggregates."""

    def __init__(self, settings, partitions=1, memory_bytes=2**24):
        self.shelf = MemoryShelf()
        self.marks = dict.fromkeys(range(partitions), c.NO_MARK)
        self.memory_bytes = memory_bytes
        self.offset = 0
        self.late = []  # offsets, which count across partitions
        self.fired = []
        self.closes = 0
        self.reopen(settings)

    def reopen(self, settings=None):
        if settings is not None:
            self.settings = settings
            self.window = build_window(Blueprint(settings, SCHEMA, {}, settings.regrouped))
        self.operator = self.window.open(self.shelf, list(self.marks), self.memory_bytes)

    def send(self, *records):
        rows = []
        for record in records:
            source, time = record.partition, record.time
            names = record.key.encode(), record.group.encode()
            rows.append(
                (source, source, self.offset, *names, time, time, self.marks[source], record.kept, record.v)
            )
            self.marks[source] = max(self.marks[source], time - self.settings.watermark.delay_ms)
            self.offset += 1
        frame = pl.DataFrame(rows, schema=ROWS, orient="row").with_row_index(c.ROW)
        evaluated = evaluate(frame, self.window.arguments)
        judged = self.operator.judge(evaluated[[*frame.drop("v").columns, *self.window.arguments]])
        self.late += frame[c.OFFSET].gather(judged.late).to_list()
        self.fired += self._tuples(judged.fired)
        reduced = self.operator.reduce(judged.accepted)
        if self.settings.regrouped:
            exchange = pl.col(c.GROUP).bin.get(0).cast(pl.Int32) % len(self.marks)
            reduced = reduced.with_columns(exchange.alias(c.TASK))
        self.operator.add(reduced)

    def commit(self, silent_ms=0, reopen=False):
        lowest = dict.fromkeys(self.marks, min(self.marks.values()))
        own = lowest if self.settings.regrouped else dict(self.marks)
        marks = Marks(lowest if self.settings.watermark.scope == "pipeline" else own, own, silent_ms)
        results = []
        while True:
            closed = self.operator.close(marks)
            self.closes += 1
            results += self._tuples(closed.rows)
            self.operator.save()
            if reopen:
                self.reopen()
            if not closed.more:
                return results

    def raise_to(self, mark):
        self.marks = {partition: max(own, mark) for partition, own in self.marks.items()}
        return self.commit()

    def finish(self):
        return self.raise_to(c.END_MARK)

    def stored(self):
        """The shelf's keys, but for the floor that scope `key` keeps for each task."""
        return sorted(key for _, key in self.shelf.items if key != b"kf")

    def _tuples(self, rows):
        if rows is None:
            return []
        assert rows[c.ERROR].null_count() == rows.height
        return rows.select(pl.col(c.GROUP).cast(pl.String), c.START, c.END, *self.window.results).rows()


def random_batches(chance, count, cities=("",)):
    now = 0
    keys = chance.choice(["a", "abc", "abcdefgh"])
    for _ in range(count):
        batch = []
        for _ in range(chance.choice([1, 2, 6, 25])):
            now += chance.choice([0, 0, 1, 1, 2, 3, 9])
            key = chance.choice(keys)
            time = now - chance.choice([0, 0, 0, 1, 4, 12, 40]) - (15 if key == "c" else 0)
            kept = chance.random() < 0.9
            batch.append(
                Record(key, time, chance.randrange(100), chance.randrange(2), kept, chance.choice(cities))
            )
        yield batch


def in_group_order(results):
    return sorted(results, key=lambda result: result[0])
