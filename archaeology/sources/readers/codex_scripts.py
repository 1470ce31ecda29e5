"""Extracting tool calls from the JavaScript that a model passes to Codex's `exec` tool."""

import re
from typing import NamedTuple

from archaeology.sources.records import Record

_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|(?:String\.raw)?`(?:[^`\\]|\\.)*+`)"""
_TOKEN = re.compile(rf"//[^\n]*|/\*.*?(?:\*/|\Z)|({_STRING}|[\w$]+|\S)", re.DOTALL)
_STRING_START = ('"', "'", "`", "String.raw`")
_ESCAPE = re.compile(r"\\(?:u\{([\da-fA-F]{1,5})\}|u([\da-fA-F]{4})|x([\da-fA-F]{2})|(.))", re.DOTALL)
_ESCAPED_CHARACTERS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "", "\n": ""}
_COMMAND_KEYS = {"exec_command": "cmd", "shell_command": "command"}
_EXPRESSION_ENDS = (",", ";", ")", "}", "")
MAX_ARGUMENT_TOKENS = 500
MAX_CONCATENATED_LENGTH = 100_000  # Repeating `a = a + a` would otherwise exhaust memory.


class Script(NamedTuple):
    calls: list[tuple[str, Record]]  # The tool and arguments. All commands are joined into one call.
    commands: list[str]
    polled_process_id: str | None  # Set if the script only calls `write_stdin`.


def parse_script(source: str) -> Script:
    """Return the commands and patches in `source`. If it has none as literals, it is itself the call."""
    tokens = [*filter(None, _TOKEN.findall(source)), "", "", "", "", ""]
    constants: dict[str, str] = {}
    tools: list[str] = []
    calls: list[tuple[str, Record]] = []
    commands: list[str] = []
    run_arguments: Record = {}
    process_id = None
    for index, token in enumerate(tokens):
        if token == "=" and (value := _evaluate(tokens, index + 1, constants)) is not None:
            constants[tokens[index - 1]] = value
        elif token == "tools" and tokens[index + 1] == "." and tokens[index + 3] == "(":
            tools.append(tool := tokens[index + 2])
            arguments = _parse_object(tokens, index + 4, constants)
            if command := arguments.pop(_COMMAND_KEYS.get(tool, ""), None):
                if not commands:
                    calls.append(("exec", run_arguments := arguments))
                commands.append(command)
            elif tool == "write_stdin":
                process_id = arguments.get("session_id")
        elif token.startswith(_STRING_START) and "*** Begin Patch" in token[:32]:
            patch = _evaluate(tokens, index, constants) or _decode_string(token)
            if patch.lstrip().startswith("*** Begin Patch\n") and " File:" in patch:
                calls.append(("apply_patch", {"input": patch}))
    run_arguments["cmd"] = "\n".join(commands)
    if not calls:
        is_single_tool = len(set(tools)) == 1 and tools != ["apply_patch"] * len(tools)
        calls = [(tools[0] if is_single_tool else "script", {"": source})]
    elif len(tools) > len(commands) + tools.count("apply_patch") or "${" in run_arguments["cmd"]:
        calls[0][1]["script"] = source  # The extracted calls do not represent all of it.
    return Script(calls, commands, process_id if tools == ["write_stdin"] else None)


def _parse_object(tokens: list[str], start: int, constants: dict[str, str]) -> Record:
    """Return the properties of the object literal at `start` whose values `_evaluate` can compute."""
    properties: Record = {}
    depth = 0
    for index in range(start, min(start + MAX_ARGUMENT_TOKENS, len(tokens) - 4)):
        token = tokens[index]
        depth += (token in ("{", "[", "(")) - (token in ("}", "]", ")"))
        if depth <= 0:
            break
        if depth == 1 and token in ("{", ","):
            value_index = index + 3 if tokens[index + 2] == ":" else index + 1  # Shorthand, as in `{cmd}`.
            if (value := _evaluate(tokens, value_index, constants)) is not None:
                properties[tokens[index + 1].strip("\"'")] = value
    return properties


def _evaluate(tokens: list[str], index: int, constants: dict[str, str]) -> str | None:
    """Return the text of the literal, constant or concatenation at `index`. Other expressions give None."""
    text = ""
    while True:
        token = tokens[index]
        if token.startswith(_STRING_START):
            text += _decode_string(token)
        elif token.isdecimal() or token in constants:
            text += constants.get(token, token)
        else:
            return None
        following = tokens[index + 1]
        if following != "+":  # An identifier starts the next statement, if semicolons are omitted.
            return text if following in _EXPRESSION_ENDS or following.isidentifier() else None
        if len(text) > MAX_CONCATENATED_LENGTH:
            return None
        index += 2


def _decode_string(literal: str) -> str:
    """Return the value of a JavaScript string `literal`. A template's placeholders remain as written."""
    if literal.startswith("String.raw`"):
        return literal[len("String.raw`") : -1]
    text = _ESCAPE.sub(_decode_escape, literal[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Join surrogate pairs.


def _decode_escape(escape: re.Match[str]) -> str:
    if digits := escape[1] or escape[2] or escape[3]:
        return chr(int(digits, 16))
    return _ESCAPED_CHARACTERS.get(escape[4], escape[4])
