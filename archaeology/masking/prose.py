"""Locate secrets in sentences, in any language: by a label, and by the shape of a word near it."""

from collections.abc import Iterator

from archaeology.masking.labels import PASSWORD_LABEL, TRANSLATED_TOKEN_LABEL
from archaeology.masking.syntax import (
    LINE_END,
    NEWLINE,
    WORD_START,
    Candidate,
    Kind,
    Style,
    match_all,
    match_at,
    match_before,
    read_next_line_value,
    read_value,
    search_in,
)
from archaeology.masking.validators import has_password_shape, is_random

TOKEN_LABEL = rf"(?:(?i:token|secret(?: key)?|(?:api |access )?key)|{TRANSLATED_TOKEN_LABEL})"
LOGIN_LABEL = (
    r"(?i:(?:login|credentials|creds|account)(?:[:*]| are| is)"
    r"|(?:log ?in|sign in|ssh in|credentials) (?:with|as|using))"
)

_COPULA = (
    r"(?:(?i:is|was|to|be|ist|lautet|es|est|é|è|är|er|jest|je|adalah|là|(?<=alasana )on)(?: now| still)?"
    r"(?: ?:)? |[:=] ?|：|是|为|為"
    r"|は|는 |— |→ |->? )"
)
_MAX_WORD_DISTANCE = 8
_PASSPHRASE = r"[A-Za-z]+(?:-[A-Za-z]+){3,}|[a-z]{3,}-[a-z]{3,}-\d+|\d{6,}"
# Participles, adjectives and adverbs, which describe a password and do not state it.
_PREDICATE = (
    r".*(?:ed|ing|ble|ive|al|ory|ary|ent|ant|ect|ly|ous|ful|less|id|ic|ate|ete|ure|own|ten|sen|ere|text|case"
    r"|er|est"
    r"|tion|ault|word|phrase|required)"
)
# Words and punctuation of the same sentence. Code has other punctuation, which ends the search.
_PROSE_WORD = (
    r"(?:[A-Za-z\x80-\xff][A-Za-z\x80-\xff']{0,40}+(?:[@-][a-z]{1,20})?[,:]?|\([\w ,]{1,40}\):?"
    r"|`[a-z_-]{1,30}`:?|'[^'\s]{1,60}':|[=-]>?)"
)
# The rest of a sentence that announces a value on a later line, without changing the subject.
_INTRODUCTION = (
    r"(?=:|[\x80-\xff]| (?:\(|:|(?:is|ist|est?|lautet|below|now|for|to)\b))"
    rf"(?:(?!\\n|\. |：|commit|\b[io]n:)[^\n:={{}}]){{0,80}}+(?::|：)\**[ \t]*{NEWLINE}"
)
_VALUE_BEFORE_LABEL = (
    r"(?<=\s)\S{6,64}+ (?:as|is) (?:the|my|your|its|a) (?:[a-z]+ ){0,2}"
    r"|(?i:(?<=use )|(?<=enter )|(?<=type )|(?<=typed ))\S{6,64}+ (?:for|in|into) (?:the )?"
)
_ASCII_WORD = r"""[^\s"'`\\\x80-\xff]{3,256}+"""


def _read_word(text: bytes, offset: int, kind: Kind) -> Candidate | None:
    """Return the quoted phrase or ASCII word at `offset`, without the sentence's punctuation."""
    if quoted := match_at(
        r"(?:\*\*|“|‘|«|「|„)((?:(?!\*\*|”|’|»|」|“)[^\n]){3,128})(?:\*\*|”|’|»|」|“)", text, offset
    ):
        return Candidate(quoted.start(1), quoted[1], kind)
    if match_at(r"""\\?["'`](?!\\)""", text, offset):
        return next(read_value(text, offset, kind), None)
    if word := match_at(_ASCII_WORD, text, offset):
        value = word[0] if word[0].endswith(b"...") else word[0].rstrip(b".,;:?)")
        return Candidate(offset, value, kind, Style.SETTING)
    return None


def _is_final_noun(text: bytes, word: Candidate) -> bool:
    """Return whether `word` is a long noun that ends an English sentence such as "the password is …"."""
    if not match_all(r"[a-z]{8,}", word.value) or match_all(_PREDICATE, word.value):
        return False
    return bool(
        match_before(r"[Pp]assword is:? ", text, word.start, 13)
        and match_at(rf"\.(?!\w)|{LINE_END}", text, word.end)
    )


