"""Parsing a query into words, quoted phrases and a date range. Only a pair of double quotes is syntax."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, pairwise

from archaeology.dates import get_day_bounds
from archaeology.errors import InputError
from archaeology.events.error_lines import ERROR_MESSAGE
from archaeology.text.tokenize import (
    STOP_WORDS,
    separate_tokens,
    split_alphanumeric_runs,
    stem_word,
    tokenize,
)

type Phrase = tuple[str, ...]
type DayRange = tuple[date, date]  # Both inclusive.

MAX_QUERY_CHARACTERS = 100_000
_QUOTED_PHRASE = re.compile(r'"([^"\n]+)"|“([^”\n]+)”')
_PASTED_ERROR = re.compile(rf"(?i)\S\s*\n\s*\S|{ERROR_MESSAGE}|warning\S{{0,12}}(?: \w+)?: ")

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_MONTH_ABBREVIATIONS = [month[:3] for month in _MONTHS]
_DAYS_PER_UNIT = {"day": 1, "week": 7, "month": 30, "year": 365}
# The date patterns are compiled on first use, which _DATE_PREFILTER avoids for most queries.
_DATE_PREFILTER = re.compile(r"20\d\d|ago|day|last|this|jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec")
_MONTH = "|".join([*_MONTHS, "sept", *_MONTH_ABBREVIATIONS])
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?"
_CALENDAR_DATE = (
    rf"\b(?:(in|on|last|this|during|around|from|of|early|late|mid)[ -])?"
    rf"(?:(?:the )?{_DAY} (?:of )?)?({_MONTH})\b\.?(?: {_DAY}\b)?(?:,? ?((?:19|20)\d\d)\b)?"
)
_ISO_DATE = r"(?<![\w/.-])(20\d\d)-(\d\d)(?:-(\d\d))?(?![\w/-]| \d\d:)"
_YEAR = r"\b(?:in|during) (20\d\d)\b(?!-)"
_ELAPSED_TIME = rf"\b(\d{{1,3}}|an?|{'|'.join(_NUMBERS)}) (day|week|month|year)s? ago\b"
_RELATIVE_DATE = rf"\b(?:(today|yesterday)|(last|this) (week|month|year|{'|'.join(_WEEKDAYS)}))\b"


@dataclass(frozen=True)
class QueryWord:
    """One search unit: a word, a part of a compound, or a bigram of CJK characters."""

    text: str  # As written in the query.
    tokens: Phrase
    enclosing_run: str  # The alphanumeric run that contains `text`.
    compound: str = ""  # The lower-case compound that it is part of: `github` for the `Hub` of `GitHub`.
    is_date: bool = False  # Whether it is part of the query's date expression.

    @property
    def is_stop_word(self) -> bool:
        return self.text.lower() in STOP_WORDS and self.text == self.enclosing_run


@dataclass(frozen=True)
class DateExpression:
    """A range of days that a query names, such as "last March", "on 8 May 2026" or "two weeks ago"."""

    text: str
    first_day: date
    last_day: date

    @property
    def bounds(self) -> tuple[float, float]:
        """The start and end of the range in epoch seconds."""
        return get_day_bounds(self.first_day, self.last_day)


@dataclass(frozen=True)
class ParsedQuery:
    text: str
    words: list[QueryWord]  # In order, including stop words and repetitions.
    quoted_phrases: list[str]
    date_expression: DateExpression | None

    @property
    def keywords(self) -> list[QueryWord]:
        """The first word with each stem. Stop words are omitted unless the query has no other words."""
        words = [word for word in self.words if not word.is_stop_word] or self.words
        return list({tuple(map(stem_word, word.tokens)): word for word in reversed(words)}.values())[::-1]


def _get_month_range(year: int, month: int) -> DayRange:
    return date(year, month, 1), date(year + month // 12, month % 12 + 1, 1) - timedelta(1)


def _get_year_range(year: int) -> DayRange:
    return date(year, 1, 1), date(year, 12, 31)


def _parse_calendar_date(match: re.Match[str], today: date, latest_day: date) -> DayRange | None:
    qualifier, leading_day, month_name, trailing_day, year = match.groups()
    day = leading_day or trailing_day
    if not (day or year) and (not qualifier or (qualifier, month_name) == ("this", "may")):
        return None  # "may" and "march" are also verbs.
    month = _MONTH_ABBREVIATIONS.index(month_name[:3]) + 1
    if not year and qualifier in ("last", "this"):
        year = today.year - (qualifier == "last" and month >= today.month)
    elif not year:
        year = latest_day.year - ((month, int(day or 1)) > (latest_day.month, latest_day.day))
    return (date(int(year), month, int(day)),) * 2 if day else _get_month_range(int(year), month)


def _parse_iso_date(match: re.Match[str]) -> DayRange:
    year, month, day = match.groups()
    return (date(int(year), int(month), int(day)),) * 2 if day else _get_month_range(int(year), int(month))


def _parse_elapsed_time(match: re.Match[str], today: date) -> DayRange:
    number, unit = match.groups()
    count = int(number) if number.isdigit() else _NUMBERS.index(number) + 1 if number in _NUMBERS else 1
    midpoint, margin = today - timedelta(count * _DAYS_PER_UNIT[unit]), timedelta(_DAYS_PER_UNIT[unit] // 2)
    return midpoint - margin, midpoint + margin


def _parse_relative_date(match: re.Match[str], today: date) -> DayRange:
    day_name, qualifier, unit = match.groups()
    units_ago = int(qualifier == "last" or day_name == "yesterday")
    if day_name:
        return (today - timedelta(units_ago),) * 2
    if unit == "year":
        return _get_year_range(today.year - units_ago)
    if unit == "month":
        day_in_month = today.replace(day=1) - timedelta(units_ago)
        return _get_month_range(day_in_month.year, day_in_month.month)
    if unit == "week":
        monday = today - timedelta(today.weekday() + 7 * units_ago)
        return monday, monday + timedelta(6)
    return (today - timedelta((today.weekday() - _WEEKDAYS.index(unit) - units_ago) % 7 + units_ago),) * 2


def find_date_expression(text: str, today: date, latest_day: date) -> DateExpression | None:
    """Return the date that `text` names, if any, preferring an absolute one to one relative to `today`.

    A month without a year resolves to its last occurrence on or before `latest_day`.
    """
    text = text.lower()
    if not _DATE_PREFILTER.search(text):
        return None
    parser_by_pattern = {
        _ISO_DATE: _parse_iso_date,
        _CALENDAR_DATE: lambda match: _parse_calendar_date(match, today, latest_day),
        _ELAPSED_TIME: lambda match: _parse_elapsed_time(match, today),
        _RELATIVE_DATE: lambda match: _parse_relative_date(match, today),
        _YEAR: lambda match: _get_year_range(int(match[1])),
    }
    for pattern, parse_match in parser_by_pattern.items():
        for match in re.finditer(pattern, text):
            try:
                if day_range := parse_match(match):
                    return DateExpression(match[0], *day_range)
            except ValueError, OverflowError:  # An invalid date, such as 31 June.
                continue
    return None


def _is_cjk_character(text: str) -> bool:
    return len(text) == 1 and "\u3000" <= text < "\ue000"


def _split_run(run: str, is_date: bool) -> Iterator[QueryWord]:
    for is_cjk, group in groupby(separate_tokens(run).split(), _is_cjk_character):
        parts = list(group)
        joined = "".join(parts).lower()
        compound = joined if len(parts) > 1 and joined.isascii() and joined.isalpha() else ""
        for part in map("".join, pairwise(parts)) if is_cjk and len(parts) > 1 else parts:
            if tokens := tuple(tokenize(part)):
                yield QueryWord(part, tokens, part if is_cjk else run, compound, is_date)


def split_query_words(text: str, date_text: str = "") -> list[QueryWord]:
    """Return the words of `text`, with `is_date` set on those that occur in `date_text`."""
    date_runs = set(split_alphanumeric_runs(date_text))
    return [
        word for run in split_alphanumeric_runs(text) for word in _split_run(run, run.lower() in date_runs)
    ]


def parse_query(text: str, today: date, latest_day: date) -> ParsedQuery:
    """Parse `text`. `today` and `latest_day`, the day of the newest session, resolve incomplete dates."""
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(
            f"query must be at most {MAX_QUERY_CHARACTERS:,} characters, got {len(text):,}. "
            "Paste only the relevant lines."
        )
    text = text.encode(errors="replace").decode()
    unquoted_text = _QUOTED_PHRASE.sub(" ", text)
    # The quotes in a pasted error come from the program, and often enclose a value that varies.
    quotations = [] if _PASTED_ERROR.search(unquoted_text) else _QUOTED_PHRASE.findall(text)
    phrases = dict.fromkeys(straight or curly for straight, curly in quotations)
    date_expression = find_date_expression(unquoted_text, today, latest_day)
    words = split_query_words(text, date_expression.text if date_expression else "")
    return ParsedQuery(text, words, list(filter(tokenize, phrases)), date_expression)
