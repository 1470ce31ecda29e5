"""The format of `forgotten.json`, and listing, lifting and importing its tombstones."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from archaeology.errors import InputError, StoreError
from archaeology.files import write_atomically
from archaeology.store.identity import compute_digest
from archaeology.store.models import CITATION_SCHEME
from archaeology.store.sketches import Sketch
from archaeology.store.store import Store

TOMBSTONES_FILE = "forgotten.json"
LEGACY_ID, ALL_IDS = "legacy", "all"
_Digest = Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
_Time = Annotated[datetime, Meta(tz=True)]


class Tombstone(Struct):
    """A forgotten session. `id` is a digest of its session id, and `day` is the local day of its start.

    The tombstone with the id "legacy" stands for all that format 1 recorded, and has no other values.
    """

    id: str
    forgotten_at: datetime | None = None
    source: str | None = None
    day: date | None = None
    messages: int | None = None


class TombstoneRecord(Struct, kw_only=True, omit_defaults=True):
    """The stored form of a tombstone. A lifted one keeps only its times, so that a merge cannot renew it."""

    forgotten_at: _Time
    lifted_at: _Time | None = None
    source: str = ""  # The prefix of the session id.
    started_at: float = 0.0
    messages: int = 0
    parent: str = ""  # The tombstone id of a subagent's parent.
    references: list[_Digest] = field(default_factory=list)  # Of the native id and the aliases.
    selection: str = ""  # The digest of the filters of the `forget`, by which its rerun is recognized.
    first_prompt: str = ""  # A digest.
    digests: list[_Digest] = field(default_factory=list)
    sketch: Sketch | None = None

    @property
    def changed_at(self) -> datetime:
        return self.lifted_at or self.forgotten_at


def get_time_after(record: TombstoneRecord | None) -> datetime:
    """Return the current time, but later than the last change of `record`, which another clock may date."""
    now = datetime.now(UTC)
    return max(now, record.changed_at + timedelta(microseconds=1)) if record else now


class TombstoneFile(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The content of `forgotten.json`."""

    tombstones: dict[_Digest, TombstoneRecord]
    retained: set[_Digest] = field(default_factory=set)  # Of the session ids that no tombstone applies to.
    legacy: set[_Digest] = field(default_factory=set)  # Format 1 stored one flat list for all sessions.
    lifted_legacy: set[_Digest] = field(default_factory=set)

    @property
    def active(self) -> dict[str, TombstoneRecord]:
        return {key: record for key, record in self.tombstones.items() if not record.lifted_at}

    def list_tombstones(self) -> list[Tombstone]:
        """Return the tombstones that are not lifted, oldest first."""
        records = sorted(self.active.items(), key=lambda item: item[1].forgotten_at)
        return [Tombstone(LEGACY_ID)] * bool(self.legacy) + [
            Tombstone(key, item.forgotten_at, item.source, date.fromtimestamp(item.started_at), item.messages)
            for key, item in records
        ]

    def resolve_reference(self, reference: str) -> list[str]:
        """Return the ids of the tombstones that `reference` names: by id, session id, native id or URI."""
        if reference.startswith(CITATION_SCHEME):
            reference = reference.split("/")[2]
        digest = compute_digest(reference)
        return [
            key
            for key, record in self.active.items()
            if key in (reference, digest) or digest in record.references
        ] or [digest] * (digest in self.legacy and digest not in self.retained)

    def lift_tombstones(self, references: Iterable[str]) -> list[str]:
        """Lift the tombstones that `references` name and those of their subagents. Return their ids."""
        active, selected_ids = self.active, set[str]()
        for reference in references:
            if reference in (ALL_IDS, LEGACY_ID):
                selected_ids.update([LEGACY_ID] * bool(self.legacy), active if reference == ALL_IDS else ())
            elif matches := self.resolve_reference(reference):
                selected_ids.update(matches)
            else:
                raise InputError(f"No tombstone matches {reference!r}. See `archaeology forget --list`.")
        for key in selected_ids & active.keys():
            if (parent := active[key].parent) in active.keys() - selected_ids:
                raise InputError(f"{key} is a subagent of the forgotten session {parent}. Lift that instead.")
        while children := {key for key, item in active.items() if item.parent in selected_ids} - selected_ids:
            selected_ids |= children
        for key in selected_ids:
            if record := active.get(key):
                lifted_at = get_time_after(record)
                self.tombstones[key] = TombstoneRecord(forgotten_at=record.forgotten_at, lifted_at=lifted_at)
        self.retained |= selected_ids & self.legacy
        if LEGACY_ID in selected_ids:
            self.legacy, self.lifted_legacy = set(), self.lifted_legacy | self.legacy
        return sorted(selected_ids)

    def import_tombstones(self, other: TombstoneFile, *, apply_lifts: bool) -> None:
        """Take each record of `other` that changed later. Only `apply_lifts` lets it lift a tombstone."""
        for key, record in other.tombstones.items():
            own = self.tombstones.get(key)
            if own is None or (
                record.changed_at > own.changed_at and (apply_lifts or own.lifted_at or not record.lifted_at)
            ):
                self.tombstones[key] = record
        self.lifted_legacy |= other.lifted_legacy if apply_lifts else other.lifted_legacy - self.legacy
        self.legacy = (self.legacy | other.legacy) - self.lifted_legacy


def read_tombstone_file(store: Store) -> TombstoneFile:
    """Return the tombstones of `store`. Raise StoreError if their file is damaged."""
    path = store.path / TOMBSTONES_FILE
    try:
        content = msgspec.json.decode(path.read_bytes(), type=TombstoneFile | set[_Digest])
    except FileNotFoundError:
        return TombstoneFile({})
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(
            f"{path} is damaged ({error}), so the forgotten sessions are unknown. Restore it from a backup. "
            "Or delete it, and forget again the sessions that indexing then restores."
        ) from error
    return content if isinstance(content, TombstoneFile) else TombstoneFile({}, legacy=content)


def write_tombstone_file(store: Store, content: TombstoneFile) -> None:
    write_atomically(store.path / TOMBSTONES_FILE, msgspec.json.encode(content, order="deterministic"))
