"""The operations that every window kind is built on.

    rows --lift or fold--> partials --merge, scan or combine--> partials --finish, complete--> results

Rows have the columns of `arguments`; partials have those of `state_schema`. Other columns pass through,
except where rows are grouped. However records are split and merged, the results are the same.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Final

import numpy as np
import polars as pl
from sqlglot import exp

from transom.aggregates.accumulator import Accumulator
from transom.aggregates.calls import Shared
from transom.aggregates.entries import compile_entries, entry_warnings
from transom.aggregates.marks import UNMARKED, Mark, null_if_marked, unless_marked
from transom.aggregates.plugins import Plugin
from transom.aggregates.running import running_merge
from transom.aggregates.spans import Spans
from transom.aggregates.stored_columns import StoredColumns
from transom.columns import ERROR, OFFSET, SOURCE
from transom.errors import Problem
from transom.sql import Compiled, column, evaluate

_INDEX: Final = "#algebra"
_MARKED: Final = "#marked"

# Polars' cumulative kernels have a cost for each group. Many short groups are cheaper to merge pairwise.
_FEW_GROUPS: Final = 500
_LONG_GROUP: Final = 8


class Algebra:
    """Some named expressions over aggregate calls. Building one raises SettingsError.

    Argument and state columns are named after the entries, so algebras whose entries have different names
    can share a frame. `offset_order` makes `collect` and plug-ins go by offset and not by event time.
    `bounded` refuses state that grows with the input, and lets `top_k` be approximate.
    `row_schema` has the other columns of a result, which entries may use outside their calls.

    `columns` overrides the names of what is stored: the state, and with `stores_arguments` the arguments.
    Algebras that share it must differ in `scope`, which ends the text of each of their pieces.
    `frame` ends the text of each call.

    An entry that needs one of `added_calls` is null where its state has that change's mark (see `marks`).
    With `changes`, the state has their marks, and it is for the caller to make results null (see `finish`).
    """

    arguments: Mapping[str, Compiled]  # what to evaluate for each record
    calls: Mapping[str, frozenset[str]]  # by each call's text, the record columns that it reads
    results: Mapping[str, pl.DataType]
    state_schema: pl.Schema
    empty: pl.DataFrame  # one row: the state of no records
    defaults: pl.DataFrame  # one row: how the state and a record read where stored rows lack their columns
    marks: Mapping[int, str]  # by change, the column of the state that has its mark
    reads_row: bool  # whether `complete` has any work
    warnings: Sequence[Problem]
    needs_position: bool  # whether `lift` and `fold` read TIME, SOURCE and OFFSET
    fixed_size: bool  # false when a state may be large, so that long scans are best done in pieces
    growing_columns: Sequence[str]  # those of the state that may be large
    finishes_spans: bool  # whether `finish_spans` can be used

    def __init__(
        self,
        entries: Mapping[str, str | exp.Expr],
        schema: Mapping[str, pl.DataType],
        plugins: Mapping[str, Plugin] | None = None,
        *,
        row_schema: Mapping[str, pl.DataType] | None = None,
        offset_order: bool = False,
        bounded: bool = False,
        columns: StoredColumns | None = None,
        scope: str = "",
        frame: str = "",
        stores_arguments: bool = False,
        added_calls: Mapping[str, int] | None = None,
        changes: Collection[int] | None = None,
    ) -> None:
        shared = Shared(
            schema, offset_order, bounded, columns or StoredColumns({}), scope, frame, stores_arguments
        )
        self._entries = compile_entries(entries, plugins or {}, shared, row_schema or {})
        self.reads_row = any(entry.reads_row for entry in self._entries.values())
        self.warnings = [
            it for name, entry in self._entries.items() for it in entry_warnings(name, entry.warnings)
        ]
        added = {text: change for text, change in (added_calls or {}).items() if text in shared.calls}
        marks = {change: Mark.of(change, scope) for change in sorted({*added.values(), *(changes or ())})}
        self.marks = {change: mark.state for change, mark in marks.items()}
        self._marks_of = {
            name: {self.marks[added[text]] for text in entry.needs & added.keys()}
            for name, entry in self._entries.items()
        }
        self._finishes_apart = changes is not None
        self._parts = parts = [*shared.accumulators.values(), *marks.values()]
        self.arguments = shared.compiled | {mark.argument.name: UNMARKED for mark in marks.values()}
        self.calls = dict(sorted(shared.calls.items()))
        self.results = {name: entry.dtype for name, entry in self._entries.items()}
        self.state_schema = pl.Schema(
            {part.name(field): dtype for part in parts for field, dtype in part.fields.items()}
        )
        blanks = zip(
            self.state_schema.items(), (value for part in parts for value in part.empty()), strict=True
        )
        self.empty = pl.DataFrame(height=1).with_columns(
            pl.Series(name, [value], dtype) for (name, dtype), value in blanks
        )
        arguments = {name: argument.dtype for name, argument in shared.compiled.items()}
        nulls = pl.DataFrame(schema={**arguments, SOURCE: pl.Int32(), OFFSET: pl.Int64()}).clear(1)
        marked = {name: [True] for mark in marks.values() for name in (mark.state, mark.argument.name)}
        self.defaults = pl.DataFrame(self.empty.to_dict() | nulls.to_dict() | marked)
        self.needs_position = any(part.needs_position for part in parts)
        self.fixed_size = all(part.fixed_size for part in parts)
        self.growing_columns = _names([part for part in parts if not part.fixed_size])
        self._span_finishers = {
            name: call.finish_spans
            for name, entry in self._entries.items()
            for call in entry.calls.values()
            if entry.outer is None and call.finish_spans is not None
        }
        self.finishes_spans = not self.fixed_size and not added and len(self._span_finishers) == len(entries)
        self._lifted = [part for part in parts if not part.fold()]
        self._folds = [each for part in parts for each in part.named(part.fold() or part.merge())]
        self._merges = [each for part in parts for each in part.named(part.merge())]

    def lift(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Row for row, with each record's own state in place of its arguments."""
        return _lift(rows, self._parts).drop(list(self.arguments))

    def fold(self, rows: pl.DataFrame, by: Sequence[str], extra: Sequence[pl.Expr] = ()) -> pl.DataFrame:
        """The same as `merge(lift(rows))`, but faster."""
        folded = _grouped(_lift(rows, self._lifted), by, [*extra, *self._folds])
        return _with(folded, [each for part in self._parts for each in part.named(part.settle_fold(folded))])

    def merge(self, partials: pl.DataFrame, by: Sequence[str], extra: Sequence[pl.Expr] = ()) -> pl.DataFrame:
        """One row for each group: `by`, the `extra` aggregations, and the state. No rows give no rows.

        Groups come in the order of their first rows.
        """
        return _settle(_grouped(partials, by, [*extra, *self._merges]), self._parts)

    def scan(self, partials: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
        """Row for row, each state merged with those before it in its group. Groups may interleave."""
        if partials.height < 2:
            return partials
        groups = _group_numbers(partials, by)
        are_long = groups.n_unique() <= max(_FEW_GROUPS, partials.height // _LONG_GROUP)
        running, others = [], []
        for part in self._parts:
            if are_long and (native := part.scan(lambda each: each.over(_INDEX) if by else each)):
                running += part.named(native)
            else:
                others.append(part)
        if others:
            states = partials.select(_names(others))
            running += running_merge(
                states, groups.to_numpy(), lambda a, b: _combine(a, b, others)
            ).get_columns()
        return partials.with_columns(groups).with_columns(running).drop(_INDEX)

    def combine(self, left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
        """`left`, with each row's state merged with that of the same row of `right`."""
        return _combine(left, right, self._parts)

    def widen(self, stored: pl.DataFrame) -> list[pl.Expr | pl.Series]:
        """The columns of the state that take more than a cast, in rows with decimals of fewer digits."""
        return [each for part in self._parts for each in part.named(part.widen(stored))]

    def finish(self, partials: pl.DataFrame) -> pl.DataFrame:
        """Row for row, with `results` and ERROR in place of the state. An earlier ERROR stays.

        An entry that uses other columns of its row holds only its calls' results, until `complete`.
        With `changes`, the marks stay, and an entry's error is in the column `error_of(entry)`, not in ERROR.
        """
        values = []
        errors = [pl.col(ERROR) if ERROR in partials.columns else pl.lit(None, pl.String)]
        for name in self._entries:
            value, failures = self._finished(name, partials)
            values.append(value.alias(name))
            failures = [unless_marked(pl.lit(f"{name}: ") + it, self._marks_of[name]) for it in failures]
            if not self._finishes_apart:
                errors += failures
            elif failures:
                values.append(pl.coalesce(failures).alias(error_of(name)))
        staying = self.marks.values() if self._finishes_apart else ()
        state = [name for name in self.state_schema if name not in staying]
        return partials.with_columns(*values, pl.coalesce(errors).alias(ERROR)).drop(state)

    def finish_spans(self, partials: pl.DataFrame, spans: Spans) -> pl.DataFrame:
        """What `finish` gives for the merge of each span of these states. It costs n log n in all."""
        values = [finish(partials, spans).alias(name) for name, finish in self._span_finishers.items()]
        marks = [
            pl.Series(name, spans.totals(partials[name].cast(pl.Int64).to_numpy()) > 0)
            for name in self.marks.values()
        ]
        return pl.DataFrame([*marks, *values]).with_columns(pl.lit(None, pl.String).alias(ERROR))

    def complete(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Work out the remaining entries, in finished rows that have gained the columns of `row_schema`."""
        for name, entry in self._entries.items():
            if entry.outer is not None and entry.reads_row:
                outer = null_if_marked(entry.outer, [_MARKED]) if self._marks_of[name] else entry.outer
                fields = rows[name].struct.unnest().get_columns() if rows[name].dtype == pl.Struct else []
                outcome = evaluate(rows.with_columns(fields), {name: outer})
                rows = rows.with_columns(outcome[name], outcome[ERROR])
        return rows

    def _finished(self, name: str, partials: pl.DataFrame) -> tuple[pl.Expr, list[pl.Expr]]:
        """An entry's column, and its errors."""
        entry, marks = self._entries[name], self._marks_of[name]
        calls = {label: call.finish(partials) for label, call in entry.calls.items()}
        operands = [call.value.alias(label) for label, call in calls.items()]
        errors = [call.error for call in calls.values() if call.error is not None]
        if entry.outer is None:
            return unless_marked(operands[0], marks), errors
        if entry.reads_row:
            operands += [pl.any_horizontal(map(pl.col, marks)).alias(_MARKED)] if marks else []
            return pl.struct(operands) if operands else pl.lit(None, pl.Boolean), errors
        outcome = evaluate(partials.with_columns(operands), {_INDEX: entry.outer})
        if entry.outer.error is not None:
            errors.append(pl.lit(outcome[ERROR]))
        return unless_marked(pl.lit(outcome[_INDEX]), marks), errors


def error_of(entry: str) -> str:
    return f"#{entry}:error"


def _names(parts: Sequence[Accumulator]) -> list[str]:
    return [part.name(field) for part in parts for field in part.fields]


def _with(frame: pl.DataFrame, columns: Sequence[pl.Expr | pl.Series]) -> pl.DataFrame:
    return frame.with_columns(columns) if columns else frame


def _lift(rows: pl.DataFrame, parts: Sequence[Accumulator]) -> pl.DataFrame:
    return _with(rows, [each for part in parts for each in part.named(part.lift(rows))])


def _settle(merged: pl.DataFrame, parts: Sequence[Accumulator]) -> pl.DataFrame:
    return _with(merged, [each for part in parts for each in part.named(part.settle(merged))])


def _grouped(
    frame: pl.DataFrame, by: Sequence[str], aggregations: Sequence[pl.Expr | pl.Series]
) -> pl.DataFrame:
    if by:
        # In order is also faster: this and each later step then read memory from front to back.
        return frame.group_by(map(column, by), maintain_order=True).agg(aggregations)
    return _grouped(frame.with_columns(pl.lit(0).alias(_INDEX)), [_INDEX], aggregations).drop(_INDEX)


def _group_numbers(frame: pl.DataFrame, by: Sequence[str]) -> pl.Series:
    if not by:
        return pl.Series(_INDEX, np.zeros(frame.height, np.uint32))
    numbered = frame.select(map(column, by)).with_row_index(_INDEX)
    return numbered.select(pl.col(_INDEX).first().over(map(column, by))).to_series()


def _combine(left: pl.DataFrame, right: pl.DataFrame, parts: Sequence[Accumulator]) -> pl.DataFrame:
    combined: list[pl.Expr | pl.Series] = []
    others = []
    for part in parts:
        theirs = {field: pl.lit(right[part.name(field)]) for field in part.fields}
        if native := part.combine(theirs.__getitem__):
            combined += part.named(native)
        else:
            others.append(part)
    if others:
        both = pl.concat([side.select(_names(others)).with_row_index(_INDEX) for side in (left, right)])
        merges = [each for part in others for each in part.named(part.merge())]
        combined += _settle(_grouped(both, [_INDEX], merges), others).drop(_INDEX).get_columns()
    return _with(left, combined)
