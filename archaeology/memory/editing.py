"""Sanitizing text for memory files, and editing those files while users and other tools also do."""

import codecs
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from archaeology.errors import InputError
from archaeology.files import append_whole_lines, lock_descriptor, replace_atomically, write_atomically
from archaeology.masking import mask
from archaeology.sources.decoding import decode_text
from archaeology.text import strip_control_characters
from archaeology.text.markdown import contains_code_block, escape_inline, format_blockquote, format_code_block

if TYPE_CHECKING:
    from archaeology.store.citations import Quote

MAX_FILE_BYTES = 64 * 1024 * 1024
_ADDED_DIFF_LINE = re.compile(r"^\+", re.MULTILINE)
_LITERAL_WORD = re.compile(r"[\u3040-\ud7ff]|[^\s\u3040-\ud7ff]+")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def sanitize_text(text: str) -> str:
    """Strip control characters from `text`, then mask it. An ANSI escape sequence could hide a secret."""
    return mask("\n".join(map(strip_control_characters, text.splitlines()))).strip()


def sanitize_line(text: str) -> str:
    """Return `text` sanitized and on one line. Joining lines can form a secret, so it is masked again."""
    return mask(" ".join(sanitize_text(text).split()))


def split_literal_words(text: str) -> list[str]:
    """Split case-folded `text` at whitespace and around CJK characters, so `C++` and `3.12` stay whole."""
    return _LITERAL_WORD.findall(unicodedata.normalize("NFC", text).casefold().replace("`", ""))


def parse_tags(value: object) -> list[str]:
    """Return the distinct lower-case tags in `value`, which is a list or text such as `#a, B`."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value or "")
    tags = (tag.strip().lower() for tag in re.split(r"[,;]|(?<!\w)#", text))
    return list(dict.fromkeys(filter(None, tags)))


def format_quote(quote: Quote) -> str:
    """Return `quote` as a markdown block quotation, followed by its date, kind, project and citation."""
    text = sanitize_text(quote.text)
    is_code = quote.kind in ("command", "config") or _ADDED_DIFF_LINE.search(text)
    if is_code and not contains_code_block(text):
        text = format_code_block(text)
    attribution = ", ".join(
        escape_inline(sanitize_line(value)) for value in (quote.date, quote.kind, quote.project) if value
    )
    return f"{format_blockquote(text)}\n\n{attribution}: <{quote.uri}>"


def find_external_target(path: Path, directory: Path) -> Path | None:
    """Return the resolved `path` if it is outside `directory`, as a symlink at any level can make it."""
    target = path.resolve()
    return None if target.is_relative_to(directory.resolve()) else target


def require_inside(path: Path, directory: Path, remedy: str = "Replace the symlink with a copy.") -> Path:
    """Return `path`. Raise InputError, ending in `remedy`, if it resolves to outside `directory`."""
    if target := find_external_target(path, directory):
        raise InputError(f"{path} resolves to {target}, which is outside {directory}. {remedy}")
    return path


@contextmanager
def acquire_lock(directory: Path) -> Iterator[None]:
    """Serialize this package's writers. Locking `directory` itself leaves no lock file in a project."""
    directory.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        lock_descriptor(descriptor)
        yield
    finally:
        os.close(descriptor)


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, which is empty if the file does not exist."""
    if not path.exists():
        return b""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the {MAX_FILE_BYTES >> 20} MiB limit of a memory file. Split it.")
    return path.read_bytes()


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path))


def is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content


def detect_wide_encoding(content: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 codec of `content`, with its byte order, or None for any other encoding."""
    if b"\0" not in content and not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    first_character = decode_text(content).lstrip("\n")[:1]
    for encoding in _WIDE_ENCODINGS:
        if content.decode(encoding, "replace").lstrip("\ufeff\r\n")[:1] == first_character:
            return encoding
    return None


def _transform_text(path: Path, content: bytes, transform: Callable[[str], str]) -> bytes:
    """Apply `transform` to the `content` of `path`. The text that it does not change keeps its bytes."""
    wide_encoding = detect_wide_encoding(content)
    codec = (wide_encoding, "surrogatepass") if wide_encoding else ("utf-8", "surrogateescape")
    try:
        return transform(content.decode(*codec)).encode(*codec)
    except UnicodeError as error:
        raise InputError(f"{path} has an invalid encoding ({error}). Save it as UTF-8.") from None


