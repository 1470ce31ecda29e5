"""Reducing an error line to a signature, which is the same for each occurrence of the error."""

import re

from archaeology.events.error_lines import ERROR_MESSAGE_PATTERN, LOG_PREFIX, MAX_LINE_LENGTH, SOURCE_LOCATION
from archaeology.text import strip_control_characters
from archaeology.text.patterns import get_line_span

MAX_SIGNATURE_LENGTH = 160
_KEEP = "\x01"  # Marks the next token as part of the error's identity. No line has control characters.
_TOKEN_START = r"""(^|[\s'"`‘“(\[{<=,])"""
_PATH_CHARACTER = rf"""[^\s'"`’”()\[\]{{}}<>,:={_KEEP}]"""
_FILE_EXTENSION = (
    "(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|[ch](?:pp)?|cs|php|vue|sh|sql|md|txt|jsonl?|ya?ml|toml|html"
    "|css|log|lock|xml|plist|csv)"
)
# Applied in order. Each is valid in both RE2 and `re`.
SIGNATURE_REWRITES = (
    (r"\^\[\[[\d;]*m", ""),  # A colour code, as `cat -v` prints it.
    (rf"{LOG_PREFIX}|^#\d+ ", ""),
    (r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\b)\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?", ""),
    (r"^(?:(?:@?[\w/-]+[: ](?:test|build|lint|typecheck|dev)[\w:-]*:|\[[\w:-]+\]) )+", ""),  # A task's name.
    (r"^(?:[^\w/.(\[~'\"<-]|E\s{2,}|\d+:\d+:?\s)+", ""),
    (rf"^{SOURCE_LOCATION}(?::in \S+)?(?::| -)?\s+", ""),
    # Each shell words these differently.
    (r"^(?:\(eval\)|(?:/\S*/)?(?:ba|z|da)?sh):(?:([a-z]+:))?(?: line | )?(?:\d+:)?\s*", r"\1 "),
    (r"^\s*(\S+): (?:command )?not found$", r"command not found: \1"),
    (r"^(\w+: )(?:cannot \w+ )?[^:]+(: (?:No such file or|Not a|Is a) directory)", r"\1<path>\2"),
    (r"(no matches found: |no such file or directory: )[^-].*", r"\1<path>"),
    (r"""(?i)((?:module|package|import|resolve|fatal error:) ['"`]?)([@a-z])""", rf"\1{_KEEP}\2"),
    (r"""(FAIL: |['"])(Test|@[a-z]|[a-z]+\.(?:com|org|io|dev|land)/)""", rf"\1{_KEEP}\2"),
    (r"(?i)\b(HTTP(?: Error)?|status(?: code)?|errno|error|code)(:? \(?)(\d{1,5}\b)", rf"\1\2{_KEEP}\3"),
    (r"""\b[a-z]+://[^\s'"`)>]+""", "<url>"),
    (r"""(['"])(?:~|[A-Z]:)?[/\\][^'"]+(['"])""", r"\1<path>\2"),
    (rf"{_TOKEN_START}(?:[A-Z]:)?{_PATH_CHARACTER}*[/\\]{_PATH_CHARACTER}+", r"\1<path>"),
    (rf"{_TOKEN_START}{_PATH_CHARACTER}+(?:/|\.{_FILE_EXTENSION}\b)", r"\1<path>"),
    (r"<path>(?::\d+|:?[(\[]\d+,\d+[)\]])*(?:,? <path>)*", "<path>"),
    (r"(?i)\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]+|[0-9a-f]{7,})\b", "<id>"),
    (r"\b[a-z]{2,8}_[A-Za-z]*\d[A-Za-z0-9]{14,}\b", "<id>"),
    (rf"(^|[^\w.{_KEEP}])v?\d+(?:[.,:]\d+)*(?:[a-zA-Z]{{1,2}}\b)?", r"\1N"),
    (rf"\s*[(\[]N ?(?:m?s|seconds)?[)\]]$|[ =*]+$|{_KEEP}", ""),
    (r"\bN(?: N\b)+", "N"),
    (r"\s+", " "),
)


def build_signature(line: str) -> str:
    """Return the error `line` without the paths, ids, times and numbers that vary between occurrences."""
    for pattern, replacement in SIGNATURE_REWRITES:
        line = re.sub(pattern, replacement, line, flags=re.ASCII).strip()
    return line[:MAX_SIGNATURE_LENGTH]


def find_error_signature(*texts: str | None) -> str | None:
    """Return the signature of the first error message in `texts`, which may be prose that quotes it."""
    text = strip_control_characters("\n".join(filter(None, texts)))
    if not (match := ERROR_MESSAGE_PATTERN.search(text)):
        return None
    line_start, line_end = get_line_span(text, match.start(), MAX_LINE_LENGTH)
    start = max(line_start, text.rfind(" ", 0, match.start()) + 1)
    return build_signature(text[start:line_end].lstrip("`\"'"))
