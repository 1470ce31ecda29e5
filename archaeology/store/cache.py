"""The cache of derived data: files in a store's `derived/` directory, each with the keys of its inputs."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest

from archaeology.files import TEMPORARY_SUFFIX, compute_file_digest, flush_to_disk, get_file_fingerprint
from archaeology.store.store import Store

type CacheKeys = dict[str, str]  # For each input by name, a value that changes whenever the input does.


class _Manifest(msgspec.Struct):
    keys: CacheKeys
    file_fingerprint: tuple[int, int, int] | None
    file_digest: str


@dataclass
class StagedFile:
    """A new version of a cached file. The writer creates `path` and sets `keys`."""

    path: Path
    keys: CacheKeys = field(default_factory=dict)


class CachedFile:
    """One derived file, which is only ever replaced whole. Its manifest records its keys and its digest."""

    def __init__(self, store: Store, name: str) -> None:
        self.path = store.derived_directory / name
        self._manifest_path = self.path.with_name(f"{name}.manifest")

    def _read_manifest(self) -> _Manifest:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._manifest_path.read_bytes(), type=_Manifest)
        return _Manifest({}, None, "")

    def read_keys(self) -> CacheKeys:
        """Return the keys that the file was written with, or none if it is missing or has been altered."""
        manifest = self._read_manifest()
        with suppress(OSError):
            is_untouched = get_file_fingerprint(self.path) == manifest.file_fingerprint
            if is_untouched or compute_file_digest(self.path) == manifest.file_digest:
                return manifest.keys
        return {}

    @contextmanager
    def stage_replacement(self) -> Iterator[StagedFile]:
        """Yield a staged file, which replaces the cached one if the block succeeds.

        Read the store inside the block. A concurrent `forget` then deletes the staging directory, and
        the block fails with OSError instead of restoring the erased text.
        """
        staging_directory = self.path.with_name(f"{os.urandom(4).hex()}{TEMPORARY_SUFFIX}")
        self.path.parent.mkdir(exist_ok=True)  # Never the store itself, which may have been deleted.
        staging_directory.mkdir()
        try:
            yield (staged := StagedFile(staging_directory / self.path.name))
            flush_to_disk(staged.path)
            manifest = _Manifest(
                staged.keys, get_file_fingerprint(staged.path), compute_file_digest(staged.path)
            )
            (staged_manifest := staging_directory / self._manifest_path.name).write_bytes(
                msgspec.json.encode(manifest)
            )
            staged.path.replace(self.path)
            staged_manifest.replace(self._manifest_path)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def read_or_compute(self, keys: CacheKeys, compute: Callable[[bytes | None], bytes]) -> bytes:
        """Return the cached content if it has `keys`. Otherwise return and cache `compute(previous)`.

        `previous` is the outdated content if that is intact, for an incremental update. A store that
        cannot be written still gets the computed content.
        """
        manifest, previous = self._read_manifest(), None
        with suppress(OSError):
            if xxh3_64_hexdigest(content := self.path.read_bytes()) == manifest.file_digest:
                if manifest.keys == keys:
                    return content
                previous = content
        computed = None
        with suppress(OSError), self.stage_replacement() as staged:
            computed, staged.keys = compute(previous), keys
            staged.path.write_bytes(computed)
        return compute(previous) if computed is None else computed
