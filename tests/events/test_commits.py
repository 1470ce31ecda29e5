import json
import subprocess

import pytest
from builders import make_command, make_prompt, make_tool_call, write_session

STAT = "\n 1 file changed, 2 insertions(+)\n"
SUMMARY = "[main abc1234] Fix the pool" + STAT
HEREDOC = """"$(cat <<'EOF'
Fix the pool

It's "too" small; git commit -m x

Co-Authored-By: A <a@b.c>
EOF
)\""""
FULL_SHA = "abc1234" + "0" * 33
PRINTED, SILENT = [("abc1234", "Fix the pool")], [(None, "Fix the pool")]
BACKGROUND = "Command running in background with ID: b1x. Output is being written to: /tmp/tasks/b1x.output"


@pytest.fixture
def list_commits(archive, logs):
    def index_steps(*steps, columns="sha, subject"):
        write_session(logs, "a", make_prompt("Fix the pool"), *steps)
        archive.scan(logs)
        rows = archive.sql_rows(f"select {columns} from commits order by seq, commit_number")
        return [tuple(row.values()) for row in rows]

    return index_steps


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        (f"git add . && git commit -m {HEREDOC}", SUMMARY, PRINTED),
        ('git -C "/a b" -c user.name=A commit -am "Fix the pool"', SUMMARY, PRINTED),
        ("git commit -m 'Fix the pool'", SUMMARY.replace("main", "main (root-commit)"), PRINTED),
        ("git commit -m 'the pool'", SUMMARY, PRINTED),
        ("git commit -F message.txt", SUMMARY, PRINTED),
        ("git commit -m 'Rewritten by a hook'", SUMMARY, PRINTED),
        ("git cherry-pick 1234567", SUMMARY, PRINTED),
        ("git revert --no-edit HEAD", SUMMARY, PRINTED),
        ("nix develop -c sh -c 'git commit --amend'", SUMMARY.replace("\n", "\n Date: today\n", 1), PRINTED),
        ("./scripts/release.sh", SUMMARY, PRINTED),
        ("git commit -m 'Fix the pool'", "[test 9999999] Made by a hook's test" + STAT + SUMMARY, PRINTED),
        (
            "git commit -m One a; git commit -qm Two b; git commit -m Three c",
            f"[main 1111111] One{STAT}[main 3333333] Three{STAT}",
            [("1111111", "One"), (None, "Two"), ("3333333", "Three")],
        ),
        (
            'for f in a b; do git commit -m "Add $f" $f; done',
            f"[main 1111111] Add a{STAT}[main 2222222] Add b{STAT}",
            [("1111111", "Add a"), ("2222222", "Add b")],
        ),
        (f"git commit -q -m {HEREDOC}", "", SILENT),
        ("A=1 git commit -qm 'Fix the pool' && git status", "nothing to commit, working tree clean", SILENT),
        ("git add . && \\\n  git commit --quiet \\\n -m 'Fix the pool'", "", SILENT),
        ("# It's done\ngit commit -q -m 'Fix the pool'", "", SILENT),
        ("git commit -q -m 'Don'\\''t wait'", "", [(None, "Don't wait")]),
        ('git commit -q -m "Say \\"hi\\" && go"', "", [(None, 'Say "hi" && go')]),
        ("git commit -m 'Fix the pool' | tail -1", " create mode 100644 a", SILENT),
        (
            "git commit -q -F - <<MSG\nFix the pool\nMSG\ngit log --oneline",
            "abc1234 Fix the pool\n9999999 Old",
            PRINTED,
        ),
        ("git commit -qm 'Fix the pool'; echo \"at: $(git rev-parse --short HEAD)\"", "at: abc1234", PRINTED),
        (
            "git commit -qm 'Fix the pool' && git log -1",
            f"commit {FULL_SHA}\n\n    Fix",
            [(FULL_SHA, "Fix the pool")],
        ),
        (
            "git commit -q --amend --no-edit && git log --oneline -2",
            "abc1234 Fix the pool\n9999999 Old",
            PRINTED,
        ),
        ("git rev-parse HEAD && git commit -qm 'Fix the pool'", FULL_SHA, SILENT),
        ("git commit -qm 'Fix the pool' && git rev-parse origin/main", FULL_SHA, SILENT),
        ("git merge --no-ff topic -m 'Fix the pool'", "Merge made by the 'ort' strategy.", SILENT),
        ("git merge topic", "Updating 1111111..2222222\nFast-forward", []),
        ("git commit -m 'Fix the pool' || true", "nothing to commit, working tree clean", []),
        ("git commit -qm 'Fix the pool'; git log --oneline -1", "lint.....Failed\n9999999 Old", []),
        ("git commit -m 'Fix the pool' 2>&1 | tail -1", "3 issues", []),
        ("rtk git commit -m 'Fix the pool'", "husky - pre-commit script failed (code 1)", []),
        ("git diff --quiet || git commit -m 'Fix the pool'", "", []),
        ("git commit --dry-run -m 'Fix the pool'", "On branch main", []),
        ("git log --grep commit", SUMMARY, []),
        ("cat commit.log", SUMMARY, []),
        ("grep -A1 'git commit' notes.md", SUMMARY, []),
        ("echo 'a; git commit -q -m x'", SUMMARY, []),
        ("cat > a.sh <<'SH'\ncat <<EOF\nx\nEOF\ngit commit -q -m x\nSH", "", []),
    ],
)
def test_commits_of_a_successful_call(list_commits, command, output, expected):
    assert list_commits(make_command(command, output)) == expected


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("git commit -m 'Fix the pool' && git push", SUMMARY + "error: failed to push some refs", PRINTED),
        ("git commit -qm 'Fix the pool' && git push", "error: failed to push some refs", SILENT),
        ("git commit -qm 'Fix the pool'", "lint found 2 problems", []),
        ("git commit -m 'Fix the pool'", "[test 9999999] Made by a hook's test" + STAT + "FAIL", []),
        ("git commit -m 'Fix the pool'", "nothing to commit, working tree clean", []),
    ],
)
def test_commits_of_a_failed_call(list_commits, command, output, expected):
    assert list_commits(make_command(command, f"Exit code 1\n{output}", failed=True)) == expected


