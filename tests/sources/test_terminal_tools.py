import json

import pytest

TIMESTAMP = "2026-03-01T09:00:00Z"
THREAD_ID = "019ce0d1-2189-7980-bde2-9b5c5028916a"


def make_codex_record(kind, **payload):
    return {"timestamp": TIMESTAMP, "type": kind, "payload": payload}


def make_codex_message(role, text):
    return make_codex_record(
        "response_item", type="message", role=role, content=[{"type": "input_text", "text": text}]
    )


def make_codex_tool_records(call_id, name, arguments, output):
    return [
        make_codex_record(
            "response_item", type="function_call", name=name, call_id=call_id, arguments=arguments
        ),
        make_codex_record("response_item", type="function_call_output", call_id=call_id, output=output),
    ]


def test_codex_reads_each_message_and_token_count_once(write_file, load_log):
    usage = {"input_tokens": 100, "cached_input_tokens": 70, "output_tokens": 5}
    token_event = make_codex_record(
        "event_msg", type="token_count", info={"total_token_usage": usage, "last_token_usage": usage}
    )
    write_file("session_index.jsonl", [{"id": THREAD_ID, "thread_name": "Flag"}])
    log = load_log(
        f"sessions/2026/03/01/rollout-2026-03-01T09-00-00-{THREAD_ID}.jsonl",
        [
            make_codex_record("session_meta", id=THREAD_ID, cwd="/w/shop"),
            make_codex_message("user", "<environment_context>zsh</environment_context>"),
            make_codex_message("user", "# Context\n## My request for Codex:\nRename it"),
            make_codex_record("event_msg", type="user_message", message="Rename it"),
            make_codex_message("assistant", "Done"),
            token_event,
            token_event,
            make_codex_message("user", "Undo"),
            make_codex_record("event_msg", type="thread_rolled_back", num_turns=1),
        ],
    )
    assert [(message.text, message.abandoned) for message in log.messages if message.role == "user"] == [
        ("Rename it", False),
        ("Undo", True),
    ]
    assert [
        (message.input_tokens, message.cache_read_tokens) for message in log.messages if message.output_tokens
    ] == [(30, 70)]
    assert (log.first_session.title, log.first_session.project) == ("Flag", "shop")


def test_codex_links_polled_output_to_its_command_and_parses_scripts(load_log):
    patch = json.dumps("*** Begin Patch\n*** Update File: a.py\n@@\n x\n-y\n+z\n*** End Patch")
    log = load_log(
        "r.jsonl",
        [
            make_codex_record("session_meta", id="t"),
            *make_codex_tool_records(
                "1", "exec_command", '{"cmd": "make"}', "Process running with session ID 7\nOutput:\n"
            ),
            *make_codex_tool_records(
                "2", "write_stdin", '{"session_id": 7}', "Process exited with code 2\nOutput:\nboom"
            ),
            *make_codex_tool_records("3", "exec", f"await tools.apply_patch({patch})", "ok"),
        ],
    )
    assert [(message.text, message.target, message.is_error) for message in log.messages[:3]] == [
        ("make", "make", False),
        ("Exit code 2\nboom", "make", True),
        ("a.py\n-y\n+z", "a.py", False),
    ]


def test_codex_reads_legacy_records_without_a_payload(load_log):
    header = {"id": "old", "timestamp": TIMESTAMP, "instructions": None}
    turns = [
        make_codex_message("user", text)["payload"] for text in ("<environment_context><cwd>/w/a</cwd>", "Hi")
    ]
    log = load_log("r.jsonl", [header, {"record_type": "state"}, *turns])
    assert (log.first_session.session_id, log.first_session.project, log.first_session.title) == (
        "codex:old",
        "a",
        "Hi",
    )


def test_gemini_replays_changes_and_marks_rewound_messages(write_file, load_log):
    write_file("tmp/shop/.project_root", "/w/store\n")
    failed_response = {"functionResponse": {"response": {"output": "Output: no\nExit Code: 1"}}}
    tool = {"id": "c", "name": "run_shell_command", "args": {"command": "ls"}, "result": [failed_response]}
    log = load_log(
        "tmp/shop/chats/s.jsonl",
        [
            {"sessionId": "g1", "projectHash": "9f"},
            {"id": "1", "type": "user", "content": [{"text": "List"}]},
            {"id": "2", "type": "gemini", "content": "draft"},
            {"id": "2", "type": "gemini", "content": "final", "toolCalls": [tool]},
            {"id": "3", "type": "user", "content": "oops"},
            {"$rewindTo": "3"},
            {"$set": {"summary": "Routes"}},
        ],
    )
    assert [message.text for message in log.messages[:3]] == ["List", "final", "ls"]
    assert log.messages[3].is_error
    assert [message.text for message in log.messages if message.abandoned] == ["oops"]
    assert (log.first_session.title, log.first_session.project) == ("Routes", "store")


