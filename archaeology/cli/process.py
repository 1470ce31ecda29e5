"""Process-wide behaviour of every command: the standard streams, termination signals and exit codes."""

import atexit
import io
import os
import re
import signal
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from archaeology.errors import ArchaeologyError, InputError

TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
TERMINATION_RETRY_SECONDS = 2
# tantivy, SQLite and DuckDB raise their own exception types, which have the cause only in the message.
_DISK_FULL_PATTERN = (
    r"No space left on device|[Qq]uota exceeded|File too large|not enough space on the disk"
    r"|database or disk is full|disk I/O error"
)


@contextmanager
def configure_output_streams() -> Iterator[None]:
    """Replace the characters that stdout and stderr cannot encode, and finally discard unwritable output."""
    streams = [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, io.TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors="replace")
    try:
        yield
    finally:
        for stream in streams:
            try:
                stream.flush()
            except OSError:
                # Otherwise the interpreter retries the flush at shutdown, and changes the exit code to 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _format_error(error: BaseException) -> str | None:
    """Return the message for `error`, or None if it is a bug, whose traceback must be shown."""
    if isinstance(error, ArchaeologyError):
        return str(error)
    if re.search(_DISK_FULL_PATTERN, str(error)):
        return f"{error}. Free some disk space, and run the command again."
    return str(error) if isinstance(error, OSError) else None


@contextmanager
def convert_errors_to_exit_codes() -> Iterator[None]:
    """Print an input error and exit with 2, or print an I/O or store error and exit with 3."""
    try:
        yield
    except BaseException as raised_error:  # tantivy's PanicException is not an Exception.
        error = raised_error
        while isinstance(error, BaseExceptionGroup):  # The MCP server runs in task groups.
            error = error.exceptions[0]
        if (message := _format_error(error)) is None:
            raise
        from archaeology.cli.output import print_warning

        with suppress(OSError):  # stderr may be on the full disk too.
            print_warning(f"Error: {message}")
        sys.exit(2 if isinstance(error, InputError) else 3)


def _is_in_finalizer(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not weakref.finalize.__call__.__code__:
        frame = frame.f_back
    return frame is not None


@contextmanager
def clean_up_on_termination() -> Iterator[None]:
    """On SIGTERM or SIGHUP, unwind the stack, delete the temporary files, then terminate by that signal."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        # A request handler or a destructor can swallow the SystemExit, so the signal is sent again.
        timer = threading.Timer(TERMINATION_RETRY_SECONDS, os.kill, (os.getpid(), signal_number))
        timer.daemon = True
        timer.start()
        if not _is_in_finalizer(frame):  # An interrupted finalizer would leave its directory half deleted.
            sys.exit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that the parent process ignores, as `nohup` does, stays ignored.
    signal_numbers = [
        number
        for number in TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in signal_numbers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number in signal_numbers:
            signal.signal(number, signal.SIG_IGN if received_signals else signal.SIG_DFL)
            atexit.register(signal.signal, number, signal.SIG_IGN)  # Runs before the exit finalizers.
        if received_signals:
            # A normal exit would first join every thread, including the one in which `mcp` blocks on stdin.
            atexit._run_exitfuncs()
            signal.signal(received_signals[0], signal.SIG_DFL)
            signal.raise_signal(received_signals[0])


def exit_without_teardown() -> None:
    """Delete the temporary files and exit with 0, even while a daemon thread is running in DuckDB.

    A normal exit destroys DuckDB's static objects, which crashes such a thread.
    """
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(0)
