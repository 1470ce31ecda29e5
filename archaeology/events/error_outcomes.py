"""Whether a tool result is a failure, and of which category. The patterns are RE2 syntax."""

import re

from archaeology.events.error_commands import HIDES_EXIT_CODE, REMOTE_QUERY_PREFIX, is_read_only, split_steps
from archaeology.events.error_lines import (
    FAILED_TEST,
    FAILURE_SUMMARY,
    MIN_LOCAL_QUERY_SCORE,
    MIN_SCORE,
    SHELL_HOOK_NOISE,
    SOURCE_LOCATION,
    ErrorLine,
    find_error_line,
)
from archaeology.sources.models import Message
from archaeology.text import strip_control_characters
from archaeology.text.patterns import compile_re2, join_pattern_lines

# A command's verdict is within this many characters of the end of its output.
VERDICT_LENGTH = 3000
NOTICE_LENGTH = 300  # A harness's notice is within this many characters of the start.


def _build_line_pattern(pattern: str) -> str:
    """Return a pattern that finds in a whole output what `pattern` finds in a line without indentation."""
    return "(?m)" + pattern.replace("[^", "\0").replace("^", r"^[ \t]*").replace("\0", r"[^\n")


# A pipe into `tail` hides the exit code, and some formats record none. These mark a failure in the output.
FAILED_VERDICT = _build_line_pattern(f"{FAILURE_SUMMARY}|{FAILED_TEST}")
# A test that passes may log such a line, so it marks a failure only without `PASSED_VERDICT`.
FATAL_DIAGNOSTIC = _build_line_pattern(
    join_pattern_lines(
        rf"""^(?:Traceback \(|panic: |(?:error|Error|ERROR|fatal)(?:\[\w+\])?: |[\w.]+(?:Error|Exception):[ ]
        |npm (?:error|ERR!) |{SOURCE_LOCATION}(?::| -) (?:fatal )?error\b|\S+\.go:\d+:\d+: |CONFLICT \()
        |: command not found"""
    )
)
PASSED_VERDICT = join_pattern_lines(
    r"""(?im)\b[1-9]\d* (?:\w+ )?pass(?:ed|ing)?\b|\bpass(?:ed)?:? +[1-9]
    |\b0 (?:failures|failed|errors|issues)\b
    |\btests? (?:\S+ ){0,3}passed|checks passed|^(?:ok\s|PASS\b|OK\b)|\b(?:build|test) (?:succe|complete)
    |^\[\S+ (?:\S+ )?[0-9a-f]{7,}\] """
)
# As printed by `make > log; echo "exit=$?"`. It prevents a pass, but is often expected, so is not a failure.
ECHOED_EXIT_CODE = r"(?i)\b(?:exit(?:[ _]?code)?|rc) ?[=:] ?[1-9]"
UNFINISHED = r"(?i)running in (?:the )?background|Process running with|Script running with"
# The harness rejected the call, or cancelled it because of another one, so the tool did not run.
HARNESS_NOTICE = join_pattern_lines(
    r"""^(?:Error: )?(?:<tool_use_error>|Sibling tool call errored|InputValidationError|No such tool available
    |The \w+ tool was called with invalid arguments|apply_patch verification failed|write_stdin failed
    |failed to parse function arguments|Validation failed for tool|unsupported call|Unknown skill)"""
)
# These fail when the assistant's arguments do not match the workspace. A fetch of a URL is the exception.
HARNESS_ACTIONS = ("edit", "read", "search", "plan", "delegate")
URL_TARGET = "^https?://"

