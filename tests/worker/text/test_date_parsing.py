from datetime import UTC, datetime, timedelta, timezone

import pytest

from worker.text.date_parsing import InvalidDateError, parse_date_range, parse_period

NOW = datetime(2026, 3, 18, 15, 45, tzinfo=UTC)  # a Wednesday


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("spellings", "start", "end"),
    [
        (
            "2026-03-04|20260304|2026/3/4|2026.03.04|4 March 2026|mar 4, 2026| 4th MAR 2026 |"
            "04-Mar-2026|Wednesday, 4 March 2026",
            "2026-03-04",
            "2026-03-05",
        ),
        ("13/03/2026|3/13/2026|13.3.2026", "2026-03-13", "2026-03-14"),
        ("3/3/2026", "2026-03-03", "2026-03-04"),
        ("29 Feb 2024", "2024-02-29", "2024-03-01"),
        ("2026-03|March 2026|3/2026|this month", "2026-03-01", "2026-04-01"),
        ("2025|last year", "2025-01-01", "2026-01-01"),
        (
            "2026-03-04 14:30|2026-03-04T14:30Z|4 March 2026 2:30pm|2026-03-04 16:30+02:00|"
            "2026-03-04 16:30 UTC+2|2026-03-04 14:30 UTC",
            "2026-03-04 14:30",
            "2026-03-04 14:31",
        ),
        ("2026-03-04 14:30:05", "2026-03-04 14:30:05", "2026-03-04 14:30:06"),
        ("Today", "2026-03-18", "2026-03-19"),
        ("yesterday", "2026-03-17", "2026-03-18"),
        ("last week", "2026-03-09", "2026-03-16"),
        ("last month", "2026-02-01", "2026-03-01"),
        ("7d|7 days|7 days ago|1w|168h", "2026-03-11 15:45", "2026-03-11 15:45"),
        ("30 min|30 minutes ago|1800s", "2026-03-18 15:15", "2026-03-18 15:15"),
        ("last 2 months|past 2 mo", "2026-01-18 15:45", "2026-03-18 15:45"),
        ("now", "2026-03-18 15:45", "2026-03-18 15:45"),
    ],
)
def test_parse_period_equivalent_spellings_agree(spellings, start, end):
    for text in spellings.split("|"):
        period = parse_period(text, NOW)
        assert (period.start, period.end) == (parse_utc(start), parse_utc(end)), text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("03/04/2026", "4 March or 3 April"),
        ("3.4.2026", "write 2026-03-04 or 2026-04-03"),
        ("3m", "months or minutes"),
        ("13/03/26", "four digits"),
        ("4 March", "four digits"),
        ("14:30", "four digits"),
        ("monday", "four digits"),
        ("2026-13-04", "not a date"),
        ("2026-02-30", "not a date"),
        ("2026-03-04 14:30 IST", "not a date"),
        ("soon", "not a date"),
        ("", "not a date"),
        ("9" * 30, "not a date"),
        ("99999999999 days", "not a date"),
        ("9999-12-31", "not a date"),
    ],
)
def test_parse_period_ambiguous_or_invalid_text_is_refused(text, reason):
    with pytest.raises(InvalidDateError, match=reason):
        parse_period(text, NOW)


def test_parse_period_uses_time_zone_of_now():
    brisbane = NOW.astimezone(timezone(timedelta(hours=10)))
    assert parse_period("today", brisbane).start == parse_utc("2026-03-18 14:00")
    assert parse_period("2026-03-04", brisbane).start == parse_utc("2026-03-03 14:00")


def test_parse_date_range_includes_last_day():
    assert parse_date_range("2026-03-04", "2026-03-04") == (
        parse_utc("2026-03-04"),
        parse_utc("2026-03-05"),
    )
    assert parse_date_range(None, " ") == (None, None)
    with pytest.raises(InvalidDateError, match="the first is the later"):
        parse_date_range("2026-03-05", "2026-03-04")
