from collections import Counter

import pytest


def make_event(event_type, second=0, **data):
    return {"type": event_type, "timestamp": f"2026-03-01T09:00:{second:02}Z", "data": data}


def make_call(tool, call_id="t", **arguments):
    return make_event("tool.execution_start", toolCallId=call_id, toolName=tool, arguments=arguments)


def make_shutdown(**counts_by_model):
    keys = ("inputTokens", "outputTokens", "cacheReadTokens")
    metrics = {
        model: {"usage": dict(zip(keys, counts, strict=False))} for model, counts in counts_by_model.items()
    }
    return make_event("session.shutdown", modelMetrics=metrics)


def sum_tokens(log, field_name):
    totals = Counter()
    for message in log.messages:
        for call in message.model_calls or [message]:
            totals[call.model] += getattr(call, field_name)
    return +totals


@pytest.fixture
def load_events(load_log):
    def load_events(*events, **header):
        return load_log("c/events.jsonl", [make_event("session.start", sessionId="c", **header), *events])

    return load_events


@pytest.mark.parametrize("second_totals", [(500, 30, 200), (400, 20, 160)], ids=["cumulative", "reset"])
def test_totals_of_a_resumed_session_are_counted_once(load_events, second_totals):
    log = load_events(
        make_event("assistant.message", content="One", model="a", outputTokens=10),
        make_shutdown(a=(100, 10, 40)),
        make_event("session.resume"),
        make_event("assistant.message", content="Two", model="a", outputTokens=20),
        make_shutdown(a=second_totals),
    )
    assert [(message.input_tokens, message.output_tokens) for message in log.messages] == [
        (60, 10),
        (240, 20),
    ]


def test_totals_and_compaction_keep_their_models(load_events):
    compaction_usage = {"model": "b", "inputTokens": 30, "outputTokens": 3}
    log = load_events(
        make_event("assistant.message", content="One", model="a", outputTokens=10),
        make_event("session.compaction_complete", summaryContent="S", compactionTokensUsed=compaction_usage),
        make_shutdown(a=(100, 10), b=(50, 4)),
    )
    assert sum_tokens(log, "input_tokens") == {"a": 100, "b": 50}
    assert sum_tokens(log, "output_tokens") == {"a": 10, "b": 4}


def test_only_typed_text_is_from_the_user(load_events):
    log = load_events(
        make_event("user.message", content="Go"),
        make_event("user.message", content="Keep going", isAutopilotContinuation=True),
        make_event("user.message", content="Found it", source="agent-7"),
        make_event("tool.user_requested", toolCallId="u", toolName="bash", arguments={"command": "ls"}),
        make_call("ask_user", question="Which?"),
        make_event("tool.execution_complete", toolCallId="t", result={"content": "User responded: Redis"}),
    )
    assert [(message.role, message.text) for message in log.messages if message.role != "assistant"] == [
        ("user", "Go"),
        ("system", "Keep going"),
        ("agent", "Found it"),
        ("user", "!ls"),
        ("tool", "User responded"),
        ("user", "Redis"),
    ]


def test_refusal_feedback_is_stored_once_as_the_words_of_the_user(load_events):
    decision = {"kind": "denied-interactively-by-user", "feedback": "Use trash"}
    log = load_events(
        make_call("bash", command="rm a"),
        make_event("permission.completed", toolCallId="t", result=decision),
        make_event(
            "tool.execution_complete", toolCallId="t", success=False, error={"message": "No: Use trash"}
        ),
    )
    assert [message.role for message in log.messages if "Use trash" in message.text] == ["user"]
    assert log.messages[-1].refused


def test_results_have_typed_statuses(load_events):
    running = {"content": "<command with shellId: 4 is still running after 30 seconds.>"}
    log = load_events(
        make_call("bash", "a", command="make"),
        make_event("tool.execution_complete", 3, toolCallId="a", shellExecution={"exitCode": 2}),
        make_call("bash", "b", command="slow"),
        make_event("tool.execution_complete", toolCallId="b", result=running),
        make_call("read_bash", "c", shellId="4"),
        make_event("tool.execution_complete", toolCallId="c", shellExecution={"exitCode": 0}),
        make_call("bash", "d", command="hang"),
        make_event("abort"),
        make_event("tool.execution_complete", 5, toolCallId="d", success=False),
    )
    assert [
        (message.target, message.exit_code, message.duration_seconds, message.interrupted)
        for message in log.messages
        if message.kind == "tool_result"
    ] == [
        ("make", 2, 3, False),
        ("slow", None, None, False),
        ("slow", 0, None, False),
        ("hang", None, 5, True),
    ]


def test_edit_gets_the_recorded_diff(load_events):
    diff = "\ndiff --git a/w/a.py b/w/a.py\nindex 0..0\n--- a/w/a.py\n+++ b/w/a.py\n@@ -7 +7 @@\n-y\n+z\n"
    log = load_events(
        make_call("edit", path="/w/a.py", old_str="y", new_str="z"),
        make_event(
            "tool.execution_complete", toolCallId="t", result={"content": "ok", "detailedContent": diff}
        ),
    )
    assert log.messages[0].patch == "@@ -7 +7 @@\n-y\n+z"


def test_reasoning_is_stored_once(load_events):
    log = load_events(
        make_event("assistant.reasoning", content="Hm"),
        make_event("assistant.message", content="Yes", reasoningText="Hm"),
    )
    assert log.kinds_and_texts == [("thinking", "Hm"), ("reply", "Yes")]


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"repository": "a/shop", "repositoryHost": "git.example.com"}, "https://git.example.com/a/shop"),
        ({"repository": "a/b/shop", "hostType": "ado"}, "https://dev.azure.com/a/b/_git/shop"),
        ({}, None),
    ],
)
def test_repository_url_may_arrive_after_the_start(load_events, context, expected):
    events = [
        make_event("session.context_changed", cwd="/w", **context),
        make_event("user.message", content="Go"),
    ]
    assert load_events(*events, context={"cwd": "/w"}).first_session.repository_url == expected


def test_detached_run_is_automated(load_events):
    log = load_events(make_event("user.message", content="Go"), detachedFromSpawningParentSessionId="p")
    session = log.first_session
    assert (session.title, session.parent_id) == ("Background run: Go", "copilot-cli:p")


def test_rotated_journal_is_read_with_its_predecessor(write_file, load_log):
    start = make_event("session.start", sessionId="c")
    write_file("c/events.1.jsonl", [start, make_event("user.message", content="Old")])
    link = make_event("session.journal_link", sessionId="c", previousFile="events.1.jsonl")
    log = load_log("c/events.jsonl", [link, make_event("user.message", content="New")])
    assert log.first_session.session_id == "copilot-cli:c"
    assert log.kinds_and_texts == [("prompt", "Old"), ("prompt", "New")]
