import json

import pytest
from builders import (
    build_claude_lines,
    make_command,
    make_edit,
    make_prompt,
    make_reply,
    make_tool_call,
    write_session,
)

from archaeology import InputError
from archaeology.events.requests import is_follow_up

REQUEST = "Checkout times out under load"
REASON = "The pool is exhausted because each worker holds a connection, so I will raise POOL_SIZE."
ROOT = "/srv/code/shop"


def make_commit(sha, subject, options=""):
    return make_command(f"git commit {options} -m '{subject}'", f"[main {sha}] {subject}\n 1 file changed")


@pytest.fixture
def history(archive, logs):
    write_session(
        logs,
        "a",
        make_prompt("Document the deployment steps"),
        make_edit(f"{ROOT}/README.md", "a", "b"),
        make_commit("1111111", "Document deployment"),
        make_prompt(REQUEST),
        make_reply(REASON),
        make_prompt("yes, go ahead"),
        make_reply("Editing now."),
        make_edit("/home/a/.claude/plans/plan.md", "a", "b"),
        make_tool_call("Edit", {"file_path": "src/failed.py", "new_string": "b"}, "Not found", failed=True),
        make_edit(f"{ROOT}/src/db/pool.py", "POOL_SIZE = 5", "POOL_SIZE = 20"),
        make_reply("Done."),
        make_prompt("commit this"),
        make_commit("abc1234de", "Raise the pool size"),
    )
    names = ("README.md", "cafe", "100%_it's (a).md")
    steps = (make_edit(name, "a", "b") for name in names)
    write_session(logs, "b", make_prompt("Write the first post"), *steps, project="blog", day="2026-03-02")
    archive.scan(logs)
    return archive


def list_session_names(blame):
    return "".join(entry.session_id.removeprefix("claude-code:") for entry in blame)


@pytest.mark.parametrize("target", ["abc1", "ABC1234DE", "abc1234de" + "f" * 31, "pool.py"])
def test_entry_quotes_the_request_reason_and_patch(history, target):
    (entry,) = history.blame(target)
    assert (entry.request, entry.reason, entry.files) == (REQUEST, REASON, ["src/db/pool.py"])
    assert entry.patch == "--- src/db/pool.py\n+++ src/db/pool.py\n@@\n-POOL_SIZE = 5\n+POOL_SIZE = 20"
    assert history.show(entry.request_uri).message.text == REQUEST
    assert history.show(entry.reason_uri).message.text == REASON
    assert history.show(entry.uri).message.tool == ("Edit" if target == "pool.py" else "Bash")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        *(
            (target, "a")
            for target in ("db/pool.py", "./src/db/pool.py", "src", "src/db/", "src\\db\\pool.py")
        ),
        *(
            (target, "a")
            for target in (f"{ROOT}/README.md", f"{ROOT}/.worktrees/x/README.md", "shop/README.md")
        ),
        ("/other/machine/shop/README.md", "a"),
        ("README.md", "ba"),
        ("cafe", "b"),
        ("100%_it's (a).md", "b"),
        *((target, "") for target in ("ool.py", "%.py", "poo_.py", "p.*", "' or 1=1 --", "failed.py", "srv")),
        *((target, "") for target in ("abc1235", "/other/project/README.md", "C:\\x\\README.md")),
    ],
)
def test_target_selects_sessions(history, monkeypatch, tmp_path, target, expected):
    monkeypatch.chdir(tmp_path)
    assert list_session_names(history.blame(target)) == expected


def test_project_and_top_limit_the_entries(history):
    assert list_session_names(history.blame("README.md", project="shop")) == "a"
    assert "Nearest: shop" in history.blame("README.md", project="shopp").notices[0]
    blame = history.blame("README.md", top=1)
    assert list_session_names(blame) == "b"
    assert "Sessions: 2" in blame.notices[0]


@pytest.mark.parametrize("arguments", [{"target": " "}, {"target": "a\0"}, {"target": "a", "top": 0}])
def test_bad_arguments_are_rejected(archive, arguments):
    with pytest.raises(InputError):
        archive.blame(**arguments)


def test_empty_store_has_no_entries(archive):
    assert archive.blame("abc1234").frame["reason"].tolist() == []


def test_relative_path_is_resolved_in_a_local_worktree(history, logs, tmp_path, monkeypatch):
    lines = build_claude_lines("c", make_prompt("Edit the guide"), make_edit("docs/README.md", "a", "b"))
    (logs / "c.jsonl").write_text("".join(lines).replace(ROOT, str(tmp_path / "site")))
    history.scan(logs)
    (git_directory := tmp_path / "site/.git/worktrees/x").mkdir(parents=True)
    (git_directory / "commondir").write_text("../..\n")
    (tmp_path / "site/.git/config").touch()
    (tmp_path / "elsewhere/docs").mkdir(parents=True)
    (tmp_path / "elsewhere/.git").write_text(f"gitdir: {git_directory}\n")
    monkeypatch.chdir(tmp_path / "elsewhere/docs")
    targets = ("README.md", ".", "..", "../README.md")
    assert [list_session_names(history.blame(target)) for target in targets] == ["c", "c", "c", ""]


