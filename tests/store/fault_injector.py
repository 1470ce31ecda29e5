"""Run a command on copies of a store, injecting a fault at the first step, then at the second, and so on.

Usage: fault_injector.py kill|full STORE ARGUMENT...   Copy number N is STORE-N. Prints the exit codes.
"""

import errno
import os
import shutil
import signal
import sys
from importlib import import_module
from itertools import count
from pathlib import Path

import click

from archaeology.cli.main import main

RECOVERED = 100  # The exit code of a child whose command succeeded despite the fault.
PRELOADED_MODULES = ("pyarrow.json", "archaeology.search.indexer", "archaeology.store.merge")


def preload_modules(command_name):
    """Import the command's modules once in the parent, instead of in every child process."""
    main.get_command(click.Context(main), command_name)
    for name in PRELOADED_MODULES:
        import_module(name)


def install_fault(fault, failing_step, store_path):
    """Inject `fault` at step number `failing_step`.

    A step creates, renames or deletes a file in `store_path`. Consecutive deletions count as two steps.
    Return the list to which the steps are appended.
    """
    steps = []

    def handle_audit_event(event, arguments):
        is_creation = event == "open" and arguments[2] & os.O_CREAT
        # Deleting a temporary file that has already been renamed changes nothing.
        is_change = event in ("os.rename", "os.remove", "shutil.rmtree") and Path(arguments[0]).exists()
        is_repeated = [event, *steps[-2:]] == ["os.remove"] * 3
        if (is_creation or is_change) and str(arguments[0]).startswith(store_path) and not is_repeated:
            steps.append(event)
            if len(steps) == failing_step and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if len(steps) == failing_step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(handle_audit_event)
    return steps


def run_with_faults(fault, original_path, *arguments):
    preload_modules(arguments[0])
    for step in count(1):
        store_path = shutil.copytree(original_path, f"{original_path}-{step}")
        if not (child_pid := os.fork()):
            sys.stdout = sys.stderr
            steps = install_fault(fault, step, store_path)
            try:
                main([*arguments, "--store", store_path])
            except SystemExit as system_exit:
                os._exit(system_exit.code or (RECOVERED if len(steps) >= step else 0))
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        print(0 if exit_code == RECOVERED else exit_code, flush=True)
        if exit_code in (0, 1):
            return


if __name__ == "__main__":
    run_with_faults(*sys.argv[1:])
