"""The tokenizer, at two levels.

A word is a run of letters, digits and underscores as written, or one CJK character. A token is what
the search index holds: a lower-case part of a word, split at underscores, case changes and digits.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from itertools import accumulate
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tantivy import TextAnalyzer

MAX_TOKEN_BYTES = 48
STOP_WORDS = frozenset(
    """
a about after again all also am an and any are aren as at be because been before being both but by can
could couldn d did didn do does doesn doing don each ever for from get getting got had hadn has hasn have
haven having he her here hers him his how i if in into is isn it its just let ll m me might my no nor not
now of off on once one or other our ours out over re s she should shouldn so some such t than that the
their them then there these they this those through to too until up us ve very was wasn we were weren what
when where whether which while who whom whose why will with won would wouldn you your
rather instead actually really behind end ended way thing things kept keep make made happened remember problem
against already although among another anymore anything around during either else even every everything
likely many much regarding since something sometimes though toward upon via within without
""".split()  # noqa: SIM905
)
WORD_PATTERN = re.compile(r"[\u3040-\ud7ff]|[^\W\u3040-\ud7ff]+")
_ALPHANUMERIC_RUN = re.compile(r"([^\W_]+)")
_BOUNDARY_MARKER = "\x1f"


def split_words(text: str) -> list[str]:
    """Return the words of `text` as written."""
    return WORD_PATTERN.findall(text)


def extract_keywords(text: str) -> frozenset[str]:
    """Return the distinct lower-case words of `text`, without stop words."""
    return frozenset(split_words(text.lower())) - STOP_WORDS


def split_alphanumeric_runs(text: str) -> list[str]:
    """Return the runs of letters and digits in `text`. No token crosses the end of a run."""
    return _ALPHANUMERIC_RUN.findall(text)


def insert_token_boundaries(utf8: bytes, separator: bytes = b" ") -> bytes:
    """Insert `separator` inside camelCase, between letters and digits, and around each CJK character.

    This is vectorized over a batch of bytes; a regex or a tantivy tokenizer takes ten times as long.
    """
    import numpy as np

    codes = np.frombuffer(utf8, np.uint8)
    # Unsigned subtraction wraps, so one comparison tests a range.
    lower, upper, digit = codes - ord("a") < 26, codes - ord("A") < 26, codes - ord("0") < 10
    letter = lower | upper
    is_boundary = np.zeros(len(codes) + 3, bool)
    is_boundary[1 : len(codes)] = (
        (lower[:-1] & upper[1:]) | (letter[:-1] & digit[1:]) | (digit[:-1] & letter[1:])
    )
    # HTTPServer has two tokens, but URLs has one.
    acronym_ends = np.flatnonzero(upper[:-3] & upper[1:-2] & lower[2:-1] & lower[3:])
    is_boundary[acronym_ends + 1] = True
    cjk_starts = np.flatnonzero(codes - 0xE3 < 11)  # The lead bytes of U+3000 to U+DFFF.
    is_boundary[cjk_starts] = is_boundary[cjk_starts + 3] = True
    offsets = np.flatnonzero(is_boundary[: len(codes)])
    return np.insert(codes, offsets, ord(separator)).tobytes() if len(offsets) else utf8


def separate_tokens(text: str) -> str:
    """Return `text` with a space at each token boundary inside a word."""
    if text.isascii() and text.isalpha() and text[1:].islower():
        return text
    return insert_token_boundaries(text.encode(errors="replace")).decode()


def find_token_spans(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield each token of `text` as written, with its start and end. `text` has no control characters."""
    marked = insert_token_boundaries(text.encode(), _BOUNDARY_MARKER.encode()).decode()
    # Separators and tokens alternate, and without the markers they concatenate to `text`.
    pieces = _ALPHANUMERIC_RUN.split(marked)
    offsets = list(accumulate([len(piece) - piece.count(_BOUNDARY_MARKER) for piece in pieces]))
    return zip(pieces[1::2], offsets[::2], offsets[1::2], strict=False)


@cache
def get_analyzer(*, stemming: bool) -> TextAnalyzer:
    """Return the tantivy analyzer. It keeps stop words, so "not working" differs from "working"."""
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

    filters = [Filter.remove_long(MAX_TOKEN_BYTES), Filter.lowercase(), Filter.ascii_fold()]
    filters += [Filter.stemmer("english")] if stemming else []
    return reduce(TextAnalyzerBuilder.filter, filters, TextAnalyzerBuilder(Tokenizer.simple())).build()


def tokenize(text: str) -> list[str]:
    """Return the tokens of `text`, as the index holds tool text."""
    return get_analyzer(stemming=False).analyze(separate_tokens(text))


def tokenize_and_stem(text: str) -> list[str]:
    """Return the stemmed tokens of `text`, as the index holds prose."""
    return get_analyzer(stemming=True).analyze(separate_tokens(text))


@lru_cache(1 << 16)
def stem_word(word: str) -> str:
    """Return the lower-case English stem of `word`, which is not split into tokens."""
    return "".join(get_analyzer(stemming=True).analyze(word))
