"""`forget` and new masking patterns remove the text from every file of the store."""

import json
import shutil
from pathlib import Path

import pytest
from archives import (
    find_session_ids,
    find_word_occurrences,
    get_texts_by_citation,
    get_texts_by_session,
    open_citations,
)
from builders import build_claude_lines, make_command, make_edit, make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex, InputError, StoreError
from archaeology.masking import mask_all
from archaeology.store import deletion, remasking, scanning, secrets

SECRET_STEPS = (
    make_prompt("rename zanzibar"),
    make_command("grep zanzibar", "zanzibar: 1"),
    make_reply("zanzibar is renamed"),
)


@pytest.fixture
def populated_archive(archive, logs):
    write_session(logs, "secret", *SECRET_STEPS, project="vault", day="2026-01-05")
    write_session(logs, "kept", make_prompt("feed the walrus"), make_reply("fed"))
    archive.scan(logs)
    return archive


@pytest.mark.parametrize(
    "filter_arguments",
    [("--session", "claude-code:secret"), ("--project", "vault"), ("--before", "2026-02-01")],
)
def test_forget_erases_every_copy_and_a_scan_does_not_restore_it(
    populated_archive, logs, cli, filter_arguments
):
    store_option = ("--store", populated_archive.store.path)
    populated_archive.search("zanzibar", memo="default")
    populated_archive.label("zanzibar", "claude-code:secret")
    populated_archive.label("walrus", "claude-code:kept")
    populated_archive.sql_rows("select * from artifacts")
    assert {"prose terms", "tool terms", "sessions.parquet", "labels.jsonl"} < set(
        find_word_occurrences(populated_archive, "zanzibar")
    )

    assert json.loads(cli("forget", *filter_arguments, "--yes", "--json", *store_option).stdout) == {
        "forgotten": ["claude-code:secret"]
    }
    assert not find_word_occurrences(populated_archive, "zanzibar")
    write_session(logs / "moved", "secret", *SECRET_STEPS, make_prompt("more zanzibar"))
    assert populated_archive.scan().forgotten == 1
    assert (
        find_session_ids(populated_archive, "walrus")
        == list(get_texts_by_session(populated_archive))
        == ["claude-code:kept"]
    )
    assert not find_word_occurrences(populated_archive, "zanzibar")
    assert find_word_occurrences(populated_archive, "walrus").count("labels.jsonl") == 1


@pytest.mark.parametrize(
    ("answer", "exit_code", "remaining_count"), [("n\n", 0, 2), ("", 2, 2), ("y\n", 0, 1)]
)
def test_forget_asks_for_confirmation(populated_archive, cli, answer, exit_code, remaining_count):
    cli(
        "forget",
        "--project",
        "vault",
        "--store",
        populated_archive.store.path,
        input=answer,
        exit_code=exit_code,
    )
    assert len(get_texts_by_session(populated_archive)) == remaining_count


@pytest.mark.parametrize("filter_arguments", [(), ("--session", "nobody"), ("--after", "soon")])
def test_forget_rejects_a_missing_or_invalid_filter(populated_archive, cli, filter_arguments):
    cli("forget", *filter_arguments, "--yes", "--store", populated_archive.store.path, exit_code=2)
    assert len(get_texts_by_session(populated_archive)) == 2


def test_subagent_is_forgotten_with_its_parent_even_if_indexed_later(populated_archive, logs):
    def write_subagent(name):
        record = {"type": "user", "uuid": name, "sessionId": "secret", "isSidechain": True, "agentId": name}
        (logs / f"agent-{name}.jsonl").write_text(json.dumps({**record, "message": {"content": "zanzibar"}}))

    write_subagent("early")
    populated_archive.scan()
    assert len(populated_archive.forget(sessions="secret")) == 2
    write_subagent("late")
    populated_archive.scan()
    assert not find_word_occurrences(populated_archive, "zanzibar")


