"""Malformed data is skipped record by record, and any other exception is reported as a bug."""

import json
import random
import sqlite3
from contextlib import closing

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.formats import FORMATS
from archaeology.sources.models import Session
from archaeology.sources.readers import claude_code

TIMESTAMP = 1772355600
CALL = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": ["ls", "-l"]}}
BLOCKS = [{"type": "text", "text": "hi"}, CALL]
TURN = {"role": "assistant", "model": "m", "content": BLOCKS, "usage": {"input": 1, "input_tokens": 1}}
FUNCTION_TURN = {
    "role": "assistant",
    "tool_calls": [{"id": "t", "function": {"name": "ls", "arguments": "{}"}}],
}
CLAUDE_LINE = {"type": "assistant", "uuid": "u", "sessionId": "s", "cwd": "/w", "timestamp": TIMESTAMP}
PI_ENTRY = {"type": "message", "id": "a", "parentId": None, "message": TURN}
OPENCODE_INFO = TURN | {"id": "m", "tokens": {"output": 1, "cache": {"read": 1}}}
OPENCODE_PART = {"type": "tool", "tool": "bash", "state": {"input": {"command": "ls"}, "output": "a"}}
COPILOT_RESPONSE = [
    {"value": "yes"},
    {"kind": "inlineReference", "inlineReference": {"path": "/w/a.py"}},
    {"kind": "textEditGroup", "uri": {"path": "a.py"}, "edits": [[{"text": "x"}]]},
    {"kind": "toolInvocationSerialized", "toolId": "bash", "toolSpecificData": {"command": "ls"}},
]
CHATGPT_MESSAGE = {"author": {"role": "user"}, "content": {"content_type": "text", "parts": ["hi"]}}

