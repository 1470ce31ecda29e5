"""Streaming a file's JSON records or text, in any layout, encoding or compression, within size limits."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import msgspec

from archaeology.sources.decoding import NestingError, decode_json, decode_text
from archaeology.sources.models import ReadDiagnostics, ReadOptions
from archaeology.sources.nesting import find_closing_offset
from archaeology.sources.records import MalformedRecordError, Record

MIB = 1024 * 1024
# The limits are far above real use. They reject a file before it can exhaust memory.
MAX_RECORD_BYTES = 256 * MIB  # One JSONL line, one conversation of an export, or one text file.
MAX_FILE_BYTES = 16 * 1024 * MIB  # Any file except a database, also after decompression.
MAX_COMPRESSION_RATIO = 500  # Logs compress 5 to 50 times; a run of one byte, 1,000 times or more.
MAX_CONSECUTIVE_BAD_LINES = 100_000
# The json module takes time proportional to the offset of each error that it reports.
MAX_INVALID_ARRAY_ITEMS = 100

HEAD_BYTES = 16 * 1024
BUFFER_BYTES = 64 * 1024
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PREAMBLE = re.compile(r"\A(?:\s*(?:```|//).*\n)+")  # A code fence or comments, as in a pasted document.
_ARRAY_START = re.compile(r'\s*(?:\{\s*"conversations"\s*:\s*)?\[(?=\s*(?:[{\]]|null|$))')
_MULTILINE_OBJECT = re.compile(r"\s*\{\s*\n|\s*\{.*[,:[{]\s*\n|[^\n]*\}\r\{")
_BAD_FIRST_LINE = re.compile(r'\s*(?:\{(?!.*\[\s*\n).*|\[.*\])\s*\n\{ ?"')
_OBJECT_START = re.compile(r'\s*\{\s*["}]')
_VALUE_SEPARATOR = re.compile(r"[\s,]*")
_FIRST_KEY = re.compile(r'\{\s*("\w+")')
_SUFFIX = re.compile(r"(\.\w+)(?:\.(?:reset|deleted)\..*)?$")

_RECORD_DECODER = msgspec.json.Decoder(Record)
# Used only to find where a value ends, so `len` discards each object as soon as it is parsed.
_BOUNDARY_DECODER = json.JSONDecoder(object_pairs_hook=len, strict=False)


class UnreadableFileError(Exception):
    """The file's content cannot be indexed. The message is the reason shown to the user."""


def check_size(size: int, max_size: int, subject: str) -> None:
    """Raise UnreadableFileError, naming `subject`, if `size` exceeds `max_size`. Both are in bytes."""
    if size > max_size:
        raise UnreadableFileError(f"{subject} exceeds the limit of {max_size // MIB:,} MiB")


def compute_decompressed_limit(compressed_size: int) -> int:
    """Return the number of bytes to which a file of `compressed_size` bytes may expand."""
    return min(MAX_FILE_BYTES, max(MAX_RECORD_BYTES, compressed_size * MAX_COMPRESSION_RATIO))


def read_stream(stream: IO[bytes], subject: str) -> bytes:
    """Return the rest of `stream`. Raise UnreadableFileError if it exceeds MAX_RECORD_BYTES."""
    chunks = []
    while chunk := stream.read(MIB):
        chunks.append(chunk)
        check_size(len(chunks) * MIB, MAX_RECORD_BYTES, subject)
    return b"".join(chunks)


class RecordErrorHandler:
    """A reusable context manager that suppresses MalformedRecordError and counts it as a bad line."""

    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        self._diagnostics = diagnostics

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or not isinstance(error, MalformedRecordError):
            return False
        self._diagnostics.bad_lines += 1
        return True


