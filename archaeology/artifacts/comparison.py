"""Normalizing answers to their code, words and values, and deciding whether two are duplicates.

A false merge hides an answer, so uncertain pairs are kept separate.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from archaeology.artifacts.models import Artifact
from archaeology.filters import DEFAULT_DEDUP_THRESHOLD
from archaeology.text.markdown import INLINE_CODE_PATTERN, split_at_code_blocks
from archaeology.text.similarity import compute_jaccard_similarity
from archaeology.text.tokenize import WORD_PATTERN, extract_keywords, split_words

MAX_COMPARISONS = 24
MIN_DISTINCTIVE_WORDS = 3  # Fewer words do not identify an answer.
IDENTICAL_CODE, SIMILAR_TEXT, VARIANT = "identical code", "similar text", "variant"
# Symptoms and evidence are omitted: they differ between runs, and any fix may end in "12 passed".
ANSWER_PARTS = {
    "fix": ("cause", "change", "edit"),
    "decision": ("choice", "reason"),
    "command": ("context", "command"),
    "rejection": ("attempt", "failure", "lesson"),
    "config": ("context", "block"),
}
_CODE_PARTS = ("edit", "command", "block")
_PLACEHOLDERS = frozenset(("version", "date", "path"))

_COMMENT = re.compile(r"^(?:#|//)(?: .*|$)|\s+(?:#|//) [^'\"]*$")
_CODE_TOKEN = re.compile(rf"{WORD_PATTERN.pattern}|\S")
# Lines that any answer may have: imports, shebangs, installing dependencies, running the build or tests.
_BOILERPLATE_STEP = re.compile(
    r"\W*|#!.*|(?:import|package|using|#include) .*|from \S+ import .*|set -[euxo]+(?: pipefail)?|cd \S+"
    r"|if __name__ == .*|source \S+activate|git (?:status|diff|pull|push|add \S+)"
    r"|pip3? install -[re] \S+|docker[ -]compose (?:up|down|build|restart)(?: -d| --build)*"
    r"|(?:sudo )?(?:systemctl|service|kubectl rollout|docker) (?:restart|status) \S+"
    r"|(?:(?:npm|pnpm|yarn|bun|bundle|poetry|uv|cargo|go|make|mise|python3? -m)(?: run)? )?"
    r"(?:install|ci|sync|build|lint|test|pytest|make|start|dev)(?: -[qvx]+| \./\.\.\.| tests/?)*"
)
_PRODUCTS = (
    "version|release|python|node|nodejs|ruby|go|golang|java|jdk|php|rust|postgres|postgresql|mysql|redis"
    "|ubuntu|debian|alpine|django|rails|react|angular|vue|kafka|kubernetes|terraform|typescript|macos"
)
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DATE = re.compile(
    r"(?<!\d)(?:19|20)\d\d[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d)?Z?)?|\b\d\d?/\d\d?/\d{4}\b"
    rf"|\b{_MONTH} \d\d?,? \d{{4}}\b|\b(?:\d\d? )?{_MONTH} \d{{4}}\b"
)
# A bare 2.5 is a value unless its prefix marks a version. Four numbers are an IP address.
_VERSION = re.compile(
    r"(?<![\w.])(?:v\d+(?:\.\d+)*|\d+\.\d+\.(?:\d+|x))(?![.]?\d)"
    r"|(?:(?<=\w[=~>]=)|(?<=\w@)|(?<=[\^~])|(?<=[a-z]:))\d+\.\d+(?![.]?\d)"
    rf"|(?P<product>(?<![a-z])(?:{_PRODUCTS})(?:[ :@-]|[\"']? ?[:=] ?[\"']?)?)"
    r"\d\d?(?:\.\d+){0,2}(?![.]?\w)",
    re.IGNORECASE,
)
# A path is rooted or ends in a file name. `origin/main`, `deploy/api` and URLs are identifiers, not paths.
_PATH = re.compile(
    r"(?<![\w./:@~\\-])(?:(?:~|\.\.?)/[\w./@+-]+|/[\w.@+-]+/[\w./@+-]+|[A-Za-z]:\\[\w.\\-]+"
    r"|(?:[\w.@-]++/)++[\w.-]*\.[A-Za-z]\w{0,5}\b)"
)
_COMMAND_PREFIX = re.compile(
    r"(?:^|[`;&|]|\b(?:python3?|node|bash|sh|ruby|run|source|tsx)) ?\Z", re.MULTILINE
)
_SETTING = re.compile(r"(?<![\w.-])([\w.-]++) ?= ?[\"']?([\w.:/-]*\w)")
_TOOLS = "git|npm|pnpm|yarn|pip|uv|cargo|docker|kubectl|helm|terraform|systemctl|brew|apt|apt-get|alembic"
# Each pattern finds one category of detail on which two duplicates must agree.
_DETAIL_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"\d+(?:\.\d+)*(?: ?(?:[kmgt]i?b?|ms|s|m|h|(?:milli)?seconds?|minutes?|hours?|days?)\b)?",
        r"\b(?:two|three|four|five|six|seven|eight|nine|ten|twenty|thirty|fifty|hundred)\b",
        INLINE_CODE_PATTERN,
        r"\"([^\"\n]{1,60})\"",
        r"(?<![\w-])--?[a-z][\w-]*",
        r"(?<![\w.-])[\w.-]*+[/_][\w./-]*\w",
        rf"\b(?:{_TOOLS}) [a-z][\w-]+",
        r"\b(?:set|chang|switch|mov)\w* (?:\S+ ){0,6}?to (?:the |an? )?(\w+)",
        r"\b(?:chose|choose|picked|go with|went with|use) (?:the |an? )?(\w+)",
        r"\b(?:true|false|off|before|after|enabl|disabl|increas|decreas|rais|lower|add|remov|allow|deny)",
    )
)
_NEGATED_WORD = re.compile(
    r"(?:\b(?:not|never|no|without|over|avoid|instead of|rather than)|n['’]t) (?:the |an? |to |be )?(\w+)"
)
_FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")


def _count_distinctive_words(words: Iterable[str]) -> int:
    return sum(word not in _PLACEHOLDERS and (len(word) > 1 or not word.isascii()) for word in words)


def _iter_distinctive_lines(block: str) -> Iterator[str]:
    """Yield the lines of `block` that are not boilerplate, without comments."""
    for line in block.splitlines():
        line = _COMMENT.sub("", " ".join(line.split()).removeprefix("$ "))
        if not all(map(_BOILERPLATE_STEP.fullmatch, line.split(" && "))):
            yield line


def _normalize_code(code: str) -> str:
    """Return `code` with uniform spacing and quotation marks."""
    return " ".join(_CODE_TOKEN.findall(code.replace("'", '"')))


def _mask_path(match: re.Match[str]) -> str:
    """Return a placeholder. An executed script keeps its file name, which identifies the command."""
    is_executed = _COMMAND_PREFIX.search(match.string, max(0, match.start() - 9), match.start())
    return f"PATH {match[0].rpartition('/')[2]}" if is_executed else "PATH"


def _mask_variable_text(text: str) -> str:
    return _VERSION.sub(r"\g<product>VERSION", _DATE.sub("DATE", _PATH.sub(_mask_path, text)))


def _extract_changed_lines(diff: str) -> str:
    """Return the added lines of `diff`, which are comparable with a code block, or else the deleted lines."""
    added = [line[1:] for line in diff.splitlines() if line.startswith("+") and not line.startswith("+++")]
    return "\n".join(added or (line for line in diff.splitlines() if line.startswith("-")))


@dataclass(frozen=True)
class NormalizedAnswer:
    """The prose and the code blocks of an answer, with the features that comparison uses."""

    prose: str
    blocks: tuple[str, ...]

    @cached_property
    def code(self) -> tuple[str, ...]:
        """The normalized lines of `blocks`, without boilerplate and comments."""
        lines = (_normalize_code(line) for block in self.blocks for line in _iter_distinctive_lines(block))
        return tuple(dict.fromkeys(lines))  # A reply often repeats the lines of an edit.

    @cached_property
    def words(self) -> frozenset[str]:
        # Boilerplate would make short answers similar, so it counts only if there is nothing else.
        return extract_keywords(" ".join([self.prose, *self.code])) or extract_keywords(" ".join(self.blocks))

    @cached_property
    def has_distinctive_code(self) -> bool:
        code = " ".join(self.code).lower()
        return _count_distinctive_words(split_words(code)) + ("=" in code) >= MIN_DISTINCTIVE_WORDS

    @cached_property
    def inline_code_words(self) -> frozenset[str]:
        """The words of the inline code in `prose` that are not in `blocks`."""
        inline_code = " ".join(INLINE_CODE_PATTERN.findall(self.prose))
        return extract_keywords(inline_code) - extract_keywords(" ".join(self.blocks))

    @cached_property
    def settings(self) -> dict[str, set[str]]:
        """The values of each `name=value` assignment in `prose`, by name."""
        values_by_name: dict[str, set[str]] = {}
        for name, value in _SETTING.findall(self.prose.lower()):
            values_by_name.setdefault(name, set()).add(value)
        return values_by_name

    @cached_property
    def details(self) -> list[tuple[str, ...]]:
        """For each of `_DETAIL_PATTERNS`, its distinct matches in `prose`, in order."""
        prose = self.prose.lower()
        return [tuple(dict.fromkeys(pattern.findall(prose))) for pattern in _DETAIL_PATTERNS]

    @cached_property
    def commands(self) -> frozenset[str]:
        """The flags in `prose`, and `blocks` if they are all boilerplate. Duplicates have equal sets."""
        boilerplate = () if self.code else map(_normalize_code, self.blocks)
        return frozenset((*boilerplate, *_FLAG.findall(self.prose)))

    @cached_property
    def negated_words(self) -> frozenset[str]:
        """The words that `prose` negates or rejects."""
        return frozenset(_NEGATED_WORD.findall(self.prose.lower()))

    @cached_property
    def masked(self) -> NormalizedAnswer:
        """This answer with placeholders for versions, dates and paths, unless too few words would remain."""
        masked = NormalizedAnswer(
            _mask_variable_text(self.prose), tuple(map(_mask_variable_text, self.blocks))
        )
        if masked == self or _count_distinctive_words(masked.words) < MIN_DISTINCTIVE_WORDS - 1:
            return self
        return masked


def normalize_markdown(markdown: str, *extra_blocks: str) -> NormalizedAnswer:
    """Split `markdown` into prose and fenced code, and append `extra_blocks` to the code."""
    sections = list(split_at_code_blocks(markdown))
    prose = "".join(markdown[section] for section in sections if isinstance(section, slice))
    blocks = (section.code for section in sections if not isinstance(section, slice))
    return NormalizedAnswer(prose, (*blocks, *extra_blocks))


def normalize_parts(kind: str, text_by_part: Mapping[str, str | None]) -> NormalizedAnswer:
    """Normalize the parts in `text_by_part` that state the answer of an artifact of `kind`."""
    texts = {name: text for name in ANSWER_PARTS[kind] if (text := text_by_part.get(name))}
    if "edit" in texts:
        texts["edit"] = _extract_changed_lines(texts["edit"])
    prose = "\n".join(text for name, text in texts.items() if name not in _CODE_PARTS)
    return normalize_markdown(prose, *(text for name, text in texts.items() if name in _CODE_PARTS))


def normalize_artifact(artifact: Artifact) -> NormalizedAnswer:
    text_by_part: dict[str, str] = {}
    for part in artifact.parts:
        text_by_part[part.name] = f"{text_by_part.get(part.name, '')}\n{part.text}"
    return normalize_parts(artifact.kind, text_by_part)


class AnswerMatch(NamedTuple):
    reason: str  # IDENTICAL_CODE, SIMILAR_TEXT or VARIANT.
    similarity: float


def _has_conflicting_setting(first: NormalizedAnswer, second: NormalizedAnswer) -> bool:
    return any(second.settings.get(name, assigned) != assigned for name, assigned in first.settings.items())


def _is_subsequence(shorter: tuple[str, ...], longer: tuple[str, ...]) -> bool:
    remaining = iter(longer)
    return all(detail in remaining for detail in shorter)


def _negates_answer(first: NormalizedAnswer, second: NormalizedAnswer) -> bool:
    return not (first.negated_words - second.negated_words).isdisjoint(second.words)


def _has_contradiction(first: NormalizedAnswer, second: NormalizedAnswer) -> bool:
    """Return whether the answers disagree. One may have more details than the other."""
    return (
        first.code != second.code
        or first.commands != second.commands
        or _has_conflicting_setting(first, second)
        or _negates_answer(first, second)
        or _negates_answer(second, first)
        # Order matters: "from 20 to 50" contradicts "from 50 to 20".
        or not all(
            _is_subsequence(left, right) or _is_subsequence(right, left)
            for left, right in zip(first.details, second.details, strict=True)
        )
    )


def _has_conflicting_prose(first: NormalizedAnswer, second: NormalizedAnswer) -> bool:
    """Return whether the prose gives different answers, so that shared code is only their context."""
    return _has_conflicting_setting(first, second) or bool(
        first.inline_code_words - second.words and second.inline_code_words - first.words
    )


def _compare_content(
    first: NormalizedAnswer, second: NormalizedAnswer, threshold: float
) -> AnswerMatch | None:
    if first.code == second.code and first.has_distinctive_code:
        return None if _has_conflicting_prose(first, second) else AnswerMatch(IDENTICAL_CODE, 1.0)
    similarity = compute_jaccard_similarity(first.words, second.words)
    if (similarity > threshold or similarity == 1) and not _has_contradiction(first, second):
        return AnswerMatch(SIMILAR_TEXT, similarity)
    return None


def compare_answers(
    first: NormalizedAnswer, second: NormalizedAnswer, threshold: float, keep_variants: bool
) -> AnswerMatch | None:
    """Return why `first` and `second` are duplicates, or None. A variant's similarity is before masking."""
    answer_match = _compare_content(first, second, threshold)
    if not answer_match and not keep_variants and _compare_content(first.masked, second.masked, threshold):
        return AnswerMatch(VARIANT, compute_jaccard_similarity(first.words, second.words))
    return answer_match


class AnswerCluster:
    """Duplicates of one answer. Each must match `representative`, so a chain of near matches cannot drift."""

    def __init__(
        self,
        representative: NormalizedAnswer,
        threshold: float = DEFAULT_DEDUP_THRESHOLD,
        keep_variants: bool = False,
    ) -> None:
        self._representative, self._threshold, self._keep_variants = representative, threshold, keep_variants
        self._members: deque[NormalizedAnswer] = deque(maxlen=MAX_COMPARISONS)

    def add_if_duplicate(self, answer: NormalizedAnswer) -> AnswerMatch | None:
        """Add `answer` and return how it matches the representative, or return None if it does not."""
        answer_match = compare_answers(self._representative, answer, self._threshold, self._keep_variants)
        # Answers with 20 and with 50 both match one without a number, but must not share its cluster.
        if not answer_match or not all(
            compare_answers(member, answer, 0, self._keep_variants) for member in self._members
        ):
            return None
        if answer not in self._members:
            self._members.append(answer)
        return answer_match
