import shutil

import pandas as pd
import pytest
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex

TOPICS = [
    *("kafka", "redis", "nginx", "celery", "webpack", "terraform"),
    *("django", "pytest", "gradle", "ansible", "sqlite", "docker"),
]


@pytest.fixture(scope="session")
def paired_store_path(tmp_path_factory):
    """Two sessions on each topic that differ only in age, so that a search ranks the newer first."""
    logs, archive = tmp_path_factory.mktemp("pairs"), ArchaeologyIndex(tmp_path_factory.mktemp("store"))
    for topic in TOPICS:
        for age, day in (("old", "2025-01-01"), ("new", "2026-03-01")):
            steps = make_prompt(f"The {topic} upgrade hangs ({age})"), make_reply(f"Restart {topic}.")
            write_session(logs / age, f"{topic}-{age}", *steps, day=day)
    archive.scan(logs)
    return archive.store.path


@pytest.fixture
def paired_archive(paired_store_path, tmp_path):
    """A copy of the store at `paired_store_path`."""
    return ArchaeologyIndex(shutil.copytree(paired_store_path, tmp_path / "pairs"))


@pytest.fixture
def make_labels():
    """A function that returns labels for `paired_archive` that all name the `old` session, or the `new`."""
    return lambda age: [{"query": topic, "relevant": f"{topic}-{age}.jsonl"} for topic in TOPICS]


@pytest.fixture
def make_table():
    """A function that builds a signal table from (query, relevant, signal values). Earlier rows win ties."""

    def build_table(rows, signals=("a", "b")):
        return pd.DataFrame(
            {
                **dict.fromkeys(("query_id", "query", "style", "project", "expected"), str(query)),
                **{"session_id": f"s{index}", "relevant": relevant, "tie_break": index, "plain_bm25": 0.0},
                **dict(zip(signals, signal_values, strict=True)),
            }
            for index, (query, relevant, signal_values) in enumerate(rows)
        )

    return build_table
