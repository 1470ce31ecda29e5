"""What tombstones exclude, and how they are listed, lifted, merged and saved."""

import json
import shutil
from pathlib import Path

import pytest
from archives import find_session_ids, find_word_occurrences, get_texts_by_session
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex, InputError
from archaeology.store.identity import compute_digest

PREAMBLE = (
    "User: You are a careful reviewer. Answer in short sentences. Never guess.\n"
    "Assistant: Understood. I will keep to those rules.\n"
    "User: Confirm that you are ready.\nAssistant: I am ready for the first question.\n"
)
PRIVATE_CHAT = (
    f"{PREAMBLE}User: Should we sell the zanzibar office before the audit?\n"
    "Assistant: Wait until the valuation arrives in March.\n"
)
OTHER_CHAT = f"{PREAMBLE}User: Why does a heron stand on one leg?\nAssistant: It loses less body heat.\n"
PRIVATE_NOTE = "# Notes\n\nThe zanzibar office will be sold after the audit in March.\n"
OTHER_NOTE = "# Notes\n\nA heron stands on one leg to lose less body heat.\n"
PRIVATE_STEPS = (
    make_prompt("sell zanzibar"),
    make_reply("Wait until the zanzibar valuation arrives in March."),
)
TEXT_CASES = pytest.mark.parametrize(
    ("private", "other"), [(PRIVATE_CHAT, OTHER_CHAT), (PRIVATE_NOTE, OTHER_NOTE)], ids=["chat", "note"]
)


def forget_text(archive, logs, text):
    (logs / "file.md").write_text(text)
    archive.scan(logs)
    (session_id,) = archive.forget(sessions="file.md")
    return session_id


@TEXT_CASES
@pytest.mark.parametrize("name", ["file.md", "other.md"])
def test_new_text_with_the_same_preamble_or_path_is_indexed(archive, logs, private, other, name):
    forgotten_id = forget_text(archive, logs, private)
    (logs / name).write_text(other)
    assert archive.scan().added == 1
    (session_id,) = find_session_ids(archive, "heron")
    assert session_id != forgotten_id
    (logs / name).unlink()
    (logs / "moved.md").write_text(other)
    (logs / "restored.md").write_text(private)
    archive.scan()
    assert list(get_texts_by_session(archive)) == [session_id]
    assert find_word_occurrences(archive, "zanzibar") == []


@TEXT_CASES
@pytest.mark.parametrize("name", ["file.md", "moved.md"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text + "\nOne more thing came up today.\nIt needs a longer discussion.\n",
        lambda text: text.replace("audit", "audits").replace("You are", "You're").replace("Notes", "Note"),
        lambda text: text.replace("March", "April") + "\nOne more thing came up today.\n",
        lambda text: text.partition("Assistant: Wait")[0] + "\n",
    ],
    ids=["grown", "edited", "edited and grown", "truncated"],
)
def test_changed_version_stays_forgotten(archive, logs, private, other, name, change):
    forget_text(archive, logs, private)
    (logs / "file.md").unlink()
    (logs / name).write_text(change(private))
    assert (archive.scan().forgotten, archive.session_count) == (1, 0)


def test_long_line_with_the_same_beginning_is_indexed(archive, logs):
    beginning = "User: review the changes of this branch, " + ", ".join(f"mind rule {n}" for n in range(12))
    forget_text(archive, logs, f"{beginning}, {'then sell the zanzibar office before the audit ' * 3}\n")
    (logs / "file.md").write_text(f"{beginning}, {'then explain why a heron stands on one leg ' * 3}\n")
    assert archive.scan().added == 1


def test_forgotten_note_moved_over_another_stays_forgotten(archive, logs):
    (logs / "other.md").write_text(OTHER_NOTE)
    forget_text(archive, logs, PRIVATE_NOTE)
    (logs / "file.md").replace(logs / "other.md")
    archive.scan()
    assert find_word_occurrences(archive, "zanzibar") == []


def test_note_that_outlived_its_file_is_recognized_by_its_text(archive, logs):
    (logs / "file.md").write_text(PRIVATE_NOTE)
    write_session(logs, "kept", make_prompt("walrus"))
    archive.scan(logs)
    (logs / "file.md").unlink()
    archive.scan()
    assert not any(metadata.mirrored for metadata in archive.list_recent_sessions())
    archive.forget(sessions="file.md")
    (logs / "file.md").write_text(OTHER_NOTE)
    (logs / "restored.md").write_text(PRIVATE_NOTE)
    report = archive.scan()
    assert (report.added, report.forgotten, find_word_occurrences(archive, "zanzibar")) == (1, 1, [])


