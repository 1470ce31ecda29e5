import re

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session

from archaeology.artifacts.models import Part, merge_overlapping_parts

ERROR = "The worker crashes with QueuePool limit of size 5 overflow 10 reached."
ADVICE = "The root cause is that the pool is too small. Set pool_size=20 in db.py."


@pytest.fixture
def search_chat(archive, logs):
    """A function that indexes a markdown transcript of alternating `turns` and returns the first hit."""

    def get_first_hit(query, *turns):
        text = "".join(f"## {('User', 'Assistant')[n % 2]}\n\n{turn}\n\n" for n, turn in enumerate(turns))
        (logs / "talk.md").write_text(text)
        archive.scan(logs)
        return archive.search(query)[0]

    return get_first_hit


@pytest.fixture
def search_agent_log(archive, logs):
    """A function that indexes an agent log of `steps` and returns the first hit."""

    def get_first_hit(query, *steps):
        write_session(logs, "work", *steps)
        archive.scan(logs)
        return archive.search(query)[0]

    return get_first_hit


@pytest.mark.parametrize(
    ("replies", "confirmed"),
    [
        (["That fixed it, thanks!"], True),
        (["Perfect, works now."], True),
        (["Deployed it and the worker is stable now."], True),
        ([], False),
        (["Thanks, I will try it."], False),
        (["Is it fixed now?"], False),
        (["That didn't work."], False),
        (["Not sure that fixed it."], False),
        (["The README badge works now."], False),
        (["That fixed it.", "Good to hear.", "Still broken, same error this morning."], False),
        (["That fixed it.", "Good to hear.", "Actually it is still broken."], False),
        (["That fixed it.", "Good to hear.", "The logo upload is still broken."], True),
    ],
)
def test_only_feedback_about_the_failure_sets_confirmed(search_chat, replies, confirmed):
    hit = search_chat("QueuePool limit", ERROR, ADVICE, *replies)
    assert (hit.artifacts[0].kind, hit.artifacts[0].confirmed) == ("fix", confirmed)
    assert ERROR in hit.extraction and "pool_size=20" in hit.extraction
    assert ("applied but not confirmed" in hit.extraction) != confirmed


@pytest.mark.parametrize("block", ["```bash\npip install -U sqlalchemy\n```", "```yaml\npool_size: 20\n```"])
@pytest.mark.parametrize("replies", [[], ["That fixed it."]])
def test_code_block_that_resolves_a_failure_is_a_fix(search_chat, block, replies):
    hit = search_chat("QueuePool limit", ERROR, f"Try this:\n\n{block}", *replies)
    assert (hit.artifacts[0].kind, hit.artifacts[0].confirmed) == ("fix", bool(replies))
    assert block.splitlines()[1] in hit.extraction


def test_confirmation_of_second_fix_does_not_confirm_first(search_chat, archive):
    first = "The problem is the timeout. Raise pool_timeout to 60."
    hit = search_chat("QueuePool limit", ERROR, first, "Still broken.", ADVICE, "That fixed it.")
    assert hit.artifacts[0].confirmed and "pool_size=20" in hit.artifacts[0].text
    table = archive.artifacts
    first_attempts = table[table.text.str.contains("pool_timeout")]
    assert not first_attempts.empty and not first_attempts.confirmed.any()
    assert "rejection" in set(table.kind)


FAILING_STEPS = (
    make_prompt("The invoice total is wrong."),
    make_command("pytest tests/test_invoice.py", "AssertionError: 10.01 != 10.00\n1 failed", failed=True),
    make_edit("/srv/invoice.py", "round(total, 2)", "total.quantize(CENT)"),
)


def test_passing_rerun_confirms_fix(search_agent_log):
    hit = search_agent_log(
        "invoice total", *FAILING_STEPS, make_command("pytest tests/test_invoice.py", "1 passed")
    )
    assert hit.artifacts[0].confirmed
    assert "total.quantize(CENT)" in hit.extraction and "1 passed" in hit.extraction


@pytest.mark.parametrize(
    "check",
    [
        make_command("pytest tests/test_invoice.py", "1 failed", True),
        make_command("pytest tests/test_login.py", "3 passed"),
    ],
)
def test_assistant_claim_or_unrelated_test_does_not_confirm_fix(search_agent_log, check):
    hit = search_agent_log(
        "invoice total", *FAILING_STEPS, check, make_reply("Fixed the invoice total. It works now.")
    )
    assert (hit.artifacts[0].kind, hit.artifacts[0].confirmed) == ("fix", False)


def test_a_decision_has_its_options_and_reason(search_chat):
    answer = (
        "The options are Redis and Postgres.\n\nWe decided to use Postgres because jobs commit with orders."
    )
    decision = search_chat("job queue", "Which job queue should we use?", answer).artifacts[0]
    assert decision.kind == "decision"
    assert "Redis" in decision.get_part("options").text and "commit" in decision.get_part("reason").text


def test_missing_reason_is_reported(search_chat):
    hit = search_chat(
        "job queue", "Redis or Postgres for the job queue?", "Both work.", "Let's go with Postgres."
    )
    assert "rationale not recorded" in hit.extraction and "go with Postgres" in hit.extraction


def test_command_artifact_has_successful_command_and_prerequisite(search_agent_log):
    working_command = "pg_restore --no-owner --jobs 4 -d shop dump.bin"
    steps = (
        make_command("export PGHOST=staging"),
        make_command("pg_restore -d shop dump.bin", "error: no role", True),
        make_command(working_command),
    )
    command = search_agent_log("restore dump", make_prompt("How do I restore the dump?"), *steps).artifacts[0]
    assert (command.kind, command.get_part("command").text) == ("command", working_command)
    assert command.get_part("prerequisite").text == "export PGHOST=staging"


