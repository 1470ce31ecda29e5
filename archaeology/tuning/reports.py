"""A store's history of `evaluate` and `tune` runs. It holds numbers only, and no query or transcript text."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from archaeology.store.journals import append_to_journal
from archaeology.store.store import Store

REPORTS_FILE_NAME = "tuning-reports.jsonl"


class TuningReport(msgspec.Struct, kw_only=True):
    """One run. For `tune`, the hit rates are cross-validated. What a command does not measure is None."""

    recorded_at: str = msgspec.field(
        name="at", default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds")
    )
    command: str
    queries: int
    unscored: int
    top1: float
    top1_low: float
    top1_high: float
    top5: float
    mrr: float
    classic_top1: float | None = None
    bm25_top1: float | None = None
    before_top1: float | None = None
    p: float | None = None
    saved: bool = False
    answer_rate: float | None = None
    first_hit_answer_rate: float | None = None
    answers_saved: bool = False


def record_report(store: Store, command: str, summary: Mapping[str, Any]) -> None:
    """Append the `TuningReport` fields of `summary` to the history. Do nothing if it is read-only."""
    if store.writable:
        report = msgspec.convert({**summary, "command": command}, TuningReport)
        with suppress(PermissionError):
            append_to_journal(store, REPORTS_FILE_NAME, report)


def read_reports(store: Store) -> list[dict[str, Any]]:
    """Return the reports in `store` as dicts with the same keys, oldest first. Skip damaged lines."""
    path, reports = store.path / REPORTS_FILE_NAME, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            reports.append(msgspec.to_builtins(msgspec.json.decode(line, type=TuningReport)))
    return reports
