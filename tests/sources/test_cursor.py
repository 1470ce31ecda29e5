import hashlib
import json
from datetime import UTC, datetime

import pytest

TURN = "<timestamp>Monday, Mar 2, 2026, 9:15 AM ({})</timestamp>\n<user_query>\nWhy so slow?\n</user_query>"
QUESTIONS = {"questions": [{"id": "q", "prompt": "Which?", "options": [{"id": "a", "label": "Redis"}]}]}
ANSWERS = {"answers": [{"questionId": "q", "selectedOptionIds": ["a"], "freeformText": "version 7"}]}


def get_utc_time(hour, minute):
    return datetime(2026, 3, 2, hour, minute, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("zone", "expected"), [("UTC+2", (7, 15)), ("UTC+5:30", (3, 45)), ("UTC-8", (17, 15)), ("UTC", (9, 15))]
)
def test_a_transcript_turn_takes_the_time_of_its_prompt(load_log, zone, expected):
    turns = [("user", "<open_files>a.py</open_files>\n" + TURN.format(zone)), ("assistant", "N+1.")]
    records = [
        {"role": role, "message": {"content": [{"type": "text", "text": text}]}} for role, text in turns
    ]
    log = load_log("w-shop/agent-transcripts/c1/c1.jsonl", records)
    assert log.kinds_and_texts == [
        ("context", "<open_files>a.py</open_files>"),
        ("prompt", "Why so slow?"),
        ("reply", "N+1."),
    ]
    assert {message.timestamp for message in log.messages} == {get_utc_time(*expected)}


@pytest.fixture
def read_bubbles(read_log, create_database):
    def read_bubbles(*bubbles, composer=None, rows=None):
        conversation = [{"bubbleId": f"b{index}", "type": 2} | bubble for index, bubble in enumerate(bubbles)]
        rows = {"composerData:c": {"conversation": conversation} | (composer or {})} | (rows or {})
        table = [{"key": key, "value": value} for key, value in rows.items()]
        return read_log(create_database("User/globalStorage/state.vscdb", cursorDiskKV=table))

    return read_bubbles


def make_call(tool, parameters, result, **fields):
    call = {"name": tool, "rawArgs": "{}", "params": json.dumps(parameters), "result": json.dumps(result)}
    return {"toolFormerData": call | {"status": "completed"} | fields}


@pytest.mark.parametrize(
    ("result", "fields", "expected"),
    [
        ({"endedReason": "RUN_TERMINAL_COMMAND_ENDED_REASON_EXECUTION_COMPLETED"}, {}, (0, False, False)),
        ({"output": "no", "exitCodeV2": 2}, {}, (2, False, False)),
        (
            {"exitCodeV2": 0, "endedReason": "RUN_TERMINAL_COMMAND_ENDED_REASON_EXECUTION_ABORTED"},
            {},
            (None, True, False),
        ),
        ({}, {"status": "cancelled"}, (None, True, False)),
        ({"rejected": True}, {}, (None, False, True)),
        ({}, {"status": "cancelled", "userDecision": "rejected"}, (None, False, True)),
    ],
)
def test_editor_command_status(read_bubbles, result, fields, expected):
    call, message = read_bubbles(
        make_call("run_terminal_cmd", {"command": "make"}, result, **fields)
    ).messages
    assert (call.target, (message.exit_code, message.interrupted, message.refused)) == ("make", expected)


@pytest.mark.parametrize(
    ("result", "lines"),
    [
        ({"diff": {"chunks": [{"diffString": "  a\n- b\n+ c"}]}}, []),
        ({"diffString": "--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n a\n-b\n+c"}, []),
        ({}, [("unchanged", "a"), ("removed", "b"), ("added", "c")]),
        ({"beforeContentId": "composer.content.1", "afterContentId": "composer.content.2"}, []),
    ],
)
def test_editor_edit_takes_the_recorded_diff(read_bubbles, result, lines):
    data = {"precomputedDiff": {"lines": [{"type": kind, "content": text} for kind, text in lines]}}
    parameters = {"relativeWorkspacePath": "x", "streamingContent": "a\nc\n"}
    bubble = make_call("edit_file_v2", parameters, result, additionalData=data)
    call = read_bubbles(
        bubble, rows={"composer.content.1": "a\nb\n", "composer.content.2": b"a\nc\n"}
    ).messages[0]
    assert (call.target, call.change, call.patch.split("\n")[1:]) == ("x", "edit", [" a", "-b", "+c"])


