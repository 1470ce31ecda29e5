"""What was retracted, reverted or overruled is not the answer."""

import json

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session

ERROR = "ConnectionResetError: broker closed the zebra channel"
PATH = "/srv/code/shop/worker.py"
FAILURE = make_command("python worker.py", f"Exit code 1\n{ERROR}", failed=True)
SUCCESS = make_command("python worker.py", "processed 12 jobs ok")
WRONG_EDIT = make_edit(PATH, "retry_limit = 1", "retry_limit = 900")
RIGHT_EDIT = make_edit(PATH, "heartbeat_seconds = 0", "heartbeat_seconds = 30")
FIX_STEPS = (make_prompt("The worker crashes."), FAILURE, RIGHT_EDIT, SUCCESS)
COMMIT = make_command("git commit -am 'Send heartbeats'", "[main 1a2b3c4] Send heartbeats")


def find_hit(archive, logs, name="work"):
    archive.scan(logs)
    return next(hit for hit in archive.search(ERROR) if hit.session_id == f"claude-code:{name}")


@pytest.mark.parametrize(
    "revert",
    [make_edit(PATH, "retry_limit = 900", "retry_limit = 1"), make_command("git checkout -- worker.py")],
)
@pytest.mark.parametrize(
    "prompt", ["The worker crashes.", "ワーカーが止まります", "O worker parou.", "워커가 멈춰요"]
)
def test_reverted_edit_is_not_the_answer_in_any_language(archive, logs, prompt, revert):
    write_session(
        logs, "work", make_prompt(prompt), FAILURE, WRONG_EDIT, FAILURE, revert, RIGHT_EDIT, SUCCESS
    )
    hit = find_hit(archive, logs)
    fix = hit.artifacts[0]
    assert (fix.kind, fix.confirmed) == ("fix", True)
    assert "+heartbeat_seconds = 30" in fix.get_part("edit").text
    assert "+heartbeat_seconds = 30" in hit.extraction and "retry_limit" not in hit.extraction


def test_only_attempt_is_marked_as_reverted(archive, logs):
    revert = make_command("git restore worker.py")
    write_session(logs, "work", make_prompt("The worker crashes."), FAILURE, WRONG_EDIT, revert)
    hit = find_hit(archive, logs)
    assert "later reverted" in hit.extraction and "git restore worker.py" in hit.extraction
    assert not hit.artifacts[0].confirmed


def test_retracted_diagnosis_is_not_quoted(archive, logs):
    write_session(
        logs,
        "work",
        make_prompt(f"The worker fails with {ERROR}"),
        make_reply("The root cause is the firewall. Fix it by opening port 5672 for the zebra channel."),
        make_prompt("Still broken, same error."),
        make_reply("The heartbeat is disabled, so the broker drops it. Set heartbeat_seconds to 30."),
        make_prompt("That fixed it."),
    )
    hit = find_hit(archive, logs)
    assert "heartbeat_seconds" in hit.extraction and "firewall" not in hit.extraction
    assert json.loads(json.dumps([part.seq for part in hit.artifacts[0].parts]))[-1] == 4


@pytest.mark.parametrize(
    "reversal",
    [
        make_edit("/srv/code/shop/.worktrees/a/worker.py", "heartbeat_seconds = 30", "heartbeat_seconds = 0"),
        make_command("git revert --no-edit 1a2b3c4d"),
    ],
)
def test_hit_says_that_a_later_session_undid_it(archive, logs, reversal):
    write_session(logs, "work", *FIX_STEPS, COMMIT)
    write_session(logs, "later", make_prompt("Undo it."), reversal, day="2026-04-01")
    hit = find_hit(archive, logs)
    withdrawal = hit.artifacts[0].get_part("withdrawal")
    assert archive.show(withdrawal.uri).session.session_id == "claude-code:later"
    assert "reverted in a later session" in hit.extraction and withdrawal.uri in hit.extraction
    assert hit.artifacts[0].confirmed is False and hit.extraction.count("archaeology://") <= 3


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (make_edit(PATH, "heartbeat_seconds = 30", "heartbeat_seconds = 0"), {"day": "2026-01-01"}),
        (make_edit(PATH, "heartbeat_seconds = 30", "heartbeat_seconds = 0"), {"project": "other"}),
        (make_edit(PATH, "heartbeat_seconds = 30", "heartbeat_seconds = 45"), {}),
        (make_command("git revert 9f9f9f9"), {}),
        (make_command("git revert 1a2b3c4", "Exit code 1\nerror: could not revert", failed=True), {}),
    ],
)
def test_other_changes_are_not_reversals(archive, logs, step, options):
    write_session(logs, "work", *FIX_STEPS, COMMIT)
    write_session(logs, "other", make_prompt("Change it."), step, **{"day": "2026-04-01", **options})
    assert find_hit(archive, logs).artifacts[0].confirmed


def test_decision_quotes_the_verdict_of_the_person(archive, logs):
    write_session(
        logs,
        "work",
        make_prompt("Should the export use CSV or Parquet?"),
        make_reply("I recommend Parquet for the export, because it keeps the column types."),
        make_prompt("No, let's keep CSV, because finance opens it in a spreadsheet."),
        make_reply("Understood."),
    )
    archive.scan(logs)
    hit = archive.search("export format CSV Parquet")[0]
    assert "keep CSV" in hit.artifacts[0].get_part("verdict").text and "keep CSV" in hit.extraction
