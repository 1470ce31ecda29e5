import json

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session

from archaeology.artifacts.dedup import group_duplicates
from archaeology.errors import InputError

QUERY = "QueuePool limit reached"


def write_fix_session(logs, name, line="engine = create_engine(URL, pool_size=20)", **session_fields):
    write_session(
        logs,
        name,
        make_prompt(f"The {name} service fails with QueuePool limit reached"),
        make_command("pytest", "TimeoutError: QueuePool limit reached\n1 failed", failed=True),
        make_edit("db.py", "engine = create_engine(URL)", line),
        make_command("pytest", "1 passed"),
        make_reply(f"Fixed the QueuePool limit error by changing the engine:\n\n```python\n{line}\n```"),
        make_prompt("That fixed it"),
        **session_fields,
    )


def list_group_members(hits):
    groups = ([hit, *hit.duplicates] for hit in hits)
    return sorted(sorted(member.session_id.partition(":")[2] for member in group) for group in groups)


def test_duplicates_group_under_best_score_and_different_values_do_not(archive, logs):
    write_fix_session(logs, "a")
    write_fix_session(logs, "b", day="2026-04-01")
    write_fix_session(logs, "c", "engine = create_engine(URL, pool_size=50)")
    archive.scan(logs)
    hits = archive.search(QUERY, dedup=True)
    assert list_group_members(hits) == [["a", "b"], ["c"]]
    (hit,) = (hit for hit in hits if hit.duplicates)
    assert (hit.duplicates[0].reason, hit.duplicates[0].similarity) == ("identical code", 1)
    assert hit.score >= hit.duplicates[0].score
    assert hit.latest_variant is None


def test_group_reports_latest_variant_unless_variants_are_kept(archive, logs):
    write_fix_session(logs, "old", 'engine = create_engine(URL, driver="psycopg==3.1.2")')
    write_fix_session(logs, "new", 'engine = create_engine(URL, driver="psycopg==3.2.9")', day="2026-05-01")
    archive.scan(logs)
    (hit,) = archive.search(QUERY, dedup=True)
    assert (hit.duplicates[0].reason, hit.latest_variant) == ("variant", "claude-code:new")
    assert list_group_members(archive.search(QUERY, dedup=True, keep_variants=True)) == [["new"], ["old"]]


def test_top_counts_groups_regardless_of_duplicate_count(archive, logs):
    for number in range(35):
        write_fix_session(logs, f"same{number}")
    write_session(
        logs, "other", make_prompt("Which pool is it?"), make_reply("A QueuePool."), day="2025-01-01"
    )
    archive.scan(logs)
    assert [len(hit.duplicates) for hit in archive.search(QUERY, top=2, dedup=True)] == [34, 0]
    assert [len(hit.duplicates) for hit in archive.search(QUERY, top=1, dedup=True)] == [34]


def test_hits_without_artifacts_group_by_passage_and_reply(archive, logs):
    answers = {"a": "Herons nest in tall trees.", "b": "Herons nest in tall trees.", "c": "Among the reeds."}
    for name, answer in answers.items():
        write_session(logs, name, make_prompt("Where do grey herons sleep at night?"), make_reply(answer))
    archive.scan(logs)
    assert list_group_members(archive.search("grey herons sleep", dedup=True)) == [["a", "b"], ["c"]]


def test_query_command_groups_four_demo_sessions_into_one_hit(demo_archive, cli):
    arguments = ("query", demo_archive.store.path, "-q", "pg_config executable not found", "--no-memo")
    first = json.loads(cli(*arguments, "--dedup", "--json").stdout)["hits"][0]
    assert len(first["duplicates"]) == 3
    fields = {"session_id", "path", "uri", "title", "date", "score", "reason", "similarity"}
    assert set(first["duplicates"][0]) == fields
    assert cli(*arguments, "--dedup").stdout.count("also 2026-") >= 3


@pytest.mark.parametrize("threshold", [-0.1, 85, float("nan"), "high"])
def test_invalid_threshold_raises_input_error(archive, threshold):
    with pytest.raises(InputError, match="from 0 to 1"):
        archive.search(QUERY, dedup=True, dedup_threshold=threshold)


def test_empty_archive_has_no_groups(archive):
    assert not archive.search(QUERY, dedup=True)


def test_extraction_after_dedup_does_not_read_the_session_again(demo_archive, monkeypatch):
    deduplicated = demo_archive.search("pg_config executable not found", dedup=True)
    hits = demo_archive.search("pg_config executable not found", top=4)
    assert len(group_duplicates(demo_archive.store, [hit.match for hit in hits])) == 1
    monkeypatch.delattr("archaeology.artifacts.extractor.read_window")
    assert ["libpq-dev" in hit.extraction for hit in (deduplicated[0], *hits)] == [True] * 5
