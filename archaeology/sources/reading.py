"""Reading one file of any format, and reporting why it could not be read."""

from collections.abc import Iterator
from contextvars import copy_context
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from archaeology.sources.decoding import PRUNED_JSON_HASHES
from archaeology.sources.finalization import finalize_session
from archaeology.sources.formats import Format, detect_format, match_format
from archaeology.sources.io import (
    HEAD_BYTES,
    MAX_FILE_BYTES,
    ZSTD_MAGIC,
    LogFile,
    UnreadableFileError,
    check_size,
)
from archaeology.sources.models import ReadDiagnostics, ReadOptions, Session
from archaeology.sources.nesting import MAX_JSON_DEPTH
from archaeology.sources.records import MalformedRecordError
from archaeology.sources.sidecars import is_sidecar
from archaeology.text import one_line

if TYPE_CHECKING:
    from archaeology.sources.database import Database

MAX_ERROR_MESSAGE_LENGTH = 200

_SQLITE_MAGIC = b"SQLite format 3\0"
_ZIP_MAGIC = b"PK\x03\x04"


def read_file(path: str, options: ReadOptions, diagnostics: ReadDiagnostics) -> Iterator[Session]:
    """Yield the sessions in the file at `path`. A failure is recorded in `diagnostics`, not raised."""
    if is_sidecar(path):
        diagnostics.ignored = True
        return
    has_sessions = False
    pruned_hashes: set[int] = set()
    context = copy_context()  # A generator has no context of its own.
    context.run(PRUNED_JSON_HASHES.set, pruned_hashes)
    try:
        sessions = _read_container(LogFile.from_path(Path(path), options, diagnostics))
        for session in iter(lambda: context.run(lambda: next(sessions, None)), None):
            if finalize_session(session):
                has_sessions = True
                yield session
    except UnreadableFileError as error:
        diagnostics.skipped = str(error)
    except MalformedRecordError as error:
        diagnostics.skipped = f"malformed record: {error}"
    except OSError as error:
        diagnostics.skipped, diagnostics.retry = f"unreadable: {error.strerror or error}", True
    except MemoryError:
        diagnostics.skipped, diagnostics.retry = "too large for the available memory", True
    except Exception as error:  # A bug must be reported, but must not abort a run over other files.
        diagnostics.skipped, diagnostics.retry = _format_internal_error(error, diagnostics.reader), True
    diagnostics.bad_lines += len(pruned_hashes)
    diagnostics.deep_records += len(pruned_hashes)
    if diagnostics.plain_skipped and not diagnostics.bad_lines:
        diagnostics.ignored = not has_sessions and not diagnostics.skipped
        return
    if not has_sessions and not diagnostics.retry and Path(path).match("manifest-*.json"):
        diagnostics.skipped = "only links to an export: download the zips that it lists, and index those"
    diagnostics.ignored = diagnostics.ignored and not has_sessions and not diagnostics.skipped
    if not (has_sessions or diagnostics.skipped or diagnostics.ignored or diagnostics.direct_chats_left_out):
        diagnostics.skipped = "no messages: " + (
            "the records are not valid JSON, or have the wrong shape" + describe_deep_records(diagnostics)
            if diagnostics.bad_lines
            else "not a transcript, or an empty one"
        )


def describe_deep_records(diagnostics: ReadDiagnostics) -> str:
    """Return a suffix for a message about bad lines. It is empty if none exceeded MAX_JSON_DEPTH."""
    count = diagnostics.deep_records
    return f" ({count:,} with JSON nested deeper than the limit of {MAX_JSON_DEPTH} levels)" if count else ""


def _format_internal_error(error: Exception, reader: str | None) -> str:
    """Return the type, message and source location of `error`, which `reader` raised unexpectedly."""
    from traceback import extract_tb

    from archaeology.masking import mask

    component = f"the {reader} reader" if reader else "format detection"
    message = one_line(mask(str(error)), MAX_ERROR_MESSAGE_LENGTH)  # It may quote the log.
    frame = extract_tb(error.__traceback__)[-1]
    return (
        f"internal error in {component}: {type(error).__name__}: {message}"
        f" ({frame.filename}:{frame.lineno}, in {frame.name})."
        " This is a bug in archaeology; the next run will read the file again"
    )


def _read_container(log: LogFile) -> Iterator[Session]:
    """Dispatch on the magic bytes of `log`. Each container's library is imported only when needed."""
    if log.head.startswith(_SQLITE_MAGIC):
        from archaeology.sources.database import open_database

        with open_database(log) as database:
            if log_format := match_format("sqlite", database.read_schema()):
                yield from _run_reader(log_format, database, log.diagnostics)
        return
    if len(log.head) == HEAD_BYTES:
        check_size(log.path.stat().st_size, MAX_FILE_BYTES, "the file")
    if log.head.startswith(_ZIP_MAGIC) and log.suffix in (".zip", ""):
        from archaeology.sources.compression import iter_zip_members

        for member in iter_zip_members(log):
            yield from _read_uncompressed(member)
    elif log.head.startswith(ZSTD_MAGIC):
        from archaeology.sources.compression import decompress_log

        yield from _read_uncompressed(decompress_log(log))
    else:
        yield from _read_uncompressed(log)


def _read_uncompressed(log: LogFile) -> Iterator[Session]:
    log.diagnostics.reader = None
    if len(log.head) < HEAD_BYTES and not log.head_text.strip():
        log.diagnostics.ignored = True
    elif log_format := detect_format(log):
        is_plain = log_format.source == "plain" and log_format.reader not in (None, "research")
        if is_plain and log.options.skip_plain:
            log.diagnostics.plain_skipped = True
        else:
            yield from _run_reader(log_format, log, log.diagnostics)
    elif log.suffix in (".zip", ".db", ".sqlite", ".vscdb"):
        raise UnreadableFileError(f"damaged: the content does not match the suffix {log.suffix}")
    else:
        log.diagnostics.ignored = True


def _run_reader(
    log_format: Format, source: LogFile | Database, diagnostics: ReadDiagnostics
) -> Iterator[Session]:
    diagnostics.reader = log_format.reader
    if log_format.reader:
        yield from import_module(f"archaeology.sources.readers.{log_format.reader}").read_sessions(source)
    else:
        diagnostics.ignored = True
