"""`Draft`: creating a postmortem or an ADR, saving it, and plotting its timeline."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from archaeology.artifacts.models import ArtifactKind
from archaeology.errors import InputError
from archaeology.events.tables import WorkTables
from archaeology.files import PathLike
from archaeology.filters import SearchFilters
from archaeology.masking import mask
from archaeology.ranking.ranker import Ranker
from archaeology.store.snapshot import Snapshot
from archaeology.text import one_line, strip_control_characters
from archaeology.text.tokenize import split_alphanumeric_runs
from archaeology.writeups.adr import build_adr_context
from archaeology.writeups.evidence import Event, Evidence, TemplateContext
from archaeology.writeups.postmortem import build_postmortem_context
from archaeology.writeups.rendering import MAX_ROW_LENGTH, load_template, render_template, summarize_event
from archaeology.writeups.selection import SHA_PATTERN, SIGNATURE_PLACEHOLDER, NoEvidenceError, Selection

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

type DraftKind = Literal["postmortem", "adr"]

MAX_TITLE_LENGTH = 120
MAX_SLUG_LENGTH = 60
MIN_TITLE_COVERAGE = 0.75
_FIRST_CLAUSES = re.compile(rf".{{20,{MAX_TITLE_LENGTH}}}(?=[.,;:!?] | [(—-]|[。，、；])")
_FILE_NUMBER = re.compile(r"(?:adr-?)?(\d{3,5})[-_ .](?!\d\d-\d\d)", re.IGNORECASE)  # Excludes dates.
_RED, _GREY, _ORANGE, _GREEN, _BLUE = "#c0392b", "#7f7f7f", "#b9773f", "#2e8b57", "#3b6ea5"
_EVENT_STYLES = {  # The colour and marker of each role.
    "symptom": (_RED, "o"),
    "recurrence": (_RED, "D"),
    "reversal": (_RED, "D"),
    "dead end": (_GREY, "X"),
    "still broken": (_GREY, "X"),
    "attempt": (_GREY, "X"),
    "revert": (_GREY, "v"),
    "failing run": (_RED, "X"),
    "patch": (_GREEN, "^"),
    "passing run": (_GREEN, "P"),
    "root cause": (_ORANGE, "s"),
    "fix": (_GREEN, "^"),
    "decision": (_GREEN, "^"),
    "verification": (_GREEN, "P"),
}


class _DocumentType(NamedTuple):
    artifact_kind: ArtifactKind
    build_context: Callable[[Selection, Evidence], TemplateContext]
    subject: str


_DOCUMENT_TYPES = {
    "postmortem": _DocumentType("fix", build_postmortem_context, "a failure or a fix"),
    "adr": _DocumentType("decision", build_adr_context, "a decision"),
}


@dataclass(frozen=True)
class TimelineRow:
    time: float  # Epoch seconds.
    event: str
    text: str
    session_id: str
    uri: str


@dataclass(frozen=True, repr=False)
class Draft:
    """A document to edit. Without evidence to quote it is falsy, and `reason` explains why."""

    kind: DraftKind
    query: str
    markdown: str = ""
    reason: str = ""
    title: str = ""
    sessions: list[str] = field(default_factory=list)  # The ids of the quoted sessions, oldest first.
    timeline_rows: list[TimelineRow] = field(default_factory=list)

    @property
    def timeline(self) -> pd.DataFrame:
        """A row for each event, in chronological order."""
        import pandas as pd

        frame = pd.DataFrame(self.timeline_rows, columns=[column.name for column in fields(TimelineRow)])
        return frame.assign(
            time=pd.to_datetime(frame["time"].astype(float), unit="s", utc=True).dt.round("ms")
        )

    def plot(self) -> Axes:
        """Plot `timeline`, with a row for each event and a marker at its time."""
        return _plot_timeline(self.timeline)

    def save(self, path: PathLike) -> Path:
        """Write a new file at `path`, or the next `NNNN-title.md` if it is a directory. Return the file."""
        if not self:
            raise InputError(f"The draft is empty, so there is nothing to save. {self.reason}")
        return save_document(path, self.title, self.markdown)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `write --json` prints."""
        return {
            **{name: getattr(self, name) for name in ("kind", "query", "title", "reason", "sessions")},
            "confident": bool(self),
            "timeline": self.timeline_rows,
            "markdown": self.markdown,
        }

    def __bool__(self) -> bool:
        return bool(self.markdown)

    def __str__(self) -> str:
        return self.markdown or f"No confident evidence, so nothing was drafted. {self.reason}"

    def __repr__(self) -> str:
        return f"<Draft {self.kind}: {self.title or self.reason}>"

    def _repr_markdown_(self) -> str:
        return str(self)


