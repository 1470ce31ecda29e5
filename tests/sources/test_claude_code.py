import pytest

TIMESTAMP = "2026-03-01T09:00:00Z"


def make_line(uuid, parent, content, role="user", body=(), **fields):
    message = {"role": role, "content": content, **dict(body)}
    record = {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": "s1", "timestamp": TIMESTAMP}
    return record | {"cwd": "/w/shop/.claude/worktrees/x", "gitBranch": "main", "message": message} | fields


def make_call_line(uuid, parent, name, arguments, **body):
    block = {"type": "tool_use", "id": f"t-{uuid}", "name": name, "input": arguments}
    return make_line(uuid, parent, [block], "assistant", {"id": "m1", "model": "claude-x", **body})


def make_result_line(uuid, parent, text):
    return make_line(uuid, parent, [{"type": "tool_result", "tool_use_id": f"t-{parent}", "content": text}])


def test_tool_calls_and_results_have_action_target_and_error_flag(load_log):
    edit = {"file_path": "cart.py", "old_string": "a\nb\nc", "new_string": "a\nB\nc"}
    log = load_log(
        "any-name.log.jsonl",
        [
            make_line("u", None, "Why is the cart empty?"),
            make_call_line(
                "a", "u", "Bash", {"command": "pytest"}, usage={"input_tokens": 4, "output_tokens": 1}
            ),
            make_call_line("b", "a", "Edit", edit, usage={"input_tokens": 4, "output_tokens": 30}),
            make_result_line("ra", "a", "Exit code 1\n1 failed"),
            make_result_line("rb", "b", "updated"),
        ],
    )
    assert [(message.action, message.target, message.is_error) for message in log.messages[1:]] == [
        ("run", "pytest", False),
        ("edit", "cart.py", False),
        ("run", "pytest", True),
        ("edit", "cart.py", False),
    ]
    assert log.messages[2].text == "cart.py\n-b\n+B"
    assert not any(message.abandoned for message in log.messages)
    assert [
        (message.input_tokens, message.output_tokens) for message in log.messages if message.input_tokens
    ] == [(4, 30)]
    assert (log.first_session.session_id, log.first_session.project, log.first_session.branch) == (
        "claude-code:s1",
        "shop",
        "main",
    )
    assert (log.messages[1].model, log.messages[1].timestamp) == ("claude-x", 1772355600)


@pytest.mark.parametrize(
    ("text", "fields", "expected_prompts"),
    [
        ("<system-reminder>be brief</system-reminder>Fix it", {}, ["Fix it"]),
        ("Fix it\n<ide_selection>x = 1</ide_selection>", {}, ["Fix it"]),
        ("What is a `<system-reminder>` tag?", {}, ["What is a `<system-reminder>` tag?"]),
        ("<command-args>PR 12</command-args><command-name>/review</command-name>", {}, ["/review PR 12"]),
        ("<command-name>/clear</command-name><command-args></command-args>", {}, []),
        ("<local-command-stdout>ok</local-command-stdout>", {}, []),
        ("[Request interrupted by user]", {}, []),
        ("Skill text", {"isMeta": True}, []),
        ("Earlier we did", {"isCompactSummary": True}, []),
        ("Search the repo", {"isSidechain": True}, []),
    ],
)
def test_injected_text_does_not_have_the_user_role(load_log, text, fields, expected_prompts):
    log = load_log(
        "s.jsonl", [make_line("u", None, text, **fields), make_line("a", "u", "Done", "assistant")]
    )
    assert [
        message.text for session in log.sessions for message in session.messages if message.role == "user"
    ] == expected_prompts


def test_an_edited_prompt_is_abandoned_but_a_compacted_one_is_not(load_log):
    log = load_log(
        "s.jsonl",
        [
            make_line("1", None, "first"),
            make_line("2", "1", "ok", "assistant"),
            make_line("3", "2", "typo"),
            make_line("4", "3", "eh?", "assistant"),
            make_line("5", "2", "meant"),
            {"type": "system", "subtype": "compact_boundary", "uuid": "6", "parentUuid": None},
            {"type": "progress", "uuid": "resumed", "parentUuid": None},
            make_line("7", "resumed", "later"),
            make_line("9", "lost", "after a damaged line"),
        ],
    )
    assert [message.text for message in log.messages if message.abandoned] == ["typo", "eh?"]


def test_subagent_has_a_separate_id_and_a_parent_id(load_log):
    log = load_log(
        "s1/subagents/agent-a7.jsonl", [make_line("u", None, "Find it", isSidechain=True, agentId="a7")]
    )
    assert (log.first_session.session_id, log.first_session.parent_id) == (
        "claude-code:s1:a7",
        "claude-code:s1",
    )


def test_titles_queued_prompts_forks_and_unknown_records(load_log):
    queued = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "also lint"}}
    log = load_log(
        "s.jsonl",
        [
            {"type": "summary", "summary": "Another session", "leafUuid": "elsewhere"},
            make_line("u", None, "Fix it", forkedFrom={"sessionId": "s0"}),
            queued,
            {"type": "novelty"},
            {"type": "custom-title", "customTitle": "Mine"},
            {"type": "ai-title", "aiTitle": "Theirs"},
        ],
    )
    assert log.kinds_and_texts == [("prompt", "Fix it"), ("prompt", "also lint")]
    assert (log.first_session.title, log.first_session.forked_from, log.diagnostics.unknown_records) == (
        "Mine",
        "claude-code:s0",
        1,
    )
