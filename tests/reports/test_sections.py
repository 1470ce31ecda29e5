"""Which events a report counts, and the request that each belongs to."""

import json
from datetime import date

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

EXPORT_REQUEST = "Add a CSV export to the orders page."
SEARCH_REQUEST = "Now make the search box ignore letter case."
MISSING_MODULE = "Exit code 1\nModuleNotFoundError: No module named 'shop.proto'"
PULL_REQUEST_URL = "https://git.example.com/team/shop/pull/7"
DONE = make_reply("Done.")


def make_change(file):
    return make_edit(f"/srv/code/shop/{file}", "old", "new")


def make_commit(subject, sha="abc1234"):
    return make_command(
        f'git commit -m "{subject}"', f"[main {sha}] {subject}\n 1 file changed, 1 insertion(+)"
    )


def write_records(path, lines, update_record):
    """Write the log `lines` to `path`, after calling `update_record(index, record)` on each."""
    records = list(map(json.loads, lines))
    for index, record in enumerate(records):
        update_record(index, record)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def get_subjects_by_request(report):
    return {
        row.request: [commit["subject"] for commit in row.commits] for row in report.requests.itertuples()
    }


@pytest.fixture
def create_report(archive, logs):
    """A function that archives a session of `steps` with the other logs, and reports on them all."""

    def scan_and_report(*steps):
        write_session(logs, "main", *steps)
        archive.scan(logs)
        return archive.report()

    return scan_and_report


def test_a_commit_and_its_pull_request_belong_to_the_request_that_led_to_the_edits(create_report, archive):
    report = create_report(
        *(make_prompt(EXPORT_REQUEST), make_change("export.py"), DONE),
        make_prompt("Looks good to me, so commit it and open a pull request."),
        make_commit("Export orders"),
        make_command('gh pr create --title "CSV export" --body text', PULL_REQUEST_URL),
        *(DONE, make_prompt(SEARCH_REQUEST), make_change("search.py"), make_commit("Fold case", "def5678")),
    )
    assert get_subjects_by_request(report) == {
        EXPORT_REQUEST: ["Export orders"],
        SEARCH_REQUEST: ["Fold case"],
    }
    request = report.requests.iloc[0]
    assert [(item["url"], item["title"]) for item in request.pull_requests] == [
        (PULL_REQUEST_URL, "CSV export")
    ]
    assert archive.show(request.uri).message.text == EXPORT_REQUEST
    assert (report.totals.requests, report.totals.commits, report.totals.pull_requests) == (2, 2, 1)


def test_a_later_request_in_the_same_commit_is_a_follow_up(create_report):
    report = create_report(
        *(make_prompt(EXPORT_REQUEST), make_change("export.py"), DONE),
        *(
            make_prompt(SEARCH_REQUEST),
            make_change("search.py"),
            make_change("query.py"),
            make_commit("Both"),
        ),
    )
    assert get_subjects_by_request(report) == {EXPORT_REQUEST: ["Both"]}
    assert [item["request"] for item in report.requests.follow_ups[0]] == [SEARCH_REQUEST]
    assert report.requests.edited_files[0] == 3
    assert f"Follow-up: {SEARCH_REQUEST}" in report.markdown


@pytest.mark.parametrize(
    ("previous_step", "prompt", "is_request"),
    [
        (DONE, "Add a page footer", True),
        (DONE, "yes, apply the changes", False),
        (DONE, "B", False),
        (make_reply("Which of them?"), "the left column widths", False),
        (
            make_tool_call("AskUserQuestion", {}, "Answered."),
            "Semicolons as the separator (recommended)",
            False,
        ),
        (
            make_command("rm x", "Permission to use Bash was denied.", True),
            "Move it to the archive directory.",
            False,
        ),
        (DONE, "No, that's wrong. I told you to keep the header row.", False),
    ],
)
def test_answers_approvals_and_corrections_are_not_requests(create_report, previous_step, prompt, is_request):
    report = create_report(
        *(make_prompt(EXPORT_REQUEST), make_change("export.py"), previous_step),
        *(make_prompt(prompt), make_change("page.py"), DONE),
        *(make_prompt("Thanks, that is everything that I needed today."), DONE),
    )
    assert set(report.requests.request) == {EXPORT_REQUEST, *([prompt] if is_request else [])}