def test_copilot_cli_counts_calls_and_tokens_once(write_file, load_log):
    write_file("c/workspace.yaml", "name: Bump\n")
    request = {"toolCallId": "t", "name": "bash", "toolName": "bash", "arguments": {"command": "make"}}
    events = [
        ("session.start", {"sessionId": "c", "context": {"cwd": "/w/shop"}}),
        ("user.message", {"content": "Bump it"}),
        ("assistant.message", {"toolRequests": [request], "outputTokens": 3}),
        ("tool.execution_start", request),
        ("tool.execution_complete", {"toolCallId": "t", "result": {"content": "<exited with exit code 2>"}}),
        ("assistant.message", {"content": "Inner", "parentToolCallId": "t"}),
        ("session.shutdown", {"modelMetrics": {"m": {"usage": {"inputTokens": 9, "outputTokens": 5}}}}),
    ]
    log = load_log("c/events.jsonl", [{"type": kind, "data": data} for kind, data in events])
    assert [(message.kind, message.is_error) for message in log.messages] == [
        ("prompt", False),
        ("tool_call", False),
        ("tool_result", True),
    ]
    assert sum(message.output_tokens for message in log.messages) == 5
    assert (log.first_session.title, log.sessions[1].parent_id) == ("Bump", "copilot-cli:c")


def test_pi_follows_the_last_branch(load_log):
    def make_entry(node, parent, text):
        return {
            "type": "message",
            "id": node,
            "parentId": parent,
            "message": {"role": "user", "content": text},
        }

    header = {"type": "session", "id": "p", "parentSession": f"/x/1_{THREAD_ID}.jsonl"}
    log = load_log(
        "p.jsonl",
        [header, make_entry("a", None, "root"), make_entry("b", "a", "old"), make_entry("c", "a", "new")],
    )
    assert [message.abandoned for message in log.messages] == [False, True, False]
    assert (log.first_session.source, log.first_session.forked_from) == ("pi", f"pi:{THREAD_ID}")


def test_opencode_yields_the_same_session_from_every_storage_format(write_file, read_log, create_database):
    state = {"status": "completed", "input": {"command": "make"}, "output": "boom", "metadata": {"exit": 2}}
    part = {"type": "tool", "tool": "bash", "name": "bash", "state": state}
    message = {"id": "m", "role": "assistant", "time": {"created": 1772355600000}}
    info = {"id": "ses_1", "directory": "/w/shop"}
    write_file("storage/message/ses_1/m.json", message)
    write_file("storage/part/m/p.json", part)
    row = {"id": "m", "session_id": "ses_1", "time_created": 1772355600000}
    for path in (
        write_file("export.json", {"info": info, "messages": [{"info": message, "parts": [part]}]}),
        write_file("storage/session/p/ses_1.json", info | {"projectID": "p", "time": {}}),
        create_database(
            "1.db",
            session=[info],
            message=[row | {"data": message}],
            part=[{"id": "p", "message_id": "m", "data": part}],
        ),
        create_database(
            "2.db",
            session_v2=[info],
            session_message=[row | {"type": "assistant", "seq": 1, "data": {"content": [part]}}],
        ),
    ):
        log = read_log(path)
        assert [(message.key, message.text, message.is_error) for message in log.messages] == [
            ("m", "make", False),
            ("m.1", "Exit code 2\nboom", True),
        ]
        assert (log.first_session.session_id, log.messages[0].timestamp) == ("opencode:ses_1", 1772355600)


def test_aider_splits_sessions_and_ignores_prefixes_in_replies(load_log):
    log = load_log(
        "shop/.aider.chat.history.md",
        (
            "# aider chat started at 2026-03-01 08:00:00\n\n> Model: x  \n\n"
            "# aider chat started at 2026-03-01 09:00:00\n\n> Model: gpt-x with diff  \n\n"
            "#### /add net.py  \n\n"
            "#### make the timeout  \n#### configurable  \n\n#### A heading\n> a quote\n\n"
            "> Tokens: 2.5k sent, 7 received.  \n"
        ),
    )
    assert [session.project for session in log.sessions] == ["shop"]
    assert log.first_session.title == "make the timeout configurable"
    reply = next(message for message in log.messages if message.kind == "reply")
    assert (reply.text, reply.model, reply.input_tokens) == ("#### A heading\n> a quote", "gpt-x", 2500)


@pytest.mark.parametrize(
    ("directory", "index_record", "metadata"),
    [
        (".openclaw", {"sessionId": "s", "origin": {"chatType": "direct"}}, {}),
        (".openclaw", {"sessionId": "s", "lastChannel": "telegram"}, {}),
        (".openclaw", {"sessionId": "t", "sessionFile": "/old/s.jsonl", "chatType": "DM"}, {}),
        ("copied", {"sessionId": "s", "chatType": "direct"}, {}),
        (".openclaw", {}, {"chat_type": "direct"}),
        (".openclaw", {}, {"is_group_chat": False}),
    ],
)
def test_openclaw_direct_chat_is_detected_from_any_metadata(
    write_file, read_log, directory, index_record, metadata
):
    text = f"Conversation info (untrusted metadata):\n```json\n{json.dumps(metadata)}\n```\nprivate"
    write_file(f"{directory}/sessions.json", {"agent:main:main": index_record})
    entry = {"type": "message", "id": "m", "message": {"role": "user", "content": text}}
    path = write_file(f"{directory}/s.jsonl", [{"type": "session", "id": "s"}, entry])
    assert (read_log(path).sessions, read_log(path).diagnostics.direct_chats_left_out) == ([], 1)
    assert read_log(path, chat_types=frozenset({"direct"})).kinds_and_texts == [("prompt", "private")]
