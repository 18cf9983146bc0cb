"""The way of a record, from a polled batch to what the next transaction writes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress

import polars as pl

from transom.columns import ERROR, KEPT, MARK, NO_MARK, OFFSET, REASON, ROW, SOURCE, TASK, TIME
from transom.config.units import duration_text
from transom.formats import NullFieldWatcher, make_decoder
from transom.log.port import Place
from transom.plan import prepare
from transom.problems import UnavailableError
from transom.records import Batch
from transom.runtime import halts
from transom.runtime.exchange import from_exchange, to_exchange
from transom.runtime.lookout import elapsed
from transom.runtime.marking import by_source, mark_rows
from transom.runtime.outbox import Outbox, Packer
from transom.runtime.setup import Setup
from transom.runtime.task import PIECES, WINDOWS, Seat, Task
from transom.runtime.topics import Limits
from transom.state.drafts import DraftShelf, Section
from transom.windows.contract import CLOSE_ROWS, Marks, Operator


@dataclass
class Work:
    """All that was taken in since the last commit."""

    accepted: list[pl.DataFrame] = field(default_factory=list)
    exchanged: list[pl.DataFrame] = field(default_factory=list)
    outbox: Outbox = field(default_factory=Outbox)
    rows: int = 0
    size: float = 0

    def hold(self, frames: list[pl.DataFrame], rows: pl.DataFrame) -> None:
        if rows.height:
            frames.append(rows)
            self.size += rows.estimated_size()


def _only(batch: Batch, keep: pl.Series) -> Batch:
    rows = keep.arg_true()
    frame = batch.frame[rows].drop(ROW).with_row_index(ROW)
    values = list(compress(batch.values, keep.to_list()))
    return Batch(frame, values, lambda row: batch.headers(rows[row]), batch.has_headers)


def _iso(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")


class Engine:
    def __init__(self, setup: Setup, seats: Mapping[Place, Seat], limits: Limits, generation: int) -> None:
        self._setup = setup
        self._plan = plan = setup.plan
        self._decoder = make_decoder(plan.settings.input, setup.config.schema_registry)
        self._null_fields = NullFieldWatcher(plan.settings.input)
        self._exchange_partitions = sum(not seat.is_input for seat in seats.values())
        self._warned_late = False
        self._updated_at_ms: int | None = None
        self.packer = Packer(setup, limits, generation, {seat.number: place for place, seat in seats.items()})
        self.reset({})

    def reset(self, tasks: Mapping[Place, Task]) -> None:
        """Drop all uncommitted work, and go on with these tasks from what the store holds."""
        self._tasks = {task.seat.number: task for task in tasks.values()}
        self._windowed = [number for number, task in sorted(self._tasks.items()) if task.seat.has_windows]
        self._opened: Operator | None = None
        self.shelf = DraftShelf(self._setup.store)
        self.work = Work()
        self._has_updates = True
        self.stop: halts.HaltError | None = None  # under stop_on_error: commit, then raise this

    @property
    def _operator(self) -> Operator:
        if self._opened is None:
            shelf = Section(self.shelf, WINDOWS)
            self._opened = self._plan.window.open(shelf, self._windowed, self._setup.window_memory_bytes)
        return self._opened

    def take(self, batch: Batch, now_ms: int) -> None:
        """Take in the records of the tasks that are reading."""
        inputs, present = [], list(by_source(batch.frame))
        offsets = batch.frame[OFFSET].to_numpy()
        for number, rows in present:
            task = self._tasks.get(number)
            if task is None or not task.reading:
                continue
            if offsets[rows[0]] < task.header.offset:
                raise UnavailableError(f"the client gave records of {task.seat.place} again")
            self.work.rows += len(rows)
            task.caught_up = False
            task.update(offset=int(offsets[rows[-1]]) + 1)
            if task.seat.is_input:
                task.update(arrived_at_ms=now_ms)
                inputs.append(number)
            else:
                self._take_exchanged(task, [batch.values[row] or b"" for row in rows], now_ms)
        if inputs:
            whole = len(inputs) == len(present)
            self._take_input(batch if whole else _only(batch, batch.frame[SOURCE].is_in(inputs)), now_ms)

    def _take_exchanged(self, task: Task, values: list[bytes], now_ms: int) -> None:
        for value in values:
            if (rows := from_exchange(task, value, Section(self.shelf, PIECES))) is not None:
                self.work.hold(self.work.exchanged, rows)
                self.work.rows += rows.height
                task.update(arrived_at_ms=now_ms)

    def _take_input(self, batch: Batch, now_ms: int) -> None:
        settings, outbox = self._plan.settings, self.work.outbox
        decoded = self._decoder.decode(batch, now_ms)
        for warning in self._null_fields.watch(decoded, batch.values):
            self._setup.logger.warning("%s", warning)
        rows = prepare(self._plan, decoded)
        if rows[REASON].null_count() < rows.height:
            rows = self._reject(batch, rows)
        if rows.is_empty():
            return
        rows = mark_rows(
            rows.drop(REASON, ERROR), self._tasks, settings.watermark.delay_ms, now_ms, outbox.tally
        )
        judged = self._operator.judge(rows)
        kept, late = int(rows[KEPT].sum()), len(judged.late)
        outbox.tally.records.update(accepted=kept - late, late=late, filtered=rows.height - kept)
        if late:
            self._report_late(batch, rows.filter(pl.col(ROW).is_in(judged.late.implode())))
            self.packer.results(outbox, judged.fired, late=True)
        self.work.hold(self.work.accepted, judged.accepted)
        accepting = (
            rows
            if kept - late == rows.height
            else rows.filter(KEPT, ~pl.col(ROW).is_in(judged.late.implode()))
        )
        for number in accepting[TASK].unique():
            self._tasks[number].update(accepted_at_ms=now_ms)

    def _reject(self, batch: Batch, rows: pl.DataFrame) -> pl.DataFrame:
        """Account for tombstones and rejected records, and give the rest."""
        outbox = self.work.outbox
        rejected = rows.filter(pl.col(REASON) != "tombstone")
        if rejected.height and self._plan.settings.dead_letters.stop_on_error:
            rows, rejected = self._stop_at(rows, rejected), rejected.clear()
        good = rows.filter(rows[REASON].is_null())
        outbox.tally.records.update(
            rejected=rejected.height, tombstone=rows.height - good.height - rejected.height
        )
        if rejected.height:
            self.packer.records(outbox, batch, rejected)
        return good

    def _stop_at(self, rows: pl.DataFrame, rejected: pl.DataFrame) -> pl.DataFrame:
        """Keep what came before each partition's first bad record, so that skipping it loses nothing else."""
        firsts = rejected.unique(SOURCE, keep="first", maintain_order=True)
        for number, offset, reason, detail in firsts[SOURCE, OFFSET, REASON, ERROR].rows():
            task = self._tasks[number]
            task.update(offset=offset)
            task.reading = False
            rows = rows.filter((pl.col(SOURCE) != number) | (pl.col(OFFSET) < offset))
            self.stop = self.stop or halts.BadRecordError(task.seat.place, offset, reason, detail)
        return rows

    def _report_late(self, batch: Batch, late: pl.DataFrame) -> None:
        settings = self._plan.settings
        if not self._warned_late:
            self._warned_late = True
            self._setup.logger.warning(
                "records are coming late (late.policy is %s). If they should count on time, raise "
                "watermark.delay, now %s; `transom advise` shows by how much",
                settings.late.policy,
                duration_text(settings.watermark.delay_ms),
            )
        if settings.late.policy == "dead_letter":
            # Under scope `key` the record was judged by its key's watermark, which only the window knows.
            by = pl.format("its partition's watermark was {}", _iso(MARK))
            by = pl.lit("its key's watermark was past it") if settings.watermark.scope == "key" else by
            detail = pl.format("its event time is {} and {}; see watermark.delay", _iso(TIME), by)
            detail = detail.fill_null("the input had been closed")
            self.packer.records(
                self.work.outbox, batch, late.select(ROW, pl.lit("late").alias(REASON), detail.alias(ERROR))
            )

    def updates_due(self, now_ms: int) -> bool:
        output = self._plan.settings.output
        if output is None or output.updates is None or not self._has_updates or not self._windowed:
            return False
        return elapsed(self._updated_at_ms, now_ms, output.updates.every_ms)

    def finish(self, marks: Marks, now_ms: int) -> bool:
        """Fold the work into the windows and close those that are due. Gives whether more are."""
        work = self.work
        reduced = self._operator.reduce(pl.concat(work.accepted, rechunk=True)) if work.accepted else None
        if self._plan.topics.exchange is not None:
            self._send(reduced, self._plan.topics.exchange)
            reduced = pl.concat(work.exchanged, rechunk=True) if work.exchanged else None
        work.accepted, work.exchanged = [], []
        if not self._windowed:
            return False
        if reduced is not None:
            self._operator.add(reduced)
            self._has_updates = True
        closed = self._operator.close(marks)
        self.packer.results(work.outbox, closed.rows)
        if not closed.more and self.updates_due(now_ms):
            running = self._operator.running()
            self.packer.updates(work.outbox, running)
            # One call may give only a part. The rest does not wait for another period.
            self._has_updates = running is not None and running.height > 0
            if running is None or running.height < CLOSE_ROWS // 2:
                self._updated_at_ms = now_ms
        self._operator.save()
        return closed.more

    def _send(self, reduced: pl.DataFrame | None, topic: str) -> None:
        raised = {
            number: task.header.mark
            for number, task in self._tasks.items()
            if task.seat.is_input and task.header.mark > (task.committed.mark if task.committed else NO_MARK)
        }
        chunk_bytes = self.packer.limits.chunk_bytes(topic)
        self.work.outbox.writes += to_exchange(
            self._plan, reduced, raised, self._exchange_partitions, chunk_bytes
        )
