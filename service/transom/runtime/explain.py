"""Why the next window is still open: the partition that holds it back, and the setting that applies."""

from typing import cast

from transom.columns import END_MARK, NO_MARK
from transom.config.settings import CountSettings, PipelineSettings
from transom.config.units import duration_text
from transom.formats.times import iso_text
from transom.log.port import Place
from transom.runtime.report import PartitionReport, PartitionState
from transom.runtime.roster import Roster
from transom.runtime.stored import Notice


def shown_mark(mark: int) -> int | None:
    return mark if NO_MARK < mark < END_MARK else None


def partition_reports(roster: Roster, notices: dict[Place, Notice]) -> tuple[PartitionReport, ...]:
    holder = _holder(roster, notices)
    return tuple(
        PartitionReport(
            topic=place.topic,
            partition=place.partition,
            is_input=roster.seats[place].is_input,
            is_local=place in roster.tasks or place in roster.restorer.pending,
            owner=None if notice.state == "away" else notice.owner,
            owner_url=None if notice.state == "away" else notice.owner_url,
            state=cast(PartitionState, notice.state),
            watermark_ms=shown_mark(notice.mark),
            holds_minimum=place == holder,
            lag=notice.lag,
            restore_remaining=notice.restore_remaining,
        )
        for place, notice in notices.items()
    )


def _holder(roster: Roster, notices: dict[Place, Notice]) -> Place:
    """An idle partition only follows the others, so one that is not idle is the better answer."""
    places = (seat.place for seat in roster.inputs)
    return min(places, key=lambda place: (notices[place].state == "idle", notices[place].mark))


def why_open(settings: PipelineSettings, roster: Roster, notices: dict[Place, Notice], now_ms: int) -> str:
    for place, notice in notices.items():
        if not roster.seats[place].is_input and notice.state in ("restoring", "away"):
            return f"Some groups' windows wait for {place}, which {_doing(settings, notice, now_ms)}."
    if isinstance(settings.window, CountSettings):
        return (
            f"Each group's next window waits for its records to reach window.size ({settings.window.size})."
        )
    place = _holder(roster, notices)
    notice = notices[place]
    if roster.waits_for_minimum:
        subject = "The next window waits for"
    else:
        subject = f"Under watermark.scope {settings.watermark.scope}, the slowest windows wait for"
    stands = "no watermark yet" if notice.mark == NO_MARK else "its input closed"
    if shown_mark(notice.mark) is not None:
        stands = f"the lowest watermark, {iso_text(notice.mark)},"
    return f"{subject} {place}, which has {stands} and {_doing(settings, notice, now_ms)}."


def _doing(settings: PipelineSettings, notice: Notice, now_ms: int) -> str:
    delay = f"watermark.delay ({duration_text(settings.watermark.delay_ms)})"
    timeout_ms = settings.watermark.idle_timeout_ms
    timeout = f"watermark.idle_timeout ({duration_text(timeout_ms)})"
    if notice.state == "away":
        return "has no worker reporting on it"
    if notice.state == "restoring":
        return (
            f"is being restored on {notice.owner}, with {notice.restore_remaining:,} changelog records to go"
        )
    if notice.state == "idle" and notice.mark == NO_MARK:
        return "is idle like all the others: no valid record has come"
    if notice.state == "idle":
        return f"is idle like all the others, so the clock moves it, staying at least {delay} behind"
    if notice.lag and notice.backlog:
        return f"is {notice.lag:,} records behind on {notice.owner}; a backlog never runs into {timeout}"
    if notice.lag:
        return f"is blocked by a producer's open transaction, which never runs into {timeout}"
    needs = f"needs a record {delay} past the window's end"
    if timeout_ms is None:
        return f"{needs}, since {timeout} is off"
    left_s = max(-(-(notice.raised_at_ms + timeout_ms - now_ms) // 1000), 1)
    return f"{needs}, or about {left_s} s more without a newer one to reach {timeout}"