@pytest.mark.parametrize("is_fork_indexed", [True, False])
def test_fork_loses_the_forgotten_history_and_keeps_its_other_messages(
    populated_archive, logs, is_fork_indexed
):
    fork_steps = [make_prompt("now the heron"), make_reply("done")]
    write_session(logs, "fork", *SECRET_STEPS, *fork_steps, history="secret", day="2026-01-05")
    if is_fork_indexed:
        populated_archive.scan()
    populated_archive.forget(sessions="claude-code:secret")
    assert not find_word_occurrences(populated_archive, "zanzibar")
    write_session(
        logs, "fork", *SECRET_STEPS, *fork_steps, make_prompt("bye"), history="secret", day="2026-01-05"
    )
    populated_archive.scan()
    assert get_texts_by_session(populated_archive, abandoned=False)["claude-code:fork"] == [
        "now the heron",
        "done",
        "bye",
    ]
    assert find_session_ids(populated_archive, "heron") == ["claude-code:fork"]
    assert not find_word_occurrences(populated_archive, "zanzibar")


def test_forgetting_a_fork_erases_only_the_messages_that_it_added(populated_archive, logs):
    before, history = get_texts_by_session(populated_archive), {"history": "secret", "day": "2026-01-05"}
    write_session(logs, "fork", *SECRET_STEPS, make_reply("heron"), **history)
    write_session(logs, "second", *SECRET_STEPS, make_reply("heron"), make_prompt("bye"), **history)
    populated_archive.scan()
    populated_archive.forget(sessions="claude-code:fork")
    (logs / "secret.jsonl").touch()
    populated_archive.scan()
    assert get_texts_by_session(populated_archive, abandoned=False) == {
        **before,
        "claude-code:second": [*before["claude-code:secret"], "bye"],
    }
    assert not find_word_occurrences(populated_archive, "heron")


@pytest.mark.parametrize("first_line", ["User: zanzibar\n", "A note on zanzibar.\n"])
def test_session_without_an_id_stays_forgotten_after_appends_and_moves(archive, logs, first_line):
    path = logs / "file.md"
    for text in (first_line, first_line + first_line.replace("zanzibar", "this") * 3):
        path.write_text(text)
        archive.scan(logs)
    archive.forget(source="plain")
    path.with_name("moved.md").write_text(text)
    path.write_text(text + first_line)
    assert archive.scan().forgotten == 2
    assert not find_word_occurrences(archive, "zanzibar")


def test_merge_and_save_do_not_retain_a_forgotten_session(populated_archive, tmp_path):
    for name in ("other", "saved"):
        populated_archive.save(tmp_path / name)
    populated_archive.forget(project="vault")
    assert populated_archive.merge(tmp_path / "other")["forgotten"] == 1
    populated_archive.save(tmp_path / "saved")
    saved = ArchaeologyIndex.load(tmp_path / "saved")
    (tmp_path / "logs/secret.jsonl").touch()
    saved.scan()
    assert (
        find_word_occurrences(populated_archive, "zanzibar") == find_word_occurrences(saved, "zanzibar") == []
    )


def test_secrets_are_masked_in_titles_and_tool_arguments(archive, logs):
    password = "--password " + "zanzibar77"
    write_session(
        logs, "one", make_prompt(f"psql {password} fails"), make_command(f"psql {password}", password)
    )
    archive.scan(logs)
    assert not find_word_occurrences(archive, "zanzibar")
    assert find_session_ids(archive, "psql")


