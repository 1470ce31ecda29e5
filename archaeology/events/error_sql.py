"""Formatting the patterns that define errors as DuckDB expressions."""

from collections.abc import Iterable, Mapping

# The RE2 form of what `strip_control_characters` removes.
_CONTROL_SEQUENCE = r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}]"


def format_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def format_match(column: str, pattern: str) -> str:
    return f"regexp_matches({column}, {format_literal(pattern)})"


def format_rewrites(column: str, rewrites: Iterable[tuple[str, str]]) -> str:
    """Return the SQL that applies each pattern and replacement in `rewrites`, and trims each result."""
    for pattern, replacement in rewrites:
        column = (
            f"trim(regexp_replace({column}, {format_literal(pattern)}, {format_literal(replacement)}, 'g'))"
        )
    return column


def format_first_match(column: str, patterns: Mapping[str, str]) -> str:
    """Return the SQL for the key of the first of `patterns` that is in `column`, or null."""
    cases = (f"when {format_match(column, pattern)} then '{name}'" for name, pattern in patterns.items())
    return f"case {' '.join(cases)} end"


def format_without_controls(column: str) -> str:
    return f"regexp_replace({column}, {format_literal(_CONTROL_SEQUENCE)}, '', 'g')"