def test_refused_and_unanswered_calls_make_no_commit(list_commits):
    refused = make_command("git commit -qm a", "The user doesn't want to proceed with this tool use.", True)
    assert list_commits(refused, make_command("git commit -qm b")[:1]) == []


@pytest.mark.parametrize(
    ("poll", "expected"),
    [
        (make_tool_call("TaskOutput", {"task_id": "b1x"}, f"<output>\n{SUMMARY}</output>"), PRINTED),
        (make_tool_call("Read", {"file_path": "/tmp/tasks/b1x.output"}, SUMMARY), PRINTED),
        (make_command("tail /tmp/tasks/b1x.output", SUMMARY), PRINTED),
        (
            make_prompt("<task-notification>\n<task-id>b1x</task-id>\n(exit code 0)\n</task-notification>"),
            SILENT,
        ),
        (make_tool_call("TaskOutput", {"task_id": "b1x"}, "<exit_code>1</exit_code>"), []),
        (make_tool_call("TaskOutput", {"task_id": "other"}, SUMMARY), []),
    ],
)
def test_background_commit_is_read_from_its_poll(list_commits, poll, expected):
    assert list_commits(make_command("git commit -m 'Fix the pool'", BACKGROUND), poll) == expected


def test_codex_commit_is_read_from_an_earlier_poll(archive, logs):
    running = "Wall time: 1 seconds\nProcess running with session ID 7\nOutput:\n"
    exchanges = [
        ("exec_command", {"cmd": "git commit -m 'Fix the pool' && make"}, running + "lint"),
        ("write_stdin", {"session_id": 7, "chars": ""}, running + SUMMARY),
        ("write_stdin", {"session_id": 7, "chars": ""}, "Process exited with code 2\nOutput:\nmake failed"),
    ]
    payloads = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Commit"}]}]
    for number, (name, arguments, output) in enumerate(exchanges):
        payloads += [
            {
                "type": "function_call",
                "name": name,
                "arguments": json.dumps(arguments),
                "call_id": f"c{number}",
            },
            {"type": "function_call_output", "output": output, "call_id": f"c{number}"},
        ]
    records = [
        {"type": "session_meta", "payload": {"id": "s", "cwd": "/srv/shop", "git": {"branch": "main"}}}
    ]
    records += [{"type": "response_item", "payload": payload} for payload in payloads]
    lines = (json.dumps({"timestamp": "2026-03-01T12:00:00Z", **record}) + "\n" for record in records)
    (logs / "rollout.jsonl").write_text("".join(lines))
    archive.scan(logs)
    assert archive.sql_rows("select sha, branch from commits") == [{"sha": "abc1234", "branch": "main"}]


