"""Aider: one Markdown file of many sessions, in which a line's prefix identifies its author.

Aider has no tool calls. They are reconstructed from the edits in a reply and the notices after it.
"""

import re
import shlex
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import iter_sections
from archaeology.sources.io import LogFile
from archaeology.sources.models import Message, Session
from archaeology.sources.readers.aider_edits import find_file_listing, parse_edits
from archaeology.sources.records import Record
from archaeology.sources.times import parse_time

_SESSION_HEADER = re.compile(r"^# aider chat started at (.*)$|\A", re.MULTILINE)
_MODEL_LINE = re.compile(r"^(Main model|Models?|Editor model): ([^\s,]+)", re.MULTILINE)
_USAGE_LINE = re.compile(r"^(?:Tokens: \d|\d+ prompt tokens, ).*", re.MULTILINE)
_TOKEN_COUNT = re.compile(r"(\d[\d,]{0,14}(?:\.\d+)?)([kM]?) (sent|received|cache \w+|prompt|completion)")
_USAGE_KEYS = ("sent", "received", "cache hit", "cache write")
_USAGE_KEY_BY_LEGACY_KEY = {"prompt": "sent", "completion": "received"}
_UNIT_MULTIPLIERS = {"": 1, "k": 1e3, "M": 1e6}
_REASONING = re.compile(r"<(think|thinking-content-\w+)>(.*?)</\1>", re.DOTALL)
_PROMPT_COMMANDS = ("/ask ", "/code ", "/architect ", "/run ", "/test ")
_SLASH_COMMAND = re.compile(r"/[a-z-]+(?:\s|$)|<blank>$")
_SHELL_COMMAND = re.compile(r"(/run |/test |!)\s*(\S.*)", re.DOTALL)
_ADDED_OUTPUT = re.compile(r"^Added \d+ lines? of output to the chat\.$", re.MULTILINE)
_OUTPUT_DIALOG = re.compile(r"^Add(?:ed)? .*output to the chat[.?].*", re.MULTILINE)
_LINT_HEADER = "# Fix any errors below, if possible."
_LINT_COMMAND = re.compile(r"^## Running: (.+)", re.MULTILINE)
_NOTICE = re.compile(
    r"""^(?:
        Applied\ edit\ to\ (?P<applied>.+)
      | Skipping\ edits\ to\ (?P<skipped>.+?)(?:\ that\ matches\ gitignore\ spec\.)?
      | Did\ not\ apply\ edit\ to\ (?P<dry_run>.+)\ \(--dry-run\)
      | (?P<edit_error>The\ LLM\ did\ not\ conform\ to\ the\ edit\ format|Exception\ while\ updating\ files)
        (?s:.*?)(?=\nCommit\ [0-9a-f]{7,40}\ |\Z)
      | Commit\ [0-9a-f]{7,40}\ (?P<commit>.+)
      | Run\ shell\ commands?\?\ .*\b(?P<declined>[nsd])
      | Running\ (?P<command>.+)
      | Attempt\ to\ fix\ (?P<check>lint|test)\ errors\?.*
      | (?P<api_error>litellm\.\w+(?:Error|Timeout):.*)
    )$""",
    re.MULTILINE | re.VERBOSE,
)


def read_sessions(log: LogFile) -> Iterator[Session]:
    for header, body in iter_sections(log.text, list(_SESSION_HEADER.finditer(log.text))):
        parser = _ChatParser(parse_time(header[1], local=True))
        for author, lines in groupby(_classify_lines(body), key=itemgetter(0)):
            if text := "\n".join(text for _, text in lines).strip():
                parser.add_block(author, text)
        if any(message.kind in ("prompt", "reply") for message in parser.builder.messages):
            yield Session(
                source="aider",
                messages=parser.builder.messages,
                cwd=str(log.path.parent),
                started_at=parser.started_at,
            )


