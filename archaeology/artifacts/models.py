"""The result types of extraction: artifacts, and the verbatim parts that they consist of."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from archaeology.errors import InputError
from archaeology.filters import ARTIFACT_KINDS

type ArtifactKind = Literal["fix", "decision", "command", "rejection", "config"]  # See ARTIFACT_KINDS.

# fix:       symptom, failure (the error message), cause, change, edit (the diff), evidence,
#            withdrawal (a later "still broken", failure or revert)
# decision:  context, options, choice, reason, verdict (the person's own words)
# command:   context, prerequisite, command, evidence
# rejection: attempt, failure, lesson
# config:    context, block
# Any part may be absent. A `passage` is text that matched the query and has none of these roles.
type PartName = Literal[
    "symptom", "cause", "change", "edit", "evidence", "withdrawal", "context", "options", "choice", "reason",
    "verdict", "prerequisite", "command", "attempt", "failure", "lesson", "block", "passage",
]  # fmt: skip

# The values of `Artifact.missing`.
UNCONFIRMED = "applied but not confirmed"
WITHDRAWN = "applied but not confirmed: later reported as still broken"
REVERTED = "applied but not confirmed: later reverted"
REVERTED_LATER = "reverted in a later session"
NO_CHANGE = "cause found, but no change recorded"
NO_FILE = "file not named"
NO_RATIONALE = "rationale not recorded"
NO_LESSON = "lesson not recorded"
NOT_RUN = "not seen to run"


class Part(Struct, frozen=True, gc=False):
    """A contiguous range of one message, quoted verbatim."""

    name: PartName
    text: str
    uri: str
    seq: int
    timestamp: float | None  # Epoch seconds.
    start: int = 0  # The offset of `text` in its message.
    code: bool = False  # A command, diff, file or tool output, rather than markdown prose.
    language: str = ""
    inferred: bool = False  # The text is verbatim, but the session did not state it in this role.

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Artifact(Struct, kw_only=True):
    """A fix, decision, command, rejection or config. `uri`, `seq` and `timestamp` locate its main part."""

    kind: ArtifactKind
    confirmed: bool | None  # Whether there is evidence that a fix or command worked. None for other kinds.
    uri: str
    session_id: str
    seq: int
    timestamp: float | None
    parts: list[Part]
    missing: str | None = None  # What the session does not record, such as "rationale not recorded".
    file: str | None = None  # The file that was configured or changed.
    text: str = ""  # The text of `parts`, in order.
    score: float | None = (
        None  # In the `artifacts` table, the estimated probability that it is worth keeping.
    )

    def get_part(self, *names: PartName) -> Part | None:
        """Return the part that has the earliest of `names`, or None."""
        return next((part for name in names for part in self.parts if part.name == name), None)


def _merge_two_parts(existing: Part, other: Part) -> Part | None:
    """Return the union of two parts that overlap or of which one contains the other, else None."""
    if other.text in existing.text:
        return existing
    if existing.text in other.text:
        return other
    first, second = sorted((existing, other), key=lambda part: part.start)
    if first.seq == second.seq and second.start < first.end and not (first.code or second.code):
        return replace(first, text=first.text + second.text[first.end - second.start :])
    return None


def merge_overlapping_parts(parts: Iterable[Part]) -> list[Part]:
    """Return `parts` in order, merged so that no text is repeated."""
    merged: list[Part] = []
    for part in parts:
        position = len(merged)
        for index in reversed(range(len(merged))):
            if union := _merge_two_parts(merged[index], part):
                part, position = union, index
                del merged[index]
        merged.insert(position, part)
    return merged


def parse_kinds(names: Sequence[str]) -> frozenset[str]:
    """Return `names` in lower case. Raise InputError if one is not in `ARTIFACT_KINDS`."""
    kinds = frozenset(name.strip().lower() for name in names)
    if unknown := kinds.difference(ARTIFACT_KINDS):
        raise InputError(
            f"kind {min(unknown)!r} is not a kind of artifact. Choose from {', '.join(ARTIFACT_KINDS)}."
        )
    return kinds
