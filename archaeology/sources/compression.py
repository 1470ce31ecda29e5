"""Reading zip members and zstd data as size-limited streams. Imported only for a compressed file."""

import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

from archaeology.sources.formats import JSON_SUFFIXES, TEXT_SUFFIXES
from archaeology.sources.io import (
    BUFFER_BYTES,
    MIB,
    LogFile,
    UnreadableFileError,
    check_size,
    compute_decompressed_limit,
)
from archaeology.sources.sidecars import is_sidecar

MAX_ZIP_DEPTH = 3

_EXPORT_MEMBER = re.compile(r"(?:^|/)conversations(?:-\d+)?\.json$|(?:^|/)conversations_[^/]*\.zip$", re.I)
_CORRUPTION_ERRORS = (EOFError, zstd.ZstdError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ENCRYPTED_FLAG = 1


class _DecompressedStream(io.RawIOBase):
    """The output of `decompressor`, up to `max_size` bytes. Closing it also closes `file`.

    Corrupt or truncated input is passed to `handle_error`. If that returns, the stream ends there.
    """

    def __init__(
        self,
        decompressor: Any,
        max_size: int,
        handle_error: Callable[[Exception], None],
        file: IO[bytes] | None = None,
    ) -> None:
        self._decompressor, self._file, self._handle_error = decompressor, file, handle_error
        self._size, self._max_size, self._has_failed = 0, max_size, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            # Unlike `read`, `read1` does not discard the output that precedes an error.
            chunk = b"" if self._has_failed else self._decompressor.read1(len(buffer))
        except _CORRUPTION_ERRORS as error:
            self._has_failed = True
            self._handle_error(error)
            return 0
        self._size += len(chunk)
        check_size(self._size, self._max_size, "the decompressed size")
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self._decompressor.close()
        if self._file:
            self._file.close()
        super().close()


def open_zstd(file: IO[bytes], compressed_size: int, handle_error: Callable[[Exception], None]) -> IO[bytes]:
    """Return the decompressed stream of `file`, which is closed with the stream.

    If the data is corrupt or truncated, call `handle_error` and end the stream at that offset.
    """
    max_size = compute_decompressed_limit(compressed_size)
    return io.BufferedReader(
        _DecompressedStream(zstd.ZstdFile(file), max_size, handle_error, file), BUFFER_BYTES
    )


def decompress_log(log: LogFile) -> LogFile:
    """Return the content of the zstd file `log`. The records that precede any corruption remain readable."""
    compressed_size = log.path.stat().st_size

    def report_error(error: Exception) -> None:
        state = "truncated" if isinstance(error, EOFError) else "corrupt"
        log.diagnostics.skipped = f"damaged: the zstd stream is {state}, and was read only up to that point"

    def open_stream() -> IO[bytes]:
        return open_zstd(log.open_stream(), compressed_size, report_error)

    return LogFile(log.path, open_stream, log.options, log.diagnostics)


def iter_zip_members(log: LogFile) -> Iterator[LogFile]:
    """Yield the members of the zip `log` that may be transcripts, including those of nested zips."""
    max_size = compute_decompressed_limit(log.path.stat().st_size)
    with log.open_stream() as stream:
        try:
            yield from _iter_nested_members(log, log.path, stream, max_size, depth=1)
        except NotImplementedError as error:
            raise UnreadableFileError(f"unsupported zip ({error}): extract it first") from error
        except (*_CORRUPTION_ERRORS, ValueError) as error:  # ValueError: an invalid name or offset.
            _raise_zip_error(error)


def _raise_zip_error(error: Exception) -> NoReturn:
    raise UnreadableFileError("the zip is damaged or incomplete: download it again") from error


def _iter_nested_members(
    log: LogFile, path: Path, stream: IO[bytes], max_size: int, depth: int
) -> Iterator[LogFile]:
    if depth > MAX_ZIP_DEPTH:
        raise UnreadableFileError(f"zips are nested deeper than the limit of {MAX_ZIP_DEPTH}")
    with zipfile.ZipFile(stream) as zip_file:
        members = _select_members(zip_file)
        total_size = sum(member.file_size for member in members)
        check_size(total_size, max_size, "the unzipped size")
        for member in members:
            if member.flag_bits & _ENCRYPTED_FLAG:
                raise UnreadableFileError("the zip is encrypted: extract it, and index the directory")
            member_path = path / member.filename.lstrip("/")
            if member_path.suffix.lower() != ".zip":
                open_stream = partial(_open_member, zip_file, member)
                yield LogFile(member_path, open_stream, log.options, log.diagnostics)
                continue
            max_member_size = max_size * member.file_size // max(total_size, 1)
            # A zip is read from its end, and each seek in a compressed member restarts decompression.
            with tempfile.TemporaryFile() as temporary_file, zip_file.open(member) as member_stream:
                shutil.copyfileobj(member_stream, temporary_file, MIB)
                yield from _iter_nested_members(log, member_path, temporary_file, max_member_size, depth + 1)


def _open_member(zip_file: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    stream = _DecompressedStream(zip_file.open(member), member.file_size, _raise_zip_error)
    return io.BufferedReader(stream, BUFFER_BYTES)


def _select_members(zip_file: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the possible transcripts. Of a data export, omit the account data and the uploads."""
    members = sorted(zip_file.infolist(), key=lambda member: member.filename)
    members = [member for member in members if member.file_size and "__MACOSX/" not in member.filename]
    return [member for member in members if _EXPORT_MEMBER.search(member.filename)] or [
        member
        for member in members
        if member.filename.lower().endswith((*JSON_SUFFIXES, *TEXT_SUFFIXES, ".zip"))
        and not is_sidecar(f"/{member.filename}")
    ]
