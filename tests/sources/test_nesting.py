"""The limit on JSON nesting, in each place where a reader meets JSON."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archaeology.sources.decoding import NestingError, decode_json
from archaeology.sources.nesting import MAX_JSON_DEPTH, prune_json

# Just over the limit; over Python's frame limit; decodable on 3.15 only; over every decoder's own limit.
over_limit = pytest.mark.parametrize("depth", [MAX_JSON_DEPTH + 1, 1_100, 20_000, 300_000])


def make_array(depth):
    return "[" * depth + '"leaf"' + "]" * depth


def encode_with_array(value, depth):
    """Return `value` as JSON, with an array of `depth` levels for each string "DEEP"."""
    return json.dumps(value).replace('"DEEP"', make_array(depth))


def make_claude_record(text, **fields):
    return {"type": "user", "uuid": text, "sessionId": "s", "message": {"content": text}, **fields}


def get_texts(log):
    return [message.text for session in log.sessions for message in session.messages]


def assert_one_deep_record(log):
    diagnostics = log.diagnostics
    assert (diagnostics.bad_lines, diagnostics.deep_records, diagnostics.skipped) == (1, 1, None)


def test_the_limit_is_exact():
    assert decode_json(make_array(MAX_JSON_DEPTH)) == json.loads(make_array(MAX_JSON_DEPTH))
    with pytest.raises(NestingError, match="limit of 200 levels"):
        decode_json(make_array(MAX_JSON_DEPTH + 1))


@given(st.text(alphabet='[]{}"\\é'), st.integers(MAX_JSON_DEPTH - 2, MAX_JSON_DEPTH + 2), st.booleans())
def test_brackets_and_escapes_in_strings_are_not_levels(text, depth, as_bytes):
    raw = encode_with_array({text: "[" * 300 + text, "deep": "DEEP", "last": text}, depth - 1)
    raw = raw.encode() if as_bytes else raw
    assert (prune_json(raw) is raw) == (depth <= MAX_JSON_DEPTH)
    assert json.loads(prune_json(raw))["last"] == text


@over_limit
@pytest.mark.parametrize("field", ["message", "toolUseResult"])
def test_deep_line_is_one_bad_line_even_in_a_field_that_is_not_decoded(load_log, depth, field):
    records = [make_claude_record("deep", **{field: {"content": "DEEP"}}), make_claude_record("kept")]
    log = load_log("a.jsonl", "\n".join(encode_with_array(record, depth) for record in records))
    assert get_texts(log) == ["kept"]
    assert_one_deep_record(log)


@over_limit
def test_deep_array_item_is_one_bad_line(load_log, depth):
    records = [{"role": "user", "content": "a"}, {"content": "DEEP"}, {"content": "b", "role": "assistant"}]
    log = load_log("a.json", encode_with_array(records, depth))
    assert get_texts(log) == ["a", "b"]
    assert_one_deep_record(log)


@over_limit
@pytest.mark.parametrize("opening", ["{", "{\n"])
def test_file_of_one_document_loses_only_the_deep_value(load_log, depth, opening):
    messages = [{"type": "user", "content": "kept"}, {"type": "gemini", "content": "DEEP"}]
    document = encode_with_array({"sessionId": "s", "projectHash": "p", "messages": messages}, depth)
    log = load_log("session.json", opening + document[1:])
    assert (log.first_session.source, get_texts(log)) == ("gemini-cli", ["kept"])
    assert_one_deep_record(log)


@over_limit
@pytest.mark.parametrize(("chat_type", "expected"), [("group", ["kept"]), ("direct", [])])
def test_deep_metadata_in_an_openclaw_prompt_still_gives_the_chat_type(load_log, depth, chat_type, expected):
    metadata = encode_with_array({"sender": "DEEP", "chat_type": chat_type}, depth)
    prompt = f"Conversation info (untrusted metadata):\n```json\n{metadata}\n```\n\nkept"
    message = {"type": "message", "id": "1", "parentId": None, "message": {"role": "user", "content": prompt}}
    log = load_log(".openclaw/agents/main/sessions/s.jsonl", [{"type": "session", "id": "s"}, message])
    assert get_texts(log) == expected
    assert_one_deep_record(log)


@over_limit
def test_deep_tool_arguments_keep_the_command(load_log, depth):
    arguments = encode_with_array({"options": "DEEP", "command": "make test"}, depth)
    call = {"id": "c", "function": {"name": "bash", "arguments": arguments}}
    log = load_log("a.jsonl", [{"role": "assistant", "content": "Running.", "tool_calls": [call]}])
    assert get_texts(log) == ["Running.", "make test"]
    assert_one_deep_record(log)


@over_limit
def test_deep_sidecar_keeps_its_other_fields(write_file, load_log, depth):
    write_file(
        "s.json", encode_with_array({"session_id": "s", "metadata": {"a": "DEEP", "title": "T"}}, depth)
    )
    messages = [{"role": "user", "content": "kept"}]
    log = load_log("s.messages.json", {"sessionId": "s", "agent": "lead", "messages": messages})
    assert (log.first_session.title, get_texts(log)) == ("T", ["kept"])
    assert_one_deep_record(log)


@over_limit
def test_deep_database_cell_keeps_its_session(create_database, read_log, depth):
    composer = {"composerId": "c", "context": "DEEP", "conversation": [{"type": 1, "text": "kept"}]}
    row = {"key": "composerData:c", "value": encode_with_array(composer, depth)}
    log = read_log(create_database("state.vscdb", cursorDiskKV=[row]))
    assert get_texts(log) == ["kept"]
    assert_one_deep_record(log)


def test_unclosed_brackets_are_invalid_json_and_not_a_deep_record(load_log):
    log = load_log("a.jsonl", "[" * 300_000 + "\n" + json.dumps(make_claude_record("kept")))
    assert (get_texts(log), log.diagnostics.bad_lines, log.diagnostics.deep_records) == (["kept"], 1, 0)


def test_a_record_at_the_limit_is_archived_and_a_deeper_one_is_reported(archive, write_file):
    call = {"type": "tool_use", "id": "c", "name": "x", "input": {"password": "hunter2!x", "value": "DEEP"}}
    record = make_claude_record("call", type="assistant", message={"content": [call]})
    lines = [encode_with_array(record, MAX_JSON_DEPTH - enclosing_levels) for enclosing_levels in (5, 4)]
    report = archive.scan(write_file("logs/a.jsonl", "\n".join(lines)))
    assert [problem.reason for problem in report.damaged] == [
        "unreadable lines: 1 (1 with JSON nested deeper than the limit of 200 levels)"
    ]
    assert archive.messages["text"].str.contains("leaf").tolist() == [True]


def test_changes_cannot_accumulate_unlimited_depth(load_log):
    value = json.loads(make_array(150))
    records = [{"kind": 0, "v": {"sessionId": "s", "requests": [{"message": {"text": "a"}}]}}]
    records += [
        {"kind": 1, "k": ["requests", 0, "message", "text", *[0] * depth], "v": value}
        for depth in range(0, 1500, 150)
    ]
    log = load_log("a.jsonl", records)
    assert (get_texts(log), log.diagnostics.bad_lines, log.diagnostics.skipped) == (["leaf"], 8, None)
