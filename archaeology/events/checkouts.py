"""Converting the absolute path of a file into its path within a repository."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import basename, dirname, normpath

from archaeology.sources.naming import (
    HOME_DIRECTORY,
    convert_uri_to_path,
    find_worktree,
    is_generic_directory,
    normalize_directory,
    normalize_remote_url,
)
from archaeology.store.models import SessionMetadata

_ABSOLUTE_PATH = re.compile(r"/|~(?:/|$)|[A-Z]:(?:/|$)")
# The directory that holds worktrees, if it follows the name of the repository.
_WORKTREE_CONTAINER = re.compile(
    r"(?:/\.[\w-]+/worktrees|/\.worktrees?|/\.trees|/\.conductor|/\.git/[\w-]+|(?:[.-]|__)worktrees)?/"
)
_GIT_DIRECTORY_WORKTREE = re.compile(r"/\.git/(?:wt|worktrees)/")
_DEFAULT_BRANCHES = ("main", "master")
# Such as `feat/add-login`. Without the hyphen, the second component may be a directory of the repository.
_TYPICAL_BRANCH = re.compile(r"(?:feat(?:ure)?|(?:bug|hot)?fix|chore|refactor|release|docs)/[^/]+-[^/]+")
_REMOTE_URL = re.compile(r"^\s*url\s*=\s*(\S+)", re.MULTILINE)


def is_absolute_path(path: str) -> bool:
    return bool(_ABSOLUTE_PATH.match(path))


def normalize_path(path: str, cwd: str | None = None) -> str:
    """Return `path` with forward slashes and without `.` or `..`. It is absolute if `cwd` is."""
    if path.startswith("file://"):
        path = convert_uri_to_path(path) or path
    path = normalize_directory(path) or path[:1]
    cwd = normalize_directory(cwd or "")
    if cwd and not is_absolute_path(path):
        path = f"{cwd}/{path}"
    elif path.startswith("~/") and (home := HOME_DIRECTORY.match(cwd)):
        path = home[0] + path[1:]
    elif cwd[1:2] == ":" and path.startswith(f"/{cwd[0].lower()}/"):  # Git Bash's form of a drive.
        path = cwd[:2] + path[2:]
    # macOS has two names for its temporary directories.
    return re.sub(r"^/private(?=/(?:tmp|var)/)", "", normpath(path))


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path` and its ancestors, innermost first, without the root of the file system."""
    while "/" in path.rstrip("/"):
        yield path
        path = dirname(path)


def _find_worktree_root(directory: str, branches: Collection[str]) -> tuple[str, str] | None:
    """Return the repository's name and the root of the worktree that `directory` is in.

    A worktree is named after its branch, so a slash in one of `branches` makes its root deeper.
    """
    path = f"{directory}/"
    if match := _GIT_DIRECTORY_WORKTREE.search(path):
        name, start = basename(path[: match.start()]), match.end()
    elif worktree := find_worktree(path):
        if "/.codex/worktrees/" in worktree.directory:
            return worktree.repository_name, worktree.directory
        container = _WORKTREE_CONTAINER.match(path, len(worktree.directory))
        name, start = worktree.repository_name, container.end() if container else len(path)
    else:
        return None
    if not (components := path[start:].split("/")[:-1]):
        return None
    depth = 2 if _TYPICAL_BRANCH.fullmatch("/".join(components[:2])) and components[0] not in branches else 1
    for branch in branches:
        branch_depth = branch.count("/") + 1
        if branch_depth > depth and "/".join(components[:branch_depth]).endswith(branch):
            depth = branch_depth
    return name, path[:start] + "/".join(components[:depth])


def get_repository_key(metadata: SessionMetadata) -> str:
    """Return a value that the sessions of one repository share."""
    return metadata.repository or metadata.project or metadata.session_id


def _fold_case(path: str) -> str:
    return path.lower() if path[1:2] == ":" else path  # Windows paths are case-insensitive.


def _get_project_directory_name(metadata: SessionMetadata) -> str:
    """Return the case-folded project. A directory of exported logs may be named `owner__repository`."""
    return (metadata.project or "").rpartition("__")[2].casefold()


def _is_named_after(name: str, project: str) -> bool:
    """Return whether the directory `name` is `project`, or a variant of it such as `project-2`."""
    return bool(project and re.match(rf"{re.escape(project)}(?:[\W_]|$)", name, re.IGNORECASE))