def edit_lines(path: Path, content: bytes, edits: Mapping[int, str | None], last_line: str = "") -> bytes:
    """Return the `content` of `path` with `edits` applied, and with `last_line` appended unless it is empty.

    `edits` maps a line number, from 1, to its new text, or to None to delete the line. The other lines, the
    line endings and the byte-order mark keep their bytes.
    """

    def apply_edits(text: str) -> str:
        byte_order_mark = "\ufeff" if text.startswith("\ufeff") else ""
        lines = _LINE.findall(text.removeprefix(byte_order_mark))
        endings = [line[len(line.rstrip("\r\n")) :] for line in lines]
        for number, new_text in edits.items():
            lines[number - 1] = "" if new_text is None else new_text + endings[number - 1]
        text, newline = "".join(lines), next(filter(None, endings), "\n")
        if last_line:
            text += ("" if text[-1:] in "\r\n" else newline) + last_line + newline
        return byte_order_mark + text

    return _transform_text(path, content, apply_edits)


def _detect_newline(content: bytes) -> bytes:
    return b"\r\n" if content.partition(b"\n")[0].endswith(b"\r") else b"\n"


def create_backup(path: Path) -> Path:
    """Copy `path` to the first unused name among NAME.bak, NAME.2.bak and so on, and return the copy."""
    suffixes = (f".{number}.bak" if number > 1 else ".bak" for number in count(1))
    candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
    backup_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    with replace_atomically(backup_path) as temporary_path:
        temporary_path.touch(mode=path.stat().st_mode)
        temporary_path.write_bytes(path.read_bytes())
    return backup_path


def convert_to_utf8(path: Path) -> None:
    """Re-encode `path` as UTF-8 if necessary. Keep a backup, because encoding detection can be wrong."""
    content = read_bytes(path)
    if not is_utf8(content) or detect_wide_encoding(content):
        create_backup(path)
        write_atomically(path, decode_text(content).encode())


def append_lines(path: Path, text: str) -> None:
    """Append all of `text` or nothing to `path`, starting on a new line and using the file's line endings."""
    newline = _detect_newline(read_bytes(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    append_whole_lines(path, f"{text}\n".encode().replace(b"\n", newline), newline)


def replace_content(path: Path, old_content: bytes, new_content: bytes) -> None:
    """Replace `old_content` in `path` with `new_content`, keeping anything appended since it was read.

    Raise InputError if the file no longer starts with `old_content`.
    """
    with path.open("rb") as old_file:
        if old_file.read(len(old_content)) != old_content:
            raise InputError(
                f"{path} changed after it was read, so it was not rewritten. Run the command again."
            )
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(new_content + old_file.read())
            if sys.platform == "win32":
                old_file.close()  # Windows cannot replace an open file.
        # Other tools take no lock, so anything they appended during the rename went to the old file.
        if not old_file.closed and (appended_content := old_file.read()):
            append_whole_lines(path, appended_content, newline=b"")


def _replace_block(text: str, name: str, body: str, path: Path) -> str:
    start_marker, end_marker = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    # A marker counts only when alone on its line, which quoted text never is.
    pattern = rf"^\ufeff?[ \t]*({re.escape(start_marker)}|{re.escape(end_marker)})[ \t]*\r?$"
    markers = list(re.finditer(pattern, text, re.MULTILINE))
    newline = _detect_newline(text.encode(errors="replace")).decode()
    block = f"\n{body}\n".replace("\n", newline)
    if not markers:
        if text and not text.endswith(newline * 2):
            text += newline * (1 if text.endswith("\n") else 2)
        return text + start_marker + block + end_marker + newline
    if [marker[1] for marker in markers] != [start_marker, end_marker]:
        raise InputError(
            f"{path} must contain {start_marker} and then {end_marker}, once each. Correct the markers."
        )
    return text[: markers[0].end(1)] + block + text[markers[1].start(1) :]


def render_block(path: Path, name: str, body: str) -> bytes | None:
    """Return the content of `path` with `body` between the marker comments for `name`, or None if unchanged.

    Missing markers are appended. Every byte outside the markers is preserved.
    """
    content = read_bytes(path)
    new_content = _transform_text(path, content, lambda text: _replace_block(text, name, body, path))
    return None if new_content == content else new_content
