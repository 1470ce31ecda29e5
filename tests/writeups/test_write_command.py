import json

import pytest

from archaeology.writeups.draft import save_document

ADR_ARGUMENTS = ("write", "adr", "-q", "Postgres or Redis for the job queue")


@pytest.fixture
def run_command(cli, demo_archive):
    return lambda *arguments, **keywords: cli(*arguments, "--store", demo_archive.store.path, **keywords)


def test_stdout_equals_library_markdown(run_command, demo_archive):
    stdout = run_command("write", "postmortem", "-q", "kafka rebalance").stdout
    assert stdout.startswith("# Postmortem: ")
    assert stdout == demo_archive.postmortem("kafka rebalance").markdown


def test_output_directory_gets_next_file_number(run_command, tmp_path):
    (tmp_path / "0007-use-tabs.md").write_text("kept")
    (tmp_path / "2026-01-05-notes.md").write_text("a date is not a number")
    run_command(*ADR_ARGUMENTS, "--out", tmp_path)
    report = json.loads(run_command(*ADR_ARGUMENTS, "--out", tmp_path, "--json").stdout)
    name = "choosing-a-job-queue-postgres-or-redis.md"
    assert report["path"] == str(tmp_path / f"0009-{name}")
    assert (tmp_path / f"0008-{name}").read_text(encoding="utf-8") == report["markdown"]


def test_a_file_is_never_overwritten(run_command, tmp_path):
    run_command(*ADR_ARGUMENTS, "--out", tmp_path / "queue.md")
    (tmp_path / "queue.md").write_text("edited")
    assert (
        "never overwrites" in run_command(*ADR_ARGUMENTS, "--out", tmp_path / "queue.md", exit_code=2).stderr
    )
    assert (tmp_path / "queue.md").read_text() == "edited"


@pytest.mark.parametrize(
    ("title", "name"),
    [("../../etc: a/b?", "0001-etc-a-b.md"), ("設計", "0001-設計.md"), ("?!", "0001-untitled.md")],
)
def test_title_cannot_escape_output_directory(tmp_path, title, name):
    assert save_document(tmp_path / "docs" / "adr", title, "text") == tmp_path / "docs" / "adr" / name


def test_no_evidence_writes_no_file_and_exits_with_zero(run_command, tmp_path):
    arguments = ("write", "adr", "-q", "zeppelin mooring", "--out", tmp_path / "adr")
    assert "No confident evidence" in run_command(*arguments).stdout
    report = json.loads(run_command(*arguments, "--json").stdout)
    assert (report["confident"], report["markdown"], report["path"]) == (False, "", None)
    assert not (tmp_path / "adr").exists()


def test_an_unknown_session_is_an_error(run_command):
    assert "No session" in run_command("write", "postmortem", "--session", "nope", exit_code=2).stderr


def test_custom_template_replaces_default(run_command, tmp_path):
    (tmp_path / "custom.j2").write_bytes("\ufeff{{ title }}\r\n{{ decision[0].date[:7] }}".encode())
    stdout = run_command(*ADR_ARGUMENTS, "--template", tmp_path / "custom.j2").stdout
    assert stdout == "Choosing a job queue: Postgres or Redis\n2026-02\n"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no template at"),
        ("\n", "rendered no text"),
        ("ok\n{% for %}", "line 2"),
        ("{{ nonsense }}", "It can use title"),
        ("{{ title.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_invalid_template_reports_cause(run_command, tmp_path, template, message):
    if template:
        (tmp_path / "custom.j2").write_text(template)
    assert message in run_command(*ADR_ARGUMENTS, "--template", tmp_path / "custom.j2", exit_code=2).stderr


def test_error_and_commit_options_choose_the_starting_point(run_command):
    stdout = run_command("write", "postmortem", "--error", "Error: pg_config executable not found.").stdout
    assert "libpq-dev" in stdout
    assert "hexadecimal" in run_command("write", "adr", "--commit", "HEAD", exit_code=2).stderr