# The records of a valid JSONL file, by reader.
JSON_FIXTURES = {
    "claude_code": [
        CLAUDE_LINE | {"message": TURN | {"id": "m"}},
        CLAUDE_LINE | {"uuid": "v", "parentUuid": "u", "isSidechain": True, "agentId": "a", "message": "hi"},
        {"type": "summary", "summary": "t", "leafUuid": "u"},
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "hi"}},
    ],
    "codex": [
        {"type": "session_meta", "payload": {"id": "s", "subagent_history_start_ordinal": 1}},
        *(
            {"type": record_type, "ordinal": 1, "payload": payload}
            for record_type, payload in [
                ("response_item", {"type": "message", **TURN}),
                ("response_item", {"type": "function_call", "name": "sh", "call_id": "c", "arguments": "{}"}),
                ("response_item", {"type": "function_call_output", "call_id": "c", "output": "no"}),
                ("event_msg", {"type": "item_completed", "item": {"id": "c", "exit_code": 1}}),
                ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
            ]
        ),
    ],
    "pi": [{"type": "session", "id": "s"}, PI_ENTRY, {"type": "leaf", "targetId": "a"}],
    "gemini": [
        {"sessionId": "s", "projectHash": "p", "messages": [{"id": "a", "type": "gemini", **TURN}]},
        {"id": "b", "type": "gemini", "tokens": {"output": 1}, "toolCalls": [{"name": "ls", "result": "a"}]},
        {"$set": {"summary": "t"}},
        {"$rewindTo": "b"},
    ],
    "copilot_cli": [
        {"type": "session.start", "data": {"sessionId": "s"}},
        {"type": "user.message", "id": "a", "data": TURN},
        {"type": "tool.execution_start", "agentId": "a", "data": {"toolCallId": "t", "toolName": "ls"}},
        {"type": "session.shutdown", "data": {"modelMetrics": {"m": {"usage": {"inputTokens": 1}}}}},
    ],
    "opencode": [
        {
            "info": {"id": "s", "title": "t"},
            "messages": [{"info": OPENCODE_INFO, "parts": [*BLOCKS, OPENCODE_PART]}],
        }
    ],
    "chatgpt": [
        {"id": "s", "current_node": "a", "mapping": {"a": {"parent": None, "message": CHATGPT_MESSAGE}}}
    ],
    "claude_ai": [
        {
            "uuid": "s",
            "name": "t",
            "current_leaf_message_uuid": "b",
            "chat_messages": [
                {"uuid": "a", "sender": "human", **TURN},
                {"uuid": "b", "parent_message_uuid": "a"},
            ],
        }
    ],
    "copilot_chat": [
        {"kind": 0, "v": {"sessionId": "s", "requests": [{"message": {"text": "hi"}, "response": []}]}},
        {"kind": 2, "k": ["requests", 0, "response"], "i": 0, "v": COPILOT_RESPONSE},
        {"kind": 1, "k": ["requests", 1], "v": {}},
        {"kind": 3, "k": ["customTitle"]},
    ],
    "cline": [{"agent": "lead", "sessionId": "s", "messages": [TURN]}],
    "hermes": [{"session_id": "s", "session_start": TIMESTAMP, "messages": [TURN, FUNCTION_TURN]}],
    "cursor_agent": [{"role": "assistant", "message": {"content": BLOCKS}}, {"type": "error", "error": "no"}],
    "research": [{"id": "b", "topic": "t", "finding": "hi", "tags": ["x"], "supersedes": ["a"]}],
    "plain_json": [{"title": "t", "messages": [TURN, FUNCTION_TURN]}],
}
# The tables of a valid database, by reader.
DATABASE_FIXTURES = {
    "opencode": {
        "session": [{"id": "s", "revert": {"messageID": "m"}}],
        "message": [{"id": "m", "session_id": "s", "time_created": TIMESTAMP, "data": OPENCODE_INFO}],
        "part": [{"id": "p", "message_id": "m", "data": OPENCODE_PART}],
        "session_v2": [{"id": "t"}],
        "session_message": [{"session_id": "t", "seq": 1, "type": "assistant", "data": {"content": BLOCKS}}],
    },
    "openclaw_sqlite": {
        "session_windows": [{"session_id": "s", "chat_type": "group", "spawned_by": "k"}],
        "transcript_events": [
            {"session_id": "s", "seq": 1, "event_json": PI_ENTRY},
            {"session_id": "s", "seq": 2, "event_json": {"type": "message", "message": {"role": "user"}}},
        ],
        "session_transcript_index_state": [{"session_id": "s", "indexed_seq": 2}],
        "session_transcript_active_events": [{"session_id": "s", "event_seq": 1}],
        "session_transcript_archives": [
            {"session_id": "t", "archive_blob": {"row": {"event_json": PI_ENTRY}}}
        ],
    },
    "llm": {
        "responses": [{"id": "r", "conversation_id": "t", "prompt": "hi", "response": "yes"}],
        "threads": [{"id": "t", "tip_message_hash": "h"}],
        "turns": [{"id": "u", "thread_id": "t", "tip_message_hash": "h"}],
        "messages": [{"hash": "h", "parent_hash": None, "role": "user"}],
        "parts": [
            {"message_hash": "h", "position": 0, "type": "text", "payload": {"text_ref": [reference]}}
            for reference in ({"fragment": 7}, {"literal": "hi"})
        ],
        "fragments": [{"id": 7, "content": "hi"}],
    },
    "hermes": {
        "sessions": [{"id": "s", "parent_session_id": "p", "model_config": {"_branched_from": "p"}}],
        "messages": [{"id": 1, "session_id": "s", "tool_name": None, "content": "hi", **FUNCTION_TURN}],
    },
    "cursor_sqlite": {
        "cursorDiskKV": [
            {"key": "composerData:c", "value": {"fullConversationHeadersOnly": [{"bubbleId": "b"}]}},
            {
                "key": "bubbleId:c:b",
                "value": {"text": "hi", "timingInfo": {"clientEndTime": 1}, "toolFormerData": {"name": "ls"}},
            },
        ]
    },
    "cursor_cli": {
        "meta": [{"key": "0", "value": b'{"agentId": "a"}'.hex()}],
        "blobs": [{"id": "1", "data": TURN}],
    },
}
REPLACEMENTS_BY_TYPE = {
    type(None): [None],
    bool: [True, False],
    int: [7, -1, 2**62],
    float: [-1.5],
    str: ["x", " ", "\0"],
    list: [[1], [[1]], [{"a": None}]],
    dict: [{"a": None}, {"a": {"b": 1}}],
}
UNUSUAL_VALUES = st.sampled_from([None, 7, -1.5, True, "", " ", "\0", "a\ud83d", [], [[1]], {}, {"a": None}])
MARKDOWN_LINES = [
    *("_**User**_", "_**Agent (m)**_", "User:", "## Assistant", "```", "```bash", "---", "#### a  ", "> b  "),
    *("\0", "text", '<tool-use data-tool-name="Edit">', "</tool-use>", "Tool use: **Bash**", "<think>"),
    *("</think>", "a: [", "", "> Tokens: 1.2.3k sent  "),
]
allow_shared_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def assert_storable(log):
    """Assert that reading raised no exception, and that the sessions have the declared field types."""
    assert (log.diagnostics.skipped or "no messages").startswith("no messages")
    for session in log.sessions:
        encoded = msgspec.json.encode(session)  # Raises on a lone surrogate.
        assert msgspec.json.decode(encoded, type=Session) == session
        assert b"\\u0000" not in encoded
        assert session.messages
        assert all(message.text.strip() or message.kind == "tool_result" for message in session.messages)