def test_aider_commit(archive, logs):
    (logs / ".aider.chat.history.md").write_text(
        "# aider chat started at 2026-03-01 12:00:00\n\n#### Fix the pool\n\nDone.\n\n"
        "> Applied edit to a.py  \n> Commit abc1234 fix: Don't use `pool`  \n"
    )
    archive.scan(logs)
    assert archive.sql_rows("select sha, subject from commits") == [
        {"sha": "abc1234", "subject": "fix: Don't use `pool`"}
    ]


def test_body_omits_the_subject_and_trailers(list_commits):
    steps = (
        make_command(f"git commit -m {HEREDOC}", SUMMARY),
        make_command("git commit -q --amend -m A -m Why"),
    )
    assert list_commits(*steps, columns="body, amended") == [
        ('It\'s "too" small; git commit -m x', False),
        ("Why", True),
    ]


def test_commit_gets_the_pull_request_of_its_branch(list_commits):
    url = "https://github.com/acme/shop/pull/"
    rows = list_commits(
        make_command("git commit -m A", "[main 1111111] A"),
        make_command("git checkout -b one && git commit -qm B", "Switched to a new branch 'one'"),
        make_command("git commit -m C", "[two 3333333] C"),
        make_command("gh pr create --fill", f"{url}2"),
        make_command("gh pr create --head one", f"{url}1"),
        make_command("git commit -qm D"),
        make_command("cd /tmp/x && git init -q && git commit -qm E"),
        make_command("git commit -m F", "[detached HEAD 6666666] F"),
        columns="subject, branch, pull_request_url, temporary",
    )
    assert rows == [
        ("A", "main", None, False),
        ("B", "one", f"{url}1", False),
        ("C", "two", f"{url}2", False),
        ("D", "two", f"{url}2", False),
        ("E", None, None, True),
        ("F", None, None, False),
    ]


def test_sha_of_a_quiet_commit_is_inferred_from_later_commands(list_commits):
    rows = list_commits(
        *(make_command(f"git commit -qm {subject}") for subject in "ABC"),
        make_command("git push origin HEAD", "To host:shop\n   0000000..3333333  HEAD -> main"),
        make_command("git log --oneline --skip 2", "1111111 A"),
        columns="sha, inferred_sha",
    )
    assert rows == [(None, "1111111"), (None, None), (None, "3333333")]


def test_rows_equal_the_log_of_a_real_repository(list_commits, tmp_path):
    def run_shell(command):
        process = subprocess.run(
            ["sh", "-c", command],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        return process.stdout, process.returncode != 0

    commands = [
        "git init -qb main . && git config user.name A && git config user.email a@b.c",
        f"touch a && git add a && git commit -m {HEREDOC}",
        "git commit -m 'Nothing is staged'",
        "git checkout -b topic; touch b; git add b; git commit -qm Topic; git log --oneline -1",
        "git checkout main && git commit --allow-empty -m Empty && false",
        "git merge --no-edit topic && git log --oneline -1",
        "git revert --no-edit topic",
    ]
    rows = list_commits(*(make_command(command, *run_shell(command)) for command in commands))
    expected = run_shell("git log --format='%h %s'")[0].splitlines()
    assert len(expected) == 5
    assert sorted(map(" ".join, rows)) == sorted(expected)
