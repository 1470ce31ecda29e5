"""Writing a publication's files, so that the output directory never holds an unfinished one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from archaeology.files import TEMPORARY_SUFFIX, flush_to_disk
from archaeology.store.store import RetryReadError, Store

STAGING_PREFIX = ".archaeology-publish-"
LOCK_FILE_NAME = "lock"


def _get_staging_parent(store: Store) -> Path:
    """Return `derived/`, which `forget` deletes, or the temporary directory if `store` is read-only."""
    return store.derived_directory if store.writable else Path(tempfile.gettempdir())


@contextmanager
def _create_private_directory(parent: Path) -> Iterator[Path]:
    """Yield a directory with mode 0700 in `parent`. Its lock shows that its process is still running."""
    parent.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        FileLock(Path(name, LOCK_FILE_NAME)),
    ):
        yield Path(name)


@contextmanager
def create_staging_directory(store: Store) -> Iterator[Path]:
    """Yield a private directory in which to build the files. Use it inside `store.read_snapshot`."""
    with _create_private_directory(_get_staging_parent(store)) as directory:
        try:
            yield directory
        except Exception as error:
            if directory.exists():
                raise
            raise RetryReadError from error  # A concurrent `forget` deleted the directory.


def delete_unfinished_files(store: Store, target: Path) -> None:
    """Delete what a killed `publish` to the file `target` left, in every location that it stages in."""
    target = target.resolve()
    # Earlier versions wrote the file under this name.
    for path in target.parent.glob(f".{target.name}.{'[0-9a-f]' * 8}{TEMPORARY_SUFFIX}*"):
        path.unlink(missing_ok=True)
    for parent in {store.derived_directory, _get_staging_parent(store), target.parent, target.parent.parent}:
        for directory in parent.glob(f"{STAGING_PREFIX}*"):
            with suppress(OSError):  # It is locked, or belongs to another account.
                if not directory.is_symlink():
                    FileLock(directory / LOCK_FILE_NAME).acquire(blocking=False).lock.release()
                    shutil.rmtree(directory)


def _try_rename(source: Path, target: Path) -> bool:
    """Rename `source` to `target`, or return False if they are on different file systems."""
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _try_link_unnamed_copy(source: Path, target: Path) -> bool:
    """Copy `source` to an O_TMPFILE file and link it as `target`, or return False if that is unsupported."""
    if not hasattr(os, "O_TMPFILE"):
        return False
    with ExitStack() as stack:
        try:
            descriptors = os.open("/proc/self/fd", os.O_RDONLY)
            stack.callback(os.close, descriptors)
            descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
        except OSError:
            return False
        with os.fdopen(descriptor, "wb") as copy, source.open("rb") as original:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fchmod(descriptor, source.stat().st_mode)
            os.fsync(descriptor)
            target.unlink(missing_ok=True)  # link(2) cannot replace a file.
            os.link(str(descriptor), target, src_dir_fd=descriptors)
    return True


def _try_rename_copy(source: Path, target: Path, parent: Path) -> bool:
    """Copy `source` to a private directory in `parent` and rename it to `target`, if `parent` allows both."""
    if not os.access(parent, os.W_OK) or parent.stat().st_dev != target.parent.stat().st_dev:
        return False
    with _create_private_directory(parent) as directory:
        copy = shutil.copyfile(source, directory / source.name)
        with suppress(OSError):  # Some network and FAT file systems have no modes.
            shutil.copymode(source, copy)
        flush_to_disk(copy)
        return _try_rename(copy, target)


def install_file(source: Path, target: Path) -> None:
    """Replace `target` with the staged file `source`, which appears there either whole or not at all."""
    target = target.resolve()  # A symlink is kept, and its target is replaced.
    target.parent.mkdir(parents=True, exist_ok=True)
    flush_to_disk(source)
    if target.exists():
        shutil.copymode(target, source)
    if not (
        _try_rename(source, target)
        or _try_link_unnamed_copy(source, target)
        or _try_rename_copy(source, target, target.parent.parent)
        # Without O_TMPFILE, a mount point can only receive a file through a name inside it.
        or _try_rename_copy(source, target, target.parent)
    ):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    flush_to_disk(target.parent)
