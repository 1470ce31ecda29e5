"""Parsing tool calls and results out of SpecStory's Markdown."""

import re
from html import unescape
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.naming import convert_uri_to_path
from archaeology.sources.patches import build_hunk
from archaeology.sources.readers.cursor_tools import format_answers, remove_sign_padding
from archaeology.sources.records import Record, extract_text, get_nested
from archaeology.sources.tool_calls import classify_tool

_SUMMARY = re.compile(r"\s*(?:<details>\s*<summary>(.*?)</summary>)?", re.DOTALL)
_TOOL_NAME = re.compile(r"Tool use: \*\*(.+?)\*\*[ •]*")
_OPENING_FENCE = re.compile(r"^(`{3,})(\w*) *\n", re.MULTILINE)
_INLINE_CODE = re.compile(r"(?:^|(?<=: ))[ \t]*`(.+)`[ \t]*$", re.MULTILINE)
_RESULT_LABEL = re.compile(r"^\*{0,2}(Result|Output|Error)\*{0,2}:\*{0,2}", re.MULTILINE)
_ARGUMENT = re.compile(r"^ *[-*] (\w+): `?(?:\[\w+ -l?c (.*)\]|(.*?))`?$", re.MULTILINE)
_PATH = re.compile(
    r"(?:Edit|Read) file: `?([^`\n]+)|\]\((file://[^)#]+)|\A\s*`([^`\n]+)`"
    r"|The file (.+?) has been (?:updated|overwritten)"
    r"|File created successfully at: (.+?)(?: \(file state|$)",
    re.MULTILINE,
)
_PATCH_FILE_HEADER = re.compile(r"^\*\*(Add|Update|Delete): `(.+)`\*\*$", re.MULTILINE)
_FAILURE_PREFIXES = (
    *("<tool_use_error>", "The user doesn't want to ", '{"error"', "Error: ", "Permission for this "),
    *("Permission to use ", "[Request interrupted by user", "PreToolUse:"),
)
_EDIT_SUCCESS_PREFIXES = ("The file ", "File created")
_REPLACEMENT = re.compile(
    r"The file .* has been updated\. All occurrences of '((?s:.+?))' "
    r"were successfully replaced with '((?s:.*))'\."
)
_SNIPPET_LINE = re.compile(r"^ *(\d+)[→\t](.*)", re.MULTILINE)
_BACKGROUND_PREFIXES = ("Command running in background", "Command did not complete", "Command was manually")
_EDITOR_STATUS = re.compile(r"(?:\nUser decision: \*\*(\w+)\*\*\s*)?\nStatus: \*\*(\w+)\*\*\Z")
_EDITOR_PARAMETERS = re.compile(r"^Parameters:\s*```json\n(.*?)\n```", re.MULTILINE | re.DOTALL)
_ANSWER_LABEL = "\n**Answer:**"
_OPTION_LABEL = re.compile(r"^- \*\*(.+?)\*\*", re.MULTILINE)
# SpecStory leaves in the answer what Claude Code appends to it: an option's preview, or an instruction.
_ANSWER_SUFFIX = re.compile(r'" selected preview:\n|"\. (?:Read the answers carefully|You can now continue)')
# Editors' renderings omit the exit code, so a failure is detected from the output. `dump_zsh_state` is a
# function that Cursor calls after each command.
_FATAL_OUTPUT = re.compile(
    r"^(?:Traceback \(most recent|npm (?:ERR!|error)|fatal: |FAILED |FAIL |error(?:\[\w+\])?: |Error: )"
    r"|(?<!_state: )command not found(?!: dump_\w+_state)|Command failed with exit code",
    re.MULTILINE,
)
_TOOLS_BY_SUMMARY_PREFIX = {
    **{"Edit file": "edit_file", "Listed ": "list_dir", "Searched codebase": "codebase_search"},
    **{"Searched web": "web_search", "Searched ": "search", "Grep ": "grep", "MCP tool": "mcp"},
}


def add_untagged_tool_block(builder: SessionBuilder, block: str, *, allow_bare: bool) -> bool:
    """Add `block` of an older rendering if it is a tool call, and return whether it is.

    With `allow_bare`, a code block without a heading is a command or an edit.
    """
    if name := _TOOL_NAME.match(block):
        tool, block = name[1], block[name.end() :]
    elif block.startswith("Read file: ") and "\n" not in block:
        tool = "read_file"
    elif block.startswith("```"):
        is_bare_call = allow_bare and block.endswith("```")
        tool = ("edit_file" if block.startswith("```diff") else "run_terminal_cmd") if is_bare_call else ""
    else:
        summary = _split_summary(block)[0]
        tools = (tool for prefix, tool in _TOOLS_BY_SUMMARY_PREFIX.items() if summary.startswith(prefix))
        tool = next(tools, "")
    if tool:
        add_tool_block(builder, tool, block, has_exit_code=False)
    return bool(tool)