def _find_clone_root(directory: str, metadata: SessionMetadata) -> str:
    """Return the ancestor of the session's `directory` that is most likely the root of its checkout."""
    ancestors = [path for path in iter_ancestors(directory) if not is_generic_directory(path)]
    project = _get_project_directory_name(metadata)
    candidates = (
        *(path for path in ancestors if path == metadata.repository),
        *(path for path in ancestors if basename(path).casefold() == project),
        *(path for path in reversed(ancestors) if _is_named_after(basename(path), project)),
        *(path for path in ancestors if basename(path) == metadata.recorded_project),
    )
    return next(iter(candidates), directory)


class Checkouts:
    """The clones and worktrees of one repository, as its `sessions` show them."""

    def __init__(self, sessions: Sequence[SessionMetadata]) -> None:
        self._name = _get_project_directory_name(sessions[0])
        self._branches = {item.branch for item in sessions if item.branch}
        self._clone_roots: set[str] = set()
        self._worktree_containers: set[str] = set()  # In layouts that the path alone does not identify.
        for metadata in {(item.cwd, item.branch in _DEFAULT_BRANCHES): item for item in sessions}.values():
            if metadata.cwd:
                self._add_directory(normalize_path(metadata.cwd), metadata)

    def _add_directory(self, directory: str, metadata: SessionMetadata) -> None:
        if worktree := find_worktree(directory):
            root = _find_worktree_root(directory, self._branches) if worktree.is_detached else None
            self._clone_roots.add(_fold_case(root[1] if root else worktree.directory))
        elif metadata.repository or not is_generic_directory(directory):
            root_path = _find_clone_root(directory, metadata)
            self._clone_roots.add(_fold_case(root_path))
            if directory.startswith(f"{root_path}/worktrees/"):
                self._worktree_containers.add(f"{root_path}/worktrees")
            elif metadata.branch in _DEFAULT_BRANCHES and directory == f"{root_path}/{metadata.branch}":
                self._worktree_containers.add(root_path)

    def find_root(self, directory: str) -> str | None:
        """Return the root of the checkout that contains the normalized `directory`, if there is one."""
        ancestors = list(iter_ancestors(directory))
        roots = [path for path in ancestors if _fold_case(path) in self._clone_roots]
        worktree = _find_worktree_root(directory, self._branches)
        if worktree and worktree[0].casefold() in map(str.casefold, (self._name, *map(basename, roots))):
            return worktree[1]
        worktree_roots = (path for path in ancestors if dirname(path) in self._worktree_containers)
        return next(worktree_roots, roots[-1] if roots else None)

    def guess_root(self, directory: str) -> str | None:
        """Return the ancestor of `directory` that has the project's name, unless it is under a hidden one."""
        for path in iter_ancestors(directory):
            if basename(path).casefold() == self._name and "/." not in path:
                return path
        return None


def group_checkouts(sessions: Iterable[SessionMetadata]) -> dict[str, Checkouts]:
    """Return the checkouts of each repository in `sessions`, by `get_repository_key`."""
    groups = defaultdict(list)
    for metadata in sessions:
        groups[get_repository_key(metadata)].append(metadata)
    return {key: Checkouts(group) for key, group in groups.items()}


def _identify_local_checkout(path: Path) -> tuple[str, set[str]] | None:
    """Return the root of the git checkout on this machine that has `path`, and its repository's keys."""
    for root in (path, *path.parents) if path.is_absolute() else ():
        with suppress(OSError, ValueError):
            if (git_directory := root / ".git").is_file():  # A worktree or a submodule.
                git_directory = root / git_directory.read_text().removeprefix("gitdir:").strip()
            if (git_directory / "commondir").is_file():
                git_directory /= (git_directory / "commondir").read_text().strip()
            urls = _REMOTE_URL.findall((git_directory / "config").read_text())
            remotes = {(normalize_remote_url(url) or url).casefold() for url in urls}
            return normalize_path(str(root)), {*remotes, normalize_path(f"{git_directory}/..")}
    return None


def locate_path(path: str, sessions: Iterable[SessionMetadata]) -> dict[str, str]:
    """Return the absolute `path` relative to each repository of `sessions` that has it, by repository key.

    `path` may be in a checkout on this machine in which no session worked.
    """
    checkouts = group_checkouts(sessions)
    roots = {key: root for key, item in checkouts.items() if (root := item.find_root(path))}
    if local := _identify_local_checkout(Path(path)):
        roots |= dict.fromkeys(local[1] & checkouts.keys(), local[0])
    roots = roots or {key: root for key, item in checkouts.items() if (root := item.guess_root(path))}
    return {key: path[len(root) + 1 :] for key, root in roots.items()}
