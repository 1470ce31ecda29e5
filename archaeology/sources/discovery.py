"""Finding session files: the assistants' default locations, and the files under a location."""

# The walker uses strings for paths, because pathlib would dominate its cost.
# ruff: noqa: PTH110, PTH111, PTH112, PTH114, PTH116, PTH118, PTH206

import fnmatch
import glob
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from archaeology.errors import StoreError
from archaeology.sources.locations import Location
from archaeology.sources.sidecars import compute_sidecar_fingerprint, format_fingerprint

_SKIPPED_DIRECTORIES = frozenset(
    {".git", ".hg", ".svn", "node_modules", ".venv", "site-packages", "__pycache__", ".ipynb_checkpoints"}
    | {".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_SQLITE_AUXILIARY_SUFFIXES = ("-wal", "-shm", "-journal")
_OPENCODE_SUBDIRECTORIES = frozenset({"session", "message", "part"})
_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor")

type _DefaultLocation = tuple[str, Path, str]  # A source, a directory, and a name or glob inside it.


class SourceFile(Struct, gc=False):
    """A file to read or, if `problem` is set, a path that could not be listed."""

    path: str
    fingerprint: str = ""  # Changes whenever a reader's output for the file may have.
    size: int = 0
    mtime: float = 0.0
    problem: str | None = None
    is_link: bool = False


def find_files(location: str, exclude: Sequence[str] = ()) -> Iterator[SourceFile]:
    """Yield the files of `location`, which is a file, a directory or a glob, in name order.

    Each glob in `exclude` matches a full path or its last components. An excluded directory is not entered.
    """
    scope = Location(location, exclude)
    walker = _DirectoryWalker(scope)
    if os.path.lexists(location):
        return walker.walk_path(scope.root)
    if not scope.is_glob or not os.path.isdir(scope.root):
        raise StoreError(f"{location} does not exist. Check the path, or mount the drive that holds it.")
    return walker.walk_glob(scope.root, os.path.relpath(location, scope.root).split(os.sep))


class _DirectoryWalker:
    def __init__(self, scope: Location) -> None:
        self._scope = scope
        self._visited_directories: set[tuple[int, int, int]] = set()
        self._visited_files: set[str] = set()

    def walk_path(self, path: str) -> Iterator[SourceFile]:
        if self._scope.exclude_pattern and self._is_excluded(path, os.path.islink(path)):
            return
        if os.path.isdir(path):
            yield from self._walk_directory(path)
        else:
            directory, name = os.path.split(path)
            yield from self._visit_file(path, directory, name, None)

    def walk_glob(self, directory: str, components: list[str]) -> Iterator[SourceFile]:
        """Expand `components` under `directory`. `glob` would follow link loops and enter skipped paths."""
        if not components or components == ["**"]:
            yield from self.walk_path(directory)
            return
        component, *remaining = components
        if not glob.has_magic(component):
            if os.path.lexists(path := os.path.join(directory, component)) and not self._is_excluded(
                path, os.path.islink(path)
            ):
                yield from self.walk_glob(path, remaining)
            return
        try:
            entries = self._list_entries(directory, len(components))
        except NotADirectoryError:
            return
        except OSError as error:
            yield _describe_error(directory, error)
            return
        if component == "**" and entries:
            yield from self.walk_glob(directory, remaining)
        for entry in entries:
            if component == "**":
                if os.path.isdir(entry.path):
                    yield from self.walk_glob(entry.path, components)
            elif fnmatch.fnmatch(entry.name, component):
                yield from self.walk_glob(entry.path, remaining)

    def _walk_directory(self, root: str) -> Iterator[SourceFile]:
        stack = [root]
        while stack:
            directory = stack.pop()
            try:
                entries = self._list_entries(directory)
            except OSError as error:
                yield _describe_error(directory, error)
                continue
            names = {entry.name for entry in entries}
            if names >= _OPENCODE_SUBDIRECTORIES:  # Messages and parts are read through their session's file.
                entries = [entry for entry in entries if entry.name == "session"]
            subdirectories = []
            for entry in entries:
                if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                    subdirectories.append(entry.path)
                else:
                    yield from self._visit_file(entry.path, directory, entry.name, names)
            stack += reversed(subdirectories)

    def _list_entries(self, directory: str, component_count: int = 0) -> list[os.DirEntry[str]]:
        """Return the sorted entries of `directory`, or none for a store or a virtual environment.

        A directory is listed once for each remaining glob `component_count`, which breaks link loops.
        """
        status = os.stat(directory)
        if (visit := (status.st_dev, status.st_ino, component_count)) in self._visited_directories:
            return []
        self._visited_directories.add(visit)
        entries_by_name = {entry.name: entry for entry in os.scandir(directory)}
        if "archaeology-store.json" in entries_by_name or "pyvenv.cfg" in entries_by_name:
            return []
        entries = [entries_by_name[name] for name in sorted(entries_by_name.keys() - _SKIPPED_DIRECTORIES)]
        if self._scope.exclude_pattern:
            return [entry for entry in entries if not self._is_excluded(entry.path, entry.is_symlink())]
        return entries

    def _visit_file(
        self, path: str, directory: str, name: str, sibling_names: set[str] | None
    ) -> Iterator[SourceFile]:
        if name.endswith(_SQLITE_AUXILIARY_SUFFIXES) or path in self._visited_files:
            return
        self._visited_files.add(path)
        try:
            status = os.lstat(path)
            if is_link := stat.S_ISLNK(status.st_mode):
                status = os.stat(path)
        except OSError as error:
            yield _describe_error(path, error)
            return
        if stat.S_ISREG(status.st_mode):
            fingerprint = format_fingerprint(status)
            fingerprint += compute_sidecar_fingerprint(directory, name, sibling_names)
            yield SourceFile(path, fingerprint, status.st_size, status.st_mtime, None, is_link)

    def _is_excluded(self, path: str, is_link: bool) -> bool:
        scope = self._scope
        return scope.matches_exclusion(path) or (is_link and scope.excludes_path(os.path.realpath(path)))


def _describe_error(path: str, error: OSError) -> SourceFile:
    is_dangling = os.path.islink(path) and not os.path.exists(path)
    return SourceFile(path, problem="broken symlink" if is_dangling else f"unreadable: {error.strerror}")


def find_default_locations() -> list[tuple[str, str]]:
    """Return the source and the path or glob of each assistant's transcripts that exist on this machine.

    No file is opened, and no location includes a tool's settings.
    """
    sources_by_location = {}
    candidates = (*_iter_terminal_locations(), *_iter_openclaw_locations(), *_iter_editor_locations())
    for source, directory, pattern in candidates:
        location = str(directory / pattern)
        if next(directory.glob(pattern), None) if glob.has_magic(pattern) else os.path.exists(location):
            sources_by_location[location] = source
    return [(source, location) for location, source in sources_by_location.items()]


def _get_env_path(variable: str, default: Path) -> Path:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else default


def _get_app_data_directory() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support"
    if sys.platform == "win32":
        return _get_env_path("APPDATA", Path.home() / "AppData" / "Roaming")
    return _get_env_path("XDG_CONFIG_HOME", Path.home() / ".config")


def _iter_terminal_locations() -> Iterator[_DefaultLocation]:
    home, app_data = Path.home(), _get_app_data_directory()
    for default in (home / ".claude", _get_env_path("XDG_CONFIG_HOME", home / ".config") / "claude"):
        yield "claude-code", _get_env_path("CLAUDE_CONFIG_DIR", default), "projects"
    yield "claude-code", app_data / "Claude/local-agent-mode-sessions", "**/.claude/projects"
    for name in ("sessions", "archived_sessions"):
        yield "codex", _get_env_path("CODEX_HOME", home / ".codex"), name
    yield "gemini-cli", _get_env_path("GEMINI_CLI_HOME", home) / ".gemini" / "tmp", "*/chats"
    opencode = _get_env_path("XDG_DATA_HOME", home / ".local" / "share") / "opencode"
    yield "opencode", opencode, os.path.expanduser(os.environ.get("OPENCODE_DB") or "opencode*.db")
    yield "opencode", opencode, "storage/session"
    local_app_data = _get_env_path("LOCALAPPDATA", home / "AppData" / "Local")
    default_hermes = local_app_data / "hermes" if sys.platform == "win32" else home / ".hermes"
    for pattern in ("state.db", "profiles/*/state.db", "sessions/session_*.json", "sessions/*.jsonl"):
        yield "hermes", _get_env_path("HERMES_HOME", default_hermes), pattern
    yield "pi", _get_env_path("PI_CODING_AGENT_DIR", home / ".pi" / "agent"), "sessions"
    if os.environ.get("PI_CODING_AGENT_SESSION_DIR"):
        yield "pi", _get_env_path("PI_CODING_AGENT_SESSION_DIR", home), ""
    for pattern in ("*/events.jsonl", "*.jsonl"):
        yield "copilot-cli", _get_env_path("COPILOT_HOME", home / ".copilot") / "session-state", pattern
    yield "llm", _get_env_path("LLM_USER_PATH", app_data / "io.datasette.llm"), "logs.db"
    yield "aider", _get_env_path("AIDER_CHAT_HISTORY_FILE", home / ".aider.chat.history.md"), ""
    cline = _get_env_path("CLINE_DATA_DIR", _get_env_path("CLINE_DIR", home / ".cline") / "data")
    yield "cline", _get_env_path("CLINE_SESSION_DATA_DIR", cline / "sessions"), "*/*.messages.json"
    yield "cline", cline / "tasks", "*/api_conversation_history.json"
    yield "cursor", home / ".cursor" / "projects", "*/agent-transcripts"
    yield "cursor", home / ".cursor" / "chats", "*/*/store.db"


def _iter_openclaw_locations() -> Iterator[_DefaultLocation]:
    home = _get_env_path("OPENCLAW_HOME", Path.home())
    profile = os.environ.get("OPENCLAW_PROFILE") or "default"
    for name in (".openclaw", ".clawdbot") if profile == "default" else (f".openclaw-{profile}",):
        agents_directory = _get_env_path("OPENCLAW_STATE_DIR", home / name) / "agents"
        yield "openclaw", agents_directory, "*/sessions"
        yield "openclaw", agents_directory, "*/agent/openclaw-agent.sqlite"


def _iter_editor_locations() -> Iterator[_DefaultLocation]:
    for editor in _EDITORS:
        user_directory = _get_app_data_directory() / editor / "User"
        workspace_storage = user_directory / "workspaceStorage"
        global_storage = user_directory / "globalStorage"
        yield "copilot-chat", workspace_storage, "*/chatSessions"
        yield "copilot-chat", global_storage, "emptyWindowChatSessions"
        yield "cline", global_storage / "saoudrizwan.claude-dev/tasks", "*/api_conversation_history.json"
        if editor == "Cursor":
            yield "cursor", global_storage, "state.vscdb"
            yield "cursor", workspace_storage, "*/state.vscdb"
