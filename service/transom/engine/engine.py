"""The way of a record, from a polled batch to what the next transaction writes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from transom.columns import (
    ERROR,
    KEPT,
    MIN_WATERMARK,
    OFFSET,
    PARTITION_WATERMARK,
    PASSED_OVER,
    REASON,
    ROW,
    SOURCE,
    TASK,
    WATERMARK,
)
from transom.context import RuntimeContext, elapsed
from transom.engine.dead_letters import DeadLetterQueue
from transom.engine.exchange import by_shape, from_exchange, to_exchange
from transom.engine.generations import current_rows
from transom.engine.items import MAX_EXPLODED_OFFSET, with_item_offsets
from transom.engine.late_records import LateRecords
from transom.engine.lookup_tables import LookupTables
from transom.engine.pending import PendingCommit
from transom.engine.rebuild import Rebuild, is_rebuilding
from transom.engine.sink import Sink
from transom.errors import UnavailableError
from transom.formats import InputWatcher
from transom.kafka.interface import TopicPartition
from transom.metadata import halts
from transom.metadata.documents import Phase
from transom.metadata.manifest import Manifest
from transom.metadata.topics import RecordLimits
from transom.processors.interface import ProcessorOperator
from transom.records import Batch
from transom.state.limits import Limits
from transom.state.transaction import Namespace, StateTransaction
from transom.tasks.task import DEDUPE, PIECES, WINDOWS, Task, task_infos
from transom.watermarks.generator import assign_inherited, assign_watermarks, by_source
from transom.windows.interface import Fired, Timing, UpdateBacklog, Watermarks, WindowOperator


class Engine:
    def __init__(
        self,
        context: RuntimeContext,
        manifest: Manifest,
        limits: RecordLimits,
        lookups: LookupTables,
    ) -> None:
        self._context = context
        self._plan = plan = context.plan
        self.limits, self._manifest, self._lookups = limits, manifest, lookups
        infos = task_infos(plan, manifest)
        self._decoder = plan.decoder(context.config.schema_registry)
        self._watcher = InputWatcher(plan.settings.input)
        self._dead_letters = DeadLetterQueue(context, limits, {info.number: tp for tp, info in infos.items()})
        self._sink = Sink(context, limits, manifest.generation, self._dead_letters)
        self._exchange_partitions = sum(not info.is_input for info in infos.values())
        self._divide(context.limits)
        self._rebuild = Rebuild(context, manifest) if manifest.migration else None
        self._late = LateRecords(context)
        # These two are as of the last commit.
        self._updated_at_ms: int | None = None
        self._update_backlog = UpdateBacklog((), {})
        self.reset({})

    def reset(self, tasks: Mapping[TopicPartition, Task]) -> None:
        """Drop all uncommitted work, and go on with these tasks from what the store holds."""
        self._tasks = {task.info.number: task for task in tasks.values()}
        self._windowed = [number for number, task in sorted(self._tasks.items()) if task.info.has_windows]
        self._inputs = [number for number, task in sorted(self._tasks.items()) if task.info.is_input]
        self._opened: WindowOperator | None = None
        self._opened_dedupe: ProcessorOperator | None = None
        self._store = StateTransaction(self._context.backend)
        self._update_backlog = self._update_backlog.only(self._windowed)
        self.pending = PendingCommit()
        self._has_updates = True
        self._has_old_ids = self._manifest.format > 1  # it may have had `dedupe` before a change
        self._updating_at_ms = self._updated_at_ms  # what the next commit makes of `_updated_at_ms`
        self.stop: halts.HaltError | None = None  # under stop_on_error: commit, then raise this

    def limit_closes(self, rows: int) -> None:
        """Between commits: about the most rows that one may close."""
        if rows == self._window_limits.close_rows:
            return
        self._divide(self._context.limits.closing(rows))
        self._opened = self._opened_dedupe = None

    def _divide(self, limits: Limits) -> None:
        self._window_limits, self._dedupe_limits = limits, limits.share(4)
        if self._plan.dedupe is not None:
            left_bytes = limits.memory_bytes - self._dedupe_limits.memory_bytes
            self._window_limits = replace(limits, memory_bytes=left_bytes)

    @property
    def _operator(self) -> WindowOperator:
        if self._opened is None:
            store = Namespace(self._store, WINDOWS)
            self._opened = self._plan.window.open(store, self._windowed, self._window_limits)
            if self._opened.updates is not None:
                self._opened.updates.resume(self._update_backlog)
        return self._opened

    @property
    def _dedupe(self) -> ProcessorOperator | None:
        if self._opened_dedupe is None and self._plan.dedupe is not None:
            store = Namespace(self._store, DEDUPE)
            self._opened_dedupe = self._plan.dedupe.open(store, self._inputs, self._dedupe_limits)
        return self._opened_dedupe

    def process(self, batch: Batch, now_ms: int) -> None:
        """Take in the records of the tasks that are running."""
        reached: dict[int, int] = {}
        if rebuild := self._rebuilding:
            batch, reached = rebuild.before_the_change(batch, self._tasks)
        self._dead_letters.migration = self._manifest.migration if rebuild else None
        if batch.values:
            self._process(batch, now_ms)
        for number, offset in reached.items():  # only transaction markers can lie in between
            self._tasks[number].consume(max(offset, self._tasks[number].metadata.offset))

    @property
    def _rebuilding(self) -> Rebuild | None:
        return self._rebuild if self._rebuild and is_rebuilding(self._tasks.values()) else None

    def _process(self, batch: Batch, now_ms: int) -> None:
        inputs, present = [], list(by_source(batch.frame))
        offsets = batch.frame[OFFSET].to_numpy()
        for number, rows in present:
            task = self._tasks.get(number)
            if task is None or not task.running:
                continue
            if offsets[rows[0]] < task.metadata.offset:
                raise UnavailableError(f"the client gave records of {task.info.tp} again")
            if offsets[rows[-1]] > MAX_EXPLODED_OFFSET and self._plan.settings.input.explode:
                raise halts.offset_too_large(task.info.tp, int(offsets[rows[-1]]))
            self.pending.rows += len(rows)
            task.consume(int(offsets[rows[-1]]) + 1)
            if task.info.is_input:
                task.note_arrival(now_ms)
                inputs.append(number)
            else:
                self._process_exchanged(task, [batch.values[row] or b"" for row in rows], now_ms)
        if inputs:
            whole = len(inputs) == len(present)
            self._process_input(batch if whole else batch.only(batch.frame[SOURCE].is_in(inputs)), now_ms)

    def _process_exchanged(self, task: Task, values: list[bytes], now_ms: int) -> None:
        pieces, inputs = Namespace(self._store, PIECES), len(self._manifest.tasks) - self._exchange_partitions
        for value in values:
            if (rows := from_exchange(task, value, pieces, self._manifest.revision)) is not None:
                if len(task.metadata.reread or ()) == inputs:  # so these rows are from a task that is live
                    task.enter_phase(Phase.LIVE)
                self.pending.hold(self.pending.exchanged, rows)
                self.pending.rows += rows.height
                task.note_arrival(now_ms)

    def _process_input(self, batch: Batch, now_ms: int) -> None:
        """Decode, the processors, watermarks, duplicates, lateness. What is accepted waits for the commit."""
        chained = bool(self._plan.upstreams)
        if chained and not (batch := self._of_current_generation(batch)).values:
            return
        decoded = self._decoder.decode(batch, now_ms)
        for warning in () if chained else self._watcher.watch(decoded, batch.values):
            self._context.logger.warning("%s", warning)
        rows = self._plan.process(decoded, self._lookups.tables)
        if rows[REASON].null_count() < rows.height:
            rows = self._reject(batch, decoded, rows)
        if rows.is_empty():
            return
        rows = with_item_offsets(rows, decoded)
        if chained:
            rows = assign_inherited(rows.drop(REASON, ERROR), self._tasks)
        else:
            delay_ms = self._plan.settings.watermark.delay_ms
            rows, behind_ms = assign_watermarks(rows.drop(REASON, ERROR), self._tasks, delay_ms, now_ms)
            self.pending.counters.note_lateness(behind_ms)
        if rebuild := self._rebuilding:
            rows = rebuild.hold_key_watermarks(rows)
        wanted = int(rows[KEPT].sum())
        self.pending.counters.records.update(filtered=rows.height - wanted)
        if self._dedupe is None:
            rows = self._operator.assign_key_watermarks(rows)
        else:
            rows = rows.hstack([rows[WATERMARK].alias(PARTITION_WATERMARK)])
            rows = self._dedupe.process(self._operator.assign_key_watermarks(rows))
            self.pending.counters.records.update(duplicate=wanted - int(rows[KEPT].sum()))
        self._split_late(batch, decoded, rows, now_ms)

    def _of_current_generation(self, batch: Batch) -> Batch:
        current = current_rows(self._plan, self._manifest, self._tasks, batch)
        self.pending.counters.records.update(filtered=int((~current).sum()))
        return batch if current.all() else batch.only(current)

    def _reject(self, batch: Batch, decoded: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        """Account for tombstones, rejected records and those that the decoder filtered, and give the rest."""
        rejected = rows.filter(~pl.col(REASON).is_in(PASSED_OVER))
        if rejected.height and self._plan.settings.dead_letters.stop_on_error and not self._rebuilding:
            rows, rejected = self._stop_at(rows, rejected), rejected.clear()
        good = rows.filter(rows[REASON].is_null())
        passed_over = {outcome: int((rows[REASON] == outcome).sum()) for outcome in PASSED_OVER}
        self.pending.counters.records.update(passed_over, rejected=rejected.height)
        if rejected.height:
            self._dead_letters.add_records(self.pending, batch, decoded, rejected)
        return good

    def _stop_at(self, rows: pl.DataFrame, rejected: pl.DataFrame) -> pl.DataFrame:
        """Keep what came before each partition's first bad record, so that skipping it loses nothing else."""
        firsts = rejected.unique(SOURCE, keep="first", maintain_order=True)
        for number, offset, reason, detail in firsts[SOURCE, OFFSET, REASON, ERROR].rows():
            task = self._tasks[number]
            task.stop_at(offset)
            rows = rows.filter((pl.col(SOURCE) != number) | (pl.col(OFFSET) < offset))
            self.stop = self.stop or halts.BadRecordError(task.info.tp, offset, reason, detail)
        return rows

    def _split_late(self, batch: Batch, decoded: pl.DataFrame, rows: pl.DataFrame, now_ms: int) -> None:
        pending, split = self.pending, self._operator.split_late(rows)
        kept, late = int(rows[KEPT].sum()), len(split.late)
        pending.counters.records.update(accepted=kept - late, late=late)
        pending.hold(pending.accepted, split.accepted)
        if kept - late < rows.height:
            is_late = pl.col(ROW).is_in(split.late.implode())
            if late:
                self._late.warn_once()
                if (letters := self._late.letters(rows.filter(is_late), split.revising)) is not None:
                    self._dead_letters.add_records(pending, batch, decoded, letters)
            if late and not self._rebuilding:
                self._sink.write(pending, Fired(split.fired, timing=Timing.LATE))
            rows = rows.filter(KEPT, ~is_late)
        for number in rows[TASK].unique():
            self._tasks[number].note_accepted(now_ms)

    @property
    def has_updates(self) -> bool:
        return self._plan.topics.updates is not None and self._has_updates and bool(self._windowed)

    def updates_due(self, now_ms: int) -> bool:
        output = self._plan.settings.output
        if output is None or output.updates is None or not self.has_updates:
            return False
        return not self._rebuilding and elapsed(self._updated_at_ms, now_ms, output.updates.every_ms)

    def prepare_commit(self, watermarks: Watermarks, now_ms: int) -> PendingCommit:
        """Fold the accepted rows into the windows, and fire those that are due. `reset` undoes all of it."""
        pending = self.pending
        rows = []
        if pending.accepted:
            rows = [self._operator.pre_aggregate(pl.concat(pending.accepted, rechunk=True))]
        if self._plan.topics.exchange is not None:
            self._send(rows[0] if rows else None, self._plan.topics.exchange)
            rows = by_shape(pending.exchanged)
        pending.accepted, pending.exchanged = [], []
        if self._windowed:
            self._fire(rows, watermarks, now_ms)
        if self._dedupe is not None:
            own = {number: self._tasks[number].metadata.watermark for number in self._inputs}
            pending.unfinished |= self._dedupe.on_watermark(own)
            self._dedupe.flush()
        elif self._has_old_ids:
            self._free_old_ids()
        return pending

    def _free_old_ids(self) -> None:
        store = Namespace(self._store, DEDUPE)
        left = [(task, key) for task in self._inputs for key in store.keys(task, b"", b"\xff", 1000)]
        for task, key in left:
            store.delete(task, key)
        self._has_old_ids = bool(left)

    def entries(self, task: Task) -> dict[bytes, bytes | None]:
        """After `prepare_commit`, once for each task: what its changelog gains."""
        chunk_bytes = self.limits.chunk_bytes(self._plan.topics.changelog)
        return self._store.take(task.info.number, task.checksum, chunk_bytes)

    def post_commit(self) -> None:
        self.pending = PendingCommit()
        self._updated_at_ms = self._updating_at_ms
        if self._opened is not None and self._opened.updates is not None:
            self._update_backlog = self._opened.updates.backlog()

    def _fire(self, rows: Sequence[pl.DataFrame], watermarks: Watermarks, now_ms: int) -> None:
        operator, rebuild = self._operator, self._rebuilding
        for part in rows:
            operator.add(part)
            self._has_updates = True
        if rebuild:
            rebuild.restore_key_watermarks(operator, self._tasks.values())
            watermarks = replace(watermarks, unwritten=rebuild.unwritten)
        fired = operator.on_watermark(watermarks)
        self.pending.unfinished = fired.more or fired.compacting
        if rebuild:
            self._sink.write(self.pending, rebuild.to_write(fired))
            for number in () if fired.more else self._windowed:
                if self._tasks[number].phase is Phase.REREAD:
                    self._tasks[number].enter_phase(Phase.REBUILT)
        elif self._rebuild and fired.rows is not None:
            self._sink.write(self.pending, replace(fired, rows=self._rebuild.renumber(fired.rows)))
        else:
            self._sink.write(self.pending, fired)
        if self._plan.has_readers and not fired.more and not rebuild:
            outputs = {it: self._plan.output_watermark(it) for it in set(watermarks.emit.values())}
            for number, watermark in watermarks.emit.items():
                self._tasks[number].raise_output_watermark(outputs[watermark])
        if operator.updates is not None and not fired.more and self.updates_due(now_ms):
            early = operator.updates.early_results()
            self._sink.write(self.pending, early)
            self._has_updates = early.more or bool(operator.updates.backlog().changed)
            if not early.more:  # the rest does not wait for another period
                self._updating_at_ms = now_ms
        operator.flush()

    def _send(self, rows: pl.DataFrame | None, topic: str) -> None:
        raised = {
            number: task.metadata.watermark
            for number, task in self._tasks.items()
            if task.info.is_input
            and task.metadata.watermark > (task.committed.watermark if task.committed else MIN_WATERMARK)
        }
        inputs = (self._tasks[number] for number in self._inputs)
        reread = [it.info.number for it in inputs if it.phase is Phase.REREAD and not it.fallback.phase]
        chunk_bytes = self.limits.chunk_bytes(topic)
        self.pending.writes += to_exchange(self._plan, self._manifest, rows, raised, reread, chunk_bytes)
