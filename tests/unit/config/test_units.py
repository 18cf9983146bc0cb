import pytest

from transom.config.units import (
    BadValueError,
    Span,
    duration_text,
    parse_bytes,
    parse_duration_ms,
    parse_instant_ms,
    parse_span,
)


@pytest.mark.parametrize(
    ("text", "ms"),
    [
        ("250ms", 250),
        ("1h30m", 5_400_000),
        ("1h 30m", 5_400_000),
        ("1w", 604_800_000),
        ("5 seconds", 5000),
        ("1 Minute", 60_000),
        ("20 milliseconds", 20),
        ("1.1s", 1100),
        (0, 0),
    ],
)
def test_a_duration_reads_in_each_spelling(text, ms):
    assert parse_duration_ms(text) == ms
    assert parse_duration_ms(duration_text(ms)) == ms


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (5, "has no unit"),
        ("1h30", "not a duration"),
        ("1M", "not a duration"),
        ("", "not a duration"),
        (False, "not a duration"),
        ("-5s", "negative"),
        ("0.5ms", "whole number"),
        ("1mo", "vary in length"),
        ("never", "cannot be turned off"),
        ("9999999999w", "9,999 years"),
    ],
)
def test_a_doubtful_duration_is_refused(text, said):
    with pytest.raises(BadValueError, match=said):
        parse_duration_ms(text)


def test_a_size_knows_months_and_weeks():
    assert parse_span("1y") == parse_span("12 months") == Span(months=12)
    assert parse_span("2w") == Span(ms=1_209_600_000, weeks=True)
    assert parse_span("14d") == Span(ms=1_209_600_000)
    with pytest.raises(BadValueError, match="mixes"):
        parse_span("1mo1d")


def test_bytes_come_in_powers_of_two_and_of_ten():
    assert [parse_bytes(text) for text in ("256MiB", "1.5 GB", "1Gi")] == [2**28, 1_500_000_000, 2**30]


def test_an_instant_is_utc_unless_it_has_an_offset():
    spellings = ["2026-01-01", "2026-01-01T00:00:00Z", "2026-01-01T01:00:00+01:00", 1767225600000]
    assert {parse_instant_ms(text) for text in spellings} == {1767225600000}
