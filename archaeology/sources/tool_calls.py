"""Normalizing the tool calls of all assistants into one representation."""

import re
import shlex
from functools import lru_cache
from typing import Any, NamedTuple

from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.models import Action, Change
from archaeology.sources.patches import build_hunk, get_changed_lines, normalize_diff, split_apply_patch
from archaeology.sources.records import Record, filter_objects, get_first_value, to_text

# Names are in lower case, without separators, a `copilot` prefix or a version suffix.
_TOOL_NAMES: dict[Action, str] = {
    "run": """bash shell sh exec execcommand shellcommand localshell runshellcommand runterminalcmd terminal
        runterminalcommand runinterminal executecommand runcommand runcommands execshell execute powershell
        bashtool containerexec python executecode repl""",
    "edit": """edit multiedit write notebookedit applypatch patch editfile writefile writetofile replace
        searchreplace strreplace strreplaceeditor strreplacebasededittool replaceinfile create createfile
        replacestring replacestringinfile multireplacestring insertedit inserteditintofile deletefile editor
        editnotebook replacefilecontent applydiff reapply delete""",
    "read": """read readfile readfiles readmanyfiles view viewfile viewimage notebookread webfetch fetch
        fetchwebpage fetchwebcontent webextract""",
    "search": """grep rg glob ls find list listdir listdirectory listfiles search searchfiles websearch web
        searchfilecontent grepsearch filesearch globfilesearch codebasesearch searchcodebase semanticsearch
        ripgreprawsearch findtextinfiles findfiles googlewebsearch codesearch""",
    "plan": """todowrite todo writetodos updateplan exitplanmode createplan managetodolist taskcreate
        taskupdate updatetodo""",
    "delegate": "task agent spawnagent runsubagent delegatetask sessionsspawn subagent",
}
_ACTIONS_BY_TOOL = {name: action for action, names in _TOOL_NAMES.items() for name in names.split()}
_COMMAND_KEYS = ("command", "cmd", "commands", "CommandLine", "code", "input")
_PATH_KEYS = (
    *("file_path", "filePath", "path", "target_file", "targetFile", "absolute_path", "notebook_path"),
    *("relativeWorkspacePath", "TargetFile", "AbsolutePath", "file", "url"),
)
_OLD_TEXT_KEYS = ("old_string", "oldString", "old_str", "oldText", "old_text")
_NEW_TEXT_KEYS = (
    *("new_string", "newString", "new_str", "newText", "new_text", "content", "contents", "file_text"),
    *("new_source", "code_edit", "code", "CodeContent"),
)
_PATCH_KEYS = ("input", "patch", "patchText", "diff")
_INSTRUCTION_KEYS = (
    "plan",
    "todos",
    "todoList",
    "subject",
    "description",
    "explanation",
    "prompt",
    "message",
    "goal",
)


_CONTENT_KEYS = frozenset({*_OLD_TEXT_KEYS, *_NEW_TEXT_KEYS, *_PATCH_KEYS, "edits"})


class ToolCall(NamedTuple):
    """The fields of a `tool_call` message.

    `text` depends on `action`: the command for `run`; the file's path, followed by the changed lines of
    `patch`, for `edit`; the plan or instructions for `plan` and `delegate`; else `name: value` lines.
    """

    action: Action
    text: str
    target: str | None
    arguments: Record
    patch: str | None = None
    change: Change | None = None


@lru_cache(maxsize=1024)
def classify_tool(tool: str) -> Action:
    name = re.sub(r"^copilot|^functions|v\d+$", "", re.sub(r"[\W_]", "", tool.lower()))
    return _ACTIONS_BY_TOOL.get(name, "other")


