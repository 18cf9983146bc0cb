"""Durations, sizes and instants, as a config writes them."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import Final

from transom.columns import MAX_TIME_MS, MIN_TIME_MS

DAY_MS: Final = 86_400_000
WEEK_MS: Final = 7 * DAY_MS
MAX_DURATION_MS: Final = MAX_TIME_MS - MIN_TIME_MS
_MAX_MONTHS: Final = 12 * 9999

_UNIT_MS: Final = {"w": WEEK_MS, "d": DAY_MS, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_UNIT_MONTHS: Final = {"y": 12, "mo": 1}
_WORDS: Final = {
    "millisecond": "ms", "sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h",
    "day": "d", "week": "w", "month": "mo", "year": "y",
}  # fmt: skip
_UNIT_BYTES: Final = {
    "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12,
    "kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40,
    "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40,
}  # fmt: skip
_NUMBER: Final = r"[0-9]{1,20}(?:\.[0-9]{1,9})?"
_AMOUNT: Final = re.compile(rf"({_NUMBER}) *([A-Za-z]+) *")
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


class BadValueError(ValueError):
    """A value that a setting cannot take."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(f"{message}; {fix}")
        self.message = message
        self.fix = fix


@dataclass(frozen=True)
class Span:
    """A window's size: either a fixed length in `ms`, or calendar `months`. The other is 0."""

    ms: int = 0
    months: int = 0
    weeks: bool = False  # written in weeks alone, so that it starts on a Monday

    def __str__(self) -> str:
        if self.months:
            return f"{self.months}mo"
        return f"{self.ms // WEEK_MS}w" if self.weeks else duration_text(self.ms)


def parse_span(value: object) -> Span:
    text = str(value).strip()
    if text == "0":
        return Span()
    if re.fullmatch(_NUMBER, text):
        raise BadValueError(f"{text} has no unit", f"write {text}s for seconds or {text}ms for milliseconds")
    if text.startswith("-"):
        raise BadValueError("this duration cannot be negative", "remove the minus sign")
    if text == "never":
        raise BadValueError("this setting cannot be turned off", "give a duration, such as 5s")
    amounts = [] if len(text) > 100 else _AMOUNT.findall(text)
    # Upper case is refused because 1M reads as a month to some and as a minute to others.
    units = [
        unit if unit == "ms" else _WORDS.get(unit.lower().removesuffix("s"), unit) for _, unit in amounts
    ]
    if not amounts or _AMOUNT.sub("", text) or not set(units) <= {*_UNIT_MS, *_UNIT_MONTHS}:
        raise BadValueError("this is not a duration", "write it like 250ms, 5s, 1m, 1h30m, 7d or 1w")
    counted = [(Fraction(number), unit) for (number, _), unit in zip(amounts, units, strict=True)]
    ms = sum(count * _UNIT_MS.get(unit, 0) for count, unit in counted)
    months = sum(count * _UNIT_MONTHS.get(unit, 0) for count, unit in counted)
    if ms and months:
        raise BadValueError(f"{text} mixes calendar and fixed units", "use only mo and y, or neither")
    if ms % 1 or months % 1:
        raise BadValueError(f"{text} is not a whole number of {'months' if months else 'ms'}", "round it")
    if ms > MAX_DURATION_MS or months > _MAX_MONTHS:
        raise BadValueError(f"{text} is longer than 9,999 years", "use a shorter duration")
    return Span(int(ms), int(months), weeks=set(units) == {"w"} and ms % WEEK_MS == 0)


def parse_duration_ms(value: object) -> int:
    span = parse_span(value)
    if span.months:
        raise BadValueError(
            "months and years vary in length, so only a tumbling or cumulative `size` takes them",
            "use days or weeks, such as 30d or 52w",
        )
    return span.ms


def duration_text(ms: int | None) -> str:
    """The shortest spelling in days and smaller units; None is `never`."""
    if ms is None:
        return "never"
    text, rest = "-" if ms < 0 else "", abs(ms)
    for unit in ("d", "h", "m", "s", "ms"):
        count, rest = divmod(rest, _UNIT_MS[unit])
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def parse_bytes(value: object) -> int:
    amount = _AMOUNT.fullmatch(str(value).strip())
    if amount is None or amount[2].lower() not in _UNIT_BYTES:
        raise BadValueError("this is not a size", "write it with a unit, like 256MiB or 2GB")
    return int(Fraction(amount[1]) * _UNIT_BYTES[amount[2].lower()])


def parse_instant_ms(value: object) -> int:
    """Epoch milliseconds, or ISO 8601 text, which is UTC unless it has an offset."""
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if re.fullmatch(r"-?[0-9]{1,15}", text):
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise BadValueError(
            "this is not a time", "write it like 2026-01-01T00:00:00Z, or as epoch milliseconds"
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
