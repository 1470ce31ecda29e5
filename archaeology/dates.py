"""Parsing and formatting calendar days in the local time zone, and times in UTC."""

import math
import re
from datetime import UTC, date, datetime, time

from archaeology.errors import InputError

type Day = date | str | None
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})")


def parse_day(day: Day) -> date | None:
    """Parse text such as `2026-05-08` or `8 May 2026`. Raise InputError if it is invalid or ambiguous."""
    if not isinstance(day, str):
        return day.date() if isinstance(day, datetime) else day
    try:
        if numbers := _YEAR_FIRST.fullmatch(day.strip()):
            return date(*map(int, numbers.groups()))
        from dateutil.parser import parse

        # The two results differ if the order of day and month is ambiguous, or if a field is missing.
        month_first = parse(day, default=datetime(2000, 1, 1)).date()
        day_first = parse(day, default=datetime(2004, 3, 2), dayfirst=not _YEAR_FIRST.match(day)).date()
    except ValueError, OverflowError:
        raise InputError(f"{day!r} is not a date. Write it as 2026-05-08.") from None
    if month_first != day_first:
        raise InputError(f"{day!r} could mean more than one day. Write it as 2026-05-08.")
    return month_first


def _to_epoch_seconds(day: date, time_of_day: time) -> float:
    try:
        return datetime.combine(day, time_of_day).timestamp()
    except ValueError, OverflowError, OSError:  # Outside the platform's range of timestamps.
        return math.inf if day.year > 1970 else -math.inf


def get_day_bounds(after: Day, before: Day) -> tuple[float, float]:
    """Return the start of the local day `after` and the end of the local day `before`, in epoch seconds."""
    first_day, last_day = parse_day(after), parse_day(before)
    if first_day and last_day and first_day > last_day:
        raise InputError(f"after ({first_day}) is later than before ({last_day}). Swap the two dates.")
    start = _to_epoch_seconds(first_day, time.min) if first_day else -math.inf
    return start, _to_epoch_seconds(last_day, time.max) if last_day else math.inf


def format_local_day(epoch_seconds: float) -> str:
    return date.fromtimestamp(epoch_seconds).isoformat()


def format_utc_time(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
