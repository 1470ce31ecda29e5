"""The research ledger `.ai-memory/research.jsonl`: each current finding is a separate note."""

from collections.abc import Iterator

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.records import Record, extract_text
from archaeology.sources.supersession import find_replacements


def read_sessions(log: LogFile) -> Iterator[Session]:
    findings = list(log.iter_records())
    replacements = find_replacements(findings)
    directory = log.path.parent
    project = (directory.parent if directory.name == ".ai-memory" else directory).name
    for index, finding in enumerate(findings):
        if index not in replacements:
            with log.skip_malformed:
                yield _build_session(finding, project)


def _build_session(finding: Record, project: str) -> Session:
    builder = SessionBuilder()
    builder.start_record(None, finding.get("ts"))
    tags = extract_text([finding.get("tags"), finding.get("entities")]).replace("\n", ", ")
    lines = [finding.get("topic"), finding.get("finding"), tags and f"Tags: {tags}"]
    builder.add_message("system", "note", extract_text(lines))
    return Session(
        source="plain",
        messages=builder.messages,
        session_id=build_session_id("research", finding.get("id")),
        title=finding.get("topic"),
        project=project,
        mirrored=True,
        derived=True,
    )
