"""The text and the status of tool results. No later stage parses a status out of the text."""

import math
import re
from typing import Any

from archaeology.sources.models import Message, format_exit_status
from archaeology.sources.records import to_text

# A harness writes a status within this many characters of either end of the output.
STATUS_SEARCH_LENGTH = 200
MAX_EXIT_CODE = 2**32
_EXIT_CODE = re.compile(
    r"(?:^(?:Error: )?Exit [Cc]ode:?|^\[?(?:Process|Command) exited with code"
    r'|exit code(?= -?\d+>)|"exit_code":)'
    r" ?(-?\d{1,10})\b",
    re.MULTILINE,
)
_RUN_HEADER = re.compile(
    r"(?:(?:Command|Chunk ID|Wall time|Exit code|Original token|Total output|Process|Script)\b.*\n)+"
    r"Output:\n?"
)
_WALL_TIME = re.compile(r"^Wall time:? (\d+(?:\.\d+)?) s", re.MULTILINE)
_REFUSAL = re.compile(
    r"(?i)the user (?:doesn't want to (?:proceed|take)|(?:has )?(?:rejected|denied|declined))"
    r"|(?:rejected|denied|declined|blocked) by (?:the )?(?:user|hook|policy)|\Apermission (?:to use|for this)"
    r"|requires? approval|requested permissions|\A(?:Error: )?(?:hook )?PreToolUse"
)
_INTERRUPTION = re.compile(
    r"(?im)^\[Request interrupted|(?:aborted|interrupted|cancell?ed) by (?:the )?user|^aborted$"
    r"|^(?:Error: )?(?:<error>)?Command (?:timed out|was aborted)"
)
_PULL_REQUEST_CREATION = re.compile(r"\b(?:gh pr|glab mr) create\b|create_?(?:pull|merge)_?request")
_PULL_REQUEST_URL = re.compile(r"https?://[\w.:-]+/[\w./-]+/(?:pull|merge_requests)/\d+")
_LINE_NUMBER = re.compile(r"\n *+[0-9]++[→\t]")
_MEDIA_BLOCK_TYPES = ("image", "document", "input_image", "image_url", "file", "audio")


def extract_output(content: Any) -> str:
    """Return the text of a tool result. Unlike `extract_text`, keep structured output, as JSON."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(extract_output, content)))
    if not isinstance(content, dict):
        return "" if content is None else to_text(content)
    if not content or content.get("type") in _MEDIA_BLOCK_TYPES or "inlineData" in content:
        return ""
    for key in ("text", "output", "content", "contents", "result", "error"):
        if content.get(key):
            return extract_output(content[key])
    return "" if "text" in content or "output" in content else to_text(content)


def strip_line_numbers(listing: str) -> str:
    if _LINE_NUMBER.match("\n" + listing[:12]):
        return _LINE_NUMBER.sub("\n", "\n" + listing)[1:]
    return listing


def set_result_status(
    result: Message,
    *,
    exit_code: Any = None,
    interrupted: Any = False,
    refused: Any = False,
    duration_seconds: Any = None,
) -> None:
    """Record a status on `result`, and render its text again. A value of the wrong type is ignored.

    A non-zero `exit_code`, an interruption and a refusal each make the result an error.
    """
    if type(exit_code) is int and abs(exit_code) <= MAX_EXIT_CODE:
        status, output = format_exit_status(exit_code), result.output
        # Some harnesses write the same line themselves.
        output = "" if status and output == status.rstrip() else output.removeprefix(status)
        result.text, result.exit_code = status + output, exit_code
    if type(duration_seconds) in (int, float) and 0 <= duration_seconds < math.inf:
        result.duration_seconds = float(duration_seconds)
    result.interrupted = result.interrupted or bool(interrupted)
    result.refused = result.refused or bool(refused)
    result.is_error = result.is_error or bool(result.exit_code) or result.interrupted or result.refused


def find_exit_code(output: str) -> int | None:
    """Return the exit code that a harness wrote at either end of a command's `output`."""
    for edge in (output[:STATUS_SEARCH_LENGTH], output[-STATUS_SEARCH_LENGTH:]):
        if "xit" in edge and (match := _EXIT_CODE.search(edge)):
            return int(match[1])
    return None


def parse_result_status(result: Message, exit_code: Any = None) -> None:
    """Set the status of `result` from what its harness wrote into its text, and remove Codex's header.

    An `exit_code` that the format records in a field takes precedence over one in the text.
    """
    duration_seconds = None
    if result.action in ("run", "edit", "other"):
        if header := _RUN_HEADER.match(result.text):
            result.text = result.text[header.end() :]
            result.is_error = result.is_error or header[0].startswith("Script failed")
            duration_seconds = (wall_time := _WALL_TIME.search(header[0])) and float(wall_time[1])
            exit_code = find_exit_code(header[0]) if exit_code is None else exit_code
        exit_code = find_exit_code(result.text) if exit_code is None else exit_code
    if exit_code is not None or duration_seconds is not None:
        set_result_status(result, exit_code=exit_code, duration_seconds=duration_seconds)
    parse_result_notices(result)


def parse_result_notices(result: Message) -> None:
    """Set the fields of `result` for a refusal, an interruption or a created pull request in its text."""
    if result.is_error:
        opening = result.output[:STATUS_SEARCH_LENGTH]
        result.refused = not result.exit_code and bool(_REFUSAL.search(opening))
        result.interrupted = not result.refused and bool(_INTERRUPTION.search(opening))
    elif ("/pull/" in result.text or "/merge_requests/" in result.text) and _PULL_REQUEST_CREATION.search(
        f"{result.tool} {result.target}"
    ):
        result.pull_request_url = next(reversed(_PULL_REQUEST_URL.findall(result.text)), None)
