import json
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archaeology.errors import InputError
from archaeology.memory import editing
from archaeology.memory.research import LEDGER_PATH, add_finding, read_ledger
from archaeology.memory.research_compaction import apply_compaction, propose_compaction
from archaeology.memory.research_sync import sync_findings

START_MARKER, END_MARKER = "<!-- archaeology-research:start -->", "<!-- archaeology-research:end -->"
SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / LEDGER_PATH.parent).mkdir()
    monkeypatch.chdir(tmp_path)


def make_record(finding_id, age_days=0, **fields):
    timestamp = (datetime.now(UTC) - timedelta(days=age_days)).isoformat()
    return {
        "id": finding_id,
        "ts": timestamp,
        "topic": f"on {finding_id}.",
        "tags": ["a", "b"],
        "finding": f"{finding_id}!",
    } | fields


def write_ledger(*records):
    LEDGER_PATH.write_text("".join(json.dumps(record) + "\n" for record in records))


def read_records():
    return [finding.record for finding in read_ledger().findings]


def compact_records(*records):
    write_ledger(*records)
    apply_compaction(propose_compaction())
    return {record["id"]: record for record in read_records()}


@pytest.fixture
def research_cli(cli):
    return partial(cli, "research")


def test_finding_is_appended_as_one_masked_line_after_a_truncated_line(research_cli):
    LEDGER_PATH.write_text('{"id": "cut')
    result = research_cli("add", f"Use\n{SECRET}", "--topic", SECRET, "--tags", f"Queue, {SECRET}", "--json")
    assert read_records() == [json.loads(result.stdout)]
    assert read_records()[0]["finding"] == "Use\n[masked]"
    assert read_records()[0]["tags"] == ["queue", "[masked]"]
    assert "a1b2" not in LEDGER_PATH.read_text().lower()


@pytest.mark.parametrize(
    "arguments",
    [[], [" "], ["x", "--confidence", "nan"], ["x", "--supersedes", "z"], ["x", "--tags", "a,b,c,d,e,f"]],
)
def test_invalid_finding_is_rejected(research_cli, arguments):
    research_cli("add", *arguments, exit_code=2)
    assert not LEDGER_PATH.exists()


