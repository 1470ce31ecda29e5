import json

import pytest


@pytest.fixture
def load_session(load_log):
    def load_turns(*turns):
        return load_log(
            "s/s.messages.json", {"agent": "lead", "sessionId": "s", "messages": turns}
        ).first_session

    return load_turns


def make_exchange(tool, content, arguments=None, **fields):
    return (
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": tool, "input": arguments}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": content, **fields}],
        },
    )


def make_operation(result="", error=None):
    return {"query": "q", "result": result, "error": error, "success": not error}


@pytest.mark.parametrize(
    ("tool", "content", "expected"),
    [
        ("run_commands", [make_operation("ok")], ("ok", 0, False, False)),
        (
            "run_commands",
            [make_operation("ok"), make_operation("boom", "Command exited with code 2")],
            ("ok\nboom\nCommand exited with code 2", 2, True, False),
        ),
        (
            "run_commands",
            [make_operation(error="timed out after 9ms")],
            ("timed out after 9ms", None, True, True),
        ),
        ("editor", json.dumps(make_operation(error="Not found")), ("Not found", None, True, False)),
    ],
)
def test_operation_status_is_typed(load_session, tool, content, expected):
    result = load_session(*make_exchange(tool, content)).messages[1]
    assert (result.output, result.exit_code, result.is_error, result.interrupted) == expected


@pytest.mark.parametrize(("recorded", "expected"), [(1000, 50), (7, 7)])
def test_input_tokens_exclude_the_cache(load_session, recorded, expected):
    metrics = {"inputTokens": recorded, "cacheReadTokens": 900, "cacheWriteTokens": 50}
    assert (
        load_session({"role": "assistant", "content": "Hi", "metrics": metrics}).messages[0].input_tokens
        == expected
    )


@pytest.mark.parametrize(
    ("tool", "content", "refused"),
    [
        ("ask_question", "Use uv", False),
        (
            "ask_followup_question",
            "[ask_followup_question for 'Q'] Result:\n<answer>\nUse uv\n</answer>",
            False,
        ),
        (
            "run_commands",
            "User denied the tool execution The user provided the following feedback:\n"
            "<feedback>\nUse uv\n</feedback>",
            True,
        ),
    ],
)
def test_dialog_answer_is_the_users(load_session, tool, content, refused):
    _, result, answer = load_session(*make_exchange(tool, content)).messages
    assert (answer.role, answer.text, result.refused) == ("user", "Use uv", refused)
    assert "uv" not in result.text


def test_elements_in_a_file_are_not_the_users(load_session):
    content = "<feedback>spf</feedback><answer>42</answer>"
    messages = load_session(*make_exchange("read_file", content)).messages
    assert [(message.role, message.text) for message in messages[1:]] == [("tool", content)]


def test_answer_to_an_xml_question_is_not_a_result_of_the_previous_call(load_session):
    turns = [
        ("assistant", ["<execute_command>\n<command>make</command>\n</execute_command>"]),
        ("user", ["[execute_command for 'make'] Result:", "Command failed with exit code 2.", "boom"]),
        ("assistant", ["<attempt_completion>\n<result>Done</result>\n</attempt_completion>"]),
        ("user", ["[attempt_completion] Result:", "The user has feedback.\n<feedback>No</feedback>"]),
    ]
    messages = load_session(
        *(
            {"role": role, "content": [{"type": "text", "text": text} for text in texts]}
            for role, texts in turns
        )
    ).messages
    assert [message.kind for message in messages] == [
        "tool_call",
        "tool_result",
        "reply",
        "context",
        "prompt",
    ]
    assert (messages[1].exit_code, messages[-1].text) == (2, "No")


@pytest.mark.parametrize(
    ("arguments", "change"), [({}, "create"), ({"old_text": "a"}, "edit"), ({"insert_line": 1}, "edit")]
)
def test_editor_without_a_position_creates_a_file(load_session, arguments, change):
    exchange = make_exchange("editor", "ok", {"path": "a.py", "new_text": "b", **arguments})
    assert load_session(*exchange).messages[0].change == change


def test_metadata_gives_the_repository_the_automation_and_the_authors(write_file, load_session):
    metadata = {
        "git": {"url": "https://git.test/a/b", "branch": "dev"},
        "sessionHistoryOrigin": {"mode": "automation"},
    }
    write_file("s/s.json", {"session_id": "s", "metadata": metadata})
    session = load_session(
        {"role": "user", "content": "So far", "metadata": {"kind": "compaction_summary"}},
        {"role": "user", "content": "Notice", "metadata": {"displayRole": "system"}},
    )
    assert (session.repository_url, session.branch, session.automation) == (
        "https://git.test/a/b",
        "dev",
        "Scheduled run",
    )
    assert [message.kind for message in session.messages] == ["summary", "context"]
