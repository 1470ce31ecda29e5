"""`SearchFilters`: the one declaration of the options that narrow or reweight a search.

The command line, the site, the MCP server and the memo build their options from `FILTER_OPTIONS`.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from datetime import date
from typing import Any, Literal, NamedTuple, Self

from archaeology.dates import get_day_bounds, parse_day

type Names = str | Sequence[str] | None
type ValueType = Literal["day", "names", "flag", "text", "weights"]

ARTIFACT_KINDS = ("fix", "decision", "command", "rejection", "config")
DEFAULT_DEDUP_THRESHOLD = 0.85
PRESETS = ("classic", "fast-moving", "stable", "code-heavy", "prose", "no-markers")


def normalize_names(names: Names) -> tuple[str, ...]:
    """Return one name, several names or None as a tuple."""
    return (names,) if isinstance(names, str) else tuple(() if names is None else names)


class FilterOption(NamedTuple):
    """How the interfaces present one field of `SearchFilters`."""

    value_type: ValueType
    description: str
    flag: str | None  # The command-line option without its dashes, which is also the site's query parameter.
    choices: tuple[str, ...] = ()
    is_catalog_filter: bool = False  # Evaluated on session metadata alone, so it needs no query.
    ignores_case: bool = False


def _declare_option(default: Any, option: FilterOption) -> Any:
    return field(default=default, metadata={"option": option})


def _declare_catalog_option(
    default: Any, value_type: ValueType, description: str, flag: str, ignores_case: bool = False
) -> Any:
    return _declare_option(
        default,
        FilterOption(value_type, description, flag, is_catalog_filter=True, ignores_case=ignores_case),
    )


@dataclass(frozen=True, kw_only=True)
class SearchFilters:
    """A session must pass every filter that is set. Several names for one filter are alternatives."""

    after: date | None = _declare_catalog_option(
        None, "day", "Only sessions active on or after this local day, such as 2026-05-08.", "after"
    )
    before: date | None = _declare_catalog_option(
        None, "day", "Only sessions active on or before this local day.", "before"
    )
    project: tuple[str, ...] = _declare_catalog_option(
        (), "names", "Only these projects, by name, repository or directory.", "project", ignores_case=True
    )
    source: tuple[str, ...] = _declare_catalog_option(
        (), "names", "Only these formats, such as claude-code or codex.", "source", ignores_case=True
    )
    corpus: tuple[str, ...] = _declare_catalog_option((), "names", "Only these corpora.", "corpus")
    # An empty tuple selects nothing, whereas None sets no limit.
    sessions: tuple[str, ...] | None = _declare_catalog_option(
        None, "names", "Only these sessions, by id or by the ending of a path.", "session"
    )
    kind: tuple[str, ...] = _declare_option(
        (), FilterOption("names", "Only sessions with an artifact of these kinds.", "kind", ARTIFACT_KINDS)
    )
    exclude: tuple[str, ...] = _declare_option(
        (), FilterOption("names", "Drop sessions that contain any of these words or phrases.", "not")
    )
    require_all: bool = _declare_option(
        False, FilterOption("flag", "Require every word of the query.", "all")
    )
    preset: str | None = _declare_option(
        None, FilterOption("text", "Rank with this preset instead of the store's weights.", "preset", PRESETS)
    )
    weights: Mapping[str, float] | None = _declare_option(
        None, FilterOption("weights", "Rank with these weights, by signal name.", None)
    )
    # A further limit by exact session id, which only the library sets. `kind` is resolved into it.
    allowed_session_ids: Set[str] | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Parse the filter values in `arguments`, as callers pass them. Other keys are ignored."""
        parsers: dict[ValueType, Any] = {"day": parse_day, "names": normalize_names, "flag": bool}
        filters = cls(
            **{
                name: parse(value) if (parse := parsers.get(option.value_type)) else value
                for name, option in FILTER_OPTIONS.items()
                if (value := arguments.get(name)) is not None
            }
        )
        get_day_bounds(filters.after, filters.before)  # Raises for a reversed range.
        return filters

    def to_arguments(self) -> dict[str, Any]:
        """Return the filters that are set, as keyword arguments for `ArchaeologyIndex.search`."""
        return {
            name: value
            for name in FILTER_OPTIONS
            if (value := getattr(self, name)) != getattr(NO_FILTERS, name)
        }

    @property
    def restricts_catalog(self) -> bool:
        """Whether a filter on session metadata or on artifact kinds is set."""
        return bool(self.kind) or any(FILTER_OPTIONS[name].is_catalog_filter for name in self.to_arguments())


FILTER_OPTIONS: Mapping[str, FilterOption] = {
    declared.name: declared.metadata["option"] for declared in fields(SearchFilters) if declared.metadata
}
NO_FILTERS = SearchFilters()