def normalize_call(tool: str, arguments: Any) -> list[ToolCall]:
    """Return the call of `tool` with `arguments` as one item, or as one item for each file of a patch."""
    action = classify_tool(tool)
    if not isinstance(arguments, dict):
        arguments = decode_embedded_json(arguments)
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"input": arguments}
    if action == "run" and (command := _format_command(get_first_value(arguments, _COMMAND_KEYS))):
        is_patch = command.startswith("apply_patch")
        return (is_patch and _split_edits(command, {})) or [ToolCall("run", command, command, arguments)]
    path = get_first_value(arguments, _PATH_KEYS)
    path = path if isinstance(path, str) else None
    if action == "edit":
        if arguments.get("command") == "view":
            action = "read"
        elif edits := _normalize_edits(tool, path, arguments):
            return edits
    elif action in ("plan", "delegate"):
        text = "\n".join(
            _format_instructions(arguments[key]) for key in _INSTRUCTION_KEYS if arguments.get(key)
        )
        return [ToolCall(action, text or _format_arguments(arguments), None, arguments)]
    return [ToolCall(action, _format_arguments(arguments), path, arguments)]


def _format_arguments(arguments: Record) -> str:
    """Return a `name: value` line for each non-empty argument. An empty name is omitted."""
    pairs = [(name, to_text(value)) for name, value in arguments.items() if value is not None and value != ""]
    return "\n".join([f"{name}: {value}" if name else value for name, value in pairs])


def _format_command(command: Any) -> str:
    if not isinstance(command, list):
        return to_text(command or "")
    argv = [to_text(argument) for argument in command]
    if len(argv) == 3 and argv[1].lower() in ("-lc", "-c", "-command"):
        return argv[2]
    if " " in argv[0] or argv[0] == "apply_patch":  # A list of commands, not the arguments of one.
        return "\n".join(argv)
    return shlex.join(argv)


def _format_instructions(value: Any) -> str:
    """Return a list of plan steps as a markdown task list, and any other `value` as text."""
    if not (steps := filter_objects(value)):
        return to_text(value)
    return "\n".join(
        f"- [{'x' if step.get('status') == 'completed' else ' '}] "
        + to_text(get_first_value(step, ("content", "step", "title", "description")) or "")
        for step in steps
    )


def _normalize_edits(tool: str, path: str | None, arguments: Record) -> list[ToolCall]:
    diff = get_first_value(arguments, _PATCH_KEYS)
    other_arguments = {key: value for key, value in arguments.items() if key not in _CONTENT_KEYS}
    if isinstance(diff, str) and (file_edits := _split_edits(diff, other_arguments)):
        return file_edits
    if not path and not arguments.keys() & {"diff", *_NEW_TEXT_KEYS}:
        return []
    hunks = [normalize_diff(diff)] if isinstance(diff, str) else []
    for edit in filter_objects(arguments.get("edits")) or [arguments]:
        old_text = to_text(get_first_value(edit, _OLD_TEXT_KEYS) or "")
        hunks.append(build_hunk(old_text, to_text(get_first_value(edit, _NEW_TEXT_KEYS) or "")))
    patch = "\n".join(filter(None, hunks))
    change = infer_change(to_text(arguments.get("command") or tool))
    call = _build_edit(path, patch, change, other_arguments)
    if isinstance(diff, str) and not hunks[0]:  # Not a diff in any known syntax.
        return [call._replace(text=f"{call.text}\n{diff}", arguments=arguments)]
    return [call]


def infer_change(tool: str) -> Change:
    """Return the change that the edit tool `tool` makes. Writing a whole file is presumed to create it."""
    name = tool.lower()
    return "delete" if "delete" in name else "create" if "write" in name or "create" in name else "edit"


def _split_edits(diff: str, arguments: Record) -> list[ToolCall]:
    return [_build_edit(*file_patch, arguments) for file_patch in split_apply_patch(diff)]


def _build_edit(path: str | None, patch: str, change: Change, arguments: Record) -> ToolCall:
    text = "\n".join([path or "(unnamed file)", *get_changed_lines(patch)])
    return ToolCall("edit", text, path, arguments, patch or None, change)


def format_positional_call_id(number: int) -> str:
    """Return the id of a session's call `number`, counted from 1 among the calls that have no id."""
    return f"#{number}"