def _classify_lines(body: str) -> Iterator[tuple[str, str]]:
    """Yield the author and the text of each line of `body`.

    Aider ends its own notices and the user's lines with two spaces, unless an editor has trimmed them.
    A notice of several lines may have the prefix on only the first. A reply follows a blank line.
    """
    is_trimmed = not re.search(r"^(?:####|>) .*  $", body, re.MULTILINE)
    is_in_fence = is_in_notice = False
    author = "assistant"
    for line, next_line in pairwise([*body.split("\n"), ""]):
        may_have_prefix = not is_in_fence if is_trimmed else line.endswith("  ")
        has_notice_prefix = line.startswith("> ") or line == ">"
        if may_have_prefix and (line.startswith("#### ") or line == "####"):
            author, text, is_in_notice = "user", line[5:].rstrip(), False
        elif is_in_notice or (
            has_notice_prefix and (may_have_prefix or author != "assistant" or _USAGE_LINE.match(line[2:]))
        ):
            author, text = "aider", (line if is_in_notice else line[2:]).rstrip()
            is_last_line = line.endswith("  ") and next_line[:2] in ("", "> ")
            is_in_notice = not is_trimmed and not is_last_line
        else:
            is_in_fence ^= line.startswith("```")
            author, text = "assistant", line
        yield author, text


def _parse_usage(line: str) -> Record:
    return {
        _USAGE_KEY_BY_LEGACY_KEY.get(key, key): round(
            float(number.replace(",", "")) * _UNIT_MULTIPLIERS[unit]
        )
        for number, unit, key in _TOKEN_COUNT.findall(line)
    }


