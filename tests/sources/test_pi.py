import pytest


@pytest.fixture
def load_messages(load_log):
    def load_entries(*entries):
        entries = [entry if "type" in entry else {"type": "message", "message": entry} for entry in entries]
        return load_log("p.jsonl", [{"type": "session", "id": "p"}, *entries]).messages

    return load_entries


def make_exchange(tool, arguments, output, **fields):
    return (
        {
            "role": "assistant",
            "content": [{"type": "toolCall", "id": "c", "name": tool, "arguments": arguments}],
        },
        {"role": "toolResult", "toolCallId": "c", "toolName": tool, "content": output, **fields},
    )


@pytest.mark.parametrize(
    ("tool", "output", "fields", "expected"),
    [
        ("bash", "ok", {}, (0, False, False, None)),
        ("bash", "a\n\nCommand exited with code 3", {"isError": True}, (3, True, False, None)),
        (
            "bash",
            "a" * 300 + "\n\nCommand timed out after 5 seconds",
            {"isError": True},
            (None, True, True, None),
        ),
        (
            "exec",
            "a",
            {"details": {"status": "completed", "exitCode": 2, "durationMs": 250}},
            (2, True, False, 0.25),
        ),
        ("bash", "a", {"details": {"status": "running"}}, (None, False, False, None)),
    ],
)
def test_result_status_is_typed(load_messages, tool, output, fields, expected):
    result = load_messages(*make_exchange(tool, {"command": "make"}, output, **fields))[1]
    assert (result.exit_code, result.is_error, result.interrupted, result.duration_seconds) == expected


def test_shell_escape_records_its_status(load_messages):
    run = {"role": "bashExecution", "command": "make", "output": "a"}
    results = load_messages(run | {"exitCode": 2}, run | {"cancelled": True})[1::2]
    assert [(result.exit_code, result.interrupted) for result in results] == [(2, False), (None, True)]


def test_numbered_diff_becomes_unified_hunks(load_messages):
    diff = "    ...\n  8 a\n- 9 b\n+ 9   c\n+10 \n 10 d\n    ...\n+31 e\n 30 f"
    arguments = {"path": "a.py", "oldText": "b", "newText": "c"}
    call = load_messages(*make_exchange("edit", arguments, "ok", details={"diff": diff}))[0]
    assert call.patch == "@@ -8,3 +8,4 @@\n a\n-b\n+  c\n+\n d\n@@ -30,1 +31,2 @@\n+e\n f"
    assert call.text == "a.py\n-b\n+c"


def test_every_call_is_counted_with_its_model(load_messages):
    reply, summary = load_messages(
        {"role": "assistant", "model": "a", "content": "Hi", "usage": {"cacheWrite": 5, "cacheWrite1h": 4}},
        {"role": "assistant", "model": "b", "content": [], "usage": {"input": 2}},
        {"type": "usage", "model": "c", "usage": {"cacheRead": 9}},
        {"type": "model_change", "modelId": "d"},
        {"type": "compaction", "summary": "So far", "usage": {"output": 7}},
    )
    assert [call.model for call in reply.model_calls + summary.model_calls] == ["a", "b", "c", "d"]
    assert (reply.cache_write_1h_tokens, reply.cache_read_tokens, summary.output_tokens) == (4, 9, 7)


def test_recorded_success_overrides_an_exit_code_in_the_output(load_messages):
    result = load_messages(*make_exchange("bash", {"command": "cat log"}, "Exit code: 1"))[1]
    assert (result.text, result.exit_code, result.is_error) == ("Exit code: 1", 0, False)