NON_FAILURE_CATEGORIES = ("refused", "interrupted", "harness", "no_match")
TIMEOUT_EXIT_CODE = 124
INTERRUPTION_EXIT_CODES = (130, 143)  # SIGINT and SIGTERM.
TIMEOUT_MESSAGE = (
    r"(?i)timed out|\btimeout (?:of \w+ |\w+ )?exceeded|TimeoutError|deadline exceeded|ETIMEDOUT"
)
# The first pattern in the error line gives the category. Without one, the kind of command does.
CAUSE_CATEGORIES = {
    "permission": join_pattern_lines(
        r"""(?i)permission ?(?:denied|error)|not permitted|\bE(?:ACCES|PERM)\b|unauthori[sz]ed|forbidden
        |access (?:is )?denied|authentication (?:failed|required)|not logged in|read-only file system
        |(?:HTTP|status|code|error)\W+40[13]\b"""
    ),
    "network": join_pattern_lines(
        r"""(?i)\bE(?:CONN[A-Z]+|NOTFOUND|ADDRINUSE|AI_AGAIN)\b|connection ?(?:refused|reset|closed|error)
        |resolve host|no such host|(?:unable|failed) to connect|already in use|fetch failed
        |network is|dial tcp|connect to host
        |\b(?:SSL|TLS|x509)\b|rate limit|(?:HTTP(?: Error)?|status(?: code)?)\W+[45]\d\d\b|^curl: \("""
    ),
    "timeout": TIMEOUT_MESSAGE,
    "dependency": join_pattern_lines(
        r"""(?i)no module named|cannot find (?:module|package) '?[^./']|module not found|no such module
        |ERESOLVE|peer dep|no matching (?:distribution|version)|no required module|missing go\.sum
        |not installed|no solution found|could not find a version|externally-managed
        |ERR_PNPM_(?:OUTDATED|NO_MATCH|FETCH)"""
    ),
    "git": join_pattern_lines(
        r"""(?i)not a git repository|^CONFLICT \(|pathspec|to commit\b|\[(?:remote )?rejected\]|index\.lock
        |would be overwritten|\.gitignore|unknown revision"""
    ),
    "lint": r"^\d+:\d+ +error |:\d+:\d+: (?:[A-Z]{1,4}\d{3,4} |.* \([a-z]+\)$)",
    "build": r"\berror (?:TS|CS)\d|^error\[E\d|\.(?:go|swift|c|cpp|java|kt):\d+:(?:\d+: | error)",
    "test": r"(?i)^(?:E +)?assert|AssertionError|\bexpect\(|_test\.go:\d+: ",
    "not_found": r"(?i)command not found|[:)] (?:\S+ )?not found$|^\S+ not found$"
    r"|no such file|no matches found|ENOENT|is not recognized as",
}
# The categories of steps that are not checks.
COMMAND_CATEGORIES = {
    "git": r"^(?:git|gh|glab|jj) ",
    "dependency": r"^(?:\S+ ){1,2}(?:install|add|sync|tidy)\b|^go get ",
    "network": r"^(?:curl|wget|ssh|scp) ",
}


def _contains(text: str, pattern: str) -> bool:
    return bool(compile_re2(pattern).search(text))


def _get_opening(result: Message) -> str:
    return strip_control_characters(result.output[:NOTICE_LENGTH])


def is_tool_failure(result: Message) -> bool:
    """Return whether `result` is an error of the tool, not a refusal, an interruption or a harness error."""
    if not result.is_error or result.refused:
        return False
    if result.interrupted:
        return _contains(_get_opening(result), TIMEOUT_MESSAGE)
    if result.exit_code in INTERRUPTION_EXIT_CODES:
        return False
    if result.action in HARNESS_ACTIONS and not _contains(result.target or "", URL_TARGET):
        return False
    return not _contains(_get_opening(result), HARNESS_NOTICE)


def is_unfinished(result: Message) -> bool:
    return _contains(_get_opening(result), UNFINISHED)


def find_stated_error(result: Message) -> ErrorLine | None:
    """Return the line of `result.output` that states its error: the `message` of the `errors` table."""
    if result.action == "run" and not result.interrupted:
        steps = split_steps(result.target or "")
        is_local_query = all(
            is_read_only(step) and not step.startswith(REMOTE_QUERY_PREFIX) for step in steps
        )
        return find_error_line(result.output, MIN_LOCAL_QUERY_SCORE if is_local_query else MIN_SCORE)
    first_line = _get_opening(result).strip().partition("\n")[0]
    line = None if result.interrupted else find_error_line(result.output)
    return line or (ErrorLine(0, first_line) if first_line else None)


def has_inferred_failure(result: Message) -> bool:
    """Return whether the output of the command of `result` reports a failure that its status may hide."""
    if result.exit_code is not None and not _contains(result.target or "", HIDES_EXIT_CODE):
        return False
    ending = re.sub(SHELL_HOOK_NOISE, "", strip_control_characters(result.output[-VERDICT_LENGTH:]))
    return _contains(ending, FAILED_VERDICT) or (
        _contains(ending, FATAL_DIAGNOSTIC) and not _contains(ending, PASSED_VERDICT)
    )