def test_editor_authors(read_bubbles):
    log = read_bubbles(
        {"type": 1, "text": "Task 7 finished", "isSimulatedMsg": True},
        make_call("ask_question", QUESTIONS, ANSWERS),
    )
    assert [message.text for message in log.messages if message.role == "user"] == ["Redis\nversion 7"]


def test_editor_subagent_with_calls_in_its_capabilities(read_bubbles):
    calls = {"b1": make_call("run_terminal_cmd", {"command": "ls"}, {})["toolFormerData"]}
    composer = {
        "subagentInfo": {"parentComposerId": "p"},
        "createdOnBranch": "fix",
        "modelConfig": {"modelName": "last"},
        "capabilities": [{"data": {"bubbleDataMap": json.dumps(calls)}}],
    }
    log = read_bubbles(
        {"type": 1, "text": "Look", "modelInfo": {"modelName": "first"}}, {}, composer=composer
    )
    assert (log.first_session.parent_id, log.first_session.branch) == ("cursor:p", "fix")
    assert (log.messages[0].role, log.messages[1].target, log.messages[1].model) == ("agent", "ls", "first")


@pytest.fixture
def read_store(read_log, create_database):
    def read_store(messages, order=None, archived_order=()):
        """Store `messages` in row order. `order` and `archived_order` list their indexes."""
        blobs = [json.dumps(message).encode() for message in messages]

        def encode_references(tag, indexes):
            return b"".join(bytes([tag, 32]) + hashlib.sha256(blobs[index]).digest() for index in indexes)

        blobs.append(encode_references(0x0A, archived_order))
        root = encode_references(0x0A, order or range(len(messages))) + b"\x50\x81\x01"
        blobs.append(root + encode_references(0x6A, [-1]) + b"\x4a\x0efile:///w/shop")
        rows = [{"id": hashlib.sha256(blob).hexdigest(), "data": blob} for blob in blobs]
        header = json.dumps({"agentId": "a", "latestRootBlobId": rows[-1]["id"]}).encode().hex()
        return read_log(create_database("store.db", meta=[{"key": "0", "value": header}], blobs=rows))

    return read_store


def test_cli_follows_the_root_through_summaries_repeats_and_rewinds(read_store):
    turns = [("assistant", "One"), ("user", "next"), ("assistant", "Rewound"), ("assistant", "Two")]
    messages = [{"role": role, "content": text} for role, text in turns]
    messages.append({"role": "user", "content": "So far", "providerOptions": {"cursor": {"isSummary": True}}})
    log = read_store(messages, order=[4, 1, 3], archived_order=[1, 0])
    assert [(message.text, message.abandoned) for message in log.messages] == [
        *(("next", False), ("One", False), ("Rewound", True)),
        *(("So far", False), ("next", False), ("Two", False)),
    ]
    assert (log.messages[3].kind, log.first_session.cwd) == ("summary", "/w/shop")


def test_cli_times_statuses_and_diffs(read_store):
    messages = [{"role": "user", "content": TURN.format("UTC+2")}]
    for call_id, (tool, arguments, outcome) in enumerate(
        [
            ("Shell", {"command": "make"}, {"failure": {"exitCode": 2, "executionTime": 1500}}),
            ("Shell", {"command": "rm x"}, {"rejected": {}}),
            ("Write", {"path": "x", "contents": "b"}, {"success": {"diffString": "@@ -1 +1 @@\n-a\n+b"}}),
            ("AskQuestion", QUESTIONS, {"success": ANSWERS}),
        ],
        1,
    ):
        block = {"toolCallId": call_id, "toolName": tool}
        options = {"cursor": {"highLevelToolCallResult": {"output": outcome}}}
        messages += [
            {"role": "assistant", "content": [block | {"type": "tool-call", "args": arguments}]},
            {
                "role": "tool",
                "content": [block | {"type": "tool-result", "result": "x"}],
                "providerOptions": options,
            },
        ]
    prompt, _, failure, _, refusal, edit, *_, answer = read_store(messages).messages
    assert (prompt.text, failure.timestamp) == ("Why so slow?", get_utc_time(7, 15))
    assert (failure.exit_code, failure.duration_seconds, refusal.refused) == (2, 1.5, True)
    assert (edit.patch, answer.role, answer.text) == ("@@ -1 +1 @@\n-a\n+b", "user", "Redis\nversion 7")
