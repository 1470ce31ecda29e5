"""Deriving session ids, project names and project directories from native ids, paths and URIs."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from archaeology.sources.records import get_nested
from archaeology.sources.sidecars import read_sidecar_json

HOME_DIRECTORY = re.compile(r"(?:(?:[A-Z]:|/mnt/[a-z]|/var)?/(?:home|Users)/[^/]+|/root)(?![^/])")
# A home directory, a file system's root, or a directory in either that holds unrelated projects.
_GENERIC_DIRECTORY = re.compile(
    rf"(?:{HOME_DIRECTORY.pattern}|~)"
    r"(?:/(?i:code|desktop|dev|developer|documents|downloads|git|github|projects|repos|src|work|workspace))*"
    r"|(?:[A-Z]:|/mnt/[a-z]|/private|/var)?(?:/|/(?:home|Users|mnt|opt|srv|tmp|Volumes))?|//|\."
)
# A worktree's directory is named after a branch, and `name` is the adjacent name of the repository.
# With each pattern is whether the worktree is detached. If not, the main checkout ends at `name`.
_WORKTREE_PATTERNS = (
    (re.compile(r"/\.codex/worktrees/[^/]+/(?P<name>[^/]+)"), True),
    (re.compile(r"/(?:\.cursor/worktrees|conductor/workspaces|\.superset/worktrees)/(?P<name>[^/]+)/"), True),
    (re.compile(r"/(?P<name>[^/]+)/(?:\.[\w-]+/worktrees|\.worktrees?|\.trees|\.conductor)/"), False),
    (re.compile(r"/(?P<name>[^/.][^/]*?)(?:[.-]|__)worktrees/"), False),
    (re.compile(r"/\.?worktrees/(?P<name>[^/]+)/[^/]+"), True),
)
_REMOTE_URL = re.compile(
    r"(?:[a-z+]+://(?:[^/]*@)?(?P<host>[^/:]+)(?::\d*)?[/:]|(?:[^/]*@)?(?P<scp_host>[^/:]{2,}):(?!//))"
    r"/*(?P<path>[^?#]+).*",
    re.IGNORECASE,
)
# Prefixes and SSH aliases of a host, and path segments that only one protocol of a service has.
_REMOTE_VARIANTS = re.compile(
    r"^(?:www|ssh|altssh)\.|(?<=^github\.com)-[^/]+|(?<=azure\.com)/v3(?=/)|/_git(?=/)|/scm(?=/[^/]+/[^/]+$)"
)


class Worktree(NamedTuple):
    repository_name: str
    directory: str  # The main checkout or, if `is_detached`, the directory named after the repository.
    is_detached: bool  # The path does not show where the main checkout is.


def build_session_id(source: str, *native_ids: object) -> str:
    """Return `source:id[:agent]` in URI-safe characters, or "" if any of `native_ids` is missing."""
    if not all(isinstance(native_id, str | int) and native_id != "" for native_id in native_ids):
        return ""
    parts = (quote(str(native_id), safe="", errors="replace").replace("%", "~") for native_id in native_ids)
    return ":".join((source, *parts))


def find_uuid(text: str) -> str | None:
    """Return the last UUID in `text`, a file name or path."""
    uuids: list[str] = re.findall(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", text)
    return uuids[-1] if uuids else None


def normalize_directory(directory: str) -> str:
    """Return `directory` with forward slashes, an upper-case drive letter and no trailing slash."""
    path = directory.replace("\\", "/").removeprefix("//?/").rstrip("/")
    return path[0].upper() + path[1:] if path[1:2] == ":" else path


def is_generic_directory(path: str) -> bool:
    """Return whether the normalized `path` is a home directory or another that holds unrelated projects."""
    return bool(_GENERIC_DIRECTORY.fullmatch(path))


def find_worktree(path: str) -> Worktree | None:
    """Return the worktree that the normalized `path` is in, if its layout is a conventional one."""
    for pattern, is_detached in _WORKTREE_PATTERNS:
        if (match := pattern.search(path)) and not is_generic_directory(
            directory := path[: match.end("name")]
        ):
            return Worktree(match["name"], directory, is_detached)
    return None


def infer_project_name(cwd: str) -> str | None:
    """Return the repository name if `cwd` is in a worktree, and otherwise its last component."""
    worktree = find_worktree(path := normalize_directory(cwd))
    return worktree.repository_name if worktree else path.rpartition("/")[2] or None


def normalize_remote_url(url: str) -> str | None:
    """Return a git remote's `url` as `host/path`, whatever its protocol, credentials and port.

    A remote on the file system is returned as its absolute path. Anything else gives None.
    """
    location = normalize_directory(url.strip().removeprefix("file://"))
    if match := _REMOTE_URL.fullmatch(location):
        location = _REMOTE_VARIANTS.sub("", f"{(match['host'] or match['scp_host']).lower()}/{match['path']}")
    elif not re.match(r"(?:[A-Z]:)?/", location):
        return None
    return re.sub(r"(?i)/?(?:\.git)?/*$", "", location) or None


def parse_repository_name(url: object) -> str | None:
    """Return the repository name in a git remote's `url`."""
    return infer_project_name(url.removesuffix(".git").replace(":", "/")) if isinstance(url, str) else None


def convert_uri_to_path(uri: object) -> str | None:
    """Return the path in an editor's `uri`, such as `file:///...` or `vscode-remote://host/...`."""
    if not isinstance(uri, str):
        return None
    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(re.sub(r"^[\w+-]+://[^/]*", "", uri)))


def read_workspace_directory(storage_directory: Path) -> str | None:
    """Return the project directory of a VS Code or Cursor `workspaceStorage/<hash>` directory."""
    workspace = read_sidecar_json(storage_directory / "workspace.json")
    directory = convert_uri_to_path(get_nested(workspace, "folder") or get_nested(workspace, "workspace"))
    return directory and directory.removesuffix(".code-workspace")