def test_command_is_extracted_without_tool_calls(search_chat):
    answer = "Run this:\n\n```bash\ndocker builder prune --filter until=72h\n```"
    hit = search_chat("clear build cache", "How do I clear the build cache?", answer, "That worked.")
    assert hit.artifacts[0].get_part("command").text == "docker builder prune --filter until=72h"


def test_rejection_marks_inferred_lesson(search_chat):
    reply = "We tried alpine, but it didn't work. The wheels need glibc because they are manylinux builds."
    hit = search_chat("alpine image", "Can we use an alpine image?", reply)
    assert hit.artifacts[0].kind == "rejection" and hit.artifacts[0].get_part("lesson").inferred
    assert "lesson (inferred)" in hit.extraction.lower()


def test_long_config_block_is_not_truncated(search_chat):
    block = "\n".join(f"queue_{n}: {n}" for n in range(200))
    answer = f"Put this in `config/sidekiq.yml`:\n\n```yaml\n{block}\n```"
    hit = search_chat("sidekiq queues", "What is our sidekiq config for the queues?", answer)
    assert hit.artifacts[0].file == "config/sidekiq.yml" and block in hit.extraction


def test_extraction_falls_back_to_passages(search_chat):
    hit = search_chat("otters", "Tell me about otters.", "Otters hold hands as they sleep.")
    assert hit.artifacts == [] and "hold hands" in hit.extraction and "archaeology://" in hit.extraction


@pytest.mark.parametrize(
    "query", ["kafka rebalance", "flaky test", "why postgres", "docker build", "token expired"]
)
def test_extractions_are_bounded_and_verbatim(demo_archive, query):
    hits = demo_archive.search(query)
    assert len(hits) == 5
    for hit in hits:
        assert 1 <= hit.extraction.count("archaeology://") <= 3
        assert len(hit.extraction) <= 1500 or hit.artifacts[0].kind == "config"
    parts = [part for hit in hits for artifact in hit.artifacts for part in artifact.parts]
    assert len(parts) >= 5
    for part in parts:
        message_text = demo_archive.show(part.uri).message.text
        assert part.text.strip()
        assert [line for line in part.text.splitlines() if line not in message_text] == []


def test_code_blocks_are_ordered_by_distance_from_match(search_chat):
    turns = ("Sort?", "```py\nsorted(a)\n```", "And the zebra parser?", "```py\nparse(z)\n```")
    assert re.findall(r"sorted|parse", search_chat("zebra", *turns).code) == ["parse", "sorted"]


def test_a_citation_quotes_its_artifact(search_chat, archive):
    quote = archive.quote(search_chat("QueuePool", ERROR, ADVICE).artifacts[0].uri)
    assert quote.kind == "fix" and ERROR in quote.text and "pool_size=20" in quote.text


def test_overlapping_parts_are_quoted_once():
    text = "It broke. The pool is small. Raise it."
    parts = [
        Part(name, text[start:end], "uri", 1, None, start)
        for name, start, end in (("symptom", 0, 28), ("cause", 10, 28), ("change", 10, 38))
    ]
    assert [part.text for part in merge_overlapping_parts(parts)] == [text]


def test_an_edit_to_a_config_file_is_a_config(search_agent_log):
    steps = (
        make_edit("/srv/pyproject.toml", "line-length = 88", "line-length = 100"),
        make_reply("Updated ruff."),
    )
    config = search_agent_log(
        "ruff line length", make_prompt("Set the ruff line length to 100"), *steps
    ).artifacts[0]
    assert (config.kind, config.get_part("block").text) == ("config", "line-length = 100")


def test_fix_includes_error_message_when_symptom_lacks_it(search_agent_log, archive):
    error = "ImportError: cannot import name invoice_total from billing"
    search_agent_log(
        "invoice",
        make_prompt("The invoice page is broken."),
        make_command("python serve.py", error, failed=True),
        make_reply("The root cause is that invoice_total left billing."),
        make_edit("/srv/page.py", "from billing", "from totals"),
    )
    assert archive.artifacts.failure.tolist() == [error]


def test_confirmation_implies_that_request_was_a_symptom(search_agent_log):
    steps = (
        make_edit("/srv/auth.py", "Strict", "Lax"),
        make_reply("Changed SameSite."),
        make_prompt("That fixed it."),
    )
    fix = search_agent_log("login", make_prompt("Login sends me to the start page."), *steps).artifacts[0]
    assert (fix.kind, fix.confirmed) == ("fix", True)


def test_context_of_a_plan_is_quoted_before_its_steps(search_agent_log):
    plan = (
        "Implement the following plan:\n\n## Context\n\nThe watch output must be parsed as strings. "
        "A `--json` flag gives the extension structured output.\n\n## Steps\n\n" + "Edit the file.\n" * 60
    )
    extraction = search_agent_log("watch json output", make_prompt(plan), make_reply("Done.")).extraction
    assert "parsed as strings" in extraction and "A `--json` flag" in extraction
    assert extraction.count("Edit the file.") < 10


def test_deleted_session_has_empty_extraction(search_chat, archive):
    hit = search_chat("QueuePool", ERROR, ADVICE)
    archive.forget(sessions=[hit.session_id])
    assert (hit.artifacts, hit.extraction, hit.code) == ([], "", "")
