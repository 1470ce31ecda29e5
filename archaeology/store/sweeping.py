"""Deleting the partitions that a transaction superseded or never committed, and no others.

A transaction records its intent before it writes. A partition that neither the catalog nor the intent
accounts for is a stray: it was committed once, and stays until a repair adopts its sessions.
"""

import os
from contextlib import suppress

import msgspec

from archaeology.errors import StoreError
from archaeology.files import TEMPORARY_SUFFIX, write_atomically
from archaeology.store.store import Store

INTENT_FILE = "transaction.json"
# These files are written only under the lock, so the lock holder can delete their temporary files.
_LOCKED_FILE_STEMS = ("archaeology-store", "sessions", "seen", "sources", "forgotten", "transaction")


class TransactionIntent(msgspec.Struct):
    base_version: str  # Of the catalog that the transaction started from.
    replaceable_partitions: list[str]  # Superseded if the transaction commits without referencing them.
    # Of the catalog that it will commit. The names of its partitions start with this.
    version: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())

    def format_partition_name(self, number: int) -> str:
        return f"part-{self.version}{number:04x}.parquet"

    def is_author_of(self, partition_name: str) -> bool:
        return partition_name.startswith(f"part-{self.version}")

    def write_file(self, store: Store) -> None:
        write_atomically(store.path / INTENT_FILE, msgspec.json.encode(self))


def _read_intent(store: Store) -> TransactionIntent | None:
    with suppress(OSError, ValueError):
        return msgspec.json.decode((store.path / INTENT_FILE).read_bytes(), type=TransactionIntent)
    return None


def _classify_unreferenced_partitions(store: Store) -> tuple[set[str], set[str]]:
    """Return the names of the partitions that are obsolete, and of those that are strays."""
    # In this order, the files of a transaction that a concurrent writer finishes meanwhile are not strays.
    names = {path.name for path in store.partition_directory.glob("part-*.parquet")}
    intent, version = _read_intent(store), ""
    with suppress(StoreError):  # The catalog may be missing or damaged.
        snapshot = store.get_snapshot()
        names, version = names.difference(snapshot.get_column("part")), snapshot.version
    obsolete = set()
    if intent and version in (intent.base_version, intent.version):
        obsolete = set(filter(intent.is_author_of, names))
    if intent and version == intent.version:
        obsolete |= names.intersection(intent.replaceable_partitions)
    return obsolete, {name for name in names - obsolete if (store.partition_directory / name).exists()}


def find_stray_partitions(store: Store) -> list[str]:
    """Return the names of the partitions that the catalog lacks although no commit superseded them."""
    return sorted(_classify_unreferenced_partitions(store)[1])


def sweep_store(store: Store) -> None:
    """Delete what the last transaction left, whether it committed, failed or was killed. Hold the lock."""
    obsolete, _ = _classify_unreferenced_partitions(store)
    paths = [store.partition_directory / name for name in sorted(obsolete)]
    for stem in _LOCKED_FILE_STEMS:
        paths += store.path.glob(f".{stem}.*{TEMPORARY_SUFFIX}")
    # Windows cannot delete a file that a reader has open. It then becomes a stray, or is swept later.
    with suppress(PermissionError):
        for path in (*paths, store.path / INTENT_FILE):
            path.unlink(missing_ok=True)
