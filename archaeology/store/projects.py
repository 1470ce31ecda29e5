"""Resolving the `repository` and `project` of every session from the catalog alone.

The inputs are the columns that the readers recorded, and never an earlier result, so the outcome does not
depend on the order of indexing. docs/searching.md states the rules.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from posixpath import basename, dirname
from typing import NamedTuple

from archaeology.sources.naming import (
    HOME_DIRECTORY,
    find_worktree,
    is_generic_directory,
    normalize_directory,
    normalize_remote_url,
)
from archaeology.store.grouping import group_connected
from archaeology.store.models import SessionMetadata

_DEFAULT_BRANCHES = frozenset({"main", "master", "trunk", "develop"})
# Unrelated repositories rarely share a branch whose name has this many words, unless a bot names it.
MIN_DISTINCTIVE_BRANCH_WORDS = 3
_BOT_BRANCH_PREFIXES = ("dependabot/", "renovate/", "release", "changeset-release/", "entire/")
_PULL_REQUEST_SUFFIX = re.compile(r"/(?:-/)?(?:pulls?|merge_requests|pull-?requests?)/\d+.*")
_LOG_DIRECTORY = re.compile(r"/\.(?:claude/projects|codex/sessions|gemini/tmp)/")  # Within a home directory.


class _Repository(NamedTuple):
    identifier: str
    name: str


@dataclass(eq=False)
class _Directory:
    """The evidence about one directory on one host."""

    host: str
    path: str
    name: str
    sessions: list[SessionMetadata] = field(default_factory=list)
    branches: set[str] = field(default_factory=set)
    remotes: list[tuple[float, _Repository]] = field(default_factory=list)  # With the time, ascending.
    is_checkout: bool = False  # Known to be in a repository.
    is_detached: bool = False  # It holds worktrees, and its path has only the name of their repository.

    def get_remote_at(self, time: float) -> _Repository:
        """Return the remote that was recorded nearest to `time`, as a path can be reused."""
        index = bisect_left(self.remotes, time, key=lambda entry: entry[0])
        return min(self.remotes[max(index - 1, 0) : index + 1], key=lambda entry: abs(entry[0] - time))[1]


type _SessionsByRoot = dict[_Directory, list[SessionMetadata]]


def _parse_remote(url: str | None) -> _Repository | None:
    location = normalize_remote_url(url or "")
    if not location:
        return None
    return _Repository(location if location.startswith("/") else location.casefold(), basename(location))


def _iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path` and its ancestors, innermost first, up to a generic directory."""
    while not is_generic_directory(path):
        yield path
        path = dirname(path)


def _to_slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.casefold())


def _get_linked_repositories(metadata: SessionMetadata) -> set[_Repository]:
    urls = (_PULL_REQUEST_SUFFIX.sub("", url) for url in metadata.pull_request_urls)
    return set(filter(None, map(_parse_remote, urls)))


def _infer_from_pull_requests(name: str, sessions: Collection[SessionMetadata]) -> _Repository | None:
    """Return the repository that the pull requests of `sessions` imply for their directory, `name`.

    A session can open a pull request anywhere, so the name or most of the sessions must agree.
    """
    counts = Counter(link for metadata in sessions for link in _get_linked_repositories(metadata))
    links = sorted(counts, key=lambda link: (-counts[link], link))
    for link in links:
        if _to_slug(link.name) == _to_slug(name):
            return link
    if len(links) == 1 and _to_slug(name).startswith(f"{_to_slug(links[0].name)}-"):
        return links[0]
    return links[0] if links and counts[links[0]] > max(1, len(sessions) / 2) else None