def _choose_title(query: str, evidence: Evidence) -> str:
    """Return the session's title if it is whole and covers the query, else the query's first clauses."""
    title = evidence.metadata.title or ""
    coverage = evidence.compute_coverage(title)
    is_whole = len(title) <= MAX_TITLE_LENGTH and not title.endswith(("…", "..."))
    if not (title and is_whole and (coverage >= MIN_TITLE_COVERAGE or not query.strip())):
        title = (query.strip() or evidence.match.query.strip()).partition("\n")[0]
    title = " ".join(strip_control_characters(title).split())
    if len(title) > MAX_TITLE_LENGTH and (clauses := _FIRST_CLAUSES.match(title)):
        title = clauses[0]
    if (first_word := title.partition(" ")[0]).isalpha() and first_word.islower():
        title = title[0].upper() + title[1:]
    return one_line(title, 2 * MAX_TITLE_LENGTH) or "Untitled"


def _build_timeline_row(event: Event) -> TimelineRow:
    text = summarize_event(event, MAX_ROW_LENGTH)
    return TimelineRow(event.time, event.role, text, event.metadata.session_id, event.uri)


def _find_evidence(selection: Selection, query: str, commit: str | None, error: str | None) -> Evidence:
    """Return the primary evidence, or raise NoEvidenceError. `query` may be a SHA or a signature."""
    if commit:
        evidence, reason = selection.find_commit(commit), f"No session made the commit {commit!r}."
    elif error:
        evidence, reason = selection.find_error(error), "No call failed with that error signature."
    else:
        evidence = (
            (selection.find_commit(query) if SHA_PATTERN.fullmatch(query.strip()) else None)
            or (selection.find_error(query) if SIGNATURE_PLACEHOLDER.search(query) else None)
            or selection.find_query(query)
        )
        reason = "No session matches confidently. Try other words, or name the sessions."
    if not evidence:
        raise NoEvidenceError(reason)
    return evidence


def create_draft(
    kind: DraftKind,
    ranker: Ranker,
    tables: WorkTables,
    filters: SearchFilters,
    template_path: PathLike | None,
    *,
    query: str,
    commit: str | None,
    error: str | None,
) -> Draft:
    """Draft a document of `kind` from one of `query`, `commit` and `error`, or from `filters.sessions`."""
    subjects = [subject for subject in (query, commit, error) if subject and subject.strip()]
    if len(subjects) > 1:
        raise InputError("query, commit and error are mutually exclusive. Give one of them.")
    if not subjects and filters.sessions is None:
        raise InputError("query is empty. Give a query, a commit or an error, or name the sessions.")
    document_type, template = _DOCUMENT_TYPES[kind], load_template(kind, template_path)
    subject = mask("".join(subjects))  # A pasted error may contain a secret, and drafts are shared.

    def read_draft(snapshot: Snapshot) -> Draft:
        selection = Selection(snapshot, ranker, tables, filters, document_type.artifact_kind)
        evidence = _find_evidence(selection, query, commit, error)
        is_single_exchange = evidence.metadata.messages <= 2
        if is_single_exchange and not (evidence.scored.artifacts or evidence.has_cue("choice problem").any()):
            raise NoEvidenceError(f"The sessions on this do not record {document_type.subject}.")
        context = document_type.build_context(selection, evidence)
        quoted = [event.metadata for events in context.sections.values() for event in events]
        by_id = {item.session_id: item for item in (context.primary.metadata, *quoted, *selection.named)}
        sessions = sorted(by_id.values(), key=lambda metadata: metadata.started_at)
        title = _choose_title(subject and mask(evidence.match.query), context.primary)
        return Draft(
            kind,
            subject,
            markdown=render_template(template, context, title, subject, sessions),
            title=title,
            sessions=[metadata.session_id for metadata in sessions],
            timeline_rows=list(map(_build_timeline_row, context.timeline)),
        )

    try:
        return ranker.store.read_snapshot(read_draft)
    except NoEvidenceError as reason:
        return Draft(kind, subject, reason=str(reason))