def test_every_session_is_shown_before_a_second_request_of_one(archive, logs):
    edit = make_edit("a.py", "a", "b")
    write_session(logs, "a", make_prompt("Add caching"), edit)
    write_session(
        logs, "b", make_prompt("Add logs"), edit, edit, make_prompt("Add tests"), edit, day="2026-03-02"
    )
    archive.scan(logs)
    assert [entry.request for entry in archive.blame("a.py", top=2)] == ["Add tests", "Add caching"]
    assert [len(entry.edits) for entry in archive.blame("a.py")] == [1, 2, 1]


def test_amended_and_split_commits_get_their_edits(archive, logs):
    write_session(
        logs,
        "a",
        make_prompt(REQUEST),
        make_edit("a.py", "a", "b"),
        make_commit("1111111", "One"),
        make_edit("b.py", "a", "b"),
        make_commit("2222222", "One", "--amend"),
        make_commit("3333333", "Two", "b.py"),
        make_commit("4444444", "Three", "lock.json"),
    )
    archive.scan(logs)
    assert [archive.blame(digit * 7)[0].files for digit in "1234"] == [
        ["a.py"],
        ["a.py", "b.py"],
        ["b.py"],
        [],
    ]


def test_subagent_edit_has_the_request_of_its_parent(archive, logs):
    delegation = make_tool_call("Task", {"prompt": "Raise the pool size"})
    steps = (
        make_prompt(REQUEST),
        delegation,
        *[make_reply("Waiting.")] * 5,
        make_commit("abc1234", "Raise it"),
    )
    write_session(logs, "a", *steps, make_prompt("Now write the release notes"))
    lines = build_claude_lines(
        "a",
        make_prompt("Raise the pool size"),
        make_reply(REASON),
        make_edit("pool.py", "5", "20"),
        history="x",
    )
    records = ({**json.loads(line), "isSidechain": True, "agentId": "x"} for line in lines)
    (logs / "a/subagents").mkdir(parents=True)
    (logs / "a/subagents/agent-x.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    archive.scan(logs)
    for target, session_id in (("pool.py", "claude-code:a:x"), ("abc1234", "claude-code:a")):
        (entry,) = archive.blame(target)
        assert (entry.session_id, entry.request, entry.reason) == (session_id, REQUEST, REASON)


def test_commit_message_is_the_reason_when_no_reply_explains(archive, logs):
    commit = make_command(f"git commit -m Raise -m '{REASON}'", "[main abc1234] Raise")
    write_session(logs, "a", make_prompt(REQUEST), make_reply("Committing."), commit)
    archive.scan(logs)
    (entry,) = archive.blame("abc1234")
    assert (entry.reason, entry.reason_uri) == (REASON, entry.uri)


@pytest.mark.parametrize(
    "prompt", ["y", "LGTM, commit and push", "/commit", "fix it", "option 2", "はい、お願いします"]
)
def test_approval_is_a_follow_up(prompt):
    assert is_follow_up(prompt)


@pytest.mark.parametrize(
    "prompt", ["fix login", "ok, now add retries", "ログイン画面のエラーを修正してください"]
)
def test_short_task_is_a_request(prompt):
    assert not is_follow_up(prompt)


def test_markdown_keeps_logged_text_inert(archive, logs):
    markup = "<img src=x> ![a](http://b)"
    steps = (
        make_prompt(markup),
        make_reply(markup),
        make_edit("<b>.py", "a", "```"),
        make_commit("abc1234", markup),
    )
    write_session(logs, "a", *steps)
    archive.scan(logs)
    markdown = archive.blame("abc1234")._repr_markdown_()
    assert markdown.count("&lt;img") == 3
    assert not any(text in markdown for text in ("<img", "<b>", "](http"))
    assert "````diff\n" in markdown


def test_command_prints_text_and_json(history, cli):
    assert REASON in cli("blame", "abc1234", "--store", history.path).stdout
    (row,) = json.loads(
        cli("blame", "README.md", "--project", "shop", "--json", "--store", history.path).stdout
    )
    assert (row["session_id"], row["files"]) == ("claude-code:a", ["README.md"])
    assert "No archived session" in cli("blame", "missing.py", "--store", history.path).stdout
    assert json.loads(cli("blame", "missing.py", "--json", "--store", history.path).stdout) == []