def _locate_after_label(text: bytes, position: int, kind: Kind) -> Iterator[Candidate]:
    """Yield the first word after a label that has a password's shape, within the same sentence."""
    if match_at(_INTRODUCTION, text, position):
        introduced = read_next_line_value(text, position, kind)
        yield from (
            word
            for word in introduced
            if not search_in(r"[a-z][._-][a-z]|^[a-z]+\d$", word.value) or is_random(word.value)
        )
    for distance in range(_MAX_WORD_DISTANCE):
        copula = match_at(rf"\*{{0,2}} ?{_COPULA} ?", text, position)
        gap = copula or match_at(r"(?:(?!。|“|‘|«|「)[\x80-\xff]){0,60}+[,:]? ?", text, position)
        if not gap or (gap.end() == position and text[position - 1] < 0x80):
            return
        if word := _read_word(text, gap.end(), kind):
            is_quoted = word.style is Style.QUOTED and text[word.start - 1] not in b"`*"
            is_quoted = is_quoted and not text.startswith(b"' | '", word.end)  # A union of literal types.
            is_passphrase = match_all(_PASSPHRASE, word.value) or _is_final_noun(text, word)
            if copula and kind is Kind.POSSIBLE_PASSWORD and (is_passphrase or (is_quoted and distance == 0)):
                yield word._replace(kind=Kind.PASSWORD)
                return
            if has_password_shape(word.value) or len(word.value) >= 20:
                # Without a copula, a word with a trailing number is usually a product or an account.
                if (
                    copula
                    or distance == 0
                    or search_in(r"\d[A-Za-z]|[!#$%&]|[a-z][A-Z]{2}|[a-z]\.\d{4}", word.value)
                ):
                    yield word
                    return
                if skipped := match_at(_ASCII_WORD, text, gap.end()):
                    position = skipped.end() - skipped[0].endswith(b":")
                    continue
        if not (skipped := match_at(_PROSE_WORD, text, gap.end())):
            return
        position = skipped.end() - skipped[0].endswith(b":")


def locate_prose_password(text: bytes, offset: int) -> Iterator[Candidate]:
    if text.startswith(b" ", offset):  # "pass" is also a verb, so it must follow a user name.
        if not match_before(r",|(?:user(?:name)?|login):? \S+", text, offset):
            return
        offset += 1
    if not (label := match_at(rf"{PASSWORD_LABEL}|(?i:pwd?|pass(?= ))", text, offset)):
        return
    if text[offset - 1 : offset] == b"_" or (label[0].isascii() and not match_at(WORD_START, text, offset)):
        return  # Part of an identifier.
    suffix = match_at(r"'s|[a-z]{0,3}", text, label.end())  # An inflection, as in Turkish "şifrem".
    yield from _locate_after_label(text, (suffix or label).end(), Kind.POSSIBLE_PASSWORD)
    is_in_sentence = text.endswith(b" ", 0, offset) and not text.endswith(b"  ", 0, offset)
    is_modifier = match_at(r" (?:manager|hash|reset|policy|change)", text, label.end())
    before = match_before(_VALUE_BEFORE_LABEL, text, offset) if is_in_sentence and not is_modifier else None
    if before and (word := _read_word(text, before.start(), Kind.POSSIBLE_PASSWORD)):
        yield word


def locate_prose_token(text: bytes, offset: int) -> Iterator[Candidate]:
    if (label := match_at(TOKEN_LABEL, text, offset)) and match_at(
        rf"{WORD_START}|[\x80-\xff]", text, offset
    ):
        is_stated = match_at(r"(?i:secret|(?<=wifi )key) is ", text, offset)
        yield from _locate_after_label(
            text, label.end(), Kind.POSSIBLE_PASSWORD if is_stated else Kind.POSSIBLE_TOKEN
        )


def locate_login_pair(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the password of `login: user / password` or `credentials: user:password`."""
    pattern = rf"{LOGIN_LABEL}[:*]{{0,3}} [`*]{{0,2}}[\w.@+-]{{2,60}}[`*]{{0,2}}(?: / |[:/])"
    if (user := match_at(pattern, text, offset)) and (
        word := _read_word(text, user.end(), Kind.POSSIBLE_PASSWORD)
    ):
        yield word
