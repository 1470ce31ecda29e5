"""The typed fields of tool calls, results and usage, which all readers share."""

import json

import pytest

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.models import ModelCall

REFUSAL = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def build_call(tool, arguments):
    builder = SessionBuilder()
    builder.add_tool_call(tool, arguments)
    return builder


def build_result(output, tool="Bash", command="make", **status):
    return build_call(tool, {"command": command}).add_tool_result(output, **status)


@pytest.mark.parametrize(
    ("tool", "arguments", "patch", "change"),
    [
        ("Edit", {"old_string": "a\nb\nc", "new_string": "a\nB\nc"}, "@@\n a\n-b\n+B\n c", "edit"),
        ("Write", {"content": "a\n\nb\n"}, "@@\n+a\n+\n+b", "create"),
        ("MultiEdit", {"edits": [{"old_string": "a"}, {"new_string": "b"}]}, "@@\n-a\n@@\n+b", "edit"),
        (
            "apply_diff",
            {"diff": "--- a/f\n+++ b/f\n@@ -1 +1 @@\n--- /x\n+y\n"},
            "@@ -1 +1 @@\n--- /x\n+y",
            "edit",
        ),
        ("replace_in_file", {"diff": "------- SEARCH\na\n=======\nb\n+++++++ REPLACE"}, "@@\n-a\n+b", "edit"),
        ("delete_file", {}, None, "delete"),
    ],
)
def test_edit_has_a_patch_from_which_its_text_is_rendered(tool, arguments, patch, change):
    (call,) = build_call(tool, {"path": "f", **arguments}).messages
    assert (call.patch, call.change, json.loads(call.arguments)) == (patch, change, {"path": "f"})
    assert call.text.split("\n") == ["f", *(line for line in (patch or "@@").split("\n") if line[0] in "+-")]


def test_patch_of_several_files_is_one_call_for_each_and_a_recorded_diff_keeps_the_text():
    patch = "*** Add File: a\n+x\n*** Update File: b\n@@\n-y\n+z\n*** Delete File: c\n*** End Patch"
    builder = build_call("apply_patch", patch)
    builder.record_patch(None, "@@ -4 +4 @@\n-y\n+z", path="/srv/shop/b")
    assert [(call.target, call.change, call.patch, call.text) for call in builder.messages] == [
        ("a", "create", "@@\n+x", "a\n+x"),
        ("b", "edit", "@@ -4 +4 @@\n-y\n+z", "b\n-y\n+z"),
        ("c", "delete", None, "c"),
    ]


def test_results_are_paired_with_calls_that_have_no_id():
    builder = SessionBuilder()
    for command in ("ls", "pwd"):
        builder.add_tool_call("bash", {"command": command})
        builder.add_tool_result("output")
    assert [(message.call_id, message.target) for message in builder.messages[1::2]] == [
        ("#1", "ls"),
        ("#2", "pwd"),
    ]


@pytest.mark.parametrize(
    ("output", "status", "exit_code", "text"),
    [
        ("Exit code 2\nboom", {}, 2, "Exit code 2\nboom"),
        ("boom", {"exit_code": 2}, 2, "Exit code 2\nboom"),
        ("Wall time: 1.5 seconds\nProcess exited with code 2\nOutput:\nboom", {}, 2, "Exit code 2\nboom"),
        ("boom", {"exit_code": 0}, 0, "boom"),
        ("boom", {"exit_code": "2"}, None, "boom"),
    ],
)
def test_exit_code_is_a_field_and_output_excludes_it(output, status, exit_code, text):
    result = build_result(output, **status)
    assert (result.exit_code, result.is_error, result.text, result.output) == (
        exit_code,
        bool(exit_code),
        text,
        "boom",
    )


def test_recorded_success_overrides_an_exit_code_that_the_command_printed():
    result = build_result("Exit code 1\nfrom the old log", exit_code=0)
    assert (result.exit_code, result.is_error, result.text) == (0, False, "Exit code 1\nfrom the old log")


@pytest.mark.parametrize(
    ("output", "refused", "interrupted"),
    [
        (REFUSAL, True, False),
        ("Permission to use Bash with command rm has been denied.", True, False),
        ("[Request interrupted by user for tool use]", False, True),
        ("Command timed out after 2m", False, True),
        ("Exit code 1\nThis pull request requires approval", False, False),
        ("Permission denied", False, False),
    ],
)
def test_refusals_and_interruptions_are_distinguished_from_failures(output, refused, interrupted):
    result = build_result(output, is_error=True)
    assert (result.refused, result.interrupted) == (refused, interrupted)


@pytest.mark.parametrize(
    ("command", "is_created"), [("git push && gh pr create -f", True), ("gh pr view", False)]
)
def test_only_a_created_pull_request_is_linked(command, is_created):
    url = "https://git.example.com/team/shop/pull/7"
    assert build_result(url, command=command).pull_request_url == (url if is_created else None)


@pytest.mark.parametrize(
    "output",
    [
        "a <system-reminder> b\nc <system-reminder>d</system-reminder>",
        "<system-reminder>a</system-reminder>\nb",
    ],
)
def test_output_that_contains_a_reminder_tag_is_kept_whole(output):
    assert build_result(output).text == output


def test_appended_reminder_is_context_and_cuts_nothing_else():
    builder = build_call("Bash", {"command": "grep -r reminder"})
    builder.add_tool_result(
        "a.py: <system-reminder>\nb.py: x\n<system-reminder>\nBe brief.\n</system-reminder>"
    )
    assert [(message.kind, message.text) for message in builder.messages[1:]] == [
        ("tool_result", "a.py: <system-reminder>\nb.py: x\n"),
        ("context", "<system-reminder>\nBe brief.\n</system-reminder>"),
    ]


def test_each_model_call_on_a_message_is_kept_with_its_model():
    builder = SessionBuilder()
    builder.start_record(model="small")
    builder.add_reply("Done.")
    builder.record_usage({"in": 10, "out": 1}, ("in", "out"))
    (message,) = builder.messages
    assert message.model_calls is None
    builder.record_usage(
        {"in": 50, "out": 2, "read": 30}, ("in", "out", "read"), input_includes_cache=True, model="large"
    )
    assert message.model_calls == [ModelCall("small", 10, 1), ModelCall("large", 20, 2, 30)]
    assert (message.input_tokens, message.output_tokens, message.cache_read_tokens) == (30, 3, 30)
