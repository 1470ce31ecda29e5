"""Selecting a cluster's title: the sentence of its members that best covers its terms, quoted."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import sqrt

from archaeology.clusters.duplicates import DuplicateGroup
from archaeology.clusters.models import MAX_EXCERPT_BYTES
from archaeology.clusters.storage import truncate_utf8
from archaeology.clusters.terms import extract_terms
from archaeology.text import strip_control_characters, truncate_text
from archaeology.text.markdown import split_at_code_blocks

MAX_CANDIDATE_MEMBERS = 25
MIN_TITLE_LENGTH, MAX_TITLE_LENGTH = 20, 110
LENGTH_PSEUDO_COUNT = 8  # Added to a sentence's term count, so that a bare term does not beat a sentence.
OPENING_BONUS = 1.3  # A member opens with its symptom or question.
PROSE_EXPONENT = 3
FLAW_PENALTY = 0.55  # The factor on a sentence's score for each flaw.

# A line that starts in lower case continues a wrapped sentence.
_SENTENCE_BOUNDARY = re.compile(
    r"\n(?! *[a-z])|(?<=[^\d\s][.!?])(?<!e\.g\.)(?<!vs\.) +(?![a-z])|(?<=[。！？])|(?<=[.!?:])\*\*|\|"
)
_LEADING_MARKUP = re.compile(r"^(?:[\s>#*+•:,—–→✅❌-]|\d+[.)] |\[[ x]\])+")
# A path or URL, code, a lead-in to the next line, narration, or a fragment.
_FLAWS = tuple(
    map(
        re.compile,
        (
            r"\S*/\S*/|[!-~]{36}",
            r"[{}=<>]|^`[^`]*`$|;$",
            r'[:：,(]$|^[^"]*"[^"]*$|\([^)]*$',
            r"(?i)\b(?:let me|let's|i'll|i will)\b|^(?:now|but|and|so|also|then|this|these|it|that)\b",
            r"^[a-z(`]|^[\da-f]{7}|^[^`]*`(?:[^`]*`[^`]*`)*[^`]*$",
        ),
    )
)


def _iter_sentences(text: str) -> Iterator[str]:
    """Yield the sentences of `text` that are outside code blocks, without list and heading markers."""
    for section in split_at_code_blocks(text):
        if isinstance(section, slice):
            for sentence in _SENTENCE_BOUNDARY.split(text[section]):
                yield _LEADING_MARKUP.sub("", sentence).strip()


def _format_title(sentence: str) -> str:
    """Return `sentence` on one line. A long one is cut between words, so that `publish` still finds names."""
    line = " ".join(strip_control_characters(sentence).replace("**", "").split())
    title = truncate_text(line, MAX_TITLE_LENGTH)
    if title == line:
        return line.rstrip(":：,")
    if line[len(title)] != " ":
        title = re.sub(r"[!-~]+$", "", title).rstrip()
    return f"{title}…"


def select_title(groups: Sequence[DuplicateGroup], phrases: Sequence[str]) -> str:
    """Return the title of the cluster of `groups`, the most typical first, whose top terms are `phrases`.

    It is quoted from a member's excerpt, so it discloses nothing that the members do not.
    """
    frequencies = Counter(term for group in groups for term in set(group.terms))
    # An earlier phrase is more distinctive.
    weights = {
        term: frequencies[term] / sqrt(rank)
        for rank, phrase in enumerate(phrases, 1)
        for term in extract_terms(phrase)
    }

    def compute_score(candidate: tuple[str, DuplicateGroup]) -> float:
        sentence, group = candidate
        terms = set(extract_terms(sentence[:MAX_TITLE_LENGTH]))
        flaw_count = 2 * (len(sentence) > MAX_TITLE_LENGTH or len(sentence.encode()) < MIN_TITLE_LENGTH)
        if not group.first.signature:
            flaw_count += sentence[:MIN_TITLE_LENGTH] not in group.topic_text  # Context, or a template.
            flaw_count += sum(bool(flaw.search(sentence)) for flaw in _FLAWS) + (sentence.count(" ") < 3)
        coverage = sum(weights.get(term, 0) for term in sorted(terms))
        # Prose is letters and spaces. Code, figures and asides are not.
        prose_fraction = sum(character.isalpha() or character == " " for character in sentence) / len(
            sentence
        )
        coverage *= OPENING_BONUS if sentence in group.first.text[: len(sentence) + 4] else 1
        return (
            coverage
            * prose_fraction**PROSE_EXPONENT
            / sqrt(len(terms) + LENGTH_PSEUDO_COUNT)
            * FLAW_PENALTY**flaw_count
        )

    candidates = []
    for group in groups[:MAX_CANDIDATE_MEMBERS]:
        excerpt, is_error = truncate_utf8(group.first.text, MAX_EXCERPT_BYTES), bool(group.first.signature)
        sentences = [] if is_error else list(filter(None, _iter_sentences(excerpt)))
        candidates += [(sentence, group) for sentence in sentences or [excerpt]]
    return _format_title(max(candidates, key=compute_score)[0])
