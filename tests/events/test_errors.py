"""The `errors` table, and its agreement with the functions that apply the same definitions to one message."""

from pathlib import Path

import pytest
from builders import make_command, make_edit, make_prompt, make_tool_call, write_session

from archaeology import ArchaeologyIndex
from archaeology.events.error_commands import split_steps
from archaeology.events.error_lines import SCANNED_EDGE_LINES, find_error_line
from archaeology.events.error_outcomes import find_stated_error, has_inferred_failure, is_tool_failure
from archaeology.events.error_signatures import build_signature, find_error_signature
from archaeology.search.passages import PassageType, classify_messages


def make_failure(command, output, exit_code=1):
    return make_command(command, f"Exit code {exit_code}\n{output}", failed=True)


def read_toolchain_cases():
    """Return the name, command, output, expected line, signature and category of each case in the fixture."""
    cases = {}
    for block in Path(__file__).with_name("failed_commands.txt").read_text().split("@@ ")[1:]:
        header, command, signature, *lines = block.replace("␛", "\x1b").splitlines()
        name, category = header.split()
        (marked_line,) = [line for line in lines if line.startswith("»")]
        output = "\n".join(line.removeprefix("»") for line in lines)
        cases[name] = (command, output, marked_line[1:].strip(), signature, category)
    return cases