def test_an_amended_commit_counts_once_and_a_temporary_one_does_not_count(create_report):
    report = create_report(
        *(make_prompt(EXPORT_REQUEST), make_change("export.py"), make_commit("Exprot"), DONE),
        make_prompt("There is a typo in the subject line, so reword it."),
        make_command('git commit --amend -m "Export"', "[main def5678] Export\n 1 file changed"),
        make_command(
            "cd /tmp/sandbox && git init && git commit -m init",
            "[main (root-commit) 1234abc] init\n 1 file changed",
        ),
    )
    assert get_subjects_by_request(report) == {EXPORT_REQUEST: ["Export"]}
    assert list(report.commits.sha) == ["def5678"]


def test_an_approved_plan_is_a_request(create_report):
    plan = make_prompt("Implement the following plan:\n\n# CSV export\n\n## Steps\n\n1. Add the view.")
    report = create_report(plan, make_change("export.py"), make_commit("Export orders"))
    assert get_subjects_by_request(report) == {"Approved plan: CSV export": ["Export orders"]}


def test_the_work_of_a_subagent_counts_for_the_request_of_its_parent(create_report, logs):
    steps = (
        make_prompt("Write the export module and commit it."),
        make_change("a.py"),
        make_commit("Export"),
    )
    write_records(
        logs / "main/subagents/agent-a1.jsonl",
        build_claude_lines("main", *steps, history="agent"),
        lambda index, record: record.update(
            isSidechain=True, agentId="a1", timestamp=f"2026-03-01T12:00:01.{index}Z"
        ),
    )
    report = create_report(
        *(make_prompt(EXPORT_REQUEST), make_tool_call("Task", {"prompt": "Write it."}, "Written."), DONE),
        *(make_prompt(SEARCH_REQUEST), make_change("search.py")),
    )
    assert get_subjects_by_request(report) == {EXPORT_REQUEST: ["Export"], SEARCH_REQUEST: []}
    assert (report.totals.sessions, report.totals.files, report.totals.model_calls) == (1, 2, 5)


def test_an_automated_session_has_work_and_cost_but_no_request(create_report, archive):
    report = create_report(make_prompt("Warmup"), make_change("a.py"), make_commit("Nightly update"))
    assert archive.sessions.automated.all()
    assert (report.totals.requests, report.totals.commits, report.totals.model_calls) == (0, 1, 2)
    assert "Nightly update" in report.markdown.partition("Without a recorded request")[2]


def test_the_history_that_a_fork_copied_counts_once(create_report, logs):
    history = (make_prompt(EXPORT_REQUEST), make_change("export.py"), make_commit("Export orders"), DONE)
    write_session(
        logs, "second", *history, make_prompt(SEARCH_REQUEST), make_change("search.py"), history="main"
    )
    report = create_report(*history)
    assert sorted(report.requests.request) == [EXPORT_REQUEST, SEARCH_REQUEST]
    assert (report.totals.commits, report.files.edits.sum(), report.totals.model_calls) == (1, 2, 4)


@pytest.mark.parametrize(
    ("zone", "day", "expected_files", "expected_commits"),
    [
        ("UTC", "2026-03-01", ["export.py"], []),
        ("UTC", "2026-03-02", ["search.py"], ["Export orders"]),
        ("Asia/Kathmandu", "2026-03-01", [], []),
        ("Asia/Kathmandu", "2026-03-02", ["export.py", "search.py"], ["Export orders"]),
        ("America/New_York", "2026-03-01", ["export.py", "search.py"], ["Export orders"]),
    ],
)
def test_a_session_is_split_at_local_midnight(
    archive, logs, set_time_zone, zone, day, expected_files, expected_commits
):
    steps = (
        make_prompt(EXPORT_REQUEST),
        make_change("export.py"),
        make_change("search.py"),
        make_commit("Export orders"),
    )
    write_records(
        logs / "main.jsonl",
        build_claude_lines("main", *steps),
        lambda index, record: record.update(
            timestamp="2026-03-01T23:59:59.999Z" if index < 3 else "2026-03-02T00:00:00Z"
        ),
    )
    archive.scan(logs)
    set_time_zone(zone)
    report = archive.report(after=day, before=day)
    assert list(report.files.file) == expected_files
    assert get_subjects_by_request(report) == ({EXPORT_REQUEST: expected_commits} if expected_files else {})
    assert report.totals.model_calls == len(expected_files) + len(expected_commits)
    assert list(report.days.day) == ([date.fromisoformat(day)] if expected_files else [])


