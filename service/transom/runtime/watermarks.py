"""What follows from all input partitions' notices together. No I/O, no clock."""

from collections.abc import Collection

from transom.columns import NO_MARK
from transom.runtime.stored import Notice


def minimum(inputs: Collection[Notice]) -> int:
    return min(notice.mark for notice in inputs)


def idle_mark(inputs: Collection[Notice], now_ms: int, delay_ms: int) -> int:
    """To where an idle partition's owner raises it."""
    active = [notice.mark for notice in inputs if notice.state != "idle"]
    if active:
        return min(active)
    highest = max(notice.given_mark for notice in inputs)
    if highest == NO_MARK:
        return NO_MARK
    raised_at_ms = min(notice.raised_at_ms for notice in inputs if notice.given_mark == highest)
    quiet_ms = now_ms - max(raised_at_ms, *(notice.accepted_at_ms for notice in inputs))
    return max(highest, min(highest + quiet_ms, now_ms - delay_ms))


def silent_ms(notices: Collection[Notice]) -> int:
    """For how long all these partitions are known to have been read to their ends, with no new record."""
    return max(min(it.read_at_ms for it in notices) - max(it.arrived_at_ms for it in notices), 0)


def slowest_has_backlog(inputs: Collection[Notice]) -> bool:
    lowest = minimum(inputs)
    return any(notice.mark == lowest and notice.state == "active" and notice.backlog for notice in inputs)
