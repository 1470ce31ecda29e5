"""Parsing the file edits in a reply, in each of Aider's edit formats."""

import re

from archaeology.sources.patches import split_apply_patch
from archaeology.sources.records import Record
from archaeology.text.markdown import find_code_blocks

MAX_PATH_LOOKBACK = 3  # The number of lines before a SEARCH marker that may name the file.

_MARKER = re.compile(r"^(?:(<{5,9} SEARCH>?)|(={5,9})|>{5,9} REPLACE)[ \t]*$", re.MULTILINE)
_FENCE = re.compile(r"`{3,}[\w+#-]*$|</?(?:source|code|pre|codeblock|sourcecode)>$")
_VERB_BY_CHANGE = {"create": "Add", "edit": "Update", "delete": "Delete"}
_DIFF_HEADER = re.compile(r"^--- (.+)\n\+\+\+ (.+)\n", re.MULTILINE)


def parse_edits(reply: str) -> dict[str, Record]:
    """Return the arguments of an edit call for each path that `reply` changes with a diff."""
    if " SEARCH" in reply:
        return _parse_search_replace_blocks(reply)
    if "*** Begin Patch" in reply:
        return {
            path: {"patch": f"*** {_VERB_BY_CHANGE[change]} File: {path}\n{hunks}"}
            for path, hunks, change in split_apply_patch(reply.partition("*** End Patch")[0])
        }
    return _parse_unified_diffs(reply) if "```diff" in reply else {}


def find_file_listing(reply: str, path: str) -> str:
    """Return the code block that follows the line `path` in `reply`, as in the `whole` format, or ""."""
    for block in find_code_blocks(reply):
        if _find_path(reply, block.start) in (path, path.rpartition("/")[2]):
            return block.code
    return ""


def _find_path(reply: str, end: int) -> str | None:
    """Return the path on the last line before the offset `end` that is not a fence."""
    for line in reply[max(end - 1000, 0) : end].splitlines()[: -MAX_PATH_LOOKBACK - 1 : -1]:
        if not _FENCE.match(line.strip()):
            path = line.strip().rstrip(":").lstrip("#").strip().strip("`*")
            is_prose = " " in path and not re.search(r"\.\w+$", path)
            return None if is_prose or path == "..." else path or None
    return None


def _parse_search_replace_blocks(reply: str) -> dict[str, Record]:
    edits: dict[str, Record] = {}
    search = divider = path = None
    for marker in _MARKER.finditer(reply):
        if marker[1]:  # A block without a path continues the previous file.
            search, divider, path = marker, None, _find_path(reply, marker.start()) or path
        elif search and not divider:
            divider = marker if marker[2] else None
        elif search and divider:
            old_text, new_text = (
                reply[search.end() + 1 : divider.start()],
                reply[divider.end() + 1 : marker.start()],
            )
            if path:
                arguments = edits.setdefault(path, {"edits": [], "is_new_file": not old_text.strip()})
                arguments["edits"].append({"old_string": old_text, "new_string": new_text})
            search = None
    return edits


def _parse_unified_diffs(reply: str) -> dict[str, Record]:
    edits: dict[str, Record] = {}
    for block in find_code_blocks(reply):
        parts = _DIFF_HEADER.split(block.code) if block.language == "diff" else []
        for old_path, path, hunks in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            is_new_file = old_path == "/dev/null"
            path = path.removeprefix("b/") if is_new_file or old_path.startswith("a/") else path
            arguments = edits.setdefault(path.strip(), {"diff": "", "is_new_file": is_new_file})
            arguments["diff"] += hunks.rstrip("\n") + "\n"
    return edits