def get_keys(container):
    return list(container) if isinstance(container, dict) else range(len(container))


def iter_type_mutations(container, generator):
    """Yield copies of `container`: for each nested value, one with a replacement of each other type."""
    for key in get_keys(container):
        value = container[key]
        replacements = [
            generator.choice(values)
            for value_type, values in REPLACEMENTS_BY_TYPE.items()
            if value_type is not type(value)
        ]
        if isinstance(value, dict | list):
            replacements += iter_type_mutations(value, generator)
        for replacement in replacements:
            mutated = container.copy()
            mutated[key] = replacement
            yield mutated


def draw_mutation(value, data):
    """Return a copy of `value` in which one value, at any depth, is one of UNUSUAL_VALUES."""
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 4)) == 4:
        return data.draw(UNUSUAL_VALUES)
    mutated = value.copy()
    key = data.draw(st.sampled_from(get_keys(value)))
    mutated[key] = draw_mutation(value[key], data)
    return mutated


def replace_row(path, table, row_id, row):
    cells = [json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row.values()]
    assignments = ", ".join(f"{column} = ?" for column in row)
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute(f"UPDATE {table} SET {assignments} WHERE rowid = {row_id}", cells)


@pytest.mark.parametrize(("container", "fixtures"), [("json", JSON_FIXTURES), ("sqlite", DATABASE_FIXTURES)])
def test_every_structured_format_has_a_fixture(container, fixtures):
    readers = {log_format.reader for log_format in FORMATS if log_format.container == container}
    assert fixtures.keys() == readers - {None}


@pytest.mark.parametrize(
    ("reader", "name"), [*((reader, "a.jsonl") for reader in JSON_FIXTURES), ("pi", ".openclaw/a.jsonl")]
)
def test_json_value_of_another_type_causes_no_internal_error(load_log, reader, name):
    log = load_log(name, JSON_FIXTURES[reader])
    assert (log.diagnostics.reader, log.diagnostics.bad_lines, bool(log.messages)) == (reader, 0, True)
    for records in iter_type_mutations(JSON_FIXTURES[reader], random.Random(0)):
        assert_storable(load_log(name, records))


@pytest.mark.parametrize("reader", DATABASE_FIXTURES)
def test_database_value_of_another_type_causes_no_internal_error(create_database, read_log, reader):
    path, generator = create_database("a.db", **DATABASE_FIXTURES[reader]), random.Random(0)
    log = read_log(path)
    assert (log.diagnostics.reader, log.diagnostics.bad_lines, bool(log.messages)) == (reader, 0, True)
    for table, rows in DATABASE_FIXTURES[reader].items():
        for row_id, row in enumerate(rows, 1):
            for mutated_row in iter_type_mutations(row, generator):
                replace_row(path, table, row_id, mutated_row)
                assert_storable(read_log(path))
            replace_row(path, table, row_id, row)


