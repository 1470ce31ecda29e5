"""Phrase patterns that report an outcome: success or failure. `events/error_lines.py` has error lines."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple


def join_pattern_lines(pattern: str) -> str:
    """Return a multi-line `pattern` on one line, without the lines' indentation."""
    return "".join(line.lstrip() for line in pattern.splitlines())


# The phrase patterns are RE2 syntax, for whole words of lower-case text.
NEGATION_SUFFIX = r"(?:n't| not| never| no longer)"
SENTENCE_START = r"^[\s>#\d.)✅❌•-]*"
SUCCESS_PHRASES = join_pattern_lines(
    r"""(?:that|this|it|which) (?:\w+ )?(?:fixed|solved|resolved|did (?:it|the trick)|worked|works|fixes it)
    |(?:works|working|passes|passing|pass|green|fixed|fine|loads|builds|stable) (?:\w+ )?(?:now|again)
    |now (?:\w+ )?(?:works|working|passes|passing|pass|green)
    |(?:is|are|'s) (?:\w+ )?(?:gone|fixed|resolved|solved|working|green)|went away|no more \w+
    |problem solved|all (?:good|green)|tests? pass(?:ed|es)?
    |(?:has|have)n't (?:\w+ )?(?:happened|failed|crashed|recurred|seen)|(?:no|zero) (?:\w+ ){1,3}since"""
)
FAILURE_PHRASES = join_pattern_lines(
    rf"""still (?:\w+ )?(?:broken|fail\w*|crash\w*|happen\w*|hang\w*|flak\w*|get(?:ting|s)?|see(?:ing|s)?
    |there|the same|no|not|\w+n't|shows?|showing|throw\w*|error\w*|slow|wrong|stuck|tim\w+ out|occur\w*
    |leak\w*)|same (?:error|problem|issue|failure|crash|result)
    |(?:did|does){NEGATION_SUFFIX} (?:work|help|fix|solve)|not fixed|no luck|(?:is|are|'s|came|comes) back
    |(?:fail|crash|broke|happen|flak)\w* again|spoke too soon|persists|no (?:change|difference|effect)
    |made it worse"""
)

STRONG_SUCCESS, MEDIUM_SUCCESS, WEAK_SUCCESS, FAILURE = 1.0, 0.7, 0.4, -1.0
# The markers of the classic formula. Any other success phrase is strong.
CLASSIC_MARKER_WEIGHTS = {
    **dict.fromkeys(("that fixed it", "works now", "merged", "deployed", "shipped"), STRONG_SUCCESS),
    **dict.fromkeys(("fixed", "resolved", "solved", "working"), MEDIUM_SUCCESS),
    **dict.fromkeys(("seems to work", "might be it", "i think that's it"), WEAK_SUCCESS),
}
_HYPOTHETICAL_PREFIX = re.compile(
    rb"(?:\b(?:not|never|no longer|nothing|stopped|until|if|be|hope|hopefully)|n't)(?: \w+){0,2} $"
)
_NEGATED_PREFIX = re.compile(rb"(?:\b(?:not|stopped)|n't)(?: \w+)? $")
_QUESTION_SUFFIX = re.compile(rb"[^.,;!?\n\0]{0,80}\?")
_NON_OUTCOME_SUFFIX = re.compile(rb" (?:on|dir\w*|tree|copy|with)\b")  # As in "working directory".


class OutcomeMarker(NamedTuple):
    text_index: int
    phrase: str
    weight: float  # One of the success weights, or FAILURE.


_OUTCOME_PHRASE = rf"\b(?:{'|'.join([FAILURE_PHRASES, *CLASSIC_MARKER_WEIGHTS, SUCCESS_PHRASES])})\b".encode()


@cache
def compile_re2(pattern: str | bytes) -> Any:
    import re2

    return re2.compile(pattern)


def find_outcome_markers(texts: Sequence[str]) -> Iterator[OutcomeMarker]:
    """Yield the success and failure phrases in `texts` that are neither hypothetical nor questions."""
    encoded = [text.replace("’", "'").encode().lower() for text in texts]
    text_ends = list(accumulate(len(text) + 1 for text in encoded))
    joined = b"\0".join(encoded)
    position = 0
    while match := compile_re2(_OUTCOME_PHRASE).search(joined, position):
        start, position = match.span()
        phrase, prefix = joined[start:position].decode(), joined[max(0, start - 40) : start]
        text_index = bisect_right(text_ends, start)
        if _QUESTION_SUFFIX.match(joined, position):
            continue
        if re.fullmatch(FAILURE_PHRASES, phrase) or _NEGATED_PREFIX.search(prefix):
            yield OutcomeMarker(text_index, phrase, FAILURE)
        elif phrase not in CLASSIC_MARKER_WEIGHTS and _contains_classic_marker(phrase):
            # As in "is not fixed": the marker inside has its own weight and its own negation.
            position = start + phrase.index(" ")
        elif not _HYPOTHETICAL_PREFIX.search(prefix) and not (
            phrase == "working" and _NON_OUTCOME_SUFFIX.match(joined, position)
        ):
            yield OutcomeMarker(text_index, phrase, CLASSIC_MARKER_WEIGHTS.get(phrase, STRONG_SUCCESS))


def _contains_classic_marker(phrase: str) -> bool:
    return any(f" {marker} " in f"{phrase} " for marker in CLASSIC_MARKER_WEIGHTS)


def get_line_span(text: str, offset: int, max_length: int = 240) -> tuple[int, int]:
    """Return the start and end of the line at `offset`, narrowed around it to `max_length` characters."""
    start, end = max(text.rfind("\n", 0, offset) + 1, offset - max_length // 2), text.find("\n", offset)
    return start, min(len(text) if end < 0 else end, start + max_length)
