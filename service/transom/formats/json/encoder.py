"""Result rows as JSON objects."""

import json
from collections.abc import Mapping, Sequence
from typing import Final

import polars as pl

from transom.columns import ERROR

# Polars cannot print a date much beyond this, and panics when asked to.
_PRINTABLE_S: Final = 8 * 10**12
_MANY_ROWS: Final = 5000
_UNPRINTABLE: Final = "a timestamp is too far from today to write as a date; use `time_format: epoch_ms`"
_ESCAPED: Final = ['"', "\\", *map(chr, range(0x20))]

_Pieces = Sequence[pl.Expr | str | None]  # of a value's JSON, which does not exist if one is None


class JsonEncoder:
    """Writes the schema's columns, in its order, whatever else the frame holds."""

    def __init__(self, schema: Mapping[str, pl.DataType], time_format: str = "iso") -> None:
        self._names = list(schema)
        self._iso = time_format == "iso"
        self._members = members = {
            name: [self._text(pl.col(str(index)), dtype, nested=False)]
            for index, (name, dtype) in enumerate(schema.items())
        }
        self._value = _object(members).cast(pl.Binary).alias("value")

    def encode(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self._names:
            # Users' names could pass for selectors, so the expressions know columns by index.
            columns = {str(index): frame.get_column(name) for index, name in enumerate(self._names)}
            rows = pl.DataFrame(columns)
            values = rows.with_columns(self._value if rows.height < _MANY_ROWS else self._of_many(rows))[
                ["value"]
            ]
        else:
            values = pl.DataFrame({"value": pl.Series([b"{}"] * frame.height, dtype=pl.Binary)})
        if not values.to_series().null_count():  # the usual case needs no second plan
            return values.hstack([pl.Series(ERROR, dtype=pl.String).clear(values.height)])
        failed = pl.when(pl.col("value").is_null()).then(pl.lit(_UNPRINTABLE))
        return values.with_columns(failed.alias(ERROR))

    def _of_many(self, rows: pl.DataFrame) -> pl.Expr:
        """A large window's rows have the same bounds, which are printed once. Most text needs no escapes."""
        members: dict[str, _Pieces] = dict(self._members)
        for name, column in zip(self._names, rows, strict=True):
            if column.dtype == pl.Datetime and column.eq_missing(column.head(1)).all():
                members[name] = rows.head(1).select(members[name]).row(0)
            elif column.dtype == pl.String and not column.str.contains_any(_ESCAPED).fill_null(True).any():
                members[name] = ('"', pl.col(column.name), '"')
        return _object(members).cast(pl.Binary).alias("value")

    def _text(self, value: pl.Expr, dtype: pl.DataType, *, nested: bool) -> pl.Expr:
        """The value's JSON; null when it has none."""
        if dtype.is_integer() or dtype.is_decimal() or dtype in (pl.Boolean, pl.Null):
            # Polars' own JSON would put a decimal in quotes.
            return value.cast(pl.String).fill_null("null")
        if isinstance(dtype, pl.Datetime):
            time_ms = value.cast(pl.Datetime("ms")).cast(pl.Int64)
            if not self._iso:
                return time_ms.cast(pl.String).fill_null("null")
            # Printing a date is slow and rows share their seconds, so each second is printed once.
            second = time_ms // 1000
            distinct = second.unique(maintain_order=True)
            whole = _iso(second) if nested else second.replace_strict(distinct, _iso(distinct))
            text = pl.concat_str(whole, (time_ms % 1000 + 1000).cast(pl.String).str.slice(1), pl.lit('Z"'))
        elif isinstance(dtype, pl.List):
            items = value.list.eval(self._text(pl.element(), dtype.inner, nested=True))  # type: ignore[arg-type]
            text = pl.concat_str(pl.lit("["), items.list.join(",", ignore_nulls=False), pl.lit("]"))
        elif isinstance(dtype, pl.Struct):
            parts = value.struct.rename_fields([str(index) for index in range(len(dtype.fields))])
            text = _object(
                {
                    member.name: [self._text(parts.struct.field(str(index)), member.dtype, nested=nested)]  # type: ignore[arg-type]
                    for index, member in enumerate(dtype.fields)
                }
            )
        else:
            wrapped = pl.struct(value.alias("v")).struct.json_encode()
            return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(value.is_null()).then(pl.lit("null")).otherwise(text)


def _iso(second: pl.Expr) -> pl.Expr:
    """From the opening quote up to the milliseconds."""
    printable = pl.when(second.is_between(-_PRINTABLE_S, _PRINTABLE_S)).then(second)
    return (printable * 1000).cast(pl.Datetime("ms")).dt.to_string('"%Y-%m-%dT%H:%M:%S.')


def _object(members: Mapping[str, _Pieces]) -> pl.Expr:
    """Each expression costs a copy for every row, so neighbouring constants become one."""
    joined: list[pl.Expr] = []
    constant = "{"
    for at, (name, pieces) in enumerate(members.items()):
        constant += f"{',' if at else ''}{json.dumps(name, ensure_ascii=False)}:"
        for piece in pieces:
            if isinstance(piece, str):
                constant += piece
            else:
                joined += [pl.lit(constant), pl.lit(None, pl.String) if piece is None else piece]
                constant = ""
    return pl.concat_str(*joined, pl.lit(constant + "}"))


class TextKeyEncoder:
    """One string column as it is. A null is an empty key: a compacted topic refuses a record with none."""

    def __init__(self, name: str) -> None:
        self._name = name

    def encode(self, frame: pl.DataFrame) -> pl.DataFrame:
        keys = frame.get_column(self._name).fill_null("").cast(pl.Binary)
        return pl.DataFrame({"value": keys, ERROR: pl.Series(dtype=pl.String).clear(len(keys))})