def add_tool_block(
    builder: SessionBuilder,
    tool: str,
    block: str,
    *,
    has_exit_code: bool = True,
    reports_failure: bool = False,
) -> None:
    """Add the call of `tool` that `block` renders, and its result if there is one.

    With `reports_failure`, the call has ended, and a command that failed would show its exit code.
    """
    summary, body = _split_summary(block)
    if has_exit_code and not summary and not body and tool.endswith("_v2"):
        return  # Cursor renders each of these calls a second time, empty.
    if tool == "AskUserQuestion" and _ANSWER_LABEL in f"\n{body}":
        _add_answered_question(builder, tool, body)
        return
    action = classify_tool(tool)
    # Claude Code's `Edit` is rendered without its input.
    starts_with_input = (
        action in ("run", "edit")
        and _is_first_block_input(body, summary, action)
        and (tool != "Edit" or "```diff" in body)
    )
    tool_input, label, output = _split_result(body, starts_with_input=starts_with_input)
    if action == "search" and summary and not output:
        tool_input, output = "", tool_input
    heading = f"{summary}\n{tool_input}".strip()
    arguments: Record = {"": heading}
    if action == "run":
        arguments = {"command": _parse_command(summary, tool_input)}
    elif action == "edit":
        arguments = _parse_edit(heading, tool_input, output)
        output = "" if "textEditContent" in output else output
    elif action == "read" and (path := _find_path(heading)):
        arguments = {"path": path}
    builder.add_tool_call(tool, arguments)
    if action == "edit" and output.startswith("The file "):  # A write replaced an existing file.
        builder.record_patch(None, None, "edit")
        for call in builder.get_calls(None)[-1:]:
            call.patch = call.patch or _recover_patch(output)
    if tool == "ask_question" and (
        answers := format_answers(_parse_parameters(body), decode_embedded_json(output))
    ):
        builder.add_tool_result("")
        builder.add_user_answer(unescape(answers))
        return
    footer = _EDITOR_STATUS.search(body[-100:])
    decision, status = footer.groups() if footer else (None, None)
    is_error = label == "Error" or status == "error" or output.startswith(_FAILURE_PREFIXES)
    if action == "run" and not has_exit_code:
        is_error = is_error or bool(_FATAL_OUTPUT.search(output))
    elif tool in ("Edit", "Write") and reports_failure and output:
        is_error = not output.startswith(_EDIT_SUCCESS_PREFIXES)
    is_refused, has_status = decision == "rejected", reports_failure and tool == "Bash"
    if output or is_error or is_refused or has_status or status == "cancelled":
        is_interrupted = status == "cancelled" and not is_refused
        result = builder.add_tool_result(
            output, is_error=is_error, refused=is_refused, interrupted=is_interrupted
        )
        if has_status and not result.is_error and not output.startswith(_BACKGROUND_PREFIXES):
            result.exit_code = 0


def _recover_patch(output: str) -> str | None:
    """Return what the result of Claude Code's `Edit` shows: a replacement, or the lines around the change.

    The log does not mark which of those lines changed, so all are context lines.
    """
    if replacement := _REPLACEMENT.match(output):
        return build_hunk(*replacement.groups()) or None
    if not (lines := _SNIPPET_LINE.findall(output)):
        return None
    return "\n".join([f"@@ +{lines[0][0]},{len(lines)} @@", *(f" {text}" for _, text in lines)])


def _add_answered_question(builder: SessionBuilder, tool: str, body: str) -> None:
    """Add a question and the user's answers, which SpecStory joins with commas."""
    question, _, answer = f"\n{body}".rpartition(_ANSWER_LABEL)
    suffix = _ANSWER_SUFFIX.search(answer)
    answers, annotation = (
        [answer[: suffix.start() if suffix else None].strip()],
        answer[suffix.start() + 1 :] if suffix else "",
    )
    # The answers to later questions follow the preview, from which only an option's label can be separated.
    answers += [label for label in _OPTION_LABEL.findall(question) if f", {label}" in annotation]
    builder.add_tool_call(tool, {"": question.strip()})
    builder.add_tool_result(annotation.lstrip(". "))
    builder.add_user_answer(", ".join(answers))


