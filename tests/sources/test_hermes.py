import json
import sqlite3
from contextlib import closing

import pytest

from archaeology import ArchaeologyIndex

SUMMARY = "[CONTEXT COMPACTION — REFERENCE ONLY] so far"


@pytest.fixture
def create_state(create_database):
    def create_state(rows, header=None, **tables):
        messages = [
            {"id": number, "session_id": "h", "tool_calls": None} | row for number, row in enumerate(rows)
        ]
        sessions = [{"id": "h", "model": "main", "title": None, "parent_session_id": None} | (header or {})]
        return create_database(
            "state.db", sessions=sessions, messages=messages, schema_version=[{"version": 22}], **tables
        )

    return create_state


def make_turns(*texts, **fields):
    """Return a reply for each of `texts` in upper case, and a prompt for any other."""
    return [{"role": "assistant" if text.isupper() else "user", "content": text} | fields for text in texts]


def make_call(tool, arguments, result, suffix=""):
    call = {"id": "c", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": json.dumps(result) + suffix},
    ]


def get_user_texts(log):
    return [message.text for message in log.messages if message.role == "user"]


def test_two_compactions_drop_the_copies_and_keep_repeated_prompts(read_log, create_state):
    rows = [
        *make_turns("fix", "A", "yes", "B", "yes", "C", active=0, compacted=1),
        *make_turns("fix", "A", SUMMARY, "yes", "C", "yes", "D", "more", "E", active=0, compacted=1),
        *make_turns(f"{SUMMARY}!\n\n--- END OF CONTEXT SUMMARY — respond below ---\n\nmore", "E", "yes"),
    ]
    assert [message.text for message in read_log(create_state(rows)).messages] == [
        *("fix", "A", "yes", "B", "yes", "C", SUMMARY),
        *("yes", "D", "more", "E", f"{SUMMARY}!", "yes"),
    ]


def test_a_summary_with_the_assistant_role_is_not_a_reply(read_log, create_state):
    log = read_log(create_state([{"role": "assistant", "content": SUMMARY}]))
    assert log.kinds_and_texts == [("summary", SUMMARY)]


def test_usage_is_split_by_model_and_counted_once_after_a_retry(read_log, create_state):
    usage_rows = [
        {"session_id": "h", "model": "fast", "task": "", "input_tokens": 30},
        {"session_id": "h", "model": "tiny", "task": "title_generation", "input_tokens": 7},
    ]
    path = create_state(make_turns("fix", "FIRST"), {"input_tokens": 100}, session_model_usage=usage_rows)
    calls = read_log(path).messages[-1].model_calls
    assert [(call.model, call.input_tokens) for call in calls] == [("fast", 30), ("tiny", 7), ("main", 70)]
    index = ArchaeologyIndex()
    index.scan(path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE messages SET content = 'SECOND' WHERE id = 1")
        connection.execute("UPDATE sessions SET input_tokens = 200")
    index.scan(path)
    assert index.messages["input_tokens"].sum() == 207


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"output": "ok", "exit_code": 0, "error": None}, (0, False, False, False)),
        ({"output": "no", "exit_code": 2}, (2, True, False, False)),
        ({"output": "\n[Command timed out after 5s]", "exit_code": 124}, (124, True, True, False)),
        (
            {"output": "", "exit_code": -1, "error": "BLOCKED: rule", "status": "blocked"},
            (None, True, False, True),
        ),
        ({"output": "Background process started", "pid": 7, "exit_code": 0}, (None, False, False, False)),
    ],
)
def test_terminal_status(read_log, create_state, result, expected):
    rows = make_call(
        "terminal", {"command": "make"}, result, "\n\n[Subdirectory context discovered: a]\nRules"
    )
    _, message, hint = read_log(create_state(rows)).messages
    assert (message.exit_code, message.is_error, message.interrupted, message.refused) == expected
    assert hint.kind == "context"


def test_a_patch_takes_the_recorded_diff(read_log, create_state):
    result = {"success": True, "diff": "--- a/x.py\n+++ b/x.py\n@@ -4 +4 @@\n-a = 1\n+a = 2\n"}
    rows = make_call("patch", {"path": "x.py", "old_string": "1", "new_string": "2"}, result)
    assert read_log(create_state(rows)).messages[0].patch == "@@ -4 +4 @@\n-a = 1\n+a = 2"


def test_answers_refusal_reasons_and_steering_are_the_users_words(read_log, create_state):
    denial = (
        'BLOCKED: Action denied by user. Reason given by the user: "use staging". The user has NOT consented.'
    )
    steering = "\n\n[OUT-OF-BAND USER MESSAGE — a direct message]\nskip docs\n[/OUT-OF-BAND USER MESSAGE]"
    rows = [
        *make_call("clarify", {}, {"question": "Which?", "user_response": "pgqueue"}),
        *make_call(
            "clarify", {}, {"question": "Sure?", "user_response": "[user did not respond within 10m]"}
        ),
        *make_call("terminal", {"command": "a"}, {"exit_code": -1, "error": denial, "status": "blocked"}),
        *make_call("terminal", {"command": "b"}, {"output": "ok", "exit_code": 0}, steering),
    ]
    log = read_log(create_state(rows))
    assert get_user_texts(log) == ["pgqueue", "use staging", "skip docs"]
    tool_text = " ".join(message.text for message in log.messages if message.role == "tool")
    assert not any(text in tool_text for text in get_user_texts(log))


def test_notices_in_user_turns_are_context(read_log, create_state):
    rows = make_turns(
        '[System note: The session expired.]\n\n[Replying to: "old"]\n\nwhy?',
        "[IMPORTANT: Background process p1 completed (exit code 0).\nOutput:\nok]",
        '[IMPORTANT: The user has invoked the "pr" skill.]\n\nBody\n\n'
        "The user has provided the following instruction alongside the skill invocation: review 7",
        "[ASYNC DELEGATION COMPLETE — d1]\nFound it",
        "[WIP] keep this",
    )
    assert get_user_texts(read_log(create_state(rows))) == ["why?", "review 7", "[WIP] keep this"]


@pytest.mark.parametrize(
    ("rows", "header"),
    [
        (make_turns("[Bo|2]\nlunch?", observed=1) + make_turns("[Al|1]\nfix"), {}),
        (make_turns("[Bo] lunch?", "[Al] fix"), {"origin_json": {"user_name": "Al"}}),
    ],
)
def test_other_people_in_a_group_are_participants(read_log, create_state, rows, header):
    log = read_log(create_state(rows, {"chat_type": "group"} | header))
    assert [(message.role, message.speaker, message.text) for message in log.messages] == [
        ("participant", "Bo", "lunch?"),
        ("user", "Al", "fix"),
    ]


@pytest.mark.parametrize(("source", "automation"), [("cron", "Scheduled run"), ("subagent", None)])
def test_cron_and_subagent_prompts_are_not_the_users(read_log, create_state, source, automation):
    log = read_log(create_state(make_turns("check the feeds"), {"source": source}))
    assert (log.first_session.automation, log.messages[0].role) == (automation, "agent")
