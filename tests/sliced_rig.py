"""Drives a sliced window through the operator interface, as the worker does."""

from dataclasses import replace

import polars as pl

from tests.memory_shelf import MemoryShelf
from transom import columns as c
from transom.config.settings import PipelineSettings
from transom.sql import evaluate
from transom.windows.contract import Blueprint, Marks
from transom.windows.sliced import SlicedWindow
from transom.windows.sliced.limits import Limits

SCHEMA = {"v": pl.Int64(), "key": pl.String()}


class Rig:
    """Times are in ms. A record is (key, time, v) or (key, time, v, task); `v` = None filters it.

    "a/x" stands for the group x of the key a.
    """

    def __init__(self, window, *, tasks=(0,), delay=0, limits=None, aggregates=None, watermark=(), **more):
        self.settings = PipelineSettings.model_validate(
            {
                "input": {"topics": ["in"]},
                "window": window,
                "watermark": {"delay": f"{delay}ms", **dict(watermark)},
                "aggregates": aggregates or {"total": "sum(v)"},
                "output": {"topic": "out", "updates": {"topic": "updates"}},
                **more,
            }
        )
        self.window = SlicedWindow(Blueprint(self.settings, SCHEMA, {}, regrouped=False))
        self.limits = replace(Limits(2**24, 2**24, self.settings.top is not None), **(limits or {}))
        self.tasks, self.delay = list(tasks), delay
        self.marks = dict.fromkeys(tasks, c.NO_MARK)
        self.offset = 0
        self.late, self.fired = [], []
        self.shelf = MemoryShelf()
        self.reopen()

    def reopen(self):
        self.operator = self.window.open_within(self.shelf, self.tasks, self.limits)

    def send(self, *records):
        records = [(*record, 0)[:4] for record in records]
        marks = []
        for _, time, _, task in records:
            marks.append(self.marks[task])
            self.marks[task] = max(self.marks[task], time - self.delay)
        keys, times, values, tasks = zip(*records, strict=True)
        groups = [key.encode() for key in keys]
        rows = pl.DataFrame(
            [
                pl.Series(c.ROW, range(len(records)), pl.UInt32),
                pl.Series(c.TASK, tasks, pl.Int32),
                pl.Series(c.SOURCE, tasks, pl.Int32),
                pl.Series(c.OFFSET, range(self.offset, self.offset + len(records)), pl.Int64),
                pl.Series(c.KEY, [group.split(b"/")[0] for group in groups], pl.Binary),
                pl.Series(c.GROUP, groups, pl.Binary),
                pl.Series(c.TIME, times, pl.Int64),
                pl.Series(c.CLOCK, times, pl.Int64),
                pl.Series(c.MARK, marks, pl.Int64),
                pl.Series(c.KEPT, [value is not None for value in values], pl.Boolean),
                pl.Series("v", values, pl.Int64),
            ]
        )
        self.offset += len(records)
        judged = self.operator.judge(evaluate(rows, self.window.arguments))
        self.late += [records[row][:3] for row in judged.late]
        self.fired += self.tuples(judged.fired)
        self.operator.add(self.operator.reduce(judged.accepted))

    def step(self, emit=None):
        """One close and its commit: the rows, and whether more is due."""
        emit = self.marks if emit is None else dict.fromkeys(self.tasks, emit)
        closed = self.operator.close(Marks(dict(emit), dict(self.marks)))
        self.operator.save()
        return self.tuples(closed.rows), closed.more

    def close(self, mark=None):
        """All that is due, after raising every watermark to `mark`; sorted."""
        if mark is not None:
            self.marks = {task: max(mark, own) for task, own in self.marks.items()}
        rows, more = [], True
        while more:
            some, more = self.step()
            rows += some
        return sorted(rows, key=lambda row: row[:3])

    def finish(self):
        return self.close(c.END_MARK)

    def running(self):
        return sorted(self.tuples(self.operator.running()))

    def tuples(self, rows):
        """(key, start, end, *results) for each row."""
        if rows is None:
            return []
        assert rows.columns == [c.GROUP, c.START, c.END, *self.window.results, c.ERROR]
        assert rows[c.ERROR].null_count() == rows.height
        return [(group.decode(), *rest) for group, *rest, _ in rows.iter_rows()]