class _ChatParser:
    def __init__(self, started_at: float | None) -> None:
        self.builder = SessionBuilder()
        self.started_at = started_at  # The only time that Aider records.
        self._model: str | None = None
        self._editor_model: str | None = None  # It turns the reply of an architect into edits.
        self._is_editor_turn = False
        self._reply = ""  # The latest reply to the current prompt.
        self._pending_edits: dict[str, str | None] = {}  # The call ids of the edits in `_reply`, by path.
        self._user_command: re.Match[str] | None = None  # Set if the previous block ran a shell command.
        self._test_result: Message | None = None  # Set if the previous block was the output of `/test`.

    def add_block(self, author: str, text: str) -> None:
        model = (self._is_editor_turn and self._editor_model) or self._model
        if author != "aider" or not self._reply:
            self.builder.start_record(None, self.started_at, model)
        if self._test_result and author == "assistant":
            self._test_result.is_error = True
        self._test_result = None
        if command := self._user_command:
            self._user_command = None
            if self._add_command_result(command, author, text):
                return
        {"user": self._add_prompt, "assistant": self._add_reply, "aider": self._add_notices}[author](text)

    def _add_prompt(self, text: str) -> None:
        # Aider passes an architect's reply, and the errors of `/lint`, as if the user had typed them.
        self._is_editor_turn = text.split() == self._reply.split()
        self._reply, self._pending_edits = "", {}
        if self._is_editor_turn or text.startswith(_LINT_HEADER):
            self.builder.add_message("agent", "prompt", text)
            return
        is_command = _SLASH_COMMAND.match(text) and not text.startswith(_PROMPT_COMMANDS)
        self.builder.add_turn("system" if is_command else "user", text)
        if command := _SHELL_COMMAND.match(text):
            self._user_command = command
            self.builder.add_tool_call("shell", {"command": command[2]})

    def _add_command_result(self, command: re.Match[str], author: str, text: str) -> bool:
        """Add the result of the user's shell `command`. Return whether the next block, `text`, is its output.

        Only old versions log the output. `/test` is silent on success, and prompts the model on failure.
        """
        is_test, output = command[1] == "/test ", text if author == "aider" else ""
        if is_test and author == "user":
            self.builder.add_tool_result("", exit_code=0)
        elif is_test or _OUTPUT_DIALOG.sub("", output).strip():
            is_error = is_test and (not output or _ADDED_OUTPUT.search(output))
            result = self.builder.add_tool_result(output, is_error=is_error)
            self._test_result = result if is_test and output else None
            return bool(output)
        return False

    def _add_reply(self, text: str) -> None:
        if reasoning := _REASONING.match(text):
            self.builder.add_thinking(reasoning[2])
        self._reply, self._pending_edits = text[reasoning.end() :] if reasoning else text, {}
        self.builder.add_reply(self._reply)
        for path, arguments in parse_edits(self._reply).items():
            self._add_edit(path, arguments)

    def _add_edit(self, path: str, arguments: Record) -> None:
        is_new_file = arguments.pop("is_new_file", False)
        self.builder.add_tool_call("edit", {"path": path, **arguments})
        call_id = self._pending_edits[path] = self.builder.get_calls()[-1].call_id
        self.builder.record_patch(call_id, None, "create" if is_new_file else None)

    def _add_notices(self, text: str) -> None:
        if self._reply:
            for line in _USAGE_LINE.findall(text):
                self.builder.record_usage(_parse_usage(line), _USAGE_KEYS, input_includes_cache=True)
        for label, model in _MODEL_LINE.findall(text):
            self._model, self._editor_model = (
                (self._model, model) if label == "Editor model" else (model, None)
            )
        start = 0
        for notice in _NOTICE.finditer(text):
            # Output of other programs can also have a line that starts with "Running".
            if not notice["command"] or notice["command"] in self._reply:
                self._add_notice(notice, text[start : notice.start()].strip())
                start = notice.end()
        self.builder.add_context(text[start:])

    def _add_notice(self, notice: re.Match[str], preceding_text: str) -> None:
        builder = self.builder
        if check := notice["check"]:
            start = max(preceding_text.find(_LINT_HEADER), 0)
            builder.add_context(preceding_text[:start])
            command = _LINT_COMMAND.search(preceding_text)
            builder.add_tool_call("shell" if command else check, command and {"command": command[1]})
            builder.add_tool_result(f"{preceding_text[start:]}\n{notice[0]}".strip(), is_error=True)
            return
        if notice["declined"]:  # The commands are the lines of the reply that precede the question.
            lines = preceding_text.split("\n")
            start = len(lines)
            while start and f"\n{lines[start - 1]}" in self._reply:
                start -= 1
            builder.add_context("\n".join(lines[:start]))
            builder.add_tool_call("shell", {"command": "\n".join(lines[start:]).strip()})
            builder.add_tool_result(notice[0], refused=True)
            return
        builder.add_context(preceding_text)
        if notice["api_error"]:
            builder.add_api_error(notice[0])
        elif notice["command"]:
            builder.add_tool_call("shell", {"command": notice["command"]})
        elif notice["commit"]:
            builder.add_tool_call("shell", {"command": shlex.join(["git", "commit", "-m", notice["commit"]])})
            builder.add_tool_result(notice[0], exit_code=0)
        elif notice["edit_error"]:
            self._add_edit_error(notice[0])
        else:
            path = notice["applied"] or notice["skipped"] or notice["dry_run"]
            builder.add_tool_result(notice[0], self._claim_edit(path), refused=not notice["applied"])

    def _claim_edit(self, path: str) -> str | None:
        """Return the call id of the edit of `path`. Add a call if the reply has no diff of that file."""
        # Aider also accepts a file's name without its directory.
        names = (name for name in (path, path.rpartition("/")[2]) if name in self._pending_edits)
        if not (name := next(names, None)):
            self._add_edit(path, {"content": find_file_listing(self._reply, path)})
        return self._pending_edits.pop(name or path)

    def _add_edit_error(self, error: str) -> None:
        """Add `error` to the first edit that it names. Aider applies the edits of the other files."""
        edits, self._pending_edits = self._pending_edits, {}
        named_paths = [path for path in edits if re.search(rf"(?m)(?:^| ){re.escape(path)}(?:\s|$)", error)]
        failed_paths = (named_paths if "applied successfully" in error else []) or list(edits)
        if not edits:
            self.builder.add_tool_result(error, "unparsed-edit", is_error=True, tool="edit")
        for path, call_id in edits.items():
            if path in failed_paths:
                text = error if path == failed_paths[0] else error.partition("\n")[0]
                self.builder.add_tool_result(text, call_id, is_error=True)
            else:
                self.builder.add_tool_result("", call_id)
