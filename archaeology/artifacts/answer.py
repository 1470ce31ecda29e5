"""`Answer`: an artifact as passages of a window, before they are quoted and cited."""

from dataclasses import dataclass, field

from archaeology.artifacts import models
from archaeology.artifacts.models import Artifact, ArtifactKind, Part, PartName
from archaeology.artifacts.passages import Passage, Window

MAX_PART_LENGTH = 600
# The parts that a scorer chooses. The anchor becomes the likeliest of the answer parts.
CONTEXT_PARTS: dict[str, tuple[PartName, ...]] = {
    "fix": ("symptom",),
    "decision": ("context", "options", "verdict"),
    "rejection": (),
    "command": ("context",),
    "config": ("context",),
}
ANSWER_PARTS: dict[str, tuple[PartName, ...]] = {
    "fix": ("cause", "change", "edit"),
    "decision": ("choice", "reason"),
    "rejection": ("attempt", "failure", "lesson"),
    "command": ("command",),
    "config": ("block",),
}
PART_ORDER: tuple[PartName, ...] = (
    *("symptom", "context", "options", "attempt", "failure", "cause", "change", "edit", "choice", "reason"),
    *("verdict", "lesson", "prerequisite", "command", "block", "evidence", "withdrawal"),
)


@dataclass
class Answer:
    """An artifact as passages. `main` is the part that its citation points to."""

    kind: ArtifactKind
    main: PartName
    anchor: Passage
    parts: dict[PartName, Passage] = field(default_factory=dict)
    confirmed: bool | None = None
    missing: str | None = None
    file: str | None = None
    inferred: PartName | None = None
    later_reversal: Part | None = None  # From another session.
    is_block_complete: bool = False  # The block is a fenced one, or the lines added to a configuration file.

    @property
    def index(self) -> int:
        return self.parts[self.main].index

    @property
    def terms(self) -> frozenset[str]:
        return frozenset().union(*(passage.terms for passage in self.parts.values()))

    @property
    def is_withdrawn(self) -> bool:
        return "withdrawal" in self.parts

    def repeats(self, other: Answer) -> bool:
        """Return whether this quotes one of the prose or code passages that make up `other`."""
        names = [
            name
            for name in ANSWER_PARTS[self.kind]
            if name in self.parts and (name != "edit" or self.main == name)
        ]
        return any(
            passage.index == self.parts[name].index
            and passage.start < self.parts[name].end
            and self.parts[name].start < passage.end
            for name in names
            for other_name, passage in other.parts.items()
            if other_name in ANSWER_PARTS[other.kind]
        )

    def build_artifact(self, window: Window, score: float | None = None) -> Artifact:
        parts = {
            name: window.build_part(
                name,
                passage,
                None if name in ("block", "command") else MAX_PART_LENGTH,
                name == self.inferred,
            )
            for name in sorted(self.parts, key=PART_ORDER.index)
            for passage in [self.parts[name]]
        }
        main = parts[self.main]
        if self.later_reversal:
            parts["withdrawal"] = self.later_reversal
        return Artifact(
            kind=self.kind,
            confirmed=self.confirmed,
            uri=main.uri,
            session_id=window.session_id,
            seq=main.seq,
            timestamp=main.timestamp,
            parts=list(parts.values()),
            missing=self.missing,
            file=self.file,
            score=score,
            text="\n\n".join(part.text for part in models.merge_overlapping_parts(parts.values())),
        )


def to_rejection(withdrawn_fix: Answer) -> Answer:
    """Return `withdrawn_fix` as the rejection of its attempt."""
    parts = withdrawn_fix.parts
    attempt = parts.get("change") or parts.get("edit") or parts[withdrawn_fix.main]
    return Answer(
        "rejection",
        "attempt",
        attempt,
        {"attempt": attempt, "failure": parts["withdrawal"]},
        missing=models.NO_LESSON,
    )