class TestNewPatterns:
    @pytest.fixture
    def upgrade_patterns(self, monkeypatch):
        def mask_keyword(text):
            return text.replace("zanzibar", "[masked]")

        def patch_patterns():
            monkeypatch.setattr(secrets, mask_all.__name__, lambda batch: list(map(mask_keyword, batch)))
            monkeypatch.setattr(remasking, "mask", mask_keyword)
            monkeypatch.setattr(scanning, "PIPELINE_VERSION", "next")
            for module in (secrets, remasking):
                monkeypatch.setattr(module, "PATTERNS_VERSION", module.PATTERNS_VERSION + 1)

        return patch_patterns

    def test_archive_is_remasked_without_duplicates(self, populated_archive, logs, upgrade_patterns):
        (logs / "chat.md").write_text("User: use zanzibar\nAssistant: zanzibar it is\n")
        populated_archive.scan()
        populated_archive.search("zanzibar", memo="default")
        populated_archive.sql_rows("select * from artifacts")
        (logs / "secret.jsonl").unlink()
        expected = {
            uri: text.replace("zanzibar", "[masked]")
            for uri, text in get_texts_by_citation(populated_archive).items()
        }
        upgrade_patterns()
        populated_archive.scan()
        assert (
            get_texts_by_citation(populated_archive)
            == open_citations(populated_archive, expected)
            == expected
        )
        assert not find_word_occurrences(populated_archive, "zanzibar")

    def test_archive_is_remasked_before_it_is_published(self, populated_archive, tmp_path, upgrade_patterns):
        upgrade_patterns()
        populated_archive.publish(tmp_path / "site", everything=True, transcripts=True)
        content = (tmp_path / "site" / "archaeology.db").read_bytes()
        assert b"rename [masked]" in content
        assert b"zanzibar" not in content

    def test_read_only_store_with_older_masking_is_not_published(
        self, populated_archive, tmp_path, upgrade_patterns, monkeypatch
    ):
        upgrade_patterns()
        monkeypatch.setattr(type(populated_archive.store), "writable", False)
        with pytest.raises(StoreError, match="masked by an earlier version"):
            populated_archive.publish(tmp_path / "site", everything=True)
        assert not (tmp_path / "site").exists()

    def test_migration_remasks_the_archive(self, tmp_path, monkeypatch):
        monkeypatch.setattr(
            secrets, mask_all.__name__, lambda batch: [text.replace("heron", "[masked]") for text in batch]
        )
        frozen_store = Path(__file__).with_name("format-1-tools") / "store"
        archive = ArchaeologyIndex.load(shutil.copytree(frozen_store, tmp_path / "frozen"))
        assert archive.messages["patch"].dropna().tolist() == ["@@\n-import walrus\n+import [masked]"]
        assert not find_word_occurrences(archive, "heron")

    def test_secret_that_a_new_reader_reveals_leaves_the_derived_files(self, archive, logs, monkeypatch):
        write_session(logs, "edit", make_prompt("rotate it"), make_edit("/srv/a.yml", "old", "zanzibar"))
        archive.scan(logs)
        archive.sql_rows("select * from edits")
        assert "edits.parquet" in find_word_occurrences(archive, "zanzibar")
        monkeypatch.setattr("archaeology.store.ingest.get_reader_version", lambda source: 1000)
        write_session(
            logs, "edit", make_prompt("rotate it"), make_edit("/srv/a.yml", "old", "PASSWORD=zanzibar")
        )
        archive.scan()
        assert not find_word_occurrences(archive, "zanzibar")

    def test_older_store_is_remasked_during_a_merge(self, populated_archive, tmp_path, upgrade_patterns):
        upgrade_patterns()
        (new_archive := ArchaeologyIndex(tmp_path / "newer")).merge(populated_archive.store.path)
        assert len(get_texts_by_session(new_archive)) == 2
        assert not find_word_occurrences(new_archive, "zanzibar")

    def test_forgotten_session_stays_forgotten_when_masking_changes_its_opening(
        self, archive, logs, upgrade_patterns
    ):
        (logs / "chat.md").write_text("User: use zanzibar\nAssistant: all right\n")
        archive.scan(logs)
        archive.forget(source="plain")
        upgrade_patterns()
        assert archive.scan().forgotten == 1


