"""Reporting a store's status, and verifying its files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby

from archaeology.dates import format_local_day
from archaeology.errors import InputError, StoreError
from archaeology.store.config import read_sources
from archaeology.store.journals import find_journals, parse_entry
from archaeology.store.models import REPAIR_REMEDY, sort_by_storage_order
from archaeology.store.snapshot import PartitionReader
from archaeology.store.store import WEIGHTS_FILE, Store
from archaeology.store.sweeping import find_stray_partitions
from archaeology.store.tombstones import Tombstones

type FileReader = Callable[[Store], object]


@dataclass(frozen=True)
class Status:
    """A store's size and contents. `sources`, `corpora` and `hosts` map names to session counts."""

    store: str
    format: int
    sessions: int
    messages: int
    bytes: int
    parts: int
    sources: dict[str, int]
    corpora: dict[str, int]
    hosts: dict[str, int]
    first_day: str | None
    last_day: str | None
    checked: bool
    problems: list[str]


def find_damaged_partitions(store: Store) -> dict[str, str]:
    """Read every partition, verifying its checksums. Return an error message by name for each that fails."""
    while True:
        snapshot, problems = store.get_snapshot(), {}
        for name, group in groupby(sort_by_storage_order(snapshot.sessions), lambda metadata: metadata.part):
            sessions, path = list(group), store.partition_directory / name
            reader = PartitionReader(store.partition_directory)
            try:
                for metadata in sessions:
                    rows = reader.read_session_rows(metadata, 0, metadata.rows)
                    session_ids = set(rows["session_id"].to_pylist())
                    if session_ids != {metadata.session_id} or len(rows) != metadata.rows:
                        raise StoreError(f"{path} does not match the catalog.")
            except FileNotFoundError:
                problems[name] = f"{path} is missing. {REPAIR_REMEDY} Sessions affected: {len(sessions)}."
            except OSError as error:
                problems[name] = f"{error} Sessions affected: {len(sessions)}."
        # A concurrent commit may have deleted the partitions, in which case the check is repeated.
        if not problems or store.get_snapshot() is snapshot:
            return problems


def _iter_journal_problems(store: Store) -> Iterator[str]:
    for path in find_journals(store):
        for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
            if line.strip() and parse_entry(line) is None:
                yield f"Line {line_number} of {path} is not a JSON object. Correct or delete that line."
                break


def _find_problems(store: Store, file_readers: Sequence[FileReader]) -> list[str]:
    problems = list(find_damaged_partitions(store).values())
    problems += (
        f"{store.partition_directory / name} is not in the catalog, so its sessions may be missing. "
        "Run `archaeology status --repair` to adopt them."
        for name in find_stray_partitions(store)
    )
    if store.has_pending_erasure:
        problems.append("A `forget` was interrupted and could not be completed. Run it again.")
    for read_file in (
        Tombstones,
        read_sources,
        lambda _: store.read_json(WEIGHTS_FILE, dict[str, float], {}),
        *file_readers,
    ):
        try:
            read_file(store)
        except (OSError, InputError) as error:
            problems.append(str(error))
    return [*problems, *_iter_journal_problems(store)]


def _compute_size_in_bytes(store: Store) -> int:
    total_bytes = 0
    for path in store.path.rglob("*"):
        with suppress(FileNotFoundError):  # A concurrent writer may delete the file.
            total_bytes += path.stat().st_size if path.is_file() else 0
    return total_bytes


def get_store_status(store: Store, check: bool, file_readers: Sequence[FileReader] = ()) -> Status:
    """Return the status of `store`. If `check` is true, verify every file.

    `file_readers` read the files of later stages, and raise OSError or InputError for a damaged one.
    """
    snapshot = store.get_snapshot()
    get_column = snapshot.get_column
    return Status(
        store=str(store.path),
        format=store.format_version,
        sessions=len(snapshot),
        messages=int(get_column("messages").sum()),
        bytes=_compute_size_in_bytes(store),
        parts=len(set(get_column("part"))),
        sources=dict(Counter(get_column("source")).most_common()),
        corpora=dict(Counter(chain.from_iterable(get_column("corpora"))).most_common()),
        hosts=dict(Counter(get_column("host")).most_common()),
        first_day=format_local_day(get_column("started_at").min()) if len(snapshot) else None,
        last_day=format_local_day(get_column("ended_at").max()) if len(snapshot) else None,
        checked=check,
        problems=_find_problems(store, file_readers) if check else [],
    )
