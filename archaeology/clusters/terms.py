"""Selecting the words of a passage that indicate its topic, and normalizing them to terms."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from archaeology.text.tokenize import STOP_WORDS, WORD_PATTERN, stem_word

MAX_WORD_LENGTH = 32
MIN_STOP_WORDS_FOR_LANGUAGE = 2  # Distinct ones. A single one, such as "os" or "mit", may be a name.
MIN_CHORE_FRACTION = 0.25  # Of a passage's terms.
# tantivy has a stop word list for each of these. Other languages rely on document frequency.
_LANGUAGES = (
    *("danish", "dutch", "finnish", "french", "german", "hungarian"),
    *("italian", "norwegian", "portuguese", "russian", "spanish", "swedish"),
)
HAN_RANGE, _KATAKANA_RANGE, _HANGUL_RANGE = "\u3400-\u9fff", "\u30a1-\u30fa\u30fc", "\uac00-\ud7a3"

# Words that are frequent in sessions on any topic.
_FILLER_WORDS = """
ok okay yes yeah yep yup nope please pls thanks thank great good nice cool awesome perfect fine sure right
wrong hmm hmmm oh ah uh wait hey hi hello sorry lol btw etc eg ie dont doesnt didnt isnt cant lets im ive
thats whats want need like think know look see seem say said tell told ask mean guess maybe probably try use
go goes going went gone come came take took give gave put makes making help start continue proceed ahead
finish stop able possible better best bit lot little big small new old current currently previous existing
latest real simple simply exactly correct correctly properly clear clearly different specific actual likely
instead add change update fix work check run ran create implement implementation follow following plan
context summary issue problem cause root reason solution option approach recommend recommendation decide
decision choose chose code file line function method case step task item point part example question answer
idea stuff sense today yesterday tomorrow time happen handle set got gets left based note verify confirm
explain understand read detail review comment suggest suggestion consider ensure include provide require
result return call pass error fail failure true false nil null func const var def str int err fmt self src
pkg cmd dev tmp com www http https md ts tsx js py txt kb mb gb ms
bash sh cd ls cat echo grep rg rn sed awk tail xargs
可以 使用 需要 如果 目前 一下 一些 应该 應該 是否 什么 什麼 怎么 怎麼 如何 因为 因為 所以 然后 然後 已经 已經
问题 問題 可能 直接 或者 不要 不能 一样 一樣 修改 继续 繼續 確認 確认 場合 必要 対応 修正
追加 変更 実行 作成 完了 更新 以下 既存 今回
모든 완료 요약 수정 확인 파일 작업 추가 내용
현재 다음 또는 그리고
"""
_FILLER_STEMS = frozenset(map(stem_word, _FILLER_WORDS.split()))
# The steps of routine delivery, which follow work on any topic.
_CHORE_WORDS = """
git gh commit committed push pull pr prs merge branch main master origin rebase squash checkout stash staged
unstaged untracked uncommitted bump changelog tag green clean passing lint
コミット プッシュ マージ ブランチ 提交 推送 分支
"""
CHORE_TERMS = frozenset(map(stem_word, _CHORE_WORDS.split()))
_KOREAN_VERB_ENDINGS = ("니다", "세요", "해줘")
_HAN_FILLER_CHARACTERS = "的了是我你他们們这這那吗嗎呢吧啊请請把被和與与也都就很在有个個"
_IGNORED_WORDS = STOP_WORDS | ENGLISH_STOP_WORDS - {"system", "bill", "empty", "name", "interest", "fire"}

# URLs, directories, attachments, markup, hashes, shell prompts, escapes and contractions.
_INCIDENTAL_TEXT = re.compile(
    r"\b[a-z]{2,12}://[!-~]+|(?<![\w.@~/\\-])(?:[A-Z]:)?(?:[\w.@~-]*+[/\\]){2,}+|\[Image[^\]\n]{0,200}\]"
    r"|</?[a-z][\w-]{0,30}>|\b(?=[a-f-]{0,8}\d)[\da-f-]{7,}+\b"
    r"|\b(?:\w{1,32}[:@]\S{1,40} )?\w{1,32}\$ |\\[nt]|['’](?:s|t|ll|re|ve|d|m)\b",
    re.ASCII,
)
# WORD_PATTERN matches one CJK character at a time, which is too short for a term, so runs are matched first.
# Hiragana is not among them, because it mostly spells inflections and particles.
_CJK_RUN = (
    rf"(?P<han>(?:(?![{_HAN_FILLER_CHARACTERS}])[{HAN_RANGE}]){{2,}})"
    rf"|[{_KATAKANA_RANGE}]{{2,}}|[{_HANGUL_RANGE}]{{2,}}"
)
# A phrase continues across spaces, hyphens and inline markdown, but not across a dash or an option.
_PHRASE_BOUNDARY = r"[^ `*-]| -"
_WORD_OR_BOUNDARY = re.compile(f"{_CJK_RUN}|{WORD_PATTERN.pattern}|{_PHRASE_BOUNDARY}")


@lru_cache(100_000)
def normalize_word(word: str) -> str:
    """Return the term for `word`, or an empty string if `word` does not indicate a topic."""
    lowercase_word = word.lower()
    if not 1 < len(word) <= MAX_WORD_LENGTH or lowercase_word in _IGNORED_WORDS:
        return ""
    if word.endswith(_KOREAN_VERB_ENDINGS):
        return ""
    term = stem_word(lowercase_word) if lowercase_word.isascii() else lowercase_word
    return "" if term in _FILLER_STEMS else term


@cache
def _get_stop_word_filter(language: str) -> TextAnalyzer:
    return TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stopword(language)).build()


@lru_cache(100_000)
def _find_stop_word_languages(word: str) -> tuple[str, ...]:
    """Return the `_LANGUAGES` in which the lower-case `word` is a stop word."""
    return tuple(name for name in _LANGUAGES if word and not _get_stop_word_filter(name).analyze(word))


def _find_foreign_stop_words(words: set[str]) -> set[str]:
    """Return the non-English stop words in `words`.

    An ASCII one counts only if `words` has more stop words of its language than of English.
    """
    languages_by_word = {word: names for word in words if (names := _find_stop_word_languages(word))}
    counts = Counter(name for names in languages_by_word.values() for name in names)
    min_count = max(MIN_STOP_WORDS_FOR_LANGUAGE, len(words & STOP_WORDS) + 1)
    return {
        word
        for word, names in languages_by_word.items()
        if not word.isascii() or any(counts[name] >= min_count for name in names)
    }


def _iter_tokens(text: str) -> Iterator[str]:
    for match in _WORD_OR_BOUNDARY.finditer(_INCIDENTAL_TEXT.sub(" ; ", text)):
        if run := match["han"]:
            yield from (run[start : start + 2] for start in range(len(run) - 1))
        else:
            yield match[0].lstrip("0123456789_")


def iter_words_and_boundaries(text: str) -> Iterator[str]:
    """Yield the words and the punctuation of `text` as written, without incidental text.

    Han text has no spaces, so each bigram is a word. `100ms` yields its unit, and a number or a
    non-English stop word yields an empty string.
    """
    tokens = list(_iter_tokens(text))
    stop_words = _find_foreign_stop_words(set(map(str.lower, tokens)))
    return ("" if token.lower() in stop_words else token for token in tokens)


def is_chore(terms: Sequence[str]) -> bool:
    """Return whether at least `MIN_CHORE_FRACTION` of `terms` name routine version control steps."""
    return sum(term in CHORE_TERMS for term in terms) >= MIN_CHORE_FRACTION * len(terms)


def extract_terms(text: str) -> list[str]:
    """Return the terms of `text` in order, with repetitions."""
    return list(filter(None, map(normalize_word, iter_words_and_boundaries(text))))