def _parse_parameters(body: str) -> Any:
    """Return the JSON arguments that an editor extension renders for a tool that it does not know."""
    return (match := _EDITOR_PARAMETERS.search(body)) and decode_embedded_json(match[1])


def _split_summary(block: str) -> tuple[str, str]:
    """Return the text of the `<summary>` element of `block`, and the body after it."""
    match = _SUMMARY.match(block)
    assert match  # Every part of the pattern is optional.
    summary = _TOOL_NAME.sub("", match[1] or "", count=1)
    return summary.strip(), block[match.end() :].strip().removesuffix("</details>").rstrip()


def _is_first_block_input(body: str, summary: str, action: str) -> bool:
    """Return whether the first code block of `body` is the tool's input rather than its output."""
    fence = _OPENING_FENCE.search(body)
    if not fence:
        return False
    if action == "run":
        is_inline = summary.startswith("`") or _INLINE_CODE.search(body, 0, fence.start())
        return fence[2] in ("bash", "sh", "shell", "json") and not is_inline
    return not body.startswith((*_EDIT_SUCCESS_PREFIXES, *_FAILURE_PREFIXES), fence.end())


def _split_result(body: str, *, starts_with_input: bool) -> tuple[str, str, str]:
    """Return the tool's input, the label of its result, and the result without its fence."""
    fence, offset = _OPENING_FENCE.search(body), 0
    label = _RESULT_LABEL.search(body, 0, fence.start() if fence else len(body))
    has_input_block = starts_with_input or body.startswith(("Parameters", "Additional", "**Input"))
    if fence and not label and has_input_block:
        while fence and (not offset or fence[2] == "diff"):
            closing_offset = body.find(f"\n{fence[1]}\n", fence.end() - 1)
            offset = len(body) if closing_offset < 0 else closing_offset + len(fence[1]) + 1
            fence = _OPENING_FENCE.search(body, offset)
        label = _RESULT_LABEL.search(body, offset, fence.start() if fence else len(body))
    if not (boundary := label or fence):
        return body, "", ""
    output = body[label.end() if label else boundary.start() :].strip()
    if fence := _OPENING_FENCE.match(output):
        closing_offset = output.rfind(f"\n{fence[1]}", fence.end() - 1)
        output = output[fence.end() : closing_offset if closing_offset >= 0 else None]
    return body[: boundary.start()].strip(), label[1] if label else "", output


def _extract_code(tool_input: str) -> str:
    """Return the text between the first and the last fence.

    A tool's input or output can contain unescaped fences, at which `find_code_blocks` would stop.
    """
    fence = _OPENING_FENCE.search(tool_input)
    return tool_input[fence.end() :].rpartition(f"\n{fence[1]}")[0] if fence else ""


def _parse_command(summary: str, tool_input: str) -> str:
    if code := _extract_code(tool_input):
        parameters = decode_embedded_json(code)
        command = get_nested(parameters, "commandLine", "original") or get_nested(parameters, "command")
        return str(command or code)
    arguments = {name: script or value for name, script, value in _ARGUMENT.findall(tool_input)}
    if command := arguments.get("command") or arguments.get("cmd"):
        return str(command)
    inline_code = _INLINE_CODE.search(f"{summary}\n{tool_input}")
    return inline_code[1] if inline_code else summary.removeprefix("Run command: ") or tool_input


def _parse_edit(heading: str, tool_input: str, output: str) -> Record:
    if _PATCH_FILE_HEADER.search(tool_input):
        return {"patch": _PATCH_FILE_HEADER.sub(r"*** \1 File: \2", tool_input)}
    path = _find_path(heading.partition("```")[0]) or _find_path(output[:600])
    if "textEditContent" in output:
        content = extract_text(get_nested(decode_embedded_json(output), "textEditContent"))
        path = path or get_nested(_parse_parameters(tool_input), "file_path")
        return {"path": path, "content": unescape(content)}
    code = _extract_code(tool_input)
    if "```diff" not in tool_input:
        return {"path": path, "content": code.replace("\\```", "```")}
    is_cursor = "**Chunk " in tool_input or tool_input.startswith("```diff")
    return {"path": path, "diff": remove_sign_padding(code) if is_cursor else code}


def _find_path(text: str) -> str | None:
    if not (match := _PATH.search(text)):
        return None
    path = convert_uri_to_path(match[2]) or match[match.lastindex or 0].strip()
    return None if path == "undefined" else path