def test_subdirectory_uses_the_project_ledger(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir("src")
    add_finding("x")
    assert (tmp_path / LEDGER_PATH).exists()


def test_supersession_chain_keeps_only_the_newest_finding():
    chain = make_record("a"), make_record("b", supersedes="a"), make_record("c", supersedes="b")
    assert list(compact_records(*chain)) == ["c"]


def test_cycles_and_shared_ids_remove_nothing():
    cycle = make_record("a", supersedes="b", topic="x"), make_record("b", supersedes="a", topic="x")
    shared = make_record("d"), make_record("d", topic="other"), make_record("e", supersedes="d")
    write_ledger(*cycle, make_record("c", supersedes="c"), *shared)
    proposal = propose_compaction()
    assert proposal.after == 6
    assert [finding.id for finding, _ in proposal.flagged] == ["a", "b", "d", "d"]


def test_three_way_merge_keeps_every_finding_and_field():
    (merged,) = compact_records(
        make_record("new", 1, topic="Kafka lag", owner="me"),
        make_record("old", 9, topic="kafka LAG spikes", owner="you", ticket=7, password="hunter2"),
        make_record("mid", 5, topic="kafka", tags="A, b, c"),
    ).values()
    assert (merged["id"], merged["supersedes"], merged["finding"]) == ("new", "mid", "new!\n\nmid!\n\nold!")
    assert (merged["owner"], merged["ticket"], merged["merged_from"][1]["owner"]) == ("me", 7, "you")
    assert merged["tags"] == ["a", "b", "c"]
    assert "hunter2" not in LEDGER_PATH.read_text()


@pytest.mark.parametrize("fields", [{"topic": "lag", "tags": ["a", "z"]}, {"topic": "disk"}, {"topic": ""}])
def test_merge_requires_two_shared_tags_and_a_nested_topic(fields):
    assert len(compact_records(make_record("a", topic="kafka lag"), make_record("b", **fields))) == 2


def test_old_or_anchored_findings_are_flagged_but_not_removed():
    write_ledger(
        *(make_record(f"volatile{days}", days, staleness="volatile") for days in (89, 91)),
        *(make_record(f"unsure{days}", days, confidence="0.4") for days in (59, 61)),
        make_record("half", 99, confidence=0.5, staleness="--entities"),
        make_record("pinned", version_anchored="4.2"),
    )
    report = propose_compaction().report()
    assert [flag["id"] for flag in report["flagged"]] == ["volatile91", "unsure61", "pinned"]
    assert report["after"] == 6


@given(st.lists(st.tuples(st.sampled_from(["lag", "kafka lag", "kafka", ""]), st.integers(0, 9)), max_size=6))
def test_compaction_removes_only_superseded_findings(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "random.jsonl"
    records = [
        make_record(str(index), topic=topic, supersedes=str(older))
        for index, (topic, older) in enumerate(rows)
    ]
    path.write_text("\n".join(map(json.dumps, records)))
    proposal = propose_compaction(path)
    apply_compaction(proposal)
    removed_ids = {record["id"] for record in records if record["finding"] not in path.read_text()}
    assert removed_ids == {older.id for older, _ in proposal.remove}
    assert removed_ids <= {record["supersedes"] for record in records}
    assert len(read_ledger(path).findings) == proposal.after >= bool(rows)


def test_compaction_preserves_malformed_and_concurrently_appended_lines(monkeypatch):
    irregular_lines = b'not json \xff\r\n[1]\n\n{ "id":"b",  "supersedes":"a"}\n'
    LEDGER_PATH.write_bytes(b'\xef\xbb\xbf{"id": "a"}\n' + irregular_lines)
    proposal = propose_compaction()
    editing.append_lines(LEDGER_PATH, "during the prompt")
    expected_backup, original_replace = LEDGER_PATH.read_bytes(), Path.replace

    def append_before_replace(temporary_path, target):
        if target.name == LEDGER_PATH.name:
            editing.append_lines(LEDGER_PATH, "during the rename")
        original_replace(temporary_path, target)

    monkeypatch.setattr(Path, "replace", append_before_replace)
    assert apply_compaction(proposal).read_bytes() == expected_backup
    assert LEDGER_PATH.read_bytes().startswith(b"\xef\xbb\xbf" + irregular_lines + b"during the prompt\n")
    assert b"during the rename" in LEDGER_PATH.read_bytes()


def test_ledger_edited_after_the_proposal_is_not_rewritten():
    write_ledger(make_record("a"), make_record("b", supersedes="a"))
    proposal = propose_compaction()
    write_ledger(make_record("z"))
    with pytest.raises(InputError, match="changed after it was read"):
        apply_compaction(proposal)
    assert read_records()[0]["id"] == "z"


@pytest.mark.parametrize(("answer", "expected_count"), [("", 2), ("n\n", 2), ("y\n", 1)])
def test_compaction_and_sync_require_confirmation(research_cli, answer, expected_count):
    write_ledger(make_record("a"), make_record("b", supersedes="a"))
    Path("AGENTS.md").touch()
    assert "2 before, 1 after" in research_cli("compact", input=answer).stdout
    assert len(read_records()) == expected_count
    assert ("b!" in Path("AGENTS.md").read_text()) == (expected_count == 1)


def test_missing_ledger_has_nothing_to_compact(research_cli):
    assert "Nothing to compact" in research_cli("compact", "--yes").stdout
    assert list(LEDGER_PATH.parent.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_sync_changes_only_its_own_block(encoding):
    write_ledger(
        make_record("old"),
        make_record("new", supersedes="old", finding=f"x\n{END_MARKER}\n`{START_MARKER}` @~/notes {SECRET}"),
    )
    rules = Path("CLAUDE.md")
    rules.write_bytes(f"Café\r\n{START_MARKER}\r\nstale\r\n{END_MARKER}\r\nMine".encode(encoding))
    assert len(sync_findings().updated) == len(sync_findings().unchanged) == 1
    text = rules.read_bytes().decode(encoding)
    assert text.startswith(f"Café\r\n{START_MARKER}\r\n")
    assert text.endswith(f"\r\n{END_MARKER}\r\nMine")
    assert text.count("<!--") == 2
    assert not any(forbidden in text for forbidden in ("stale", "old!", SECRET, " @~"))
    assert not Path("AGENTS.md").exists()


def test_sync_skips_a_file_with_unpaired_markers(research_cli):
    write_ledger(make_record("a"))
    Path("CLAUDE.md").write_text(f"{START_MARKER}\nMine")
    Path("AGENTS.md").touch()
    research_cli("sync", exit_code=2)
    assert Path("CLAUDE.md").read_text() == f"{START_MARKER}\nMine"
    assert "a!" in Path("AGENTS.md").read_text()


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        ("Java", "JavaScript", 2),
        ("C", "C++ builds", 2),
        ("C", "C# builds", 2),
        ("C++", "C#", 2),
        ("C", "Objective-C", 2),
        ("Go", "Google", 2),
        ("NET", ".NET", 2),
        ("Node", "Node.js", 2),
        ("Python 3.1", "Python 3.12", 2),
        ("Python 3", "Python 3.12", 2),
        ("Java", "Java 17", 2),
        ("Java", "Heap size (java)", 1),
        ("C++", "Slow C++ builds.", 1),
        ("Python 3.12", "python 3.12: imports", 1),
        ("日志", "清理日志", 1),
    ],
)
def test_topics_merge_by_whole_words(first, second, expected_count):
    assert (
        len(compact_records(make_record("a", topic=first), make_record("b", topic=second))) == expected_count
    )


@pytest.mark.parametrize(
    ("field", "values"), [("version_anchored", ("3.6", "3.7")), ("confidence", ("doubtful", 0.9))]
)
def test_findings_with_conflicting_fields_are_not_merged(field, values):
    older = [
        make_record(name, 5, topic="lag", **{field: value}) for name, value in zip("ab", values, strict=True)
    ]
    assert sorted(compact_records(*older, make_record("new", topic="lag"))) == ["a", "new"]


@pytest.mark.parametrize(("doubtful_age_days", "confident_age_days"), [(100, 1), (100, 200)])
def test_merged_finding_stays_doubtful_volatile_and_flagged(doubtful_age_days, confident_age_days):
    write_ledger(
        make_record("a", doubtful_age_days, topic="lag", confidence="30%", staleness="volatile"),
        make_record("b", confident_age_days, topic="lag", confidence=0.95, staleness="stable"),
    )
    for _ in range(2):
        proposal = propose_compaction()
        apply_compaction(proposal)
        assert [reasons for _, reasons in proposal.flagged] == [
            ["volatile and over 90 days old", "confidence under 0.5 and over 60 days old"]
        ]
        assert [(record["confidence"], record["staleness"]) for record in read_records()] == [
            ("30%", "volatile")
        ]


@pytest.mark.parametrize(("confidence", "expected"), [(0.95, None), (0.2, 0.2)])
def test_unrated_finding_inherits_only_a_low_confidence(confidence, expected):
    older = make_record("old", 5, topic="lag", confidence=confidence)
    assert compact_records(older, make_record("new", topic="lag"))["new"]["confidence"] == expected


LAYOUTS = {
    "lines": lambda records: "\r\n".join(map(json.dumps, records)),
    "array": json.dumps,
    "pretty array": partial(json.dumps, indent=2),
    "array of lines": lambda records: "[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n",
    "pretty objects": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "array, then a line": lambda records: f"{json.dumps(records[:-1], indent=2)}\n{json.dumps(records[-1])}",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("arguments", "expected_findings"),
    [(["add", "d!"], ["a!", "b!", "c!", "d!"]), (["compact", "--yes"], ["b!", "c!"])],
)
def test_ledger_in_any_json_layout_is_read(research_cli, layout, encoding, arguments, expected_findings):
    content = LAYOUTS[layout]([make_record("a"), make_record("b", supersedes="a"), make_record("c")]).encode(
        encoding
    )
    LEDGER_PATH.write_bytes(content)
    Path("CLAUDE.md").touch()
    research_cli("sync")
    assert [text in Path("CLAUDE.md").read_text() for text in ("a!", "b!", "c!")] == [False, True, True]
    assert LEDGER_PATH.read_bytes() == content
    research_cli(*arguments)
    assert [record["finding"] for record in read_records()] == expected_findings
    assert not read_ledger().needs_conversion
    if layout != "lines":
        assert Path(f"{LEDGER_PATH}.bak").read_bytes() == content


def test_json_file_is_not_converted_to_json_lines(research_cli):
    Path("notes.json").write_text(content := json.dumps([make_record("a")]))
    assert "JSON array" in research_cli("add", "x", "--file", "notes.json", exit_code=2).stderr
    assert Path("notes.json").read_text() == content


@pytest.mark.parametrize(
    ("content", "expected_cause"),
    [
        ('[{"finding": "a"}, {"find', "not JSON objects: 1."),
        ('[\n{\n"finding": "a"\n},\n{\n"finding": "b"\n{"finding": "c"}', "not JSON objects: 1, 2"),
        ("- finding: a", "not JSON objects: 1."),
        ("\0" * 64, "not JSON objects: 1."),
        ('{"findings": [{"finding": "a"}]}', "under the key 'findings'"),
        ('{\n"data": [{"finding": "a"}]\n}', "under the key 'data'"),
        ('{"Text": "a"}', 'has a "finding" or "topic"'),
    ],
)
def test_unreadable_ledger_leaves_the_rule_files_unchanged(research_cli, content, expected_cause):
    write_ledger(make_record("a"))
    Path("CLAUDE.md").touch()
    research_cli("sync")
    expected = Path("CLAUDE.md").read_text()
    LEDGER_PATH.write_text(content)
    assert expected_cause in research_cli("sync", exit_code=2).stderr
    assert Path("CLAUDE.md").read_text() == expected


def test_sync_names_a_truncated_line_and_lists_the_other_findings(research_cli):
    LEDGER_PATH.write_text('{"finding": "a!"}\n{"finding": "b')
    Path("CLAUDE.md").touch()
    assert "not JSON objects: 2." in research_cli("sync").stderr
    assert "a!" in Path("CLAUDE.md").read_text()


@pytest.fixture(params=["CLAUDE.md", ".github"])
def external_rules(request, tmp_path_factory):
    """An empty file outside the project, to which a rule file or its parent directory links."""
    target = tmp_path_factory.mktemp("external") / "copilot-instructions.md"
    target.touch()
    Path(request.param).symlink_to(target if request.param == "CLAUDE.md" else target.parent)
    write_ledger(make_record("a"), make_record("b", supersedes="a"))
    return target


def test_library_sync_skips_a_rule_file_outside_the_project(external_rules):
    Path("AGENTS.md").touch()
    Path(".cursorrules").symlink_to("AGENTS.md")
    result = sync_findings()
    assert [str(external_rules) in problem for problem in result.problems] == [True]
    assert [path.name for path in result.updated + result.unchanged] == ["AGENTS.md", ".cursorrules"]
    assert external_rules.read_text() == ""


@pytest.mark.parametrize(
    ("arguments", "answers", "exit_code", "is_written"),
    [
        (["sync"], "", 2, False),
        (["sync"], "n\n", 2, False),
        (["sync"], "y\n", 0, True),
        (["sync", "--yes"], "", 0, True),
        (["compact", "--yes"], "y\n", 0, False),
        (["compact"], "y\nn\n", 0, False),
        (["compact"], "y\ny\n", 0, True),
    ],
)
def test_write_outside_the_project_names_the_target_and_requires_confirmation(
    research_cli, external_rules, arguments, answers, exit_code, is_written
):
    assert str(external_rules) in research_cli(*arguments, input=answers, exit_code=exit_code).output
    assert ("b!" in external_rules.read_text()) == is_written


@pytest.mark.parametrize("arguments", [["add", "x"], ["compact", "--yes"]])
@pytest.mark.parametrize("link", [LEDGER_PATH, LEDGER_PATH.parent])
def test_ledger_outside_the_project_is_written_only_by_its_own_path(research_cli, home, arguments, link):
    write_ledger(make_record("a"), make_record("b", supersedes="a"))
    link.symlink_to(link.move(home / link.name))
    target, content = LEDGER_PATH.resolve(), LEDGER_PATH.read_bytes()
    assert str(target) in research_cli(*arguments, exit_code=2).stderr
    assert target.read_bytes() == content
    research_cli(*arguments, *(["--file"] if "add" in arguments else []), target)
    assert target.read_bytes() != content
