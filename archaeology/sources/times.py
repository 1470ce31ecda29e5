"""Parsing the timestamps of logs and notes into epoch seconds."""

import re
from datetime import UTC, date, datetime

MIN_EPOCH_SECONDS = 315_532_800  # 1980. An earlier value is an unset clock or a counter.
MAX_EPOCH_SECONDS = 4_102_444_800  # 2100.
MAX_DATE_LENGTH = 80

_YEAR_FIRST_TIMESTAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)"
    r"(?:[T_ -](\d\d)[-:.]?(\d\d)(?:[-:.]?(\d\d))?(?:\.\d+)?(Z|[+-]\d{4}(?!\d))?)?(?!\d)"
)
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


def parse_time(value: object, *, local: bool = False) -> float | None:
    """Return `value`, a date in any common format or an epoch number in any unit, as epoch seconds.

    A time without a zone is UTC, or local time if `local` is set. A date without a time is noon in local
    time, so that it stays on that day. Return None for any other value, or a year outside 1980 to 2099.
    """
    try:
        # A fast path for the format of most logs, 2026-03-01T09:00:00.000Z.
        if isinstance(value, str) and len(value) == 24 and value[10::13] == "TZ":
            seconds = datetime.fromisoformat(value).timestamp()
        elif isinstance(value, str):
            seconds = _parse_string(value.strip(), local)
        elif isinstance(value, int | float):
            seconds = _scale_to_seconds(value)
        elif isinstance(value, date):
            seconds = _parse_string(value.isoformat(), local)
        else:
            return None
    except ValueError, OverflowError, OSError:
        return None
    return seconds if MIN_EPOCH_SECONDS <= seconds < MAX_EPOCH_SECONDS else None


def find_time(text: str, *, local: bool = False) -> float | None:
    """Return the first year-first date in `text`, a file name or heading, with its time if it has one."""
    if not (match := _YEAR_FIRST_TIMESTAMP.search(text)):
        return None
    year, _, month, day, hour, minute, second, zone = match.groups("")
    iso_date = f"{year}-{month}-{day}"
    iso_time = f"T{hour}:{minute}:{second or '00'}{zone}" if hour else ""
    return parse_time(iso_date + iso_time, local=local) or parse_time(iso_date)


def _scale_to_seconds(number: float) -> float:
    for units_per_second in (1, 1e3, 1e6):
        if number / units_per_second < MAX_EPOCH_SECONDS:
            return number / units_per_second
    return number / 1e9


def _parse_string(text: str, local: bool) -> float:
    if text[4:5] != "-" and len(text) > 8 and text.replace(".", "", 1).isdigit():
        return _scale_to_seconds(float(text))
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        parsed = _parse_free_form(text)
    if parsed.tzinfo:
        return parsed.timestamp()
    if ":" not in text and not parsed.hour:
        return parsed.replace(hour=12).timestamp()
    return (parsed if local else parsed.replace(tzinfo=UTC)).timestamp()


def _parse_free_form(text: str) -> datetime:
    # dateutil would substitute a default for a missing year.
    if len(text) > MAX_DATE_LENGTH or not _YEAR.search(text):
        raise ValueError(f"text must be a date with a year, got {text[:MAX_DATE_LENGTH]!r}")
    from dateutil import parser

    return parser.parse(
        re.sub("[年月]", "-", text).replace("日", " "),
        default=datetime(2000, 1, 1),
        dayfirst=bool(re.match(r"\d\d?\.\d\d?\.", text)),
        tzinfos=lambda name, offset: offset,
    )