class LogFile:
    """A file or zip member. Readers process each of its records `with log.skip_malformed:`."""

    def __init__(
        self,
        path: Path,
        open_stream: Callable[[], IO[bytes]],
        options: ReadOptions,
        diagnostics: ReadDiagnostics,
    ) -> None:
        self.path = path
        self.open_stream = open_stream
        self.options = options
        self.diagnostics = diagnostics
        self.skip_malformed = RecordErrorHandler(diagnostics)
        with open_stream() as stream:
            self.head = stream.read(HEAD_BYTES)
        if len(self.head) < HEAD_BYTES:
            self.open_stream = partial(io.BytesIO, self.head)
        self._encoding = "utf-16" if self.head.startswith(_UTF16_BOMS) else "utf-8-sig"
        self.head_text = self.head.decode(self._encoding, errors="replace")
        suffix = _SUFFIX.search(path.name.lower().removesuffix(".zst"))
        self.suffix = suffix[1] if suffix else ""

    @classmethod
    def from_path(cls, path: Path, options: ReadOptions, diagnostics: ReadDiagnostics) -> LogFile:
        return cls(path, lambda: path.open("rb", BUFFER_BYTES), options, diagnostics)

    @cached_property
    def text(self) -> str:
        with self.open_stream() as stream:
            return decode_text(read_stream(stream, "the text"))

    def has_json_prefix(self) -> bool:
        return bool(_OBJECT_START.match(self.head_text) or _ARRAY_START.match(self.head_text))

    def iter_records(self) -> Iterator[Record]:
        """Yield each line of a JSONL file, each item of a JSON array, or the single JSON object."""
        return self.decode_records(_RECORD_DECODER)

    def decode_records[T](self, decoder: msgspec.json.Decoder[T]) -> Iterator[T]:
        """Yield the records as the type of `decoder`. A record that it rejects counts as a bad line.

        So does one that is nested too deeply. If it is the file's only record, it is yielded pruned.
        """
        decode, failure_count, record_count, pruned_record = decoder.decode, 0, 0, None
        for raw in self.iter_raw_records():
            try:
                record = decode_json(raw, decode)
            except NestingError as error:
                self.diagnostics.bad_lines += 1
                self.diagnostics.deep_records += 1
                record_count, pruned_record = record_count + 1, error.pruned_value
            except ValueError:
                self.diagnostics.bad_lines += bool(raw.strip())
                failure_count += 1
                if failure_count > MAX_CONSECUTIVE_BAD_LINES:
                    reason = f"more than {MAX_CONSECUTIVE_BAD_LINES:,} consecutive lines are not JSON"
                    raise UnreadableFileError(reason) from None
            else:
                failure_count, record_count = 0, record_count + 1
                yield record
        if record_count == 1 and pruned_record is not None:
            yield pruned_record

    def iter_raw_records(self) -> Iterator[bytes | str]:
        """Yield the undecoded JSON of each record, whether or not it is valid."""
        head = _PREAMBLE.sub("", self.head_text)
        array_start = _ARRAY_START.match(head)
        is_document = array_start or _MULTILINE_OBJECT.match(head)
        with self.open_stream() as stream:
            lines: IO[bytes] | IO[str] = stream
            if is_document and not _BAD_FIRST_LINE.match(head):
                text_stream = io.TextIOWrapper(stream, self._encoding, errors="replace", newline="")
                text_stream.read(len(self.head_text) - len(head) + (array_start.end() if array_start else 0))
                yield from _split_json_values(text_stream, is_array=bool(array_start))
                return
            if self._encoding == "utf-16":
                lines = io.TextIOWrapper(stream, "utf-16", errors="replace")
            while line := lines.readline(MAX_RECORD_BYTES + 1):
                if len(line) > MAX_RECORD_BYTES:
                    check_size(len(line), MAX_RECORD_BYTES, "a line")
                yield line


def _find_value_end(text: str, start: int) -> int:
    """Return the end of the JSON value at offset `start`. Raise ValueError if it is invalid or truncated."""
    try:
        return _BOUNDARY_DECODER.raw_decode(text, start)[1]
    except RecursionError:  # The depth of a value cannot be checked before its end is known.
        return find_closing_offset(text, start)


def _split_json_values(stream: IO[str], *, is_array: bool) -> Iterator[str]:
    """Yield the consecutive JSON values of `stream` up to a `]`, holding about one in memory at a time.

    ijson and `list[msgspec.Raw]` are unsuitable: both stop at the first syntax error or NaN, which
    loses all later conversations of an export.
    """
    buffer, start = stream.read(4 * MIB), 0
    first_key = _FIRST_KEY.search(buffer) if is_array else None
    while True:
        start = _VALUE_SEPARATOR.match(buffer, start).end()  # type: ignore[union-attr]
        if buffer.startswith("]", start):
            return
        try:
            end = _find_value_end(buffer, start)
        except ValueError:
            buffer, start = buffer[start:], 0
            check_size(len(buffer), MAX_RECORD_BYTES, "a JSON value")
            if not (chunk := stream.read(max(4 * MIB, min(len(buffer), 64 * MIB)))):
                yield buffer  # A truncated or invalid value counts as one bad record.
                yield from _recover_array_items(buffer, first_key[1]) if first_key else ()
                return
            buffer += chunk
        else:
            yield buffer[start:end]
            start = end


def _recover_array_items(remainder: str, first_key: str) -> Iterator[str]:
    """Yield the objects that start with `first_key` in `remainder`, the text after a syntax error."""
    item_start = re.compile(rf",\s*(?=\{{\s*{first_key}\s*:)")
    offset = failure_count = 0
    while failure_count < MAX_INVALID_ARRAY_ITEMS and (match := item_start.search(remainder, offset)):
        try:
            offset = _find_value_end(remainder, match.end())
        except ValueError:
            offset, failure_count = match.end(), failure_count + 1
        else:
            yield remainder[match.end() : offset]
