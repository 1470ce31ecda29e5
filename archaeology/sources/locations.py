"""The paths that a location (a file, a directory or a glob) covers and excludes, however they are spelled."""

# Paths are strings, because pathlib would dominate the cost of a scan.
# ruff: noqa: PTH114, PTH118, PTH120

import fnmatch
import glob
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache


@lru_cache(maxsize=64)
def _compile_exclusions(exclude: tuple[str, ...]) -> re.Pattern[str] | None:
    suffixes = [pattern.rstrip("/").removeprefix("./").removeprefix("**/") for pattern in exclude]
    regex = "|".join(fnmatch.translate(prefix + suffix) for suffix in suffixes for prefix in ("", "*/"))
    return re.compile(regex) if exclude else None


class Location:
    """The absolute file, directory or glob `location`, without the paths that match a glob in `exclude`.

    Many locations are resolved faster if they share a `resolver`.
    """

    def __init__(
        self, location: str, exclude: Sequence[str] = (), resolver: PathResolver | None = None
    ) -> None:
        self.is_glob = glob.has_magic(location) and not os.path.lexists(location)
        self.root = os.path.normpath(location)
        if self.is_glob:
            self.root = os.path.dirname(re.split(r"[*?[]", location, maxsplit=1)[0])
        self.exclude_pattern = _compile_exclusions(tuple(exclude))
        self._location, self._resolver = location, resolver or PathResolver()

    @cached_property
    def real_root(self) -> str:
        return self._resolver.resolve_path(self.root, os.path.islink(self.root))

    @cached_property
    def real_path(self) -> str:
        """The location with its root resolved. It is the same for every spelling."""
        return self.real_root + self._location[len(self.root) :] if self.is_glob else self.real_root

    def rebase_path(self, real_path: str) -> str | None:
        """Return `real_path` as it is spelled under `root`, or None if it is outside `root`."""
        if real_path == self.real_root:
            return self.root
        prefix = os.path.join(self.real_root, "")
        return os.path.join(self.root, real_path[len(prefix) :]) if real_path.startswith(prefix) else None

    def covers_path(self, real_path: str) -> bool:
        """Return whether the location is, contains or matches `real_path`, regardless of `exclude`."""
        if (path := self.rebase_path(real_path)) is None:
            return False
        return not self.is_glob or any(
            re.match(glob.translate(self._location + suffix, recursive=True, include_hidden=True), path)
            for suffix in ("", "/**")
        )

    def matches_exclusion(self, path: str) -> bool:
        """Return whether a glob in `exclude` matches all of `path` or its last components."""
        return bool(self.exclude_pattern and self.exclude_pattern.match(path.replace(os.sep, "/")))

    def excludes_path(self, real_path: str) -> bool:
        """Return whether `exclude` matches `real_path`, or a directory between it and `root`."""
        path = self.rebase_path(real_path) if self.exclude_pattern else None
        while path and not self.matches_exclusion(path):
            path = os.path.dirname(path) if len(path) > len(self.root) else None
        return bool(path)


class LocationIndex[Key]:
    """Looks up `locations` by path. A shell glob can make thousands, so none is searched linearly."""

    def __init__(self, locations: Mapping[Key, Location]) -> None:
        self.locations = locations
        self._keys_by_root: dict[str, list[Key]] = {}
        self._keys_by_directory: dict[str, list[Key]] = {}
        for key, location in locations.items():
            self._keys_by_root.setdefault(location.real_root.casefold(), []).append(key)

    def find_equal(self, location: Location) -> list[Key]:
        """Return the keys of the locations that are `location`, in any spelling."""
        keys = self._keys_by_root.get(location.real_root.casefold(), [])
        return [key for key in keys if _is_same_path(self.locations[key].real_path, location.real_path)]

    def find_covering(self, real_path: str) -> list[Key]:
        """Return the keys of the locations that cover `real_path`, outermost first."""
        return [key for key in self._find_candidates(real_path) if self.locations[key].covers_path(real_path)]

    def _find_candidates(self, path: str) -> list[Key]:
        directory = os.path.dirname(path)
        if directory not in self._keys_by_directory:
            self._keys_by_directory[directory] = [] if directory == path else self._find_candidates(directory)
        return self._keys_by_directory[directory] + self._keys_by_root.get(path.casefold(), [])


def _is_same_path(first: str, second: str) -> bool:
    try:  # On a case-insensitive file system, two real paths may differ in case.
        return first == second or os.path.samefile(first, second)  # noqa: PTH121
    except OSError:
        return False


class PathResolver:
    """`os.path.realpath` for many files, with one system call for each directory."""

    def __init__(self) -> None:
        self._real_directories: dict[str, str] = {}

    def resolve_path(self, path: str, is_link: bool) -> str:
        """Return the real path of the absolute `path`. `is_link` describes its last component."""
        directory, _, name = path.rpartition(os.sep)
        if is_link or os.sep not in directory:
            return os.path.realpath(path)
        if directory not in self._real_directories:
            real_directory = self.resolve_path(directory, os.path.islink(directory))
            self._real_directories[directory] = os.path.join(real_directory, "")
        return self._real_directories[directory] + name
