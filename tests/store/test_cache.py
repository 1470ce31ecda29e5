"""The derived-data cache returns content only if its keys match and the file is intact."""

import errno
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from builders import make_prompt, write_session

from archaeology.errors import StoreError
from archaeology.store.cache import CachedFile
from archaeology.store.store import Store

NAME = "table.bin"
KEYS = {"snapshot": "1"}
NEW_KEYS = {"snapshot": "2"}


@pytest.fixture
def cached_file(archive):
    """A cached file that contains `old` under `KEYS`."""
    cached_file = CachedFile(archive.store, NAME)
    assert cached_file.read_or_compute(KEYS, lambda previous: b"old") == b"old"
    return cached_file


@pytest.fixture
def manifest_path(cached_file):
    return cached_file.path.with_name(f"{NAME}.manifest")


@pytest.fixture
def compute():
    return Mock(return_value=b"new")


def list_derived_files(store):
    return sorted(path.name for path in store.derived_directory.iterdir())


def test_first_read_computes_and_stores_the_content(archive, compute):
    cached_file = CachedFile(archive.store, NAME)
    assert cached_file.read_keys() == {}
    assert cached_file.read_or_compute(KEYS, compute) == cached_file.path.read_bytes() == b"new"
    compute.assert_called_once_with(None)
    assert list_derived_files(archive.store) == [NAME, f"{NAME}.manifest"]


def test_matching_keys_return_the_cached_content(archive, cached_file, compute):
    reopened = CachedFile(archive.store, NAME)
    assert (reopened.read_keys(), reopened.read_or_compute(KEYS, compute)) == (KEYS, b"old")
    compute.assert_not_called()


def test_stale_keys_pass_the_previous_content_to_compute(cached_file, compute):
    for _ in range(2):
        assert cached_file.read_or_compute(NEW_KEYS, compute) == b"new"
    compute.assert_called_once_with(b"old")
    assert cached_file.read_keys() == NEW_KEYS


@pytest.mark.parametrize("keys", [KEYS, NEW_KEYS])
@pytest.mark.parametrize("corrupt", [lambda path: path.write_bytes(b"altered"), Path.unlink])
def test_altered_or_missing_file_is_recomputed_from_scratch(cached_file, compute, corrupt, keys):
    corrupt(cached_file.path)
    assert cached_file.read_keys() == {}
    assert cached_file.read_or_compute(keys, compute) == b"new"
    compute.assert_called_once_with(None)


def test_read_detects_an_alteration_that_preserves_size_and_mtime(cached_file, compute):
    before = cached_file.path.stat()
    cached_file.path.write_bytes(b"odd")
    os.utime(cached_file.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached_file.read_or_compute(KEYS, compute) == b"new"


@pytest.mark.parametrize("content", [None, b"", b"{", b"[]", b'{"keys": {"\xff": ""}}'])
def test_missing_or_invalid_manifest_is_a_miss(cached_file, manifest_path, compute, content):
    manifest_path.unlink()
    if content is not None:
        manifest_path.write_bytes(content)
    assert cached_file.read_keys() == {}
    assert cached_file.read_or_compute(KEYS, compute) == b"new"
    compute.assert_called_once_with(None)
    assert cached_file.read_keys() == KEYS


def test_crash_between_the_two_renames_is_a_miss(cached_file, manifest_path, compute):
    old_manifest = manifest_path.read_bytes()
    cached_file.read_or_compute(NEW_KEYS, lambda previous: b"newer")
    manifest_path.write_bytes(old_manifest)
    assert (cached_file.read_keys(), cached_file.read_or_compute(KEYS, compute)) == ({}, b"new")


def test_copied_store_keeps_its_cache(archive, cached_file, compute, tmp_path):
    copied = CachedFile(Store(shutil.copytree(archive.store.path, tmp_path / "copy")), NAME)
    assert (copied.read_keys(), copied.read_or_compute(KEYS, compute)) == (KEYS, b"old")
    compute.assert_not_called()


@pytest.mark.parametrize(("method", "error_number"), [("mkdir", errno.EROFS), ("write_bytes", errno.ENOSPC)])
def test_unwritable_store_still_returns_the_computed_content(
    archive, cached_file, compute, monkeypatch, method, error_number
):
    # Permission bits would not stop root, so the failure is injected.
    monkeypatch.setattr(Path, method, Mock(side_effect=OSError(error_number, os.strerror(error_number))))
    assert cached_file.read_or_compute(NEW_KEYS, compute) == b"new"
    compute.assert_called_once_with(b"old")
    assert (cached_file.read_keys(), cached_file.path.read_bytes()) == (KEYS, b"old")
    assert list_derived_files(archive.store) == [NAME, f"{NAME}.manifest"]


@pytest.mark.parametrize("error_type", [ValueError, StoreError])
def test_error_in_compute_is_propagated_and_keeps_the_old_content(archive, cached_file, error_type):
    with pytest.raises(error_type, match="compute failed"):
        cached_file.read_or_compute(NEW_KEYS, Mock(side_effect=error_type("compute failed")))
    assert (cached_file.read_keys(), cached_file.path.read_bytes()) == (KEYS, b"old")
    assert list_derived_files(archive.store) == [NAME, f"{NAME}.manifest"]


def test_staged_file_is_invisible_until_the_block_ends(cached_file):
    with cached_file.stage_replacement() as staged:
        staged.path.write_bytes(b"new")
        staged.keys = NEW_KEYS
        assert (cached_file.read_keys(), cached_file.path.read_bytes()) == (KEYS, b"old")
    assert (cached_file.read_keys(), cached_file.path.read_bytes()) == (NEW_KEYS, b"new")


class TestConcurrentForget:
    @pytest.fixture(autouse=True)
    def indexed_session(self, archive, logs):
        archive.scan(write_session(logs, "secret", make_prompt("zanzibar")))

    def test_staged_file_is_discarded(self, archive, cached_file):
        with pytest.raises(FileNotFoundError), cached_file.stage_replacement() as staged:
            staged.path.write_bytes(b"zanzibar")
            archive.forget(sessions="secret")
            archive.store.derived_directory.mkdir()  # As a concurrent reader would.
        assert list_derived_files(archive.store) == []

    def test_computed_content_is_returned_but_not_cached(self, archive, cached_file):
        def forget_during_compute(previous):
            archive.forget(sessions="secret")
            return b"zanzibar"

        assert cached_file.read_or_compute(NEW_KEYS, forget_during_compute) == b"zanzibar"
        assert not cached_file.path.exists()
