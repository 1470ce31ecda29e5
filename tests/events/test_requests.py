"""The request behind a commit, on which `blame` and `report` must agree."""

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session

REQUEST = make_prompt("Add a CSV export to the orders page.")
DONE = make_reply("Done.")
READ = make_command("cat export.py", "pass")
SMALL_EDIT, LARGE_EDIT = make_edit("a.py", "a", "b"), make_edit("b.py", "a", "b\n" * 30)
QUESTION = make_prompt("Should we revert the previous workaround?")
SHORT_REQUEST = make_prompt("Orders need an export")
PLAN_EDIT = make_edit("/home/a/.claude/plans/plan.md", "a", "b\n" * 30)
FIRST_COMMIT = make_command("git commit -m First", "[main 1111111] First\n 1 file changed")
# The steps before the commit "Export orders as CSV", and the prompt that it belongs to.
CASES = {
    "queued remark": (
        [REQUEST, READ, make_prompt("do we not have uv run in permissions?"), LARGE_EDIT],
        REQUEST,
    ),
    "resumption": (
        [REQUEST, DONE, make_prompt("I switched to the larger model. continue"), LARGE_EDIT],
        REQUEST,
    ),
    "queued task": ([QUESTION, READ, REQUEST, LARGE_EDIT], REQUEST),
    "earlier small request": ([QUESTION, SMALL_EDIT, DONE, REQUEST, LARGE_EDIT], REQUEST),
    "later larger request": ([REQUEST, SMALL_EDIT, DONE, QUESTION, LARGE_EDIT], REQUEST),
    "plan file": ([QUESTION, PLAN_EDIT, DONE, SHORT_REQUEST, SMALL_EDIT], SHORT_REQUEST),
    "short request and approval": (
        [QUESTION, DONE, SHORT_REQUEST, DONE, make_prompt("yes"), SMALL_EDIT],
        SHORT_REQUEST,
    ),
    "change by a command": ([QUESTION, SMALL_EDIT, FIRST_COMMIT, DONE, REQUEST, READ], REQUEST),
}


@pytest.mark.parametrize("name", CASES)
def test_blame_and_report_cite_the_request_of_a_commit(archive, logs, name):
    steps, ((_, expected),) = CASES[name]
    commit = make_command("git commit -F message", "[main abc1234] Export orders as CSV\n 1 file changed")
    write_session(logs, "a", *steps, commit)
    archive.scan(logs)
    (entry,) = archive.blame("abc1234")
    assert entry.request == expected
    assert archive.report().commits.set_index("sha").request_uri["abc1234"] == entry.request_uri


def test_a_later_prompt_is_not_the_request(archive, logs):
    write_session(logs, "a", SMALL_EDIT, FIRST_COMMIT, DONE, REQUEST, READ)
    archive.scan(logs)
    assert archive.blame("1111111")[0].request is None


def test_forget_erases_the_cached_prompts(archive, logs):
    write_session(logs, "a", REQUEST, SMALL_EDIT)
    archive.scan(logs)
    assert archive.blame("a.py")[0].request == REQUEST[0][1]
    (path,) = archive.store.derived_directory.rglob("prompts.parquet")
    archive.forget(sessions="claude-code:a")
    assert not path.exists()
