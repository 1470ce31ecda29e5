import random

import pyarrow as pa
import pytest
from builders import make_prompt, make_reply, write_session
from msgspec.structs import replace

from archaeology.artifacts.comparison import compare_answers, normalize_markdown
from archaeology.artifacts.recurrence import (
    CACHE_FILE_NAME,
    add_recurrence_columns,
    assign_clusters,
    find_root_sessions,
)
from archaeology.artifacts.table import load_artifact_table
from archaeology.store.snapshot import Snapshot, write_catalog


def normalize_fixes(texts):
    return [("fix", normalize_markdown(text)) for text in texts]


@pytest.fixture
def store(archive, logs):
    """A store with one fix in three sessions, and a fourth fix with a different value."""
    for name, size in (("a", 20), ("b", 20), ("c", 20), ("d", 50)):
        fix = f"Fixed it by raising the pool size:\n\n```python\nengine = connect(pool_size={size})\n```"
        write_session(
            logs,
            name,
            make_prompt(f"Service {name} fails with TimeoutError"),
            make_reply(fix),
            make_prompt("That fixed it"),
        )
    archive.scan(logs)
    return archive.store


def get_fix_rows(table):
    return sorted(
        (row for row in table.to_pylist() if row["kind"] == "fix"), key=lambda row: row["session_id"]
    )


def test_blocking_matches_exhaustive_comparison():
    generator = random.Random(0)
    words = ["".join(generator.choices("bcdfghjklm", k=6)) for _ in range(200)]
    bases = [generator.sample(words, 30) for _ in range(25)]
    answers = normalize_fixes(
        " ".join(generator.sample(generator.choice(bases), generator.randint(26, 30))) for _ in range(120)
    )
    expected = []
    for position, (_, answer) in enumerate(answers):
        matching = (n for n in sorted(set(expected)) if compare_answers(answers[n][1], answer, 0.85, False))
        expected.append(next(matching, position))
    assert 25 <= len(set(expected)) < 100
    assert assign_clusters(answers) == expected


def test_comparison_count_is_bounded_for_answers_that_differ_in_one_value(monkeypatch):
    comparisons = []
    monkeypatch.setattr(
        "archaeology.artifacts.comparison._compare_content", lambda *pair: comparisons.append(pair)
    )
    prefix = "Nightly exports starved checkout threads until workers shared connections with a limit of"
    assert assign_clusters(normalize_fixes(f"{prefix} {n}" for n in range(400))) == list(range(400))
    assert 0 < len(comparisons) < 400 * 50


def test_different_kinds_never_share_a_cluster():
    answer = normalize_markdown("Pin the driver until upstream releases a patch.")
    assert assign_clusters([("fix", answer), ("decision", answer), ("fix", answer)]) == [0, 1, 0]


def test_recurrence_counts_are_independent_of_cache_state(store):
    table = load_artifact_table(store)
    fresh = add_recurrence_columns(table, store)
    rows = get_fix_rows(fresh)
    assert [row["times_solved"] for row in rows] == [3, 3, 3, 1]
    assert len({row["answer_id"] for row in rows}) == 2
    assert add_recurrence_columns(table, store) == fresh
    (store.derived_directory / CACHE_FILE_NAME).write_text("{damaged")
    assert add_recurrence_columns(table, store) == fresh


def test_times_solved_excludes_derived_sessions_and_duplicates_within_a_session(store):
    table = load_artifact_table(store)
    row = get_fix_rows(table)[0]
    rows = [row, row, {**row, "session_id": "notes", "derived": True}]
    assert add_recurrence_columns(pa.Table.from_pylist(rows, table.schema))["times_solved"].to_pylist() == [
        1,
        1,
        1,
    ]


def test_forks_and_subagents_share_the_root_of_their_ancestor(archive, logs, tmp_path):
    write_session(logs, "root", make_prompt("hello"))
    archive.scan(logs)
    (root,) = archive.store.get_snapshot().sessions
    fork = replace(root, session_id="fork", forked_from=root.session_id)
    sessions = [
        root,
        fork,
        replace(root, session_id="agent", parent_id="fork"),
        replace(root, session_id="unrelated"),
    ]
    write_catalog(tmp_path / "catalog", sessions, 2, "version")
    roots = find_root_sessions(Snapshot(tmp_path / "catalog", tmp_path))
    assert list(roots.values()) == [root.session_id] * 3 + ["unrelated"]


def test_empty_table_gets_recurrence_columns(archive):
    assert add_recurrence_columns(load_artifact_table(archive.store)).column_names[-2:] == [
        "answer_id",
        "times_solved",
    ]
