"""Parsing dates that a user enters. Ambiguous ones are refused."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from dateutil.parser import UnknownTimezoneWarning, parse
from dateutil.relativedelta import relativedelta

from models.errors import DermnodeError

_UNIT_LENGTHS = {
    "year": relativedelta(years=1),
    "month": relativedelta(months=1),
    "week": relativedelta(weeks=1),
    "day": relativedelta(days=1),
    "hour": relativedelta(hours=1),
    "minute": relativedelta(minutes=1),
    "second": relativedelta(seconds=1),
}
_FIELDS = [name for name in _UNIT_LENGTHS if name != "week"]
_FORMAT_HINT = 'write a date as 2026-03-04, "4 March 2026 14:30", yesterday or "7 days ago"'


class InvalidDateError(DermnodeError):
    """The text is not a date, or has several interpretations."""


@dataclass(frozen=True)
class Period:
    """A half-open time interval."""

    start: datetime
    end: datetime
    """Exclusive. "March 2026" ends where April begins; "7 days ago" ends where it starts."""


def parse_period(text: str, now: datetime | None = None) -> Period:
    """Return the period that `text` names. Raises InvalidDateError.

    Unless `text` has a time zone, that of `now` applies, by default UTC.
    """
    now = now or datetime.now(UTC)
    try:
        period = _parse_relative_period(
            " ".join(text.lower().split()), now
        ) or _parse_absolute_period(text.strip(), now)
        period.start.astimezone(UTC), period.end.astimezone(UTC)  # raises if out of range in UTC
    except ValueError, ArithmeticError, UnknownTimezoneWarning:
        raise InvalidDateError(f"{text!r} is not a date; {_FORMAT_HINT}") from None
    return period


def parse_date_range(
    since: str | None, until: str | None, now: datetime | None = None
) -> tuple[datetime | None, datetime | None]:
    """Return the start of `since` and the end of `until`, or None for a blank one."""
    start = parse_period(since, now).start if since and since.strip() else None
    end = parse_period(until, now).end if until and until.strip() else None
    if start and end and start >= end:
        raise InvalidDateError(
            f"nothing lies between {since!r} and {until!r}: the first is the later"
        )
    return start, end


def _parse_relative_period(text: str, now: datetime) -> Period | None:
    text = {"today": "this day", "yesterday": "last day", "now": "0 seconds"}.get(text, text)
    if match := re.fullmatch(r"(this|last) (day|week|month|year)", text):
        unit_length = _UNIT_LENGTHS[match[2]]
        elapsed_days = {
            "day": 0,
            "week": now.weekday(),
            "month": now.day - 1,
            "year": now.timetuple().tm_yday - 1,
        }[match[2]]
        start = now.replace(hour=0, minute=0, second=0, microsecond=0)
        start -= _UNIT_LENGTHS["day"] * elapsed_days + unit_length * int(match[1] == "last")
        return Period(start, start + unit_length)
    if match := re.fullmatch(r"(last |past )?(\d+) ?([a-z]+?)s?( ago)?", text):
        units = [name for name in _UNIT_LENGTHS if name.startswith(match[3])]
        if len(units) > 1:
            raise InvalidDateError(f"{text!r} could be {units[0]}s or {units[1]}s; spell it out")
        if units:
            start = now - _UNIT_LENGTHS[units[0]] * int(match[2])
            return Period(start, now if match[1] else start)
    return None


def _parse_absolute_period(text: str, now: datetime) -> Period:
    is_year_first = re.match(r"\d{4}", text) is not None

    def parse_datetime(default: datetime, day_first: bool = False) -> datetime:
        with warnings.catch_warnings(action="error", category=UnknownTimezoneWarning):
            # In "UTC+2" dateutil would read the sign backwards, as POSIX does.
            normalised_text = re.sub(r"(?i)(UTC|GMT) ?(?=[+-]\d)", "", text)
            return parse(normalised_text, default=default, dayfirst=day_first)

    # Fields that the text omits come from the default, and so differ between these two.
    earliest = datetime(2000, 1, 1, tzinfo=now.tzinfo)
    start, other = (
        parse_datetime(earliest),
        parse_datetime(datetime(2004, 3, 2, 1, 1, 1, tzinfo=now.tzinfo)),
    )
    given_fields = [name for name in _FIELDS if getattr(start, name) == getattr(other, name)]
    if (
        f"{start:%Y}" not in text
        or not given_fields
        or given_fields != _FIELDS[: len(given_fields)]
    ):
        raise InvalidDateError(f"{text!r} needs a year of four digits, and a day if it has a time")
    with suppress(ValueError):
        if not is_year_first and (swapped := parse_datetime(earliest, day_first=True)) != start:
            raise InvalidDateError(
                f"{text!r} could be {start.day} {start:%B} or {swapped.day} {swapped:%B};"
                f" write {start:%Y-%m-%d} or {swapped:%Y-%m-%d}"
            )
    return Period(start, start + _UNIT_LENGTHS[given_fields[-1]])
