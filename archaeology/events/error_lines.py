"""Selecting the line of an output that states the error, by named signals and their weights.

`find_error_line` applies the signals to one output, and `errors.py` applies them to a table in SQL.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from archaeology.text import strip_control_characters
from archaeology.text.patterns import join_pattern_lines

SCANNED_EDGE_LINES = 250  # The lines at each end of an output that are scored.
MAX_LINE_LENGTH = 400
INDENTATION = " \t\xa0\u2009"
# What a build or a CI service puts before each line of a program: BuildKit's step and elapsed time, a
# Compose service, or the job, step and time in the log of GitHub Actions.
LOG_PREFIX = (
    r"^(?:(?:#\d+ )?\d+\.\d{3} |#\d+ \d+\.\d+ |[\w.-]+[-_]\d+ +\| |[^\t]+\t[^\t]+\t\d{4}-\S+Z )[ \t]*"
)

# `KeyError: …`, `error[E0308]: …`, `fatal: …`. It is specific enough to find an error in prose.
ERROR_MESSAGE = (
    r"(?:[A-Za-z](?:Error|Exception)(?: ?\[\w+\]| \(\w+\))?"
    r"|\b(?:error|Error|ERROR|fatal|FATAL|panic)(?: [A-Z]*\d\w*| ?\[[\w:-]+\])?): +\S"
)
ERROR_MESSAGE_PATTERN = re.compile(ERROR_MESSAGE)
# A report that a whole run or suite failed, without the cause.
FAILURE_SUMMARY = join_pattern_lines(
    r"""^\W*(?:(?i:tests?|test files|test suites|suites|specs)\W+|test result: FAILED\. )?
    (?:\d+ [a-z]+[,;|] +)*[1-9]\d* (?:tests? |specs? )?(?:fail(?:ed|ing|ures?)?|errors?)
    (?:[,;.]|$| in | +[|(]| generated| =)
    |^\W*(?:BUILD|TEST|ARCHIVE|Build|Testing|Tests?) (?:FAILED|FAILURE|[Ff]ailed)\b|^FAILURE: |^FAILED \(
    |^FAIL(?:$|\t)|^Found [1-9]\d* errors?\b|\d+ problems? \([1-9]\d* errors?|^(?:#|ℹ) fail [1-9]
    |^[1-9]\d* issues?[:.]|Executed \d+ tests?, with [1-9]
    |(?:Failures|Errors|Failed): +[1-9]\d*(?:,|$)
    |\b[1-9]\d* [Ee]rror\(s\)|^Failed to compile|^make(?:\[\d+\])?: \*\*\* \[|ELIFECYCLE
    |Lifecycle script .* failed
    |^error: (?:could not compile|aborting due to|test failed, to rerun|[Rr]ecipe .* failed)
    |^\W*Some (?:\w+ ){0,3}(?:tests|checks) failed\W*$
    |^The following build commands failed|^\(\d+ failures?\)|^ERROR +run failed|^ERR_PNPM_RECURSIVE"""
)
# A line that follows from an error stated elsewhere, and is the same for unrelated errors.
CONSEQUENCE = join_pattern_lines(
    rf"""{FAILURE_SUMMARY}|^error: (?:failed to push some|could not apply|script .* exited|subprocess-exited)
    |(?i:(?:command|task|hook|script) (?:failed|exited)|non-zero exit status
    |(?:errors|issues) (?:were |found))
    |^npm (?:error|ERR!) (?:code|path|errno|syscall|command|workspace|location|A complete log)
    |Could not read from remote repository|process ".*" did not complete successfully"""
)
FAILED_TEST = (
    r"^(?:--- FAIL:|FAIL(?:ED)?:? +\S|\(fail\) |not ok \d|[×✗✕✘] )|\.\.\. FAIL|^Test [Cc]ase .* failed"
)
SOURCE_LOCATION = r"[^\s:]*\.[A-Za-z]\w{0,7}(?::\d+(?::\d+)?|\(\d+,\d+\))"
_STACK_FRAME = r'^(?:at \S.*[:(]|File ".*", line \d|❯ \S+:\d|from \S+:\d+:in |#\d+ +0x|goroutine \d)'
# Cursor runs this function after each command, and it is often undefined. The command has not failed.
SHELL_HOOK_NOISE = r"command not found: dump_\w+_state|dump_\w+_state: command not found"


class LineSignal(NamedTuple):
    weight: float
    pattern: str  # RE2 syntax, for a line without its indentation and `LOG_PREFIX`.
    offset: int = 0  # The non-empty line that must match, relative to the scored one.
    max_score: float = math.inf  # The limit of the total score of a line that matches.


LINE_SIGNALS = {
    "error_message": LineSignal(4, ERROR_MESSAGE),
    "exception_name": LineSignal(
        1, r"^(?:E +|Uncaught |Caused by: )?[\w.:$]+(?:Error|Exception|Exit)\b|\w+Error\)$"
    ),
    "error_label": LineSignal(
        2,
        r"^(?:E {2,}|[Ee]: |npm (?:error|ERR!) |\W*(?:ERROR|FATAL|Error|error)[\]\s]+[^\s:])"
        r"|^CONFLICT \(|^! +\[|^\d+:\d+ +error |\bERR_[A-Z_]+|^\W*❌",
    ),
    "compiler_diagnostic": LineSignal(2.5, rf"^(?:vet: )?{SOURCE_LOCATION}(?::| -) +\S"),
    "lint_rule": LineSignal(2, r"(?:^|\d: )[A-Z]{1,4}\d{3,4}:? \S|\blint/\w+/\w+|\[(?:Error|error)/"),
    "program_prefix": LineSignal(1, r"^(?:[a-z/.][\w./+-]*|\(eval\)):(?:\w+:)*(?: line \d+:)? \S"),
    "system_error": LineSignal(
        3,
        join_pattern_lines(
            r"""(?i:command not found|no such file or directory|permission denied|not permitted
            |no matches found|(?:is|not) a directory|directory not empty|file exists|no space left
            |read-only file system|connection (?:refused|reset)|address already in use|segmentation fault
            |out of memory|timed out|is not recognized as|(?:syntax|parse) error|bad substitution
            |unbound variable|could not resolve host|merge conflict|nothing to commit|no changes added
            |nothing added to commit|^killed\b|(?:^|[ :)])[\w.-]+ not found$)
            |\bE(?:NOENT|ACCES|PERM|CONN[A-Z]+|ADDRINUSE|NOTFOUND|TIMEDOUT|ISDIR|RESOLVE)\b"""
        ),
    ),
    "cause_phrase": LineSignal(
        1.5,
        join_pattern_lines(
            r"""(?i)\b(?:undefined|cannot|can(?:'|’)t|could(?: not|n't)|unable to|failed to|not found
            |no such|denied|refused|rejected|(?:un)?expected|invalid|illegal|unknown|unrecognized|unsupported
            |missing|mismatch\w*|conflict\w*|unauthorized|forbidden|does(?: not|n't)|did not|(?:is|are) not
            |must|not (?:installed|logged|allowed|available|used|set)|no \w+(?: \w+)? (?:found|named)|required
            |already exists|exceed(?:s|ed)|assert\w*|would reformat|ignored by|want)\b
            |错误|失败|无法|エラー|失敗|오류|실패"""
        ),
    ),
    "failure_word": LineSignal(0.5, r"(?i)\b(?:fail(?:ed|s|ure)?|errors?|exception|fatal|abort\w*)\b"),
    "failed_test": LineSignal(2.5, FAILED_TEST),
    "subtest_name": LineSignal(-3.5, r"^--- FAIL: \S+/"),
    "before_stack_frame": LineSignal(1, _STACK_FRAME, 1),
    "before_failed_test": LineSignal(1, "^--- FAIL:", 1),
    "before_source_pointer": LineSignal(1, r"^(?:-->|┌─|╭─\[) ?\S", 1),
    "after_error_heading": LineSignal(
        2.5,
        r"(?i:failed|failure|went wrong|caused by|errors?):$|panicked at \S+$"
        r"|^(?:--- FAIL:|FAIL |● |\d+\) )|━$",
        -1,
    ),
    "consequence": LineSignal(1.5, CONSEQUENCE, max_score=1.25),
    "exit_status": LineSignal(
        -9,
        r"(?i)^\W*(?:error:? )?(?:(?:the )?(?:command|process|script|task) )?"
        r"(?:(?:failed|completed|exited) )?(?:with )?(?:exit[ _])?(?:code|status)\W+\d+\W*$"
        r"|^(?:npm )?(?:error|err|failed|exit)\W*\d*$",
    ),
    "heading": LineSignal(-2.5, r"^[=_⎯━─#-]{3,}(?:$| [^F\d]|[^ =_⎯━─#-])|^Traceback \(|^During handling"),
    "trailing_colon": LineSignal(-1, ":$"),
    "warning": LineSignal(
        -4,
        r"(?:^\W*|: |\d +|npm )(?i:warn(?:ing)?|note|hint|help|tip|info|notice|debug)\b"
        r"|[a-z]Warning\b|⚠",
    ),
    "stack_frame": LineSignal(-5, rf"{_STACK_FRAME}|^\S+:\d+: (?:in \S+|\w+Error)$"),
    "source_excerpt": LineSignal(
        -5,
        join_pattern_lines(
            r"""^(?:(?:Line|>? ?\d*) *[|│]|\d+[:\t→-](?:\s|[a-z/])|[+>$] |[+-]\t|//|/?\* )
            |[{;(]$|\|\s+(?:\^|`-)
            |^(?:raise|throw|return|if|except|catch|const|let|var|def|func|import|console\.\w+|echo)\b[ (]
            |^[^\s:]+\.\w+[:-]\d+(?:-|:\s\s|:\t|:[^\s\di]|:i[^n])"""
        ),
    ),
    "passing_test": LineSignal(
        -9,
        r"^(?:[✓✔√✅]|ok\s|PASS|--- (?:PASS|SKIP)|=== RUN|\((?:pass|skip)\)|std(?:out|err) \|)"
        r"|(?i:^all .* passed)|PASSED|\.\.\. ok$",
    ),
    # The title of a group of tests, or the status of one step, may have the label of an error.
    "group_title": LineSignal(-3, r"^❌ \P{Ll}{4,}(?:\([^()]*\))?$|^(?i:error|failed) +- +(?:run|validate) "),
    "success_notice": LineSignal(
        -1.5,
        r"(?i)^\W*(?:\w+ ){0,2}(?:written|saved|wrote|exported) (?:\w+ ){0,2}to \S+$"
        r"|\b(?:done|finished|completed) in \d[^:]*$",
    ),
    "shell_hook_noise": LineSignal(-9, SHELL_HOOK_NOISE),
    "no_text": LineSignal(-9, r"^\PL*$"),
}
# The first of equal lines wins, since later errors are often consequences.
FIRST_LINE_WEIGHT, LAST_LINE_WEIGHT = 0.5, 0.5
MIN_SCORE = 1.0
MIN_LOCAL_QUERY_SCORE = 2.5  # The output of `cat` or `grep` is data, which may mention errors.


class ErrorLine(NamedTuple):
    start: int  # The offset of the line in the output.
    text: str  # Without control characters and indentation.


@cache
def _compile_signals() -> Callable[[bytes], list[int] | None]:
    """Return a function that lists the indexes of the `LINE_SIGNALS` whose pattern is in a UTF-8 line."""
    import re2

    patterns = re2.Set.SearchSet()
    for signal in LINE_SIGNALS.values():
        patterns.Add(signal.pattern)
    patterns.Compile()
    return patterns.Match  # type: ignore[no-any-return]


def find_error_line(output: str, min_score: float = MIN_SCORE) -> ErrorLine | None:
    """Return the line of `output` with the highest score, or None if no line has `min_score`."""
    raw_lines = output.split("\n")
    located = list(zip(accumulate((len(line) + 1 for line in raw_lines), initial=0), raw_lines, strict=False))
    del located[SCANNED_EDGE_LINES:-SCANNED_EDGE_LINES]
    lines = [
        (start, text)
        for start, line in located
        if (text := strip_control_characters(line).strip(INDENTATION)[:MAX_LINE_LENGTH])
    ]
    if not lines:
        return None
    signals, scores = list(LINE_SIGNALS.values()), [0.0] * len(lines)
    limits = [math.inf] * len(lines)
    scores[0] += FIRST_LINE_WEIGHT
    scores[-1] += LAST_LINE_WEIGHT
    for line_index, (_, text) in enumerate(lines):
        for signal_index in _compile_signals()(re.sub(LOG_PREFIX, "", text, flags=re.ASCII).encode()) or ():
            weight, _, offset, max_score = signals[signal_index]
            if 0 <= line_index - offset < len(lines):
                scores[line_index - offset] += weight
                limits[line_index - offset] = min(limits[line_index - offset], max_score)
    scores = list(map(min, scores, limits, strict=True))
    score = max(scores)
    return ErrorLine(*lines[scores.index(score)]) if score >= min_score else None