class _Resolver:
    """Groups `sessions` by the root directory of their checkout, and identifies each root's repository."""

    def __init__(self, sessions: Collection[SessionMetadata]) -> None:
        self._parse_remote = cache(_parse_remote)
        self._list_ancestors = cache(lambda path: list(_iter_ancestors(path)))
        self._directories: dict[tuple[str, str], _Directory] = {}
        self._homes = {
            (metadata.host, normalize_directory(path[: match.start()]))
            for metadata in sessions
            if (match := _LOG_DIRECTORY.search(path := metadata.path.replace("\\", "/")))
        }
        locate_checkout = cache(self._locate_checkout)
        for metadata in sessions:
            directory = locate_checkout(metadata.host, metadata.cwd or "", metadata.recorded_project)
            directory.sessions.append(metadata)
            if metadata.branch and metadata.branch != "HEAD":  # Also recorded outside any repository.
                directory.branches.add(metadata.branch)
                directory.is_checkout = True
        # Git reports a repository in the home directory for every directory below it.
        self._home_remotes = {
            (directory.host, remote.identifier)
            for directory in self._directories.values()
            if HOME_DIRECTORY.fullmatch(directory.path) or (directory.host, directory.path) in self._homes
            for metadata in directory.sessions
            if (remote := self._parse_remote(metadata.repository_url))
        }
        for directory in list(self._directories.values()):
            self._record_remotes(directory)

    def _get_directory(self, host: str, path: str) -> _Directory:
        if (host, path) not in self._directories:
            self._directories[host, path] = _Directory(host, path, basename(path))
        return self._directories[host, path]

    def _is_generic(self, directory: _Directory) -> bool:
        return not self._list_ancestors(directory.path) or (directory.host, directory.path) in self._homes

    def _locate_checkout(self, host: str, cwd: str, recorded_project: str | None) -> _Directory:
        """Return the outermost directory that one session alone shows to be of its repository."""
        path = normalize_directory(cwd)
        if worktree := find_worktree(path):
            directory = self._get_directory(host, worktree.directory)
            directory.name, directory.is_checkout = worktree.repository_name, True
            directory.is_detached = worktree.is_detached
            return directory
        # Some formats record the root of the checkout, whose name is then the reader's project.
        root = next((root for root in self._list_ancestors(path) if basename(root) == recorded_project), path)
        directory = self._get_directory(host, root)
        directory.is_checkout |= root != path
        return directory

    def _get_own_remote(self, metadata: SessionMetadata, directory: _Directory) -> _Repository | None:
        remote = self._parse_remote(metadata.repository_url)
        is_inherited = (
            remote
            and (directory.host, remote.identifier) in self._home_remotes
            and not self._is_generic(directory)
            and _to_slug(remote.name).strip("-") not in _to_slug(directory.path)
        )
        return None if is_inherited else remote

    def _record_remotes(self, directory: _Directory) -> None:
        """Record the remotes of the sessions in `directory`, also for an ancestor named after one."""
        for metadata in directory.sessions:
            if (remote := self._get_own_remote(metadata, directory)) and not self._is_generic(directory):
                paths = self._list_ancestors(directory.path)
                root = next((path for path in paths if basename(path).lower() == remote.name.lower()), None)
                for path in {directory.path, root or directory.path}:
                    target = self._get_directory(directory.host, path)
                    target.remotes.append((metadata.started_at, remote))
                    target.is_checkout = True

    def _find_enclosing_checkout(self, directory: _Directory) -> _Directory | None:
        """Return the nearest checkout above `directory`, unless `directory` is a nested repository."""
        for path in self._list_ancestors(directory.path)[1:]:
            ancestor = self._directories.get((directory.host, path))
            if ancestor and ancestor.is_checkout and not self._is_generic(ancestor):
                own, enclosing = directory.branches, ancestor.branches
                has_other_default = own & _DEFAULT_BRANCHES and enclosing & _DEFAULT_BRANCHES
                link = _infer_from_pull_requests(directory.name, directory.sessions)
                has_own_link = link and _to_slug(link.name) == _to_slug(directory.name) != _to_slug(
                    ancestor.name
                )
                return None if has_own_link or (has_other_default and own.isdisjoint(enclosing)) else ancestor
        return None

    def _find_main_checkout(self, directory: _Directory) -> _Directory | None:
        """Return `shop` for the worktree `shop-fix` on the branch `fix`, or `shop/main` on `main`."""
        name, parent = _to_slug(directory.name), dirname(directory.path)
        for branch in sorted(directory.branches - _DEFAULT_BRANCHES):
            for suffix in (_to_slug(branch), _to_slug(basename(branch))):
                if name.endswith(f"-{suffix}"):
                    sibling_path = f"{parent}/{directory.name[: -len(suffix) - 1]}"
                    sibling = self._directories.get((directory.host, sibling_path))
                    if sibling and sibling.is_checkout and sibling is not directory:
                        return sibling
        if name in map(_to_slug, directory.branches) and self._list_ancestors(parent):
            for default_branch in sorted(_DEFAULT_BRANCHES):
                sibling = self._directories.get((directory.host, f"{parent}/{default_branch}"))
                if sibling and default_branch in sibling.branches:
                    return self._get_directory(directory.host, parent)
        return None

    def _find_root(self, directory: _Directory) -> _Directory:
        # Each step shortens the path, so the loop ends.
        while not (directory.remotes or directory.is_detached or self._is_generic(directory)) and (
            parent := self._find_enclosing_checkout(directory) or self._find_main_checkout(directory)
        ):
            directory = parent
        return directory

    def iter_repositories(self) -> Iterator[tuple[SessionMetadata, _Repository | None]]:
        """Yield each session with its repository, or with None if it is in a generic directory."""
        for directory in self._directories.values():
            directory.remotes.sort()
        sessions_by_root: _SessionsByRoot = defaultdict(list)
        own_remotes = {}
        for directory in list(self._directories.values()):
            for metadata in directory.sessions:
                own_remotes[metadata.session_id] = self._get_own_remote(metadata, directory)
            if not self._is_generic(directory):
                sessions_by_root[self._find_root(directory)] += directory.sessions
                continue
            for metadata in directory.sessions:
                link = _infer_from_pull_requests(metadata.recorded_project or "", [metadata])
                yield metadata, own_remotes[metadata.session_id] or link
        inferred = _identify_roots(sessions_by_root)
        for root, sessions in sessions_by_root.items():
            for metadata in sessions:
                remote = own_remotes[metadata.session_id] or inferred.get(root)
                yield metadata, remote or root.get_remote_at(metadata.started_at)


