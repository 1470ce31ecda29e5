"""Combining the options of a scan with those that are remembered for the same or overlapping locations."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from archaeology.dates import get_day_bounds
from archaeology.errors import InputError
from archaeology.sources.locations import Location, LocationIndex, PathResolver
from archaeology.store.config import DEFAULT_CORPUS, Source
from archaeology.store.models import FileProblem, RememberedOptions

_DEFAULTS: dict[str, Any] = {
    "corpus": DEFAULT_CORPUS,
    "exclude": (),
    "after": None,
    "before": None,
    "chat_types": (),
}


class ScanOptions(Struct, frozen=True):
    """The options that a scan was given. An empty one keeps its remembered value unless `clear` names it."""

    corpus: str | None = None
    exclude: tuple[str, ...] = ()
    after: date | None = None
    before: date | None = None
    chat_types: tuple[str, ...] = ()
    clear: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if unknown_names := set(self.clear) - {*_DEFAULTS, "all"}:
            raise InputError(f"clear takes {', '.join(_DEFAULTS)} or all, got {min(unknown_names)!r}.")

    def is_cleared(self, name: str) -> bool:
        return name in self.clear or "all" in self.clear

    def apply_to(self, source: Source) -> Source:
        """Return `source` with these options. `exclude` is appended, so that no exclusion is lost."""
        if self.clear:
            source = replace(source, **{name: _DEFAULTS[name] for name in _DEFAULTS if self.is_cleared(name)})
        return replace(
            override_read_options(source, self),
            corpus=source.corpus if self.corpus is None else self.corpus,
            exclude=tuple(dict.fromkeys(source.exclude + self.exclude)),
        )


class ScanPlan(Struct):
    """The sources to scan, and the source list to store once the scan has succeeded."""

    remembered: list[Source] = field(default_factory=list)
    scanned: list[Source] = field(default_factory=list)
    applied_options: dict[Source, RememberedOptions] = field(default_factory=dict)
    excluded: list[FileProblem] = field(default_factory=list)  # Named, but a remembered option excludes it.

    def add_source(self, origin: Source, location: str, options: ScanOptions) -> Source:
        """Scan `location` with `options` applied over those of `origin`, and return the resulting source."""
        source = options.apply_to(replace(origin, location=location))
        kept_options = {
            name: value
            for name, default in _DEFAULTS.items()
            if (value := getattr(origin, name)) != default
            and not options.is_cleared(name)
            and (name == "exclude" or not getattr(options, name))
        }
        try:
            get_day_bounds(source.after, source.before)
        except InputError:
            raise InputError(
                f"With the options remembered for {origin.location}, after ({source.after}) is later than"
                f" before ({source.before}). Give both dates, or remove one with --clear."
            ) from None
        if kept_options:
            self.applied_options[origin] = RememberedOptions(origin.location, kept_options)
        self.scanned.append(source)
        return source


def override_read_options(source: Source, overrides: Source | ScanOptions) -> Source:
    """Return `source` with each of the dates and chat types that `overrides` sets."""
    return replace(
        source,
        after=overrides.after or source.after,
        before=overrides.before or source.before,
        chat_types=overrides.chat_types or source.chat_types,
    )


def index_sources(sources: Iterable[Source]) -> LocationIndex[Source]:
    resolver = PathResolver()
    return LocationIndex({source: Location(source.location, source.exclude, resolver) for source in sources})


def plan_scan(remembered: Sequence[Source], locations: Sequence[str], options: ScanOptions) -> ScanPlan:
    """Return the plan for scanning `locations`, or all of `remembered` if there are none."""
    plan = ScanPlan()
    # Naming every source again without options, as a shell glob does, needs no comparison of real paths.
    is_repeated = options == ScanOptions() and set(locations) == {source.location for source in remembered}
    if not locations or is_repeated:
        # A date for every source would end all archiving if it persisted, so it applies to this scan only.
        persistent_options = ScanOptions(exclude=options.exclude, clear=options.clear)
        scan_options = replace(options, corpus=None)
        for source in remembered:
            plan.add_source(source, source.location, scan_options)
            plan.remembered.append(persistent_options.apply_to(source))
        return plan
    index, resolver = index_sources(remembered), PathResolver()
    named_index = LocationIndex({path: Location(path, options.exclude, resolver) for path in locations})
    matches_by_location = {}
    for location, scope in named_index.locations.items():
        matches = index.find_equal(scope)
        matches = [source for source in matches if source.corpus == options.corpus] or matches
        if len(matches) > 1 and options.corpus is not None:
            matches = []  # A location that is split between corpora gains another.
        matches_by_location[location] = matches
        for source in matches:
            plan.add_source(source, source.location, options)
        if not matches:
            _add_new_source(plan, location, scope, options, index)
    replaced_sources = {source for matches in matches_by_location.values() for source in matches}
    for source, scope in index.locations.items():
        if source not in replaced_sources:
            for location in named_index.find_covering(scope.real_path):
                parent_scope, parents = named_index.locations[location], matches_by_location[location]
                source = _update_nested_source(source, scope.real_path, parent_scope, parents, options)
            plan.remembered.append(source)
    plan.remembered += plan.scanned
    return plan


def _add_new_source(
    plan: ScanPlan, location: str, scope: Location, options: ScanOptions, index: LocationIndex[Source]
) -> None:
    """Add `location` to `plan`, with the options of the innermost source in `index` that covers it."""
    *_, parent = Source(DEFAULT_CORPUS, location), *index.find_covering(scope.real_path)
    if parent.exclude and not options.is_cleared("exclude"):
        parent_scope = index.locations[parent]
        if parent_scope.excludes_path(scope.real_root):
            reason = (
                f"an exclusion remembered for {parent.location} matches it. Add --clear exclude to read it"
            )
            plan.excluded.append(FileProblem(location, reason))
            return
        location = parent_scope.rebase_path(scope.real_path) or location  # A glob may depend on the spelling.
    plan.add_source(parent, location, options)


def _update_nested_source(
    source: Source, real_path: str, parent_scope: Location, parents: Sequence[Source], options: ScanOptions
) -> Source:
    """Return `source` with the exclusions added to `parent_scope`, and without the values cleared from it.

    `real_path` is the location of `source`. `parents` are the sources remembered for `parent_scope`.
    """
    if real_path == parent_scope.real_path:
        return source
    for parent in parents:
        inherited_values = {
            name: _DEFAULTS[name]
            for name in ("after", "before", "chat_types")
            if options.is_cleared(name) and getattr(source, name) == getattr(parent, name)
        }
        cleared_patterns = parent.exclude if options.is_cleared("exclude") else ()
        exclude = tuple(pattern for pattern in source.exclude if pattern not in cleared_patterns)
        source = replace(source, exclude=exclude, **inherited_values)
    # Excluding a whole nested source only keeps it out of the parent's corpus.
    if parent_scope.excludes_path(real_path):
        return source
    return ScanOptions(exclude=options.exclude).apply_to(source)
