"""What a plug-in hands back, checked: its state as MessagePack, and its result as its declared type."""

import math
from datetime import UTC, datetime
from decimal import Context, Decimal, Inexact, InvalidOperation
from numbers import Integral, Real
from typing import Final

import msgspec
import polars as pl
from msgspec.msgpack import Ext

# Extension codes are stored. MessagePack has no such types, and msgspec would silently make them strings.
_DECIMAL: Final = 1
_DATETIME: Final = 2
_LONG: Final = 3

_SCALARS: Final = frozenset({type(None), bool, float, str, bytes})


def pack(state: object) -> bytes:
    return msgspec.msgpack.encode(_plain(state))


def unpack(packed: bytes) -> object:
    return _DECODER.decode(packed)


def _plain(value: object) -> object:
    """Refuses whatever would come back as something else, such as a set or a Counter. A tuple is a list."""
    if type(value) in _SCALARS:
        return value
    if type(value) is int:
        return value if -(2**63) <= value < 2**63 else Ext(_LONG, hex(value).encode())
    if type(value) is Decimal:
        return Ext(_DECIMAL, str(value).encode())
    if type(value) is datetime:
        return Ext(_DATETIME, value.isoformat().encode())
    if type(value) is list or type(value) is tuple:
        return [_plain(item) for item in value]
    if type(value) is dict:
        return {_plain_key(key): _plain(item) for key, item in value.items()}
    raise TypeError(f"the state holds a {type(value).__name__}; keep it in lists, dicts, numbers and strings")


def _plain_key(key: object) -> object:
    if type(key) in _SCALARS or type(key) is int:
        return key
    raise TypeError(f"the state has a {type(key).__name__} as a dict key; use a string or a number")


def _extension(code: int, data: memoryview) -> object:
    text = bytes(data).decode()
    if code == _LONG:
        return int(text, 16)
    return Decimal(text) if code == _DECIMAL else datetime.fromisoformat(text)


_DECODER: Final = msgspec.msgpack.Decoder(ext_hook=_extension)


def conform(value: object, dtype: pl.DataType) -> object:
    """The value as a column of this type takes it. Raises if it is of another type or does not fit."""
    if value is None or (dtype == pl.Boolean and isinstance(value, bool)):
        return value
    if dtype == pl.String and isinstance(value, str):
        return value.encode().decode()  # a lone surrogate fails here, for this group alone
    if dtype == pl.Datetime and isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if not isinstance(value, bool):
        if dtype == pl.Int64 and isinstance(value, Integral):
            if not -(2**63) <= int(value) < 2**63:
                raise OverflowError("the result does not fit in 64 bits")
            return int(value)
        if dtype == pl.Float64 and isinstance(value, Real | Decimal):
            return float(value) if math.isfinite(value) else None
        if isinstance(dtype, pl.Decimal) and isinstance(value, int | Decimal):
            return _fitted(Decimal(value), dtype)
    raise TypeError(f"the result is a {type(value).__name__}, which is not its result_type")


def _fitted(value: Decimal, dtype: pl.Decimal) -> Decimal | None:
    if not value.is_finite():
        return None
    exactly = Context(prec=dtype.precision, traps=[Inexact, InvalidOperation])
    try:
        return value.quantize(Decimal(1).scaleb(-dtype.scale), context=exactly)
    except ArithmeticError:
        raise OverflowError(f"the result does not fit decimal({dtype.precision},{dtype.scale})") from None