@pytest.mark.parametrize("new_id", ["f1", "f2"])
def test_new_finding_in_the_same_ledger_is_indexed(archive, logs, new_id):
    (path := logs / ".ai-memory/research.jsonl").parent.mkdir()
    lines = [
        json.dumps({"id": name, "topic": "Queue", "finding": text}) + "\n"
        for name, text in (("f1", "Zanzibar drops jobs under load."), (new_id, "Heron retries twice."))
    ]
    path.write_text(lines[0])
    archive.scan(logs)
    archive.forget(sessions="research:f1")
    for content in (lines[1], lines[1] + lines[0].replace("jobs", "job")):
        path.write_text(content)
        archive.scan()
        assert (len(find_session_ids(archive, "heron")), find_word_occurrences(archive, "zanzibar")) == (
            1,
            [],
        )


def test_similar_session_is_reported_and_survives_a_merge(archive, logs, tmp_path, cli):
    (logs / "file.md").write_text(PRIVATE_NOTE)
    (logs / "edited.md").write_text(PRIVATE_NOTE.replace("audit", "audits"))
    archive.scan(logs)
    assert "Not erased" in cli("forget", "--session", "file.md", "-y", "--store", archive.path).stdout
    assert ArchaeologyIndex(tmp_path / "new").merge(archive.path)["added"] == 1


@pytest.fixture
def peer(archive, logs, tmp_path):
    """A store that holds the session that `archive` has forgotten."""
    write_session(logs, "private", *PRIVATE_STEPS, project="vault")
    write_session(logs, "kept", make_prompt("walrus"))
    archive.scan(logs)
    archive.search("zanzibar", memo="default")
    archive.save(tmp_path / "peer")
    archive.forget(project="vault")
    return ArchaeologyIndex(tmp_path / "peer")


def scan_again(archive, logs):
    """Return the ids of the sessions that contain the private word after every log is read again."""
    for path in logs.iterdir():
        path.write_text(path.read_text() + "\n")
    archive.scan(logs)
    return find_session_ids(archive, "zanzibar")


@pytest.mark.parametrize(
    "reference", [compute_digest("claude-code:private"), "claude-code:private", "private", "all"]
)
def test_lifted_session_is_restored_by_the_next_scan(archive, peer, cli, reference):
    options = ("--json", "--store", archive.path)
    (listed,) = json.loads(cli("forget", "--list", *options).stdout)
    assert (listed["id"], listed["source"], listed["messages"]) == (
        compute_digest("claude-code:private"),
        "claude-code",
        2,
    )
    assert listed["id"] in cli("forget", "--list", "--store", archive.path).stdout
    assert json.loads(cli("forget", "--lift", reference, *options).stdout) == {"lifted": [listed["id"]]}
    assert (archive.scan().added, archive.list_tombstones()) == (1, [])


@pytest.mark.parametrize("arguments", [("--lift", "nobody"), ("--list", "--project", "shop")])
def test_invalid_arguments_change_nothing(archive, peer, cli, arguments):
    cli("forget", *arguments, "--yes", "--store", archive.path, exit_code=2)
    assert (len(archive.list_tombstones()), archive.session_count) == (1, 1)


def test_subagent_is_lifted_with_its_parent(archive, logs):
    write_session(logs, "private", *PRIVATE_STEPS)
    record = {"type": "user", "uuid": "a", "sessionId": "private", "isSidechain": True, "agentId": "a"}
    (logs / "agent-a.jsonl").write_text(json.dumps({**record, "message": {"content": "zanzibar"}}))
    archive.scan(logs)
    (subagent_id,) = set(archive.forget(sessions="private")) - {"claude-code:private"}
    with pytest.raises(InputError, match="subagent"):
        archive.lift_tombstones(subagent_id)
    assert (len(archive.lift_tombstones("private")), archive.scan().added) == (2, 2)


@pytest.mark.parametrize("method", ["merge", "save"])
def test_tombstones_travel_to_a_new_store(archive, peer, logs, tmp_path, method):
    new = ArchaeologyIndex(tmp_path / "new")
    new.merge(archive.path) if method == "merge" else archive.save(new.path)
    assert (new.merge(peer.path)["forgotten"], scan_again(new, logs)) == (1, [])


def test_merge_reports_and_keeps_a_session_that_the_other_store_forgot(archive, peer, logs, tmp_path, cli):
    result = cli("merge", archive.path, "--json", "--store", peer.path)
    assert (json.loads(result.stdout)["retained"], "claude-code:private" in result.stderr) == (1, True)
    write_session(logs, "private", *PRIVATE_STEPS, make_prompt("heron"), project="vault")
    assert (peer.scan().updated, find_session_ids(peer, "heron")) == (1, ["claude-code:private"])
    peer.store.catalog_path.unlink()
    peer.repair()
    peer.save(tmp_path / "backup")
    assert ArchaeologyIndex(tmp_path / "backup").session_count == 2
    assert (archive.merge(peer.path)["forgotten"], scan_again(archive, logs)) == (1, [])
    peer.forget(sessions="private")
    assert scan_again(peer, logs) == []


