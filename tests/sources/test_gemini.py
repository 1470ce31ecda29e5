import pytest

HEADER = {"sessionId": "g", "projectHash": "h"}


def make_response(call_id, **response):
    return {"functionResponse": {"id": call_id, "name": "run_shell_command", "response": response}}


def make_call(output, name="run_shell_command", args=None, **fields):
    result = [make_response("c", **{"error" if fields.get("status") else "output": output})]
    return {"id": "c", "name": name, "args": args or {"command": "make"}, "result": result, **fields}


def make_turn(key, author, *parts):
    content = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"id": key, "type": author, "content": content}


def make_reply(key, text, *calls):
    return {"id": key, "type": "gemini", "content": text, "model": "m", "toolCalls": list(calls)}


def make_copies(prefix):
    return [
        make_turn(f"{prefix}0", "user", "Build"),
        make_turn(f"{prefix}1", "gemini", "Runn", "ing", {"functionCall": {"id": "c", "name": "shell"}}),
        make_turn(f"{prefix}2", "user", make_response("c", output="<tool_output_masked>")),
        make_turn(f"{prefix}3", "user", "Thanks"),
        make_turn(f"{prefix}4", "gemini", "Done"),
    ]


ORIGINALS = [
    make_turn("u1", "user", "Build"),
    make_reply("g1", "Running", make_call("Output: built")),
    make_turn("u2", "user", "Thanks"),
    make_reply("g2", "Done"),
]
ORIGINAL_TEXTS = ["Build", "Running", "make", "built", "Thanks", "Done"]


@pytest.fixture
def load_messages(load_log):
    return lambda *records: load_log("chats/s.jsonl", [HEADER, *records]).messages


def get_texts(messages, abandoned=False):
    return [message.text for message in messages if message.abandoned == abandoned]


@pytest.mark.parametrize("uses_patch", [False, True])
def test_repeated_masking_neither_duplicates_nor_abandons(load_messages, uses_patch):
    records, previous = list(ORIGINALS), ORIGINALS
    for copies in map(make_copies, "ab"):
        patch = {"$patch": {"removeIds": [message["id"] for message in previous]}}
        records += [*copies, patch if uses_patch else {"$set": {"messages": copies}}]
        previous = copies
    messages = load_messages(*records, make_turn("u3", "user", "Thanks"))
    assert get_texts(messages) == [*ORIGINAL_TEXTS, "Thanks"]
    assert [message.key for message in messages] == ["u1", "g1", "g1.1", "g1.2", "u2", "g2", "u3"]


def test_compression_adds_a_summary_that_survives_a_rewind_to_a_copy(load_messages):
    acknowledgement = make_turn("s1", "gemini", "Got it. Thanks for the additional context!")
    view = [make_turn("s0", "user", "So far: built"), acknowledgement, *make_copies("a")[3:]]
    records = [*ORIGINALS, {"$set": {"messages": view}}]
    messages = load_messages(*records)
    assert get_texts(messages)[:6] == ORIGINAL_TEXTS
    assert [message.kind for message in messages[6:]] == ["summary", "context"]
    assert get_texts(load_messages(*records, {"$rewindTo": "a3"}), abandoned=True) == ["Thanks", "Done"]


def test_rollback_abandons_the_latest_turns_but_truncation_does_not(load_messages):
    messages = load_messages(*ORIGINALS, {"$set": {"messages": ORIGINALS[:2]}})
    assert get_texts(messages, abandoned=True) == ["Thanks", "Done"]
    repeated = [make_turn("u3", "user", "Thanks"), make_reply("g3", "Done")]
    messages = load_messages(*ORIGINALS, *repeated, {"$set": {"messages": repeated}})
    assert get_texts(messages) == [*ORIGINAL_TEXTS, "Thanks", "Done"]


def test_resumed_reply_has_no_thoughts_and_each_call_has_its_own_result(load_messages):
    responses = [
        make_response("a", output="Output: boom\nExit Code: 2"),
        make_response("b", output="Output: ok"),
    ]
    calls = [make_call("", id=call_id, result=responses) for call_id in "ab"]
    reply = make_turn("g", "gemini", {"text": "Plan", "thought": True}, "Running") | {"toolCalls": calls}
    messages = load_messages({"$set": {"messages": [reply]}})
    assert [(message.kind, message.text) for message in messages[:2]] == [
        ("thinking", "Plan"),
        ("reply", "Running"),
    ]
    assert [(result.output, result.exit_code) for result in messages[3::2]] == [("boom", 2), ("ok", 0)]


def test_calls_of_a_loaded_checkpoint_are_kept(load_messages):
    messages = load_messages({"$set": {"messages": make_copies("a")[1:3]}})
    assert [message.kind for message in messages] == ["reply", "tool_call", "tool_result"]


@pytest.mark.parametrize(
    ("output", "status", "expected"),
    [
        (
            "<untrusted_context>\nOutput: a\nExit Code: 1\nProcess Group PGID: 5\n</untrusted_context>",
            None,
            ("a", 1, False, False),
        ),
        (
            "Command: make\nDirectory: (root)\nOutput: (empty)\nError: (none)\nExit Code: 0\nSignal: 0",
            None,
            ("", 0, False, False),
        ),
        ("Output: a\nSignal: 15\nProcess Group PGID: 5", None, ("a", None, True, False)),
        (
            "Command is running in background.",
            None,
            ("Command is running in background.", None, False, False),
        ),
        ("Operation cancelled", "cancelled", ("Operation cancelled", None, True, False)),
        ("User denied execution.", "cancelled", ("User denied execution.", None, False, True)),
    ],
)
def test_shell_status_is_typed(load_messages, output, status, expected):
    result = load_messages(make_reply("g", "", make_call(output, status=status)))[1]
    assert (result.output, result.exit_code, result.interrupted, result.refused) == expected


def test_overwriting_a_file_is_an_edit_with_the_recorded_diff(load_messages):
    display = {"fileDiff": "Index: a\n===\n--- a\n+++ a\n@@ -1 +1 @@\n-x\n+y\n", "isNewFile": False}
    call = make_call("ok", "write_file", {"file_path": "a", "content": "y"}, resultDisplay=display)
    edit = load_messages(make_reply("g", "", call))[0]
    assert (edit.text, edit.change, edit.patch) == ("a\n+y", "edit", "@@ -1 +1 @@\n-x\n+y")


@pytest.mark.parametrize(
    ("tool", "output"),
    [
        ("ask_user", '{"answers":{"0":"Use Redis"}}'),
        ("exit_plan_mode", "Plan rejected. User feedback: Use Redis\n\nThe plan is stored at: p.md"),
    ],
)
def test_dialog_answer_is_the_users_and_a_continuation_is_not(load_messages, tool, output):
    continuation = make_turn("u", "user", "System: Please continue.")
    messages = load_messages(make_reply("g", "", make_call(output, tool)), continuation)
    assert [message.text for message in messages if message.role == "user"] == ["Use Redis"]
    assert "Redis" not in messages[1].text