TOOLCHAIN_CASES = read_toolchain_cases()
NOT_READ = "File has not been read yet. Read it first before writing to it."
EDIT = {"file_path": "/srv/code/shop/a.py", "old_string": "a", "new_string": "b"}
FAILED_EDIT = make_tool_call("Edit", EDIT, f"<tool_use_error>{NOT_READ}</tool_use_error>", failed=True)
# A call, and the category of its row. None if it has no row.
STATUS_CASES = {
    "unread_file": (FAILED_EDIT, "harness"),
    "absent_file": (make_tool_call("Read", {"file_path": "a"}, "File does not exist.", True), "harness"),
    "sibling": (make_command("make", "<tool_use_error>Sibling tool call errored", True), "harness"),
    "refusal": (make_command("rm -r a", "The user doesn't want to proceed with this.", True), "refused"),
    "interruption": (make_command("make", "[Request interrupted by user]", True), "interrupted"),
    "sigint": (make_failure("npm run dev", "listening", 130), "interrupted"),
    "timeout": (make_failure("pytest", "Command timed out after 2m 0s\ncollecting", 143), "timeout"),
    "fetch": (
        make_tool_call("WebFetch", {"url": "https://a.test/"}, "Request failed with status code 404", True),
        "network",
    ),
    "mcp": (make_tool_call("mcp__db__query", {"sql": "x"}, "relation x is gone", True), "other"),
    "grep": (make_failure("cd src && grep -rn TODO .", ""), "no_match"),
    "diff": (make_failure("diff a b", "1c1\n< cannot open\n---\n> opened"), "no_match"),
    "filtered_build": (make_failure("tsc 2>&1 | grep 'error|warn'", ""), "no_match"),
    "grep_error": (make_failure("grep a b.txt", "grep: b.txt: No such file or directory", 2), "not_found"),
    "silent": (make_failure("pytest -q > log", ""), "test"),
    "piped_failure": (make_command("pytest | tail -1", "=== 2 failed, 3 passed in 1.2s ==="), "test"),
    "piped_traceback": (make_command("python a.py 2>&1 | tail -1", "KeyError: 'a'"), "other"),
    "piped_pass": (make_command("pytest | tail", "Error: expected noise\n0 failed, 3 passed"), None),
    "printed_log": (make_command("cat ci.log | tail", "KeyError: 'a'\n1 failed"), None),
    "package_named_test": (make_failure("npm install -D test", "npm error bad tarball"), "dependency"),
    "shell_hook": (make_command("make | tail", "zsh:1: command not found: dump_zsh_state"), None),
    "noisy_hook": (make_command("git commit 2>&1 | cat", "fatal: no stash\n[main 1a2b3c4] Add"), None),
    "commit_subject": (make_command("git commit -m x | cat", "[main 1a2b3c4] Fix 3 errors, 2 failed"), None),
}
PASSED = "5 passed in 0.1s"
# The failed command, a later command with its output, and whether that resolves the failure.
RERUN_CASES = [
    ("pytest tests/a.py", "pytest tests/a.py", PASSED, True),
    ("cd api && pytest tests/a.py -x 2>&1 | tail -5", "uv run pytest -q", PASSED, True),
    ("pytest tests/a.py::test_b", "python -m pytest tests/", PASSED, True),
    ("pytest -k login", "pytest", PASSED, True),
    ("cd api && pytest", "cd web && pytest", PASSED, False),
    ("cd /srv/shop && pytest", "cd /srv/shop/web && pytest", PASSED, False),
    ("cd /srv/shop/api && pytest", "cd /srv/shop; pytest", PASSED, True),
    ("cd ../api && pytest", 'cd "/srv/shop/api/" && pytest', PASSED, True),
    ("cd api && pytest", 'cd "$API_DIRECTORY" && pytest', PASSED, True),
    ("pytest", "pytest -k login", PASSED, False),
    ("pytest", "pytest tests/a.py", PASSED, False),
    ("pytest a.py b.py", "pytest a.py", PASSED, False),
    ("pytest tests_slow/a.py", "pytest tests", PASSED, False),
    ("pytest", "pytest --collect-only", "5 tests collected", False),
    ("pytest", "pytest | tail -1", "1 failed, 4 passed in 0.1s", False),
    ("pytest", "pytest | head -1", "collected 5 items", False),
    ("pytest", "pytest", "Command running in background with ID: b1", False),
    ("pytest", "ruff check", "All checks passed!", False),
    ("pytest", "echo pytest", "pytest", False),
    ("ruff check && pytest", "pytest", PASSED, False),
    ("npm run test", "npm test 2>&1 | tail", PASSED, True),
    ("npm run test:e2e", "npm test", PASSED, False),
    ("go test ./pkg/a -run TestB -v", "go test ./...", "ok  \tx/pkg/a\t0.1s", True),
    ("go test ./pkg/a", "go test ./pkg", "ok  \tx/pkg\t0.1s", False),
    ("go test ./...", "go test", "ok  \tx\t0.1s", False),
    ("cargo test --workspace", "cargo test", PASSED, False),
    ("cargo build", "cargo build 2>&1 | tail", "Finished `dev` profile", True),
    ("make", 'make > log; echo "exit=$?"', "exit=2", False),
    ("npm test", "npm test | tail", "Passed: 67\nFailed: 7", False),
    ("npm run lint", "npm run lint | tail", "Summary: 2 error(s)", False),
    ("npm run lint", "npm run lint | wc -l", "221", False),
    ("git commit -m One", "git commit --no-verify -m One", "[main 1a2b3c4] One", False),
    ("uv tool install build twine", "uv tool install build", "", False),
    ("make install", "make", "", False),
    ("./deploy.sh", "./deploy.sh 2>&1 | tail", "cannot reach the host", False),
    ("git add a && git commit -m 'One; two'", "git commit -m Three", "[main 1a2b3c4] Three", True),
    ("python - <<'EOF'\nprint(a)\nEOF", "python - <<'EOF'\nprint(1)\nEOF", "1", False),
    ("echo a | ./parse", "echo b | ./parse", "", False),
    ("ls out", "ls out 2>&1 | head", "ls: out: No such file or directory", False),
]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    sessions = {name: [make_failure(*case[:2])] for name, case in TOOLCHAIN_CASES.items()}
    sessions |= {name: [call] for name, (call, _) in STATUS_CASES.items()}
    for number, (command, rerun, output, _) in enumerate(RERUN_CASES):
        failure = make_failure(command, "cannot reach the host")
        sessions[f"rerun{number}"] = [failure, make_command(rerun, output)]
    sessions["passed_before"] = [make_command("pytest", PASSED), make_failure("pytest", "1 failed")]
    sessions["edit_retried"] = [
        FAILED_EDIT,
        make_edit("b.py", "a", "b"),
        make_edit(EDIT["file_path"], "a", "b"),
    ]
    sessions["separate_reruns"] = [
        make_failure("pytest && ruff check", "E   assert 1 == 2"),
        make_command("pytest", PASSED),
        make_command("ruff check", "All checks passed!"),
    ]
    for name, steps in sessions.items():
        write_session(directory, name, make_prompt(f"Work on {name}."), *steps)
    index = ArchaeologyIndex(tmp_path_factory.mktemp("store"))
    index.scan(directory)
    return index


