import re

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session
from markdown_it import MarkdownIt

from archaeology.artifacts.rendering import GAP_MARKER
from archaeology.errors import InputError

JOB_QUEUE_QUERY = "why did we choose Postgres over Redis for the job queue"
POSTMORTEM_SECTIONS = [
    *("Summary", "Timeline", "Symptoms", "Dead ends", "Root cause", "Fix", "Verification", "Recurrences"),
    *("Open questions", "Sessions"),
]


def split_sections(draft):
    parts = re.split(r"^###? (.+)\n", draft.markdown, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def write_incident(logs, name, *later_steps, extra_text="", **session_fields):
    write_session(
        logs,
        name,
        make_prompt(f"The thumbnail worker crashes with ImageDecodeError. {extra_text}"),
        make_reply("The root cause is that the thumbnail worker opens truncated uploads."),
        make_edit("worker.py", "image = open(upload)", "image = open(upload.wait_until_complete())"),
        make_reply("Fixed the thumbnail worker crash by waiting for the upload to finish."),
        *later_steps,
        **session_fields,
    )


def test_postmortem_quotes_all_incident_sessions_and_excludes_distractor(demo_archive):
    draft = demo_archive.postmortem("kafka rebalance")
    sections = split_sections(draft)
    assert list(sections) == POSTMORTEM_SECTIONS
    assert "two shipping labels" in sections["Symptoms"]
    assert "session_timeout_ms" in sections["Dead ends"]
    assert "one batch takes longer" in sections["Root cause"]
    assert "max_poll_records" in sections["Fix"]
    assert "twelve hours" in sections["Verification"]
    assert "returns consumer" in sections["Recurrences"]
    assert "Still to do" in sections["Open questions"]
    assert "sidekiq" not in draft.markdown.lower()
    assert len(draft.sessions) == draft.timeline["session_id"].nunique() == 4
    assert draft.timeline["time"].is_monotonic_increasing


@pytest.mark.parametrize("query", [JOB_QUEUE_QUERY, "moving the job queue to Redis"])
def test_an_adr_records_the_decision_and_its_reversal(demo_archive, query):
    draft = demo_archive.adr(query)
    sections = split_sections(draft)
    expected = {
        "Context and Problem Statement": "invoice PDFs",
        "Considered Options": "SQS",
        "Decision Outcome": "Postgres",
        "Rationale": "transactional",
        "Consequences": "autovacuum",
        "Later Reversals": "Redis Streams",
    }
    for section, fragment in expected.items():
        assert fragment in sections[section]
    assert "superseded on 2026-10-0" in draft.markdown
    assert "only a cache" not in draft.markdown


def test_every_quotation_is_in_the_message_that_it_cites(demo_archive):
    markdown = (
        demo_archive.postmortem("kafka rebalance").markdown + demo_archive.adr(JOB_QUEUE_QUERY).markdown
    )
    quotations = re.findall(r"((?:^>.*\n)+)\n— .*<(.+)>", markdown, re.MULTILINE)
    assert len(quotations) > 12
    for quoted, uri in quotations:
        for excerpt in re.sub(r"(?m)^> ?", "", quoted).split(GAP_MARKER):
            assert excerpt.strip() in demo_archive.show(uri).message.text


def test_the_same_failure_in_other_projects_is_a_recurrence(demo_archive):
    assert (
        "recurred in 3 later sessions" in demo_archive.postmortem("pg_config executable not found").markdown
    )


def test_filters_restrict_quoted_sessions(demo_archive):
    assert (
        "None found"
        in split_sections(demo_archive.postmortem("kafka rebalance", before="2026-06-01"))["Recurrences"]
    )
    assert "Status: proposed" in (markdown := demo_archive.adr(JOB_QUEUE_QUERY, before="2026-06-01").markdown)
    assert "superseded" not in markdown


def test_without_confident_evidence_nothing_is_drafted(demo_archive, archive, tmp_path):
    for draft in (demo_archive.postmortem("zeppelin mooring mast"), archive.adr("job queue")):
        assert (bool(draft), draft.markdown, draft.sessions, len(draft.timeline)) == (False, "", [], 0)
        assert "No confident evidence" in str(draft)
        with pytest.raises(InputError, match="nothing to save"):
            draft.save(tmp_path / "never.md")


def test_adr_is_empty_when_match_has_no_decision(archive, logs):
    write_session(
        logs, "chat", make_prompt("Where do grey herons sleep?"), make_reply("Grey herons sleep in trees.")
    )
    archive.scan(logs)
    assert "do not record a decision" in archive.adr("grey herons sleep").reason


def test_missing_confirmation_and_rationale_are_reported(archive, logs):
    write_incident(logs, "bug")
    write_session(
        logs, "pick", make_prompt("Which linter?"), make_reply("We decided to use Ruff as the linter.")
    )
    archive.scan(logs)
    assert (
        "applied but not confirmed" in split_sections(archive.postmortem("thumbnail worker crash"))["Summary"]
    )
    assert "rationale not recorded" in split_sections(archive.adr("Ruff linter"))["Rationale"]


def test_withdrawn_fix_is_not_reported_as_confirmed(archive, logs):
    write_incident(logs, "bug", make_prompt("Still broken, the thumbnail worker crashes as before."))
    archive.scan(logs)
    draft = archive.postmortem("thumbnail worker crash")
    assert "Still broken" in draft.markdown
    assert "fixed and confirmed" not in draft.markdown


def test_unrelated_topic_in_same_session_is_excluded(archive, logs):
    other = (
        make_prompt("Unrelated: invoices show the wrong currency symbol."),
        make_command("pytest tests/test_money.py", "AssertionError: expected euro\n1 failed", failed=True),
        make_edit("money.py", "symbol = '$'", "symbol = locale.symbol"),
        make_command("pytest tests/test_money.py", "1 passed"),
        make_reply("Fixed the currency symbol by reading the locale. Follow-up: translate receipts."),
    )
    write_incident(logs, "bug", make_prompt("That fixed it, thanks."), *other)
    archive.scan(logs)
    markdown = archive.postmortem("thumbnail worker crash").markdown
    assert "truncated uploads" in markdown
    assert not re.search("currency|receipts|euro", markdown)


def test_named_sessions_need_no_query_and_are_the_only_ones_used(archive, logs):
    write_incident(logs, "first")
    write_incident(logs, "second", day="2026-04-01")
    archive.scan(logs)
    assert archive.postmortem(sessions=["claude-code:second"]).sessions == ["claude-code:second"]
    assert archive.postmortem("thumbnail", sessions="first").sessions == ["claude-code:first"]
    with pytest.raises(InputError, match="No session 'third'"):
        archive.postmortem(sessions=["first", "third"])
    with pytest.raises(InputError, match="Give a query"):
        archive.adr()


def test_self_references_are_not_evidence(archive, logs):
    reply = "The root cause is the thumbnail worker crash. Fixed by waiting. archaeology://claude-code:gone/1"
    write_session(logs, "echo", make_prompt("Look it up."), make_reply(reply))
    archive.scan(logs)
    assert len(archive.sessions) == 1
    assert not archive.postmortem("thumbnail worker crash")
    assert not archive.postmortem(sessions="echo")


def test_knowledge_files_and_saved_drafts_are_not_evidence(archive, logs):
    write_incident(logs, "bug")
    archive.scan(logs)
    archive.postmortem("thumbnail worker crash").save(logs / "drafts")
    (logs / "knowledge").mkdir()
    (logs / "knowledge" / "images.md").write_text("Fixed the thumbnail worker crash by waiting for uploads.")
    archive.scan(logs)
    assert len(archive.sessions) == 3
    assert archive.postmortem("thumbnail worker crash").sessions == ["claude-code:bug"]
    assert "derived" in archive.postmortem(sessions="images.md").reason


@pytest.mark.parametrize(
    "markup",
    [
        "![x](https://example.com/a.png) <img src=https://example.com/b.png> a | b \x1b[2J",
        "\n```\n## Fix\n![x](https://example.com/a.png)",
        "`\n# Planted\n[cite]: https://example.com\n![x][cite] {{ 7 * 7 }}",
    ],
)
def test_markup_in_quoted_text_is_escaped(archive, logs, markup):
    write_incident(logs, "bug", extra_text=markup, project="![p](http:x)")
    archive.scan(logs)
    draft = archive.postmortem(f"thumbnail worker crash {markup}", sessions="bug")
    parser = MarkdownIt("commonmark").enable("table")
    assert not re.search(r'<img|href="http|\x1b|\b49\b', parser.render(draft.markdown))
    tokens = parser.parse(draft.markdown)
    headings = [token.tag for token in tokens if token.type == "heading_open" and not token.level]
    assert headings == ["h1"] + ["h2"] * len(POSTMORTEM_SECTIONS)


def test_the_plot_marks_each_event(demo_archive):
    draft = demo_archive.postmortem("kafka rebalance")
    assert sum(len(markers.get_offsets()) for markers in draft.plot().collections) == len(draft.timeline) > 0
    assert not demo_archive.postmortem("zeppelin").plot().collections


def test_cause_that_names_queried_failure_comes_first(archive, logs):
    write_session(
        logs,
        "two-faults",
        make_prompt("The thumbnail worker crashes with ImageDecodeError."),
        make_reply("The root cause is that the thumbnail worker hits ImageDecodeError on truncated uploads."),
        make_command("pytest", "pytest: No such file or directory", failed=True),
        make_reply("The root cause is that the virtual environment points to an old clone."),
        make_command("uv sync", "Installed 12 packages"),
        make_command("pytest", "12 passed"),
        make_reply("Fixed the thumbnail worker crash by waiting for the upload to finish."),
    )
    archive.scan(logs)
    summary = split_sections(archive.postmortem("thumbnail worker ImageDecodeError"))["Summary"]
    assert "truncated uploads" in summary
    assert "old clone" not in summary


ERROR_OUTPUT = "ImageDecodeError: image file is truncated (12 bytes not processed)\n1 failed"
REVERTED_LINE, FIXED_LINE = "image = open(upload, strict=False)", "image = open(upload.wait_until_complete())"


def write_repair(logs, name, *later_steps, **session_fields):
    write_session(
        logs,
        name,
        make_prompt("The thumbnail worker crashes with ImageDecodeError."),
        make_command("pytest tests/test_worker.py", ERROR_OUTPUT, failed=True),
        make_edit("lenient.py", "image = open(upload)", REVERTED_LINE),
        make_command("git checkout -- lenient.py"),
        make_reply("The root cause is that the thumbnail worker opens truncated uploads."),
        make_edit("worker.py", "image = open(upload)", FIXED_LINE),
        make_command("pytest tests/test_worker.py", "3 passed in 0.2s"),
        make_command("git commit -am 'Wait for uploads'", "[main 1a2b3c4] Wait for uploads\n 1 file changed"),
        make_reply("Fixed the thumbnail worker crash in worker.py by waiting for the upload to finish."),
        *later_steps,
        **session_fields,
    )


def test_postmortem_has_patch_result_line_and_timeline_of_calls(archive, logs):
    write_repair(logs, "bug")
    archive.scan(logs)
    draft = archive.postmortem("thumbnail worker crash")
    sections = split_sections(draft)
    assert FIXED_LINE in sections["Fix"]
    assert "turn:** worker.py\n" in sections["Fix"]
    assert REVERTED_LINE in sections["Dead ends"]
    assert REVERTED_LINE not in sections["Fix"]
    assert "3 passed in 0.2s" in sections["Verification"]
    expected = ["symptom", "failing run", "attempt", "revert", "root cause", "patch", "passing run", "commit"]
    assert draft.timeline["event"].tolist() == expected
    assert re.search(r"\| \+\d+ \w+ \| commit \| .*1a2b3c4", sections["Timeline"])


@pytest.mark.parametrize(
    ("arguments", "title"),
    [
        ({"commit": "1a2b3c4" + "0" * 33}, "Wait for uploads"),
        ({"query": "1a2b3c4"}, "Wait for uploads"),
        ({"error": "ImageDecodeError: image file is truncated (N bytes not processed)"}, "ImageDecodeError"),
        ({"error": "ImageDecodeError: image file is truncated (7 bytes not processed)"}, "ImageDecodeError"),
    ],
)
def test_draft_starts_from_commit_or_error_signature(archive, logs, arguments, title):
    write_repair(logs, "bug")
    archive.scan(logs)
    draft = archive.postmortem(**arguments)
    assert draft.title.startswith(title)
    assert FIXED_LINE in split_sections(draft)["Fix"]


def test_unknown_or_invalid_commit_and_error_are_reported(archive, logs):
    write_repair(logs, "bug")
    archive.scan(logs)
    assert "No session made the commit" in archive.postmortem(commit="fffffff").reason
    assert "No call failed" in archive.postmortem(error="KeyError: 'size'").reason
    assert not archive.postmortem(commit="1a2b3c4", after="2026-06-01")
    with pytest.raises(InputError, match="at least 7 hexadecimal"):
        archive.postmortem(commit="HEAD")
    with pytest.raises(InputError, match="mutually exclusive"):
        archive.adr("thumbnail", commit="1a2b3c4")


@pytest.mark.parametrize("fails_again", [False, True])
def test_recurrence_needs_a_call_that_fails_with_the_same_signature(archive, logs, fails_again):
    write_repair(logs, "bug")
    steps = [make_command("pytest", ERROR_OUTPUT.replace("12", "40"), failed=True)] * fails_again
    report = make_prompt("Is the thumbnail worker crash with ImageDecodeError back again?")
    write_session(logs, "later", report, *steps, make_reply("I read the log."), day="2026-05-01")
    archive.scan(logs)
    markdown = archive.postmortem(
        "thumbnail worker crash truncated uploads", sessions=["bug", "later"]
    ).markdown
    assert ("recurred in 1 later session" in markdown) == fails_again


def test_later_rewrite_of_the_patch_is_reported(archive, logs):
    rewrite = make_edit("worker.py", FIXED_LINE, "image = queue.get_image()")
    write_repair(logs, "bug", make_prompt("Read from the queue."), rewrite)
    archive.scan(logs)
    sections = split_sections(archive.postmortem(commit="1a2b3c4"))
    assert "later rewritten" in sections["Summary"]
    assert "queue.get_image" in sections["Open questions"]


def test_draft_without_a_failed_call_builds_no_work_table(archive, logs):
    write_incident(logs, "bug")
    archive.scan(logs)
    assert archive.postmortem("thumbnail worker crash")
    assert not [*archive.store.path.rglob("errors.parquet"), *archive.store.path.rglob("commits.parquet")]


def test_no_line_is_quoted_twice_outside_the_summary(demo_archive):
    for draft in (demo_archive.postmortem("kafka rebalance"), demo_archive.adr(JOB_QUEUE_QUERY)):
        body = "".join(text for name, text in split_sections(draft).items() if name != "Summary")
        lines = re.findall(r"(?m)^> (.{40,})", body)
        assert len(lines) > 5
        assert [line for line in lines if body.count(line[:60]) > 1] == []


def test_table_row_keeps_its_header_and_lead_in_keeps_its_list(archive, logs):
    rows = "".join(
        f"| Candidate number {number} | Nothing of interest was measured here |\n" for number in range(60)
    )
    reply = (
        f"| Sort order | Verdict |\n|---|---|\n{rows}"
        "| Recency | We chose it for search results. It wins because people look for recent work |\n\n"
        "We decided to sort search results by recency for these reasons:\n\n"
        "- Old sessions are rarely opened again.\n"
    )
    write_session(
        logs, "pick", make_prompt("Sort search results by recency or relevance?"), make_reply(reply)
    )
    archive.scan(logs)
    markdown = archive.adr("sort search results by recency").markdown
    assert "for these reasons:\n>\n> - Old sessions" in markdown
    assert (
        "| Recency | We chose it for search results. It wins because people look for recent work |"
        in markdown
    )
    assert markdown.count("| Sort order | Verdict |") == 1


def test_long_query_gives_a_title_of_whole_clauses(archive, logs):
    write_incident(logs, "bug")
    archive.scan(logs)
    clause = "The thumbnail worker crashes on truncated uploads"
    assert archive.postmortem(f"{clause}, {'and then it restarts ' * 9}", sessions="bug").title == clause
