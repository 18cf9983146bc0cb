"""The steps that every format shares: the key, `explode`, `input.where`, fields, time, and the future."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Final

import numpy as np
import polars as pl

from transom.columns import CLOCK, ERROR, KAFKA_TIMESTAMP, KEPT, KEY, MAX_TIME_MS, REASON, RECORD, ROW, TIME
from transom.config.paths import FieldPath, is_jsonpath
from transom.config.settings import InputSettings
from transom.config.units import duration_text
from transom.formats.fields import Found, Reading, all_readings, field_readings, first_of, time_readings
from transom.formats.interface import Extractor
from transom.formats.items import item_rows
from transom.formats.screening import Rejection
from transom.formats.sources import DecodedKeys, header_columns, record_column
from transom.formats.timestamps.shapes import Ints, Mask
from transom.formats.timestamps.values import iso_text
from transom.keys import key_text
from transom.records import Batch
from transom.sql import compile_expression, evaluate

_Found = dict[tuple[str, FieldPath], Found]  # by source and path

_NO_TIMESTAMP: Final = Rejection(
    "bad_time", "the record has no usable Kafka timestamp; take time from a field with `time: {field: NAME}`"
)


class RecordDecoder:
    """The one `Decoder`. `keys` is for a `key_format` that has an extractor."""

    def __init__(self, settings: InputSettings, values: Extractor, keys: Extractor | None = None) -> None:
        self._settings = settings
        self._values, self._keys = values, keys
        self._fields = {name: field_readings(settings, name) for name in settings.fields}
        self._time = time_readings(settings)
        # A declared field that is read just as the time is need not be converted twice.
        self._time_field = next((name for name, it in self._fields.items() if it == self._time), None)
        self._paths: dict[str, set[FieldPath]] = {"key": set(), "headers": set(), "record": set()}
        for reading in all_readings(settings):
            self._paths.get(reading.source, set()).add(reading.path)
        self._where = None
        if settings.where is not None:
            self._where = compile_expression(settings.where, {"key": pl.String(), **settings.dtypes})

    def decode(self, batch: Batch, now_ms: int) -> pl.DataFrame:
        extracted = self._values.extract(batch, now_ms)
        found: _Found = {("value", path): Found(raw) for path, raw in extracted.columns.items()}
        rejections = dict(extracted.rejections)
        frame = self._beside_the_value(batch, found, rejections, now_ms)
        filtered: Mask | None = None
        if extracted.parents:
            items = item_rows(frame.height, extracted.parents, rejections)
            found = {at: Found(it.raw, items.indexes[at[1].depth]) for at, it in found.items()}
            frame = frame.select(pl.all().gather(items.indexes[0])).with_columns(items.positions)
            frame = frame.rename({ROW: RECORD}).with_row_index(ROW)
            rejections, filtered = items.rejections, items.empty if items.empty.any() else None
        columns: dict[str, pl.Series] = {}
        if self._where is not None:
            columns = self._read([n for n in self._fields if n in self._where.columns], found, rejections)
            filtered = self._filter(frame, columns.values(), filtered, rejections)
            found = {at: it.only(pl.Series(~filtered)) for at, it in found.items()}
        columns |= self._read([name for name in self._fields if name not in columns], found, rejections)
        timestamps = _usable_timestamps(frame.get_column(KAFKA_TIMESTAMP))
        if self._time_field is not None:
            time = columns[self._time_field].to_physical()
        else:
            time = self._event_time(found, timestamps, rejections, now_ms)
        if filtered is not None:
            time = time.zip_with(pl.Series(~filtered), pl.Series([0]))
        if time.has_nulls():
            missing = self._missing_time()
            for row in time.is_null().arg_true().to_list():
                rejections.setdefault(row, missing)
        times = (time.fill_null(0) if time.has_nulls() else time).to_numpy()
        clocks = self._guard_future(times, timestamps, rejections, now_ms)
        outcome = _outcome(times, clocks, rejections)
        frame = frame.hstack([*(columns[name] for name in self._fields), *outcome])
        return frame if filtered is None else _marked(frame, pl.Series(filtered))

    def _beside_the_value(
        self, batch: Batch, found: _Found, rejections: dict[int, Rejection], now_ms: int
    ) -> pl.DataFrame:
        """Add what the other sources hold to `found`. Gives the batch's frame, with any decoded key."""
        frame, paths, key_format = batch.frame, self._paths, self._settings.key_format
        if key_format != "text" or paths["key"]:
            keys = DecodedKeys(batch, key_format, self._keys, now_ms)
            found |= {("key", path): Found(keys.at(path)) for path in paths["key"]}
            for row, rejection in keys.rejections.items():
                rejections.setdefault(row, rejection)
            frame = frame if key_format == "text" else frame.with_columns(keys.texts)
        if paths["headers"]:
            headers = header_columns(batch, paths["headers"])
            found |= {("headers", path): Found(raw) for path, raw in headers.items()}
        for path in paths["record"]:
            found["record", path] = Found(record_column(frame, path, sorted(self._settings.topics)))
        return frame

    def _read(
        self, names: Iterable[str], found: _Found, rejections: dict[int, Rejection]
    ) -> dict[str, pl.Series]:
        columns = {}
        for name in names:
            converted = first_of(self._fields[name], lambda reading: _at(found, reading))
            for row, refusal in converted.refusals.items():
                declared = f"field `{name}` ({self._settings.fields[name].type})"
                rejections.setdefault(row, Rejection("bad_field", f"{declared}: {refusal}"))
            columns[name] = converted.column.alias(name)
        return columns

    def _filter(
        self,
        frame: pl.DataFrame,
        columns: Iterable[pl.Series],
        filtered: Mask | None,
        rejections: dict[int, Rejection],
    ) -> Mask:
        """The rows that were `filtered` already, and those that `input.where` turns down."""
        assert self._where is not None
        rows = frame.hstack(list(columns))
        if "key" in self._where.columns and "key" not in rows.columns:
            rows = rows.with_columns(key_text(rows[KEY]))
        rows = evaluate(rows, {KEPT: self._where})
        for row in rows[ERROR].is_not_null().arg_true():
            rejections.setdefault(row, Rejection("expression", f"input.where: {rows[ERROR][row]}"))
        unwanted = ~rows[KEPT].fill_null(False).to_numpy()
        unwanted[list(rejections)] = False
        return np.asarray(unwanted if filtered is None else unwanted | filtered)

    def _event_time(
        self, found: _Found, timestamps: pl.Series, rejections: dict[int, Rejection], now_ms: int
    ) -> pl.Series:
        if not self._time:
            ingest = self._settings.time.source == "ingest"
            return pl.Series(np.full(len(timestamps), now_ms, np.int64)) if ingest else timestamps
        converted = first_of(self._time, lambda reading: _at(found, reading))
        for row, refusal in converted.refusals.items():
            rejections.setdefault(row, Rejection("bad_time", f"time field {self._time_name}: {refusal}"))
        return converted.column.to_physical()

    @property
    def _time_name(self) -> str:
        return " or ".join(f"`{text}`" for text in self._settings.time.field_texts)

    def _missing_time(self) -> Rejection:
        if not self._time:
            return _NO_TIMESTAMP
        fix = "send it with every record, or check `time.field`"
        for text in self._settings.time.field_texts:
            if "." in text and text not in self._settings.fields and not is_jsonpath(text):
                fix += f', which is `"{FieldPath((text,))}"` if that is one name with a dot in it'
                break
        return Rejection("bad_time", f"time field {self._time_name} is missing, null or empty; {fix}")

    def _guard_future(
        self, times: Ints, timestamps: pl.Series, rejections: dict[int, Rejection], now_ms: int
    ) -> Ints:
        """Reject the records too far ahead, and say how far the others count toward a watermark."""
        allowed_ms = self._settings.time.max_future_ms
        if allowed_ms is None or self._settings.time.source == "ingest":
            return times
        limits = np.minimum(
            (timestamps.fill_null(now_ms) if timestamps.has_nulls() else timestamps).to_numpy(), now_ms
        )
        rows = np.flatnonzero(times > limits + allowed_ms)
        allowed = duration_text(allowed_ms)
        for row, time_ms, limit_ms in zip(
            rows.tolist(), times[rows].tolist(), limits[rows].tolist(), strict=True
        ):
            # The time now is left out, so that a replay gives the same dead letter.
            limit = "now" if limit_ms == now_ms else f"its Kafka timestamp, {iso_text(limit_ms)}"
            detail = (
                f"event time {iso_text(time_ms)} is over {allowed} past {limit}; "
                "check the producer's clock, `time.unit` and `time.timezone`, or raise `time.max_future`"
            )
            rejections.setdefault(row, Rejection("future", detail))
        return np.asarray(np.minimum(times, limits))