def test_redacted_memo_search_can_be_rerun(archive, logs):
    write_session(logs, "secret", make_prompt("the walrus of zanzibar"))
    write_session(logs, "kept", make_prompt("a walrus"))
    archive.scan(logs)
    archive.search("Zanzibar walrus", memo="default")
    archive.forget(sessions="claude-code:secret")
    assert [search.query for search in archive.memo().searches] == ["[…] walrus"]
    assert archive.memo().diff(1).dropped == [f"forgotten:{archive.list_tombstones()[0].id}"]


def test_rerun_of_a_completed_forget_succeeds(populated_archive, logs, cli):
    command = ("forget", "--project", "vault", "--yes", "--store", populated_archive.path)
    cli(*command)
    assert "Sessions forgotten: 0." in cli(*command).output
    write_session(logs, "later", make_prompt("open the vault"), project="vault")
    populated_archive.scan()
    assert "Sessions forgotten: 1." in cli(*command).output
    with pytest.raises(InputError, match="No project is named 'vaults'"):
        populated_archive.forget(project="vaults")


def test_forgotten_source_keeps_its_exclusions_inside_another_source(archive, logs):
    (logs / "vault").mkdir()
    (logs / "vault" / "plan.md").write_text("Feed the walrus.")
    (logs / "vault" / "private.md").write_text("Sell zanzibar.")
    archive.scan(logs / "vault", exclude="private.md")
    archive.scan(logs)
    archive.forget(project="vault")
    archive.scan()
    assert archive.session_count == 0


@pytest.mark.parametrize("method", ["merge", "save", "publish"])
def test_store_with_an_unfinished_forget_is_not_copied(populated_archive, tmp_path, monkeypatch, method):
    def interrupt_erasure(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(deletion, "_complete_erasure", interrupt_erasure)
    with pytest.raises(KeyboardInterrupt):
        populated_archive.forget(project="vault")
    store_path, target = populated_archive.path, ArchaeologyIndex(tmp_path / "target")
    monkeypatch.setattr(type(target.store), "writable", property(lambda store: store.path != store_path))
    copy_store = {
        "merge": lambda: target.merge(store_path),
        "save": lambda: populated_archive.save(target.path),
        "publish": lambda: populated_archive.publish(tmp_path / "site", everything=True),
    }[method]
    with pytest.raises(StoreError, match="unfinished"):
        copy_store()


def write_declared_fork(logs, name, origin, *steps, day):
    """Write a fork that has new message ids and timestamps, so that only `forkedFrom` links it."""
    records = [json.loads(line) for line in build_claude_lines(name, *steps, day=day)]
    lines = [json.dumps(record | {"forkedFrom": {"sessionId": origin}}) for record in records]
    (logs / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("is_fork_indexed", [True, False])
def test_fork_keeps_neither_the_id_nor_the_pull_request_of_a_forgotten_session(
    archive, logs, is_fork_indexed
):
    history = (*SECRET_STEPS, make_command("gh pr create", "https://github.com/acme/zanzibar/pull/7"))
    fork_steps = (*history, make_prompt("now the heron"), make_reply("done"))
    write_session(logs, "origin", *history, day="2026-01-05")
    archive.scan(logs)
    write_declared_fork(logs, "fork", "origin", *fork_steps, day="2026-01-06")
    if is_fork_indexed:
        archive.scan()
    archive.forget(sessions="claude-code:origin")
    archive.scan()
    write_declared_fork(logs, "second", "fork", *fork_steps, make_prompt("bye"), day="2026-01-07")
    archive.scan()
    assert get_texts_by_session(archive)["claude-code:second"] == ["now the heron", "done", "bye"]
    assert find_word_occurrences(archive, "claude-code:origin") == []
    assert find_word_occurrences(archive, "zanzibar") == []
    archive.lift_tombstones("all")
    archive.scan()
    assert archive.store.get_snapshot().get_session("claude-code:fork").forked_from == "claude-code:origin"