def test_save_does_not_return_what_the_target_forgot(archive, peer):
    peer.search("zanzibar valuation", project="vault", memo="default")
    peer.save(archive.path)
    assert find_word_occurrences(archive, "zanzibar") == find_word_occurrences(archive, "vault") == []


def test_save_erases_history_from_a_fork_that_only_the_target_holds(archive, peer, logs, tmp_path):
    target = ArchaeologyIndex(tmp_path / "target")
    target.scan(write_session(logs, "fork", *PRIVATE_STEPS, make_prompt("heron"), history="private"))
    archive.save(target.path)
    assert get_texts_by_session(target)["claude-code:fork"] == ["heron"]
    assert find_word_occurrences(target, "zanzibar") == []


def test_lift_survives_a_merge_and_travels_only_with_save(archive, peer, logs):
    archive.save(peer.path)
    archive.lift_tombstones("private")
    archive.merge(peer.path)
    assert scan_again(archive, logs) == ["claude-code:private"]
    assert (peer.merge(archive.path)["forgotten"], scan_again(peer, logs)) == (1, [])
    archive.save(peer.path)
    assert (find_session_ids(peer, "zanzibar"), peer.list_tombstones()) == (["claude-code:private"], [])
    archive.forget(sessions="private")
    archive.save(peer.path)
    assert scan_again(peer, logs) == []


@pytest.mark.parametrize("is_by_id", [True, False])
def test_format_1_tombstones_travel_and_can_be_lifted(tmp_path, is_by_id):
    fixture_directory = Path(__file__).with_name("format-1")
    old = ArchaeologyIndex(shutil.copytree(fixture_directory / "store", tmp_path / "old"))
    (unfiltered := ArchaeologyIndex()).scan(fixture_directory / "logs")
    (session_id,) = get_texts_by_session(unfiltered).keys() - get_texts_by_session(old).keys()
    (new := ArchaeologyIndex(tmp_path / "new")).merge(old.path)
    assert [tombstone.id for tombstone in new.list_tombstones()] == ["legacy"]
    assert new.scan(fixture_directory / "logs").forgotten == 1
    new.lift_tombstones(session_id if is_by_id else "legacy")
    new.merge(old.path)
    assert new.scan().added == 1
    assert get_texts_by_session(new)[session_id] == get_texts_by_session(unfiltered)[session_id]


@pytest.mark.parametrize(
    "content", [b"", b"{}", b"null", b'["0c7b', b"[1]", b'["text"]', b'["\xff"]', b'{"tombstones": []}']
)
def test_damaged_file_is_reported_by_every_command_that_needs_it(archive, peer, logs, cli, content):
    (path := archive.path / "forgotten.json").write_bytes(content)
    (logs / "private.jsonl").touch()
    for command in (
        ["index"],
        ["forget", "--list"],
        ["forget", "--session", "kept", "-y"],
        ["merge", peer.path],
    ):
        assert f"{path} is damaged" in cli(*command, "--store", archive.path, exit_code=3).stderr
    assert "Restore it" in cli("merge", archive.path, "--store", peer.path, exit_code=3).stderr
    assert "forgotten.json" in cli("status", "--check", "--store", archive.path, exit_code=3).stdout
    assert (list(get_texts_by_session(archive)), path.read_bytes()) == (["claude-code:kept"], content)


@pytest.mark.parametrize(
    ("forgotten", "other"),
    [
        ("Review pull request 154\nAssistant: Approved.", "Review pull request 151\nAssistant: Approved."),
        (
            "Run the build and all the tests\nAssistant: Done.",
            "Run the build and all the tests\nAssistant: Two fail.",
        ),
        (
            "Review the branch\nAssistant: I will start by reading the full diff and the relevant files.",
            "Review the branch\nAssistant: I will start by reading the full diff and the relevant tests.",
        ),
    ],
    ids=["other number", "other reply", "reworded reply"],
)
def test_other_run_of_a_template_is_indexed(archive, logs, forgotten, other):
    forget_text(archive, logs, f"User: {forgotten}\n")
    (logs / "other.md").write_text(f"User: {other}\n")
    assert archive.scan().added == 1


def test_later_session_of_the_same_file_with_the_same_greeting_is_indexed(archive, logs):
    path, greeting = logs / ".aider.chat.history.md", "\n\n#### hi  \n\nHello there\n\n"
    path.write_text(f"# aider chat started at 2026-03-01 10:00:00{greeting}")
    archive.scan(logs)
    archive.forget(source="aider")
    later_session = f"# aider chat started at 2026-03-02 11:00:00{greeting}#### feed the heron  \n\nFed.\n"
    path.write_text(path.read_text() + later_session)
    report = archive.scan()
    assert (report.added, report.forgotten) == (1, 1)
