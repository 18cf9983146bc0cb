"""The naive model's durations and window bounds."""

import re
from datetime import date, datetime, timedelta
from math import inf
from zoneinfo import ZoneInfo

DAY_MS = 86_400_000
UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": DAY_MS, "w": 7 * DAY_MS}
FIRST_MONDAY_MS = 4 * DAY_MS


def span_ms(text):
    if text == "never":
        return inf
    return sum(int(count) * UNIT_MS[unit] for count, unit in re.findall(r"(\d+)(ms|[smhdw])", str(text)))


def period(size, time_ms, offset_ms=0):
    """The bounds around a time, for a size that is always equally long."""
    origin_ms = offset_ms + (FIRST_MONDAY_MS if size.endswith("w") else 0)
    start_ms = time_ms - (time_ms - origin_ms) % span_ms(size)
    return start_ms, start_ms + span_ms(size)


def _calendar_edges(window, time_ms):
    """Where each day of the period around a time begins, and where the last one ends."""
    zone, shift = ZoneInfo(window.get("timezone", "UTC")), timedelta(milliseconds=_offset_ms(window))
    starts_period = {
        "1d": lambda day: True,
        "1w": lambda day: day.weekday() == 0,
        "1mo": lambda day: day.day == 1,
        "3mo": lambda day: day.day == 1 and day.month % 3 == 1,
        "1y": lambda day: day.day == day.month == 1,
    }[window["size"]]

    def begins_ms(day):
        return round((datetime(day.year, day.month, day.day, tzinfo=zone) + shift).timestamp() * 1000)

    day = date(1970, 1, 1) + timedelta(days=time_ms // DAY_MS + 2)
    while begins_ms(day) > time_ms or not starts_period(day):
        day -= timedelta(days=1)
    edges = [begins_ms(day)]
    while len(edges) == 1 or not starts_period(day):
        day += timedelta(days=1)
        edges.append(begins_ms(day))
    return edges


def _offset_ms(window):
    text = str(window.get("offset", 0))
    return -span_ms(text) if text.startswith("-") else span_ms(text)


def windows_of(window, time_ms):
    """Every (start, end) that holds the time, the earliest end first."""
    if window["type"] in ("sliding", "hopping"):
        size_ms, slide_ms = span_ms(window["size"]), span_ms(window["slide"])
        latest_ms = time_ms - (time_ms - _offset_ms(window)) % slide_ms
        return sorted((start, start + size_ms) for start in range(latest_ms, time_ms - size_ms, -slide_ms))
    if "timezone" in window or window["size"].endswith(("mo", "y")):
        assert window.get("step", "1d") == "1d", "the model steps through a calendar by days only"
        edges = _calendar_edges(window, time_ms)
    else:
        start_ms, end_ms = period(window["size"], time_ms, _offset_ms(window))
        edges = list(range(start_ms, end_ms + 1, span_ms(window.get("step", window["size"]))))
    ends = edges[1:] if window["type"] == "cumulative" else edges[-1:]
    return [(edges[0], end_ms) for end_ms in ends if end_ms > time_ms]