@pytest.mark.parametrize("reader", JSON_FIXTURES)
@settings(allow_shared_fixtures, max_examples=25)
@given(data=st.data())
def test_unusual_value_yields_only_storable_sessions(load_log, reader, data):
    records = JSON_FIXTURES[reader].copy()
    index = data.draw(st.integers(0, len(records) - 1))
    records[index] = draw_mutation(records[index], data)
    assert_storable(load_log("a.jsonl", records))


@pytest.mark.parametrize(
    "header", ["", "<!-- Generated by SpecStory -->\n", "# aider chat started at 2026\n"]
)
@allow_shared_fixtures
@given(lines=st.lists(st.sampled_from(MARKDOWN_LINES), max_size=14))
def test_arbitrary_markdown_yields_only_storable_sessions(load_log, header, lines):
    log = load_log("a.md", header + "\n".join(lines))
    if log.diagnostics.skipped != "binary data, not text":
        assert_storable(log)
    assert not log.diagnostics.bad_lines


@pytest.mark.parametrize(
    ("reader", "line"),
    [
        ("claude_code", '{"type": "user", "uuid": ["v"], "message": "lost"}'),
        ("claude_code", '{"type": "user", "message": {"content": ' + "[" * 3000 + "]" * 3000 + "}}"),
        ("codex", '{"type": "response_item", "ordinal": 1, "payload": 7}'),
        ("pi", '{"type": "message", "message": "lost"}'),
        ("gemini", '{"$set": 7}'),
        ("copilot_cli", '{"type": 7}'),
        ("copilot_chat", '{"kind": 1, "k": ["requests", 9, "message"], "v": "lost"}'),
    ],
    ids=lambda value: value[:24],
)
def test_malformed_record_is_counted_and_does_not_affect_other_records(load_log, reader, line):
    first_line, *other_lines = map(json.dumps, JSON_FIXTURES[reader])
    log = load_log("a.jsonl", "\n".join([first_line, line, *other_lines]))
    assert log.sessions == load_log("a.jsonl", JSON_FIXTURES[reader]).sessions
    assert (log.diagnostics.bad_lines, log.diagnostics.skipped) == (1, None)


@pytest.mark.parametrize("error_type", [AttributeError, TypeError, KeyError, ValueError, RecursionError])
def test_exception_while_handling_a_record_is_an_internal_error(load_log, monkeypatch, error_type):
    def raise_error(*_):
        raise error_type("injected fault")

    monkeypatch.setattr(SessionBuilder, "add_turn", raise_error)
    diagnostics = load_log("a.jsonl", JSON_FIXTURES["codex"]).diagnostics
    assert diagnostics.skipped.startswith(f"internal error in the codex reader: {error_type.__name__}: ")
    assert "injected fault" in diagnostics.skipped
    assert f"{__file__}:{raise_error.__code__.co_firstlineno + 1}, in raise_error" in diagnostics.skipped
    assert (diagnostics.bad_lines, diagnostics.retry) == (0, True)


def test_scan_reports_a_reader_bug_indexes_other_files_and_retries(archive, write_file, monkeypatch):
    failing_path = write_file("input/a.jsonl", JSON_FIXTURES["claude_code"][:1])
    write_file("input/b.jsonl", JSON_FIXTURES["pi"])
    with monkeypatch.context() as patch:
        patch.setattr(claude_code, "read_sessions", lambda log: log.missing_attribute)
        report = archive.scan(failing_path.parent)
    assert (report.added, [problem.path for problem in report.skipped]) == (1, [str(failing_path)])
    assert "internal error in the claude_code reader: AttributeError" in report.skipped[0].reason
    report = archive.scan(failing_path.parent)
    assert (report.files_read, report.added, report.skipped) == (1, 1, [])