def _is_distinctive_branch(branch: str) -> bool:
    return len(_to_slug(branch).split("-")) >= MIN_DISTINCTIVE_BRANCH_WORDS and not branch.startswith(
        _BOT_BRANCH_PREFIXES
    )


def _group_clones(sessions_by_root: _SessionsByRoot) -> list[list[_Directory]]:
    """Group the roots that have one name, and also a distinctive branch or a path in common."""
    links: list[tuple[_Directory, Hashable]] = []
    unversioned_paths = {root.path for root in sessions_by_root if not root.is_checkout}
    for root, sessions in sessions_by_root.items():
        name, branches = _to_slug(root.name), {metadata.branch or "" for metadata in sessions}
        links += [(root, (name, branch)) for branch in branches if _is_distinctive_branch(branch)]
        # A short path outside the home directory, such as /app, may hold another repository on each host.
        if HOME_DIRECTORY.match(root.path) or root.path.count("/") > 1:
            links.append((root, root.path))
        # Some formats take their directory from the log's location. In a directory of exported logs,
        # that stands for the directory of the same name that the other logs record.
        for metadata in sessions:
            parent, separator, _ = normalize_directory(metadata.path).rpartition(f"/{root.name}/")
            if separator and (export_path := f"{parent}/{root.name}") in unversioned_paths:
                links.append((root, export_path))
    return group_connected(sessions_by_root, links)


def _identify_roots(sessions_by_root: _SessionsByRoot) -> dict[_Directory, _Repository]:
    """Return the repository of each root for which no remote was recorded."""
    linked = {
        root: link
        for root, sessions in sessions_by_root.items()
        if not root.remotes and (link := _infer_from_pull_requests(root.name, sessions))
    }
    repositories = dict(linked)
    host_counts = Counter(root.path for root in sessions_by_root)
    # The repositories that a detached worktree may belong to, by host and name.
    candidates: dict[tuple[str, str], dict[str, _Repository]] = defaultdict(dict)
    unidentified_worktrees = []
    for clones in _group_clones(sessions_by_root):
        known = {remote for root in clones for _, remote in root.remotes}
        known = known or {linked[root] for root in clones if root in linked}
        has_one_remote = len({remote.identifier for remote in known}) == 1
        first = min(clones, key=lambda root: (root.is_detached, not root.is_checkout, root.path, root.host))
        for root in clones:
            if not (root.remotes or root in linked):
                origin = root if known else first
                needs_host = host_counts[origin.path] > 1 and (known or len(clones) == 1)
                local = _Repository(
                    f"{origin.host}:{origin.path}" if needs_host else origin.path, origin.name
                )
                repositories[root] = min(known) if has_one_remote else local
                if first.is_detached and not known:
                    unidentified_worktrees.append(root)
                    continue
            for repository in sorted({remote for _, remote in root.remotes} or {repositories[root]}):
                candidates[root.host, root.name.casefold()][repository.identifier] = repository
    for root in unidentified_worktrees:
        if len(matches := candidates[root.host, root.name.casefold()]) == 1:
            (repositories[root],) = matches.values()
    return repositories


def resolve_projects(sessions: Collection[SessionMetadata]) -> None:
    """Set `repository` and `project` in each of `sessions`, which must be the whole catalog."""
    for metadata in sessions:
        if metadata.recorded_project is None:  # In store format 1, `project` is the reader's.
            metadata.recorded_project = metadata.project or ""
    resolved = list(_Resolver(sessions).iter_repositories())
    # Remotes that differ in letter case get one spelling of their name.
    names = dict(sorted({repository for _, repository in resolved if repository}, reverse=True))
    for metadata, repository in resolved:
        metadata.repository = repository.identifier if repository else None
        metadata.project = names[repository.identifier] if repository else metadata.recorded_project or None
