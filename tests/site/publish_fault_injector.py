"""Run `publish` on copies of a directory, injecting a fault at the first write, then the second, and so on.

Usage: publish_fault_injector.py kill|full LAYOUT DIRECTORY ARGUMENT...   Prints the exit codes.
Copy number N is DIRECTORY-N. It holds `store`, `tmp` and `sites/out`. LAYOUT is a key of `LAYOUTS`.
"""

import errno
import os
import shutil
import signal
import sys
import tempfile
from importlib import import_module
from itertools import count
from pathlib import Path

from archaeology.cli.main import main
from archaeology.publishing import export, work_tables
from archaeology.store.store import Store

# Name: (the mount point of another file system, whether O_TMPFILE exists, whether the store is writable).
LAYOUTS = {
    "one file system": (None, True, True),
    "read-only store": (None, True, False),
    "mount point": ("sites/out", True, True),
    "other file system without O_TMPFILE": ("sites", False, True),
    "mount point without O_TMPFILE": ("sites/out", False, True),
}
WRITE_EVENTS = ("os.rename", "os.remove", "os.link", "os.mkdir", "os.chmod", "shutil.rmtree", "test.write")


def simulate_layout(layout, root):
    mount_point, has_unnamed_files, is_writable = LAYOUTS[layout]
    tempfile.tempdir = str(root / "tmp")
    Store.writable = is_writable
    if not has_unnamed_files and hasattr(os, "O_TMPFILE"):
        del os.O_TMPFILE

    def reject_cross_device_rename(event, arguments):
        if event == "os.rename" and mount_point:
            source_is_inside, target_is_inside = (
                Path(path).is_relative_to(root / mount_point) for path in arguments[:2]
            )
            if source_is_inside != target_is_inside:
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    sys.addaudithook(reject_cross_device_rename)


def audit_after_call(function):
    """Return `function` with an audit event after it, for the writes that Python does not report."""

    def call_and_audit(*arguments):
        result = function(*arguments)
        sys.audit("test.write")
        return result

    return call_and_audit


def install_fault(fault, failing_step):
    export.replace_rows, os.fsync = audit_after_call(export.replace_rows), audit_after_call(os.fsync)
    steps = count(1)

    def handle_audit_event(event, arguments):
        is_write = event in WRITE_EVENTS or (event == "open" and arguments[2] & (os.O_CREAT | os.O_WRONLY))
        if is_write and next(steps) == failing_step:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(handle_audit_event)
    return steps


def run_with_faults(fault, layout, directory, *arguments):
    sys.dont_write_bytecode = True
    work_tables.WORK_TABLE_NAMES = ("errors",)  # The same code writes each of them.
    import_module("pandas")  # DuckDB would import it in each child.
    for step in count(1):
        root = Path(shutil.copytree(directory, f"{directory}-{step}"))
        if not (child_pid := os.fork()):
            sys.stdout = sys.stderr
            simulate_layout(layout, root)
            steps = install_fault(fault, step)
            try:
                main(["publish", str(root / "sites/out"), *arguments, "--store", str(root / "store")])
            except SystemExit as system_exit:
                # 100 marks a run that succeeded despite its fault, such as one in the cleanup.
                os._exit(system_exit.code or (100 if next(steps) > step else 0))
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        print(exit_code, flush=True)
        if exit_code in (0, 1):
            return


if __name__ == "__main__":
    run_with_faults(*sys.argv[1:])
