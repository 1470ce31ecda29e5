"""Converting the edit syntaxes of all assistants into the hunks of a unified diff."""

import re

from archaeology.sources.models import Change

HUNK_HEADER = "@@"  # Without line numbers, which a call's arguments do not give.
MAX_CONTEXT_LINES = 3
_APPLY_PATCH_HEADER = re.compile(r"^\*\*\* (Add|Update|Delete) File: *(.*)$", re.MULTILINE)
_CHANGE_BY_VERB: dict[str, Change] = {"Add": "create", "Update": "edit", "Delete": "delete"}
_FILE_HEADER = re.compile(r"\A(?:(?![-+@]).*\n)*?--- .*\n\+\+\+ .*\n")
_SEARCH_REPLACE_BLOCK = re.compile(
    r"^[-<]{3,} SEARCH>?\n(.*?)^={3,}\n(.*?)^[+>]{3,} REPLACE", re.MULTILINE | re.DOTALL
)


def _split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def build_hunk(old_text: str, new_text: str) -> str:
    """Return the hunk that replaces `old_text` with `new_text`, or "" if they have the same lines."""
    removed, added = _split_lines(old_text), _split_lines(new_text)
    suffix = []
    while removed and added and removed[-1] == added[-1]:
        suffix.append(removed.pop())
        added.pop()
    start, max_start = 0, min(len(removed), len(added))
    while start < max_start and removed[start] == added[start]:
        start += 1
    if len(removed) == len(added) == start:
        return ""
    sections = (
        (" ", removed[:start][-MAX_CONTEXT_LINES:]),
        ("-", removed[start:]),
        ("+", added[start:]),
        (" ", suffix[::-1][:MAX_CONTEXT_LINES]),
    )
    return "\n".join([HUNK_HEADER, *(sign + f"\n{sign}".join(lines) for sign, lines in sections if lines)])


def normalize_diff(diff: str) -> str:
    """Return the hunks of one file's unified diff, `apply_patch` body or SEARCH/REPLACE blocks.

    The result is empty if `diff` changes no line.
    """
    if " SEARCH" in diff and (blocks := _SEARCH_REPLACE_BLOCK.findall(diff)):
        return "\n".join(filter(None, (build_hunk(*block) for block in blocks)))
    body = _FILE_HEADER.sub("", diff).strip("\n")
    lines = [line for line in body.split("\n") if not line or line[0] in "-+ @"]
    if not any(line.startswith(("-", "+")) for line in lines):
        return ""
    return "\n".join(lines if lines[0].startswith(HUNK_HEADER) else [HUNK_HEADER, *lines])


def split_apply_patch(patch: str) -> list[tuple[str, str, Change]]:
    """Return the path, hunks and change of each file in `patch`, which is in `apply_patch` syntax."""
    parts = _APPLY_PATCH_HEADER.split(patch)
    return [
        (path, normalize_diff(body), _CHANGE_BY_VERB[verb])
        for verb, path, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
    ]


def get_changed_lines(patch: str) -> list[str]:
    """Return the removed and added lines of the hunks in `patch`, each with its sign."""
    return [line for line in patch.split("\n") if line.startswith(("-", "+"))]


def get_new_lines(patch: str) -> str:
    """Return the text that the hunks in `patch` produce: their context and added lines, without signs."""
    return "\n".join([line[1:] for line in patch.split("\n") if line.startswith((" ", "+"))])
