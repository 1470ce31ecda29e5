"""Atomic file replacement, appending whole lines, and detecting that a file has changed."""

import codecs
import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_SUFFIX = ".partial"
_TAIL_BYTES = len(codecs.BOM_UTF8) + 1  # Enough to recognize a file that holds only a byte-order mark.
type FileFingerprint = tuple[int, int, int]
type PathLike = str | os.PathLike[str]


def get_file_fingerprint(path: Path) -> FileFingerprint | None:
    """Return the inode, modification time and size of `path`, or None if it does not exist."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def compute_file_digest(path: Path) -> str:
    """Return the XXH3-64 digest of the content of `path`, in hexadecimal."""
    from hashlib import file_digest

    from xxhash import xxh3_64

    with path.open("rb") as file:
        return file_digest(file, xxh3_64).hexdigest()


def flush_to_disk(path: Path) -> None:
    """Call fsync on the file or directory at `path`."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    path = path.resolve()  # A symlink is kept, and its target is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        flush_to_disk(temporary_path)
        if path.exists():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
        flush_to_disk(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` so that a crash leaves either the old content or the new."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def lock_descriptor(descriptor: int) -> None:
    """Take an exclusive advisory lock until `descriptor` is closed, if the file system supports one."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def _erase_byte_range(path: Path, start: int, end: int) -> None:
    """Truncate `path` at `start`, or blank the range if a writer that takes no lock has appended after it."""
    with path.open("r+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END) == end:
            file.truncate(start)
        else:
            file.seek(start)
            file.write(b"\n".rjust(end - start))


def append_whole_lines(path: Path, lines: bytes, newline: bytes = b"\n") -> None:
    """Append all of `lines` to `path`, or roll the write back and raise OSError.

    `newline` is written first if the file's last line is unterminated.
    """
    with path.open("a+b", buffering=0) as file:
        lock_descriptor(file.fileno())
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        if file.read(_TAIL_BYTES).removeprefix(codecs.BOM_UTF8)[-1:] not in (b"", b"\n"):
            lines = newline + lines
        written_ranges: list[tuple[int, int]] = []
        try:
            while lines:  # A short write reports no error. The write of the remainder raises its cause.
                byte_count = os.write(file.fileno(), lines)
                written_ranges.append((file.tell() - byte_count, file.tell()))
                lines = lines[byte_count:]
                if len(written_ranges) > 1 and written_ranges[-2][1] != written_ranges[-1][0]:
                    raise OSError(errno.EIO, "Another process appended in the middle of a short write")
        except BaseException as error:
            for start, end in reversed(written_ranges):
                with suppress(OSError):
                    _erase_byte_range(path, start, end)
            if isinstance(error, OSError):
                error.filename = str(path)
            raise


def delete_directory(directory: Path) -> None:
    """Delete `directory`, if possible. It is renamed first, so that a running thread cannot add files."""
    with suppress(OSError):
        directory = directory.rename(directory.with_name(f"{directory.name}{TEMPORARY_SUFFIX}"))
    shutil.rmtree(directory, ignore_errors=True)