def test_only_applied_edits_count(create_report):
    arguments = {"file_path": "/srv/code/shop/a.py", "old_string": "old", "new_string": "new"}
    failed_edit = make_tool_call("Edit", arguments, "<tool_use_error>File has not been read yet.", True)
    report = create_report(
        make_prompt("Edit."), failed_edit, failed_edit, *map(make_change, ["a.py", "b.py", "b.py"])
    )
    assert report.files[["file", "edits", "lines_added"]].values.tolist() == [["b.py", 2, 2], ["a.py", 1, 1]]
    assert (report.totals.failures, len(report.errors)) == (0, 0)


def test_a_recurring_error_cites_the_steps_between_its_failure_and_the_passing_run(
    create_report, archive, logs
):
    failure = make_command("pytest", MISSING_MODULE, True)
    write_session(logs, "earlier", make_prompt("Run the tests."), failure, day="2026-02-01")
    report = create_report(
        *(make_prompt("Fix the tests."), make_change("before.py"), failure),
        *(make_command("ls proto", "shop.proto"), make_change("Makefile"), make_command("make proto")),
        *(make_command("pytest", "3 passed"), make_change("after.py")),
        make_command("ruby once.rb", "Exit code 1\nNameError: uninitialized constant Once", True),
    )
    (error,) = report.errors.itertuples()
    assert (error.failures, error.sessions, error.resolved, error.earlier_failures) == (2, 2, 1, 0)
    assert [(step["action"], step["target"]) for step in error.steps] == [
        ("edit", "Makefile"),
        ("run", "make proto"),
    ]
    assert archive.show(error.steps[1]["uri"]).message.target == "make proto"
    assert archive.show(error.resolution_uri).message.text == "3 passed"
    assert archive.report(after="2026-03-01").errors[["failures", "earlier_failures"]].values.tolist() == [
        [1, 1]
    ]
    assert archive.report(before="2026-02-28").errors.empty


def test_a_failed_inspection_is_listed_after_other_errors(create_report):
    inspection = make_command(
        "ls dist", "Exit code 2\nls: cannot access 'dist': No such file or directory", True
    )
    report = create_report(
        make_prompt("Build."), *[inspection] * 3, *[make_command("pytest", MISSING_MODULE, True)] * 2
    )
    assert list(report.errors.command) == ["pytest", "ls dist"]


def test_calls_to_an_unknown_model_are_named_and_never_cost_zero(create_report):
    report = create_report(make_prompt(EXPORT_REQUEST), make_change("a.py"), DONE)
    assert (report.totals.cost_usd, report.totals.unpriced_calls) == (None, 2)
    assert report.costs.cost_usd.isna().all()
    assert "`model-x` (2)" in report.markdown
    assert "$0" not in report.markdown + report.html


def test_the_demo_totals_equal_those_of_the_work_tables(demo):
    report, usage = demo.report(), demo.usage
    assert report.totals.cost_usd == pytest.approx(usage.cost_usd.sum(), abs=1e-5)
    assert report.costs.cost_usd.sum() == pytest.approx(report.days.cost_usd.sum(), abs=1e-4)
    assert report.costs.calls.sum() == len(usage)
    assert report.files.edits.sum() == demo.edits.applied.sum()
    assert report.projects.failures.sum() == report.totals.failures == demo.errors.is_failure.sum()
    assert len(report.corrections) == len(demo.user_corrections)
    assert sum(map(len, report.requests.commits)) == len(demo.commits) == 9
    assert list(report.costs.query("unpriced_calls > 0").model) == ["fleetwatch-local-14b"]


def test_the_project_filter_limits_every_section(demo):
    report = demo.report(project="/srv/code/Ledgerly", after="2026-09-14", before="2026-09-25")
    for frame in (report.requests, report.commits, report.pull_requests, report.files, report.costs):
        assert set(frame.project) == {"ledgerly"}
    assert list(report.errors.projects) == [["ledgerly"]]
    assert (report.totals.sessions, report.totals.commits, report.totals.pull_requests) == (3, 3, 2)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"project": ["storefront", "ledgerli"]}, "No project is named 'ledgerli'. Nearest: ledgerly"),
        ({"after": "2026-03-02", "before": "2026-03-01"}, "Swap the two dates"),
        ({"top": 0}, "top must be at least 1"),
    ],
)
def test_invalid_arguments_raise_a_descriptive_error(demo_archive, arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        demo_archive.report(**arguments)