def _usable_timestamps(timestamps: pl.Series) -> pl.Series:
    """Kafka writes -1 for "no timestamp"."""
    least, most = timestamps.min(), timestamps.max()
    if not isinstance(least, int) or not isinstance(most, int) or (least >= 0 and most <= MAX_TIME_MS):
        return timestamps
    return timestamps.set(((timestamps < 0) | (timestamps > MAX_TIME_MS)).fill_null(False), None)


@lru_cache(1)  # the polls of a backlog are of one length
def _nulls(count: int) -> pl.Series:
    return pl.Series(dtype=pl.String).clear(count)


def _outcome(times: Ints, clocks: Ints, rejections: Mapping[int, Rejection]) -> list[pl.Series]:
    time, clock = pl.Series(TIME, times), pl.Series(CLOCK, clocks)
    blank = _nulls(len(times))
    reason, error = blank.alias(REASON), blank.alias(ERROR)
    if not rejections:
        return [time, clock, reason, error]
    ordered = sorted(rejections)
    rows = pl.Series(ordered, dtype=pl.UInt32)
    reasons, details = zip(*map(rejections.__getitem__, ordered), strict=True)
    return [
        time.scatter(rows, None),
        clock.scatter(rows, None),
        reason.scatter(rows, pl.Series(reasons, dtype=pl.String)),
        error.scatter(rows, pl.Series(details, dtype=pl.String)),
    ]


def _at(found: _Found, reading: Reading) -> Found:
    return found[reading.source, reading.path]


def _marked(frame: pl.DataFrame, filtered: pl.Series) -> pl.DataFrame:
    return frame.with_columns(
        pl.when(filtered).then(pl.lit("filtered")).otherwise(REASON).alias(REASON),
        *(pl.when(~filtered).then(name).alias(name) for name in (TIME, CLOCK, ERROR)),
    )
