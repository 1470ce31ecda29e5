"""Compacting a research ledger in two steps: proposing the changes, and applying them."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archaeology.errors import InputError
from archaeology.masking import MASK, mask
from archaeology.memory import editing
from archaeology.memory.research import (
    Finding,
    Ledger,
    find_successors,
    read_ledger,
    serialize_record,
    sort_newest_first,
)
from archaeology.sources.records import Record, filter_objects
from archaeology.sources.times import parse_time

MAX_VOLATILE_AGE_DAYS = 90
MAX_LOW_CONFIDENCE_AGE_DAYS = 60
MIN_CONFIDENCE = 0.5
MIN_SHARED_TAGS = 2
_TOPIC_PUNCTUATION = ",;:!?()[]\"'“”‘’，。、：；（）—–-"
_VOLATILITY_RANKS = {"": 0, "stable": 0, "versioned": 2, "volatile": 3}  # An unknown level has rank 1.
_SECONDS_PER_DAY = 86_400
_LIST_FIELDS = ("entities", "related_to", "merged_from")  # A merge takes the union of each.


@dataclass(frozen=True)
class FindingMerge:
    """The newest of several findings, with the content of the `absorbed` ones added to its record."""

    merged: Finding
    absorbed: list[Finding]  # Newest first.


@dataclass(frozen=True)
class LedgerProposal:
    """The proposed compaction of a ledger."""

    ledger: Ledger
    remove: list[tuple[Finding, Finding]]  # Each with the finding that supersedes it.
    merge: list[FindingMerge]
    flagged: list[tuple[Finding, list[str]]]  # Each with the reasons to review it.

    @property
    def before(self) -> int:
        """The number of findings in the ledger."""
        return len(self.ledger.findings)

    @property
    def after(self) -> int:
        """The number of findings that compaction would leave."""
        return self.before - len(self.remove) - sum(len(merge.absorbed) for merge in self.merge)

    def report(self) -> dict[str, Any]:
        """Return the proposal as `research compact --json` prints it."""
        return {
            "file": str(self.ledger.path),
            "before": self.before,
            "after": self.after,
            "remove": [
                {**_summarize_finding(finding), "superseded_by": successor.id}
                for finding, successor in self.remove
            ],
            "merge": [
                {**_summarize_finding(merge.merged), "absorbs": list(map(_summarize_finding, merge.absorbed))}
                for merge in self.merge
            ],
            "flagged": [
                {**_summarize_finding(finding), "reasons": reasons} for finding, reasons in self.flagged
            ],
            "unreadable_lines": self.ledger.unreadable_lines,
            "needs_conversion": self.ledger.needs_conversion,
        }


def _summarize_finding(finding: Finding) -> dict[str, Any]:
    return {"id": finding.id, "line": finding.line, "topic": editing.sanitize_line(finding.get_text("topic"))}


def _split_topic(finding: Finding) -> list[str]:
    words = editing.split_literal_words(finding.get_text("topic"))
    return list(
        filter(None, (word.rstrip(f".{_TOPIC_PUNCTUATION}").lstrip(_TOPIC_PUNCTUATION) for word in words))
    )


def _contains_topic(outer: list[str], inner: list[str]) -> bool:
    """Return whether the words `inner` are consecutive in `outer`, which adds no version or other number."""
    has_new_number = any(map(str.isdecimal, "".join(set(outer) - set(inner))))
    return not has_new_number and f" {' '.join(inner)} " in f" {' '.join(outer)} "


def _find_merge_candidates(findings: list[Finding]) -> dict[int, list[Finding]]:
    """Map each line number to the findings with MIN_SHARED_TAGS in common and a nested topic."""
    topics = {finding.line: _split_topic(finding) for finding in findings}
    tags = {finding.line: set(finding.tags) for finding in findings}
    findings = [
        finding for finding in findings if topics[finding.line] and len(tags[finding.line]) >= MIN_SHARED_TAGS
    ]
    findings_by_word = defaultdict(list)
    for finding in findings:
        for word in set(topics[finding.line]):
            findings_by_word[word].append(finding)
    candidates = defaultdict(list)
    for inner in findings:
        # A topic that contains this one also contains its rarest word, which avoids comparing all pairs.
        for outer in min((findings_by_word[word] for word in topics[inner.line]), key=len):
            shared_tags = tags[inner.line] & tags[outer.line]
            if len(shared_tags) >= MIN_SHARED_TAGS and _contains_topic(
                topics[outer.line], topics[inner.line]
            ):
                candidates[inner.line].append(outer)
                candidates[outer.line].append(inner)
    return candidates


def _parse_confidence(finding: Finding) -> float | None:
    """Return the confidence of `finding`, or None unless it is a number from 0 to 1 or a percentage."""
    text = finding.get_text("confidence").replace(",", ".")
    try:
        confidence = float(text.rstrip("% ")) / (100 if "%" in text else 1)
    except ValueError:
        return None
    return confidence if 0 <= confidence <= 1 else None


def _has_low_confidence(finding: Finding) -> bool:
    return (confidence := _parse_confidence(finding)) is not None and confidence < MIN_CONFIDENCE


def _can_share_record(first: Finding, second: Finding) -> bool:
    """Return false if the findings are anchored to different versions, or their confidences have no order."""

    def has_conflict(field: str) -> bool:
        return len({first.get_text(field), second.get_text(field)} - {""}) > 1

    has_ordered_confidences = None not in (_parse_confidence(first), _parse_confidence(second))
    return not has_conflict("version_anchored") and (
        has_ordered_confidences or not has_conflict("confidence")
    )


def _merge_reliability_fields(findings: list[Finding]) -> Record:
    """Return the lowest confidence, the highest volatility and the version of `findings`, newest first."""
    newest = findings[0]
    # A newest finding without a confidence takes only a low one, as its own text was never rated.
    rated_findings = [
        finding
        for finding in findings
        if _parse_confidence(finding) is not None
        and (newest.get_text("confidence") or _has_low_confidence(finding))
    ]
    source_by_field = {
        "confidence": min(
            rated_findings, key=lambda finding: _parse_confidence(finding) or 0, default=newest
        ),
        "staleness": max(
            findings, key=lambda finding: _VOLATILITY_RANKS.get(finding.get_text("staleness").lower(), 1)
        ),
        "version_anchored": max(findings, key=lambda finding: bool(finding.record.get("version_anchored"))),
    }
    return {field: source.record.get(field) for field, source in source_by_field.items()}


def _mask_json_value(value: Any, field: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _mask_json_value(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_mask_json_value(item) for item in value]
    if not isinstance(value, str):
        return value
    # The name of `field` may be the only indication that `value` is a secret.
    return MASK if mask(json.dumps({field: value})).endswith(f'": "{MASK}"}}') else mask(value)


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _merge_records(newest: Finding, absorbed: list[Finding]) -> Record:
    """Return the record of `newest` with the text of `absorbed`, whose other fields go in `merged_from`."""
    record = dict(newest.record)
    findings = [newest, *absorbed]
    for finding in absorbed:
        record |= {name: value for name, value in finding.record.items() if record.get(name) is None}
    record |= {name: value for name, value in _merge_reliability_fields(findings).items() if name in record}
    for name in record.keys() & _LIST_FIELDS:
        items = [item for finding in findings for item in _to_list(finding.record.get(name))]
        record[name] = list({repr(item): item for item in items}.values())
    texts = dict.fromkeys(finding.get_text("finding") for finding in findings)
    record["finding"] = "\n\n".join(filter(None, texts))
    record["tags"] = editing.parse_tags([tag for finding in findings for tag in finding.tags])
    record["supersedes"] = absorbed[0].id or None
    record["merged_from"] = record.get("merged_from", []) + [
        {name: value for name, value in finding.record.items() if name not in ("finding", *_LIST_FIELDS)}
        for finding in absorbed
    ]
    masked_record: Record = _mask_json_value(record)
    return masked_record


def _plan_merges(findings: list[Finding]) -> Iterator[FindingMerge]:
    candidates = _find_merge_candidates(findings)
    visited_lines = set()
    for newest in sort_newest_first(findings):
        if newest.line in visited_lines:
            continue
        visited_lines.add(newest.line)
        unvisited = {
            finding.line: finding for finding in candidates[newest.line] if finding.line not in visited_lines
        }
        absorbed: list[Finding] = []
        for finding in sort_newest_first(unvisited.values()):
            if all(_can_share_record(finding, member) for member in (newest, *absorbed)):
                absorbed.append(finding)
        if absorbed:
            visited_lines.update(finding.line for finding in absorbed)
            yield FindingMerge(replace(newest, record=_merge_records(newest, absorbed)), absorbed)


def _iter_flag_reasons(finding: Finding, now: float) -> Iterator[str]:
    age_days = (now - (finding.time or now)) / _SECONDS_PER_DAY
    is_volatile = finding.get_text("staleness").lower() == "volatile"
    if is_volatile and age_days > MAX_VOLATILE_AGE_DAYS:
        yield f"volatile and over {MAX_VOLATILE_AGE_DAYS} days old"
    if finding.record.get("version_anchored"):
        yield f"version-anchored to {editing.sanitize_line(finding.get_text('version_anchored'))}"
    if _has_low_confidence(finding) and age_days > MAX_LOW_CONFIDENCE_AGE_DAYS:
        yield f"confidence under {MIN_CONFIDENCE} and over {MAX_LOW_CONFIDENCE_AGE_DAYS} days old"
    if finding.time is None and (is_volatile or _has_low_confidence(finding)):
        yield "no readable date, so its age is unknown"


def _get_flag_reasons(finding: Finding, now: float, is_disputed: bool) -> list[str]:
    """Return the reasons to review `finding`, including those of the findings that were merged into it."""
    absorbed = (
        replace(finding, record=record, time=parse_time(record.get("ts")))
        for record in filter_objects(_to_list(finding.record.get("merged_from")))
    )
    reasons = [reason for part in (finding, *absorbed) for reason in _iter_flag_reasons(part, now)]
    if is_disputed:
        reasons.append("superseded only within a cycle, or by an id that several findings share")
    return list(dict.fromkeys(reasons))


def propose_compaction(file: str | Path | None = None, *, now: float | None = None) -> LedgerProposal:
    """Return the findings of the ledger `file` to remove, merge and review, without writing anything.

    Ages are measured at `now`, in epoch seconds, which defaults to the current time.
    """
    ledger, now = read_ledger(file), now or time.time()
    if ledger.unreadable_lines and not ledger.findings:
        raise InputError(ledger.describe_unreadable_lines())
    successors = find_successors(ledger.findings)
    current = [finding for finding in ledger.findings if finding.line not in successors]
    disputed_ids = {superseded_id for finding in current for superseded_id in finding.supersedes}
    id_counts = Counter(finding.id for finding in current if finding.id)
    # A merge sets `supersedes`, which must neither name a shared id nor overwrite an unresolved reference.
    mergeable = [
        finding
        for finding in current
        if id_counts[finding.id] < 2
        and finding.id not in disputed_ids
        and not any(id_counts[superseded_id] for superseded_id in finding.supersedes)
    ]
    merges = list(_plan_merges(mergeable))
    absorbed_lines = {finding.line for merge in merges for finding in merge.absorbed}
    merged_by_line = {merge.merged.line: merge.merged for merge in merges}
    remaining = [
        merged_by_line.get(finding.line, finding) for finding in current if finding.line not in absorbed_lines
    ]
    flagged = [
        (finding, reasons)
        for finding in remaining
        if (reasons := _get_flag_reasons(finding, now, finding.id in disputed_ids))
    ]
    removed = [
        (finding, successors[finding.line]) for finding in ledger.findings if finding.line in successors
    ]
    return LedgerProposal(ledger, removed, merges, flagged)


def apply_compaction(proposal: LedgerProposal) -> Path | None:
    """Rewrite the ledger according to `proposal`. Return its backup, or None if nothing had to change.

    Unaffected lines are preserved byte for byte. A ledger that is not JSON Lines is converted.
    """
    ledger = proposal.ledger
    if proposal.before == proposal.after:
        return None
    ledger.require_writable()
    edits: dict[int, str | None] = {finding.line: None for finding, _ in proposal.remove}
    for merge in proposal.merge:
        edits |= {finding.line: None for finding in merge.absorbed}
        edits[merge.merged.line] = serialize_record(merge.merged.record)
    json_lines = b"".join(ledger.lines) if ledger.needs_conversion else ledger.content
    new_content = editing.edit_lines(ledger.path, json_lines, edits)
    with editing.acquire_lock(ledger.path.parent):
        backup_path = editing.create_backup(ledger.path)
        editing.replace_content(ledger.path, ledger.content, new_content)
    return backup_path
