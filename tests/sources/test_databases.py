import json
from compression import zstd

import pytest

from archaeology.sources.discovery import find_files


def test_hermes_deduplicates_compacted_messages_and_marks_undone_ones(read_log, create_database):
    rows = [
        {"role": "user", "content": "early", "active": 0, "compacted": 1},
        {"role": "user", "content": "kept", "active": 0, "compacted": 1},
        {"role": "user", "content": "[CONTEXT SUMMARY]: so far"},
        {"role": "user", "content": "kept"},
        {"role": "user", "content": '\0json:[{"type": "text", "text": "undone"}]', "active": 0},
        {"role": "assistant", "tool_calls": [{"name": "terminal", "arguments": '{"command": "ls"}'}]},
        {"role": "tool", "content": '{"output": "no", "exit_code": 1}'},
    ]
    messages = [row | {"id": number, "session_id": "h"} for number, row in enumerate(rows)]
    sessions = [
        {"id": "h", "title": None, "parent_session_id": "g"},
        {"id": "g", "end_reason": "compression"},
    ]
    log = read_log(
        create_database("state.db", sessions=sessions, messages=messages, schema_version=[{"version": 22}])
    )
    assert [(message.text, message.abandoned) for message in log.messages if message.role == "user"] == [
        ("early", False),
        ("kept", False),
        ("undone", True),
    ]
    assert (log.messages[-1].target, log.messages[-1].is_error) == ("ls", True)
    assert (log.first_session.forked_from, log.first_session.parent_id) == ("hermes:g", None)


@pytest.fixture
def openclaw_database(create_database):
    def make_event(session, seq, parent, text):
        entry = {
            "type": "message",
            "id": f"e{seq}",
            "parentId": parent,
            "message": {"role": "user", "content": text},
        }
        return {"session_id": session, "seq": seq, "event_json": entry}

    guest_prompt = (
        'Sender (untrusted metadata):\n```json\n{"name": "Kim"}\n```\n[Sun 2026-03-01 09:00 UTC] hello'
    )
    compressed_event = make_event("g", 2, "e1", "live")
    compressed_event |= {
        "event_json": None,
        "event_zstd": zstd.compress(json.dumps(compressed_event["event_json"]).encode()),
    }
    return create_database(
        "openclaw-agent.sqlite",
        session_windows=[
            {"session_id": "g", "chat_type": "group", "channel": "slack", "primary_conversation_id": "c"},
            {"session_id": "d", "chat_type": "direct"},
            {"session_id": "n", "session_key": "agent:main:signal:direct:7"},
        ],
        conversations=[{"conversation_id": "c", "label": "#ops"}],
        transcript_events=[
            make_event("g", 1, None, guest_prompt),
            compressed_event,
            make_event("g", 3, "e1", "dropped"),
            make_event("d", 1, None, "private"),
        ],
        session_transcript_active_events=[{"session_id": "g", "event_seq": seq} for seq in (1, 2)],
    )


def test_openclaw_reads_the_active_branch_of_group_chats(read_log, openclaw_database):
    log = read_log(openclaw_database)
    assert [(session.provider, session.chat_type, session.conversation) for session in log.sessions] == [
        ("slack", "group", "#ops")
    ]
    assert [(message.role, message.speaker, message.text, message.abandoned) for message in log.messages] == [
        ("participant", "Kim", "hello", False),
        ("user", None, "live", False),
        ("user", None, "dropped", True),
    ]
    assert log.diagnostics.direct_chats_left_out == 2


def test_openclaw_reads_direct_chats_on_request(read_log, openclaw_database):
    assert read_log(openclaw_database, chat_types=frozenset({"direct"})).kinds_and_texts == [
        ("prompt", "private")
    ]


def test_cursor_orders_by_header_and_finds_the_project(write_file, read_log, create_database):
    write_file("User/workspaceStorage/h/workspace.json", {"folder": "file:///w/my%20shop"})
    composer_row = {"key": "composer.composerData", "value": {"allComposers": [{"composerId": "c"}]}}
    create_database("User/workspaceStorage/h/state.vscdb", ItemTable=[composer_row])
    rows = {
        "composerData:c": {"fullConversationHeadersOnly": [{"bubbleId": key} for key in ("z", "gone", "a")]},
        "composerData:empty": None,
        "bubbleId:c:a": {"type": 2, "text": "Fixed"},
        "bubbleId:c:z": json.dumps({"type": 1, "text": "Login loops"}).encode(),
    }
    log = read_log(
        create_database(
            "User/globalStorage/state.vscdb",
            cursorDiskKV=[{"key": key, "value": value} for key, value in rows.items()],
        )
    )
    assert log.kinds_and_texts == [("prompt", "Login loops"), ("reply", "Fixed")]
    assert (len(log.sessions), log.first_session.project) == (1, "my shop")


def test_cursor_cli_reads_the_blobs_that_are_messages(read_log, create_database):
    blobs = [
        {"id": "1", "data": b"\x0a\x20"},
        {"id": "2", "data": {"role": "user", "content": "<user_query>Hi</user_query>"}},
    ]
    log = read_log(
        create_database("store.db", meta=[{"key": "0", "value": b'{"agentId": "a"}'.hex()}], blobs=blobs)
    )
    assert (log.first_session.session_id, log.kinds_and_texts) == ("cursor:a", [("prompt", "Hi")])


def test_llm_reads_both_schema_versions_without_duplicates(read_log, create_database):
    reference = {"text_ref": [{"fragment": 7}, {"literal": " Summarise."}]}
    log = read_log(
        create_database(
            "logs.db",
            responses=[
                {"id": key, "conversation_id": key, "prompt": "old", "response": "yes"} for key in ("a", "t")
            ],
            threads=[{"id": "t", "tip_message_hash": "h2"}],
            turns=[{"id": "t", "thread_id": "t", "tip_message_hash": "h2"}],
            messages=[
                {"hash": "h1", "role": "user"},
                {"hash": "h2", "parent_hash": "h1", "role": "assistant"},
            ],
            parts=[
                {"message_hash": "h1", "position": 0, "type": "text", "payload": reference},
                {"message_hash": "h2", "position": 0, "type": "text", "text": "Short."},
            ],
            fragments=[{"id": 7, "content": "Essay."}],
        )
    )
    assert [[message.text for message in session.messages] for session in log.sessions] == [
        ["old", "yes"],
        ["Summarise.", "Essay.", "Short."],
    ]


def test_a_row_in_the_wal_changes_the_fingerprint_and_reading_does_not(read_log, create_database):
    def insert_response(prompt):
        return create_database(
            "logs.db", responses=[{"id": prompt, "conversation_id": "c", "prompt": prompt}]
        )

    path = insert_response("one")
    initial_files = list(find_files(str(path.parent)))
    read_log(path)
    assert list(find_files(str(path.parent))) == initial_files
    insert_response("two")
    assert list(find_files(str(path.parent))) != initial_files
    assert read_log(path).kinds_and_texts == [("prompt", "one"), ("prompt", "two")]
