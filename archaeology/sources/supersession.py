"""Resolving which findings of a research ledger are superseded. Indexing and compaction share it."""

from collections.abc import Sequence

from archaeology.sources.records import Record


def _get_finding_id(finding: Record) -> str:
    return "" if finding.get("id") is None else str(finding["id"]).strip()


def get_superseded_ids(finding: Record) -> set[str]:
    """Return the ids in the `supersedes` field of `finding`, except its own."""
    field = finding.get("supersedes") or []
    values = field if isinstance(field, list) else [field]
    return {str(value).strip() for value in values} - {_get_finding_id(finding), ""}


def find_replacements(findings: Sequence[Record]) -> dict[int, int]:
    """Map the index of each superseded item of `findings` to the index of the item that replaced it.

    A chain applies only if it starts at a current finding, so a cycle supersedes nothing. An id that
    different findings share is never superseded.
    """
    indexes_by_id: dict[str, list[int]] = {}
    for index, finding in enumerate(findings):
        indexes_by_id.setdefault(_get_finding_id(finding), []).append(index)
    referenced_ids = {finding_id for finding in findings for finding_id in get_superseded_ids(finding)}
    targets = {
        finding_id: indexes
        for finding_id, indexes in indexes_by_id.items()
        if finding_id in referenced_ids and all(findings[index] == findings[indexes[0]] for index in indexes)
    }
    stack = [index for index, finding in enumerate(findings) if _get_finding_id(finding) not in targets]
    replacements = {}
    while stack:
        newer_index = stack.pop()
        for finding_id in sorted(get_superseded_ids(findings[newer_index])):
            for older_index in targets.pop(finding_id, []):
                replacements[older_index] = newer_index
                stack.append(older_index)
    return replacements
