"""Measure the `commits` and `edits` tables against the raw logs, and time `blame`.

    python benchmarks/commits.py SESSIONS STORE

STORE must hold the directory SESSIONS. The expected SHAs are found without the package's readers.
"""

import argparse
import json
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from archaeology import ArchaeologyIndex

SAMPLE_SIZE = 100
SUMMARY_LINE = re.compile(r"^\[[^\]\n]+ ([0-9a-f]{7,40})\] ", re.MULTILINE)
COMMIT_COMMAND = re.compile(r"\bgit\b[^\n;&|]* commit\b")
PATCH_COVERAGE = """
select coalesce(source, 'all') as format, count(*) as applied, count(patch) as with_patch,
    round(count(patch) / count(*), 3) as coverage
from edits join sessions using (session_id) where applied group by rollup (source) order by applied
"""


def iter_claude_shas(text: str) -> Iterator[str]:
    """Yield the SHAs in the results of the calls that run `git commit`, in a Claude Code log."""
    commit_call_ids = set()
    for line in text.split("\n"):
        try:
            blocks = json.loads(line)["message"]["content"]
        except ValueError, KeyError, TypeError:
            continue
        for block in blocks if isinstance(blocks, list) else ():
            if block["type"] == "tool_use" and COMMIT_COMMAND.search(str(block["input"].get("command"))):
                commit_call_ids.add(block["id"])
            elif block["type"] == "tool_result" and block["tool_use_id"] in commit_call_ids:
                content = block["content"]
                for part in [{"text": content}] if isinstance(content, str) else content:
                    yield from SUMMARY_LINE.findall(part.get("text", ""))


def read_printed_shas(directory: Path) -> set[str]:
    """Return the SHAs that `git commit` printed. In any other format, every summary line counts."""
    shas: set[str] = set()
    for path in filter(Path.is_file, directory.rglob("*")):
        text = path.read_text(errors="replace")
        if '"session_meta"' in text[:200]:  # Codex also quotes transcripts in the prompts of its reviewers.
            text = "\n".join(line for line in text.split("\n") if '_call_output"' in line[:200])
        is_claude_log = '"parentUuid"' in text
        shas.update(
            iter_claude_shas(text) if is_claude_log else SUMMARY_LINE.findall(text.replace("\\n", "\n"))
        )
    return shas


def report_blame_time(archive: ArchaeologyIndex, table: str, column: str) -> None:
    query = f"select {column} from {table} where {column} is not null order by hash(uri) limit {SAMPLE_SIZE}"
    milliseconds = []
    for row in archive.sql_rows(query):
        start = time.process_time()
        archive.blame(row[column])
        milliseconds.append(1000 * (time.process_time() - start))
    median, percentile_95 = statistics.median(milliseconds), statistics.quantiles(milliseconds, n=20)[-1]
    print(f"blame by {column}: median {median:.0f} ms of CPU, 95th percentile {percentile_95:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sessions", type=Path)
    parser.add_argument("store", type=Path)
    arguments = parser.parse_args()
    archive, expected = ArchaeologyIndex.load(arguments.store), read_printed_shas(arguments.sessions)
    missing = expected - set(archive.commits["sha"])
    print(
        f"Recall: {len(expected) - len(missing)} of {len(expected)} printed SHAs. Missing: {sorted(missing)}"
    )
    print(archive.sql(PATCH_COVERAGE).to_string(index=False))
    report_blame_time(archive, "commits", "sha")
    report_blame_time(archive, "edits", "file")


if __name__ == "__main__":
    main()
