import io
import json
import zipfile

import pytest


def make_node(parent, role, text, **fields):
    content = {"content_type": "text", "parts": [text]}
    return {"parent": parent, "message": {"author": {"role": role}, "content": content, **fields}}


def make_chat(key):
    mapping = {
        "new": make_node("ask", "assistant", "An hour\ue200cite\ue201."),
        "root": {"parent": None, "message": None},
        "ask": make_node("root", "user", "How long?"),
        "old": make_node("ask", "assistant", "A day."),
    }
    return {"id": key, "title": None, "current_node": "new", "mapping": mapping}


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, content in files.items():
            zip_file.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return buffer.getvalue()


SPLIT_EXPORT = {
    "conversations-000.json": [make_chat("a")],
    "conversations-001.json": [make_chat("b")],
    "upload.md": b"# Mine",
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "conversations.json",
            [make_chat("a"), None, {"id": "bad", "mapping": 7}, {"id": "none"}, make_chat("b")],
        ),
        ("wrapped.json", {"conversations": [make_chat("a"), make_chat("b")]}),
        ("cut.json", json.dumps([make_chat("a"), make_chat("b"), make_chat("c")])[:-40]),
        ("export.zip", build_zip(SPLIT_EXPORT)),
        (
            "portal.ZIP",
            build_zip({"User Online Activity/Conversations_1-chatgpt-0001.zip": build_zip(SPLIT_EXPORT)}),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_chatgpt_export_is_read_from_every_container(load_log, name, content):
    log = load_log(name, content)
    assert [session.session_id for session in log.sessions] == ["chatgpt:a", "chatgpt:b"]
    assert [(message.text, message.abandoned) for message in log.messages] == [
        ("How long?", False),
        ("An hour.", False),
        ("A day.", True),
    ]
    assert (log.first_session.title, log.first_session.started_at) == ("How long?", None)


def test_array_larger_than_the_buffer_is_read_completely(load_log):
    chats = [make_chat(str(number)) | {"padding": "x" * 900_000} for number in range(11)]
    assert len(load_log("conversations.json", chats).sessions) == 11


def test_claude_ai_prefers_blocks_and_marks_retries(load_log):
    def make_message(key, parent, sender, **fields):
        return {"uuid": key, "parent_message_uuid": parent, "sender": sender, **fields}

    blocks = [{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "Clove"}]
    log = load_log(
        "conversations.json",
        [
            {
                "uuid": "c",
                "name": "",
                "chat_messages": [
                    make_message(
                        "1",
                        None,
                        "human",
                        text="Best hitch?",
                        attachments=[{"extracted_content": "rope list"}],
                    ),
                    make_message("2", "1", "assistant", text="Granny"),
                    make_message("3", "1", "assistant", text="Hmm Clove", content=blocks),
                ],
            }
        ],
    )
    assert log.kinds_and_texts == [
        ("prompt", "Best hitch?"),
        ("note", "rope list"),
        ("reply", "Granny"),
        ("thinking", "Hmm"),
        ("reply", "Clove"),
    ]
    assert [message.text for message in log.messages if message.abandoned] == ["Granny"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("manifest-1.json", {"files": []}, "download the zips"),
        ("cut.zip", build_zip(SPLIT_EXPORT)[:200], "damaged"),
        (
            "corrupt.zip",
            build_zip(SPLIT_EXPORT)[:60] + b"\xff" * 20 + build_zip(SPLIT_EXPORT)[80:],
            "the zip is damaged",
        ),
        (
            "deep.zip",
            build_zip({"a.zip": build_zip({"b.zip": build_zip({"c.zip": build_zip(SPLIT_EXPORT)})})}),
            "nested",
        ),
    ],
    ids=["manifest", "truncated", "corrupt", "deep"],
)
def test_unusable_export_is_skipped_with_a_reason(load_log, name, content, reason):
    assert reason in load_log(name, content).diagnostics.skipped


def test_copilot_chat_replays_its_change_log(load_log):
    response = ["requests", 0, "response"]
    link = {"kind": "inlineReference", "inlineReference": {"path": "/w/a.py"}}
    log = load_log(
        "c.jsonl",
        [
            {"kind": 0, "v": {"sessionId": "c", "requests": []}},
            {"kind": 2, "k": ["requests"], "v": [{"message": {"text": "Where?"}}]},
            {"kind": 2, "k": response, "v": [{"value": "In "}, {"value": "draft"}]},
            {"kind": 2, "k": response, "i": 1, "v": [link]},
            {"kind": 1, "k": ["customTitle"], "v": "Find"},
        ],
    )
    assert (log.first_session.title, log.kinds_and_texts) == (
        "Find",
        [("prompt", "Where?"), ("reply", "In `a.py`")],
    )


def test_cline_reads_its_manifest(write_file, load_log):
    write_file("s/s.json", {"session_id": "s", "cwd": "/w/shop"})
    turn = {"role": "user", "content": '<user_input mode="act">Go</user_input>'}
    log = load_log("s/s.messages.json", {"agent": "lead", "sessionId": "s", "messages": [turn]})
    assert (log.first_session.session_id, log.first_session.project, log.kinds_and_texts) == (
        "cline:s",
        "shop",
        [("prompt", "Go")],
    )


def test_legacy_cline_tool_results_are_not_prompts(load_log):
    turns = [
        ("user", ["<task>\nBuild\n</task>", "<environment_details>x</environment_details>"]),
        ("assistant", ["<execute_command>\n<command>make</command>\n</execute_command>"]),
        (
            "user",
            [
                "[execute_command for 'make'] Result:",
                "built\nThe user provided the following feedback:\n<feedback>now test</feedback>",
            ],
        ),
    ]
    history = [
        {"role": role, "content": [{"type": "text", "text": text} for text in texts]} for role, texts in turns
    ]
    log = load_log("tasks/1772355600000/api_conversation_history.json", history)
    assert [pair for pair in log.kinds_and_texts if pair[0] != "context"] == [
        ("prompt", "Build"),
        ("tool_call", "make"),
        ("tool_result", "built"),
        ("prompt", "now test"),
    ]
    assert log.first_session.started_at == 1772355600


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "c.jsonl",
            [
                {
                    "role": "user",
                    "message": {"content": [{"type": "text", "text": "<user_query>Hi</user_query>"}]},
                },
                {
                    "role": "assistant",
                    "message": {
                        "content": [{"type": "tool_use", "name": "Shell", "input": {"command": "ls"}}]
                    },
                },
            ],
        ),
        ("c.txt", "user:\n<user_query>\nHi\n</user_query>\n\nassistant:\n[Tool call] Shell\n  command: ls\n"),
    ],
    ids=["jsonl", "text"],
)
def test_cursor_agent_transcripts_are_secondary(load_log, name, content):
    log = load_log(f"Users-kim-shop/agent-transcripts/{name}", content)
    assert log.kinds_and_texts == [("prompt", "Hi"), ("tool_call", "ls")]
    assert (log.first_session.session_id, log.first_session.project, log.first_session.secondary) == (
        "cursor:c",
        "shop",
        True,
    )


def test_cursor_text_transcript_may_open_with_a_timestamp(load_log):
    timestamp = "<timestamp>Monday, Mar 2, 2026, 9:15 AM (UTC+2)</timestamp>"
    text = f"user:\n{timestamp}\n<user_query>Go</user_query>\nassistant:\n[Tool call] Delete\n  path: a.py\n"
    prompt, call = load_log("c.txt", text).messages
    assert (prompt.text, prompt.timestamp, call.target, call.change) == ("Go", 1772435700, "a.py", "delete")
