import pytest

FEEDBACK = "The user rejected permission to use this specific tool call with the following feedback: Use uv"


@pytest.fixture
def load_messages(load_log):
    def load_turn(*parts, **fields):
        turn = {"info": {"id": "m", "role": "assistant", "modelID": "gpt", **fields}, "parts": parts}
        return load_log("s.json", {"info": {"id": "ses_1"}, "messages": [turn]}).messages

    return load_turn


def make_tool(tool, arguments=None, **state):
    state = {"status": "error" if "error" in state else "completed", "input": arguments, **state}
    return {"type": "tool", "tool": tool, "callID": "c", "state": state}


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"output": "ok", "metadata": {"exit": 0}}, ("ok", 0, False, False, False)),
        ({"error": {"type": "tool.execution", "message": "No"}}, ("No", None, True, False, False)),
        ({"content": [{"text": "a"}], "metadata": {"timeout": True}}, ("a", None, True, True, False)),
        (
            {"error": "Tool execution aborted", "metadata": {"output": "a"}},
            ("a\nTool execution aborted", None, True, True, False),
        ),
        (
            {"output": "<bash_metadata>\nUser aborted the command"},
            ("<bash_metadata>\nUser aborted the command", None, True, True, False),
        ),
        ({"error": {"type": "permission.rejected", "message": "No"}}, ("No", None, True, False, True)),
    ],
)
def test_result_status_is_typed(load_messages, state, expected):
    time = {"start": 1772355600000, "end": 1772355601500}
    result = load_messages(make_tool("bash", {"command": "make"}, time=time, **state))[1]
    assert (result.text, result.exit_code, result.is_error, result.interrupted, result.refused) == expected
    assert result.duration_seconds == 1.5


@pytest.mark.parametrize(
    "part",
    [
        make_tool("bash", error=FEEDBACK),
        make_tool("question", output='"Q"="Use uv"', metadata={"answers": [["Use uv"]]}),
    ],
)
def test_dialog_answer_is_the_users(load_messages, part):
    _, result, answer = load_messages(part)
    assert (answer.role, answer.text) == ("user", "Use uv")
    assert "uv" not in result.text


def test_each_file_of_a_patch_has_its_recorded_diff(load_messages):
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** Delete File: b.py\n*** End Patch"
    files = [
        {"filePath": "/w/a.py", "type": "update", "patch": "--- a\n+++ a\n@@ -4 +4 @@\n-x\n+y"},
        {"filePath": "/w/b.py", "type": "delete", "diff": "--- b\n+++ b\n@@ -1 +0,0 @@\n-z"},
    ]
    calls = load_messages(make_tool("apply_patch", {"patchText": patch}, metadata={"files": files}))[:2]
    assert [(call.change, call.patch) for call in calls] == [
        ("edit", "@@ -4 +4 @@\n-x\n+y"),
        ("delete", "@@ -1 +0,0 @@\n-z"),
    ]


@pytest.mark.parametrize(("exists", "change"), [(True, "edit"), (False, "create")])
def test_write_creates_only_a_missing_file(load_messages, exists, change):
    part = make_tool("write", {"filePath": "a", "content": "x"}, metadata={"exists": exists})
    assert load_messages(part)[0].change == change


@pytest.mark.parametrize(("total", "output_tokens"), [(130, 30), (150, 50)])
def test_reasoning_is_counted_once(load_messages, total, output_tokens):
    tokens = {"total": total, "input": 100, "output": 30, "reasoning": 20}
    assert load_messages({"type": "text", "text": "Hi"}, tokens=tokens)[0].output_tokens == output_tokens


def test_every_step_of_a_summary_is_counted_with_its_model(load_messages):
    steps = [{"type": "step-finish", "tokens": {"output": count}} for count in (3, 4)]
    (summary,) = load_messages({"type": "text", "text": "So far"}, *steps, summary=True, tokens={"output": 4})
    assert [(call.model, call.output_tokens) for call in summary.model_calls] == [("gpt", 3), ("gpt", 4)]


def test_synthetic_part_is_not_the_users(load_messages):
    parts = [{"type": "text", "text": "Go"}, {"type": "text", "text": "Recalled", "synthetic": True}]
    assert [message.role for message in load_messages(*parts, role="user")] == ["user", "system"]