def _slugify_title(title: str) -> str:
    slug = "-".join(split_alphanumeric_runs(title.lower()))
    if len(slug) > MAX_SLUG_LENGTH:
        slug = slug[: MAX_SLUG_LENGTH + 1].rpartition("-")[0] or slug[:MAX_SLUG_LENGTH]
    return slug or "untitled"


def _create_file(path: Path, text: str) -> bool:
    """Create `path` exclusively, so that concurrent writers cannot collide. Return False if it exists."""
    try:
        file = path.open("x", encoding="utf-8", newline="\n")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(text)
    except OSError:
        path.unlink()
        raise
    return True


def _create_numbered_file(directory: Path, title: str, text: str, suffix: str) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    numbers = (int(match[1]) for child in directory.iterdir() if (match := _FILE_NUMBER.match(child.name)))
    slug = _slugify_title(title)
    paths = (directory / f"{number:04}-{slug}{suffix}" for number in count(max(numbers, default=0) + 1))
    return next(path for path in paths if _create_file(path, text))


def save_document(target: PathLike, title: str, text: str, suffix: str = ".md") -> Path:
    """Write `text` to the new file `target`, or to the next `NNNN-title<suffix>` in the directory `target`.

    A `target` that does not exist is a directory if it has no extension or ends with a separator.
    """
    path = Path(target).expanduser()
    is_directory_name = os.fspath(target).endswith(("/", os.sep)) or not path.suffix
    if path.is_dir() or (is_directory_name and not path.exists()):
        return _create_numbered_file(path, title, text, suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not _create_file(path, text):
        raise InputError(
            f"{path} exists, and archaeology never overwrites it. Give a new file or a directory."
        )
    return path


def _plot_timeline(timeline: pd.DataFrame) -> Axes:
    import matplotlib.pyplot as plt
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    _, axes = plt.subplots(figsize=(11, 1.2 + 0.32 * len(timeline)), layout="constrained")
    if timeline.empty:
        axes.set_axis_off()
        axes.set_title("No events")
        return axes
    axes.plot(timeline["time"], timeline.index, color="#cccccc", drawstyle="steps-pre", zorder=1)
    for event, rows in timeline.groupby("event", sort=False):
        colour, marker = _EVENT_STYLES.get(str(event), (_BLUE, "o"))
        axes.scatter(rows["time"], rows.index, color=colour, marker=marker, s=60, label=event, zorder=2)
    axes.set_yticks(timeline.index, [one_line(text, 70) for text in timeline["text"]], parse_math=False)
    # Times of day are unreadable on an axis that spans months, so each row is labelled with its own.
    axes.secondary_yaxis("right").set_yticks(
        timeline.index, timeline["time"].dt.strftime("%d %b %H:%M"), fontsize="small"
    )
    axes.tick_params(axis="y", labelsize="small", length=0)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(locator := AutoDateLocator())
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("UTC")
    axes.legend(ncols=4, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small")
    return axes