def get_first_row(index, name):
    statement = f"from errors where session_id = 'claude-code:{name}' order by seq"
    return next(iter(index.sql_rows(statement)), None)


def get_first_result(index, name):
    snapshot = index.store.get_snapshot()
    (session,) = snapshot.iter_sessions([snapshot.get_session(f"claude-code:{name}")])
    return session.messages[2]


def get_seq(index, uri):
    return index.sql_rows(f"select seq from messages where uri = '{uri}'")[0]["seq"]


@pytest.mark.parametrize("name", TOOLCHAIN_CASES)
def test_a_failed_command_has_its_line_signature_and_category(index, name):
    command, _, line, signature, category = TOOLCHAIN_CASES[name]
    row = get_first_row(index, name)
    assert (row["message"], row["signature"], row["category"]) == (line, signature, category)
    assert (row["command"], row["is_failure"], get_seq(index, row["uri"])) == (command, True, 2)
    assert find_stated_error(get_first_result(index, name)).text == line
    assert build_signature(line) == signature


@pytest.mark.parametrize("name", STATUS_CASES)
def test_real_failures_are_separate_from_other_errors(index, name):
    category, row, result = STATUS_CASES[name][1], get_first_row(index, name), get_first_result(index, name)
    assert (row and row["category"]) == category
    if row:
        assert row["is_failure"] == (category not in ("harness", "refused", "interrupted", "no_match"))
        assert row["inferred"] == (not result.is_error)
        assert row["is_failure"] or not (is_tool_failure(result) and find_stated_error(result))
        assert not row["is_failure"] or is_tool_failure(result) or has_inferred_failure(result)


def test_a_signature_is_never_a_bare_status(index):
    signatures = [get_first_row(index, name)["signature"] for name in ("silent", "piped_failure", "timeout")]
    assert signatures == [None, None, "pytest: Command timed out after N"]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Results written to out/scan.json", None),
        ("Error: bad input | `x`", "Error: bad input | `x`"),
        ("summary: (done in 0.99 seconds)", None),
        ("❌ MENU (invalid)\n  ✓ rejects an empty menu\n❌ Some tests failed", "❌ Some tests failed"),
        ("error  - run ESLint\n  2:1  error  'a' is never used\n", "2:1  error  'a' is never used"),
        ("Error: no space left, 3 files saved to /tmp", "Error: no space left, 3 files saved to /tmp"),
    ],
)
def test_a_title_or_a_success_notice_is_not_the_error_line(output, expected):
    line = find_error_line(output)
    assert (line and line.text) == expected


def test_a_harness_error_has_its_notice_and_no_command(index):
    row = get_first_row(index, "unread_file")
    assert (row["message"], row["command"], row["tool"]) == (NOT_READ, None, "Edit")


@pytest.mark.parametrize("number", range(len(RERUN_CASES)), ids=[" → ".join(c[:2]) for c in RERUN_CASES])
def test_only_a_passing_rerun_of_equal_or_wider_scope_resolves_a_failure(index, number):
    row, expected = get_first_row(index, f"rerun{number}"), RERUN_CASES[number][-1]
    assert row["resolved"] == expected
    assert (row["resolution_uri"] and get_seq(index, row["resolution_uri"])) == (4 if expected else None)


def test_an_earlier_pass_or_another_session_resolves_nothing(index):
    assert get_first_row(index, "passed_before")["resolved"] is False


def test_a_failed_edit_is_resolved_by_an_edit_of_the_same_file(index):
    assert get_seq(index, get_first_row(index, "edit_retried")["resolution_uri"]) == 6


def test_checks_that_pass_separately_cite_the_one_that_failed(index):
    assert get_seq(index, get_first_row(index, "separate_reruns")["resolution_uri"]) == 4


def test_ranking_treats_only_errors_of_the_tool_as_failures(index):
    results = [get_first_result(index, name) for name in ("pytest", "unread_file", "refusal")]
    assert [kind == PassageType.FAILURE for kind in classify_messages(results, set())] == [True, False, False]


def test_an_empty_archive_has_the_columns():
    assert {"message", "signature", "resolution_uri"} <= set(ArchaeologyIndex().sql("from errors").columns)


@pytest.mark.parametrize(
    "line", ["Exit code 1", "Error: exit status 2", "Traceback (most recent call last):"]
)
def test_a_status_line_is_not_an_error_line(line):
    assert find_error_line(line) is None


def test_only_the_edges_of_a_long_output_are_scored():
    padding = "building\n" * SCANNED_EDGE_LINES
    assert find_error_line(f"{padding}KeyError: middle\n{padding}") is None
    assert find_error_line(f"KeyError: first\n{padding * 3}") == (0, "KeyError: first")
    assert find_error_line(f"{padding * 3}  KeyError: last") == (len(padding) * 3, "KeyError: last")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("2026-03-01T12:00:01Z ERROR job 9f8e7d6c5b failed in 3.2s", "ERROR job <id> failed in N"),
        ("bash: line 3: rg: command not found", "command not found: rg"),
        ("zsh:1: command not found: rg", "command not found: rg"),
        ("ls: cannot access 'out': No such file or directory", "ls: <path>: No such file or directory"),
        ("Error: Cannot find module '@shop/core'", "Error: Cannot find module '@shop/core'"),
        ("Error: Cannot find module '../core'", "Error: Cannot find module '<path>'"),
        (r"Error: cannot read C:\Users\a\b.txt", "Error: cannot read <path>"),
        *(
            (f"{prefix}KeyError: 'id'", "KeyError: 'id'")
            for prefix in (
                "#8 0.532 ",
                "#12 103.2 ",
                "#8 ",
                "1.204 ",
                "web-1  | ",
                "ci\tTest\t2026-03-01T12:00:00.1Z ",
            )
        ),
        ("^[[91mBroken pipe^[[0m", "Broken pipe"),
        ("HTTP 404 from https://a.test/items/7", "HTTP 404 from <url>"),
    ],
)
def test_a_signature_keeps_only_what_identifies_the_error(line, expected):
    assert build_signature(line) == expected


def test_an_error_quoted_in_prose_has_the_signature_of_its_line():
    assert find_error_signature(None, "It prints OSError: port 80 is in use") == "OSError: port N is in use"
    assert find_error_signature("There is no error here.") is None


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cd a && CI=1 timeout 60 npm test 2>&1 | tail -5; echo done", ["npm test"]),
        ("# don't fail\ngit commit -m 'a; b | c' || make \\\n all", ["git commit -m 'a; b | c'", "make all"]),
        ("cat > a <<'EOF'\nit's; rm b\nEOF\n(cd c; make)", ["cat <<'EOF' it's; rm b EOF", "make"]),
        ("echo 'a | b'; ls 'unclosed", ["ls 'unclosed"]),
    ],
)
def test_a_script_is_split_outside_quotes_comments_and_here_documents(script, expected):
    assert split_steps(script) == expected


@pytest.mark.parametrize(("name", "expected_count"), [("dump_zsh_state", 0), ("jest", 1)])
def test_the_shell_hook_of_cursor_is_not_a_failure(archive, logs, name, expected_count):
    logs.mkdir(exist_ok=True)
    (logs / "a.md").write_text(
        "<!-- Generated by SpecStory -->\n\n_**User**_\n\nTest\n\n---\n\n_**Assistant**_\n\n"
        f"```bash\nnpm test\n```\n\n```\nzsh:1: command not found: {name}\n```\n"
    )
    archive.scan(logs)
    assert (len(archive.tool_calls), len(archive.errors)) == (1, expected_count)
