"""Apply the rules to any number of texts in one RE2 pass, and replace each secret with `MASK`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, batched
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from archaeology.masking.labels import PASSWORD_LABEL

if TYPE_CHECKING:
    from archaeology.masking.rules import Rule

# Raise this whenever a rule masks more than before: the store then masks its archive again.
PATTERNS_VERSION = 6
MASK = "[masked]"
# Masking a value can change how adjacent text parses, so a changed text is scanned again.
_MAX_PASSES = 6
_BATCH_SIZE = 128  # Texts per scan: few enough that their concatenation stays in the CPU cache.
_MAX_GUARD_LENGTH = 256
_MAX_PLAIN_TEXT_LENGTH = 200
_PLAIN_WORD = r"[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,}|'[a-z]+|[_.-][a-z]+){0,2}|[A-Z]{1,5}"
_PLAIN_WORDS = rf"(?:(?>{_PLAIN_WORD}|\d{{1,3}}(?:\.\d+)*)[,.?]?(?: |\Z))*+"
# Also paths, URLs, error codes and quotations, which are plain only if no word introduces a secret.
_PUNCTUATED_WORDS = (
    rf"""(?:[ :/.,?~'"()]++|(?>E[A-Z]{{5,12}}|[A-Z]{{0,3}}\d{{1,5}}|{_PLAIN_WORD})(?![\w-]))*+"""
)
_SECRET_CONTEXT = (
    r"(?i:pass|pw|psk|secret|token|key|auth|bearer|cred|log ?in|sign|ssh|account|pin|phrase|mnemonic|hook"
    r"|sqlplus|dp |jdbc|user|unseal|identified|insert|bcrypt|fernet|connect\w*\(|new |mysqli|hmac|jwt|btoa"
    r"|buffer|encode|wifi|data:|clave|cookie)|:\d+:\D"
)
# These can make a plain word a secret, as in a netrc entry.
_DIRECTIVE = (
    r"\b(?:login|machine|mysqladmin|ENV|setx|setenv) .*(?i:pass|pw|token|secret|key)|\w(?:pass|pw|auth) "
    r"|assword is|net user |community |-cli |rabbitmqctl |wpa_passphrase |alias set |http-basic"
    r"|enable secret "
)
_TEXT_SEPARATOR = b"\n\0\n"  # No trigger or guard matches across this.
# What may precede a word: an escape sequence, an ANSI colour code or any delimiter.
_WORD_BOUNDARY = r"(?:\\[nt]|%3D|%20|\dm|[^A-Za-z0-9])"
_WORD_BOUNDARY_PATTERN = re.compile(_WORD_BOUNDARY.encode())

type Finding = tuple[int, int, str]  # Start offset, end offset and rule name.


@cache
def _load_rules() -> tuple[Rule, ...]:
    from archaeology.masking.rules import RULES

    return RULES


def _build_options() -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # Matching bytes gives the smallest automaton.
    options.max_mem = 64 << 20
    options.never_capture = True
    return options


def _merge_patterns(patterns: Iterable[str]) -> str:
    """Return the alternation of `patterns`, sorted because RE2 shares only adjacent common prefixes."""
    joined = "|".join(patterns) + "|"
    alternatives, start, depth = set(), 0, 0
    for token in re.finditer(r"\\.|\[(?:\\.|[^\]])*\]|[()|]", joined):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "|" and not depth:
            alternatives.add(joined[start : token.start()])
            start = token.end()
    return "|".join(sorted(alternatives))


@cache
def _compile_trigger_union() -> Any:
    """Compile the pattern that finds the next offset at which any trigger matches."""
    import re2

    # Each DFA transition costs time in proportion to the alternatives that can start at that byte.
    word_triggers = _merge_patterns({rule.trigger for rule in _load_rules() if rule.starts_word})
    other_triggers = _merge_patterns({rule.trigger for rule in _load_rules() if not rule.starts_word})
    return re2.compile(f"{_WORD_BOUNDARY}(?:{word_triggers})|{other_triggers}".encode(), _build_options())


@cache
def _compile_guard_set() -> Any:
    """Compile the set that lists the indexes of the rules that apply at one offset."""
    import re2

    guard_set = re2.Set.MatchSet(_build_options())
    for rule in _load_rules():
        boundary = _WORD_BOUNDARY if rule.starts_word else ""
        guard_set.Add(f"{boundary}(?:{rule.guard or rule.trigger})".encode())
    guard_set.Compile()
    return guard_set


def _select_rules(window: bytes) -> list[tuple[Rule, int]]:
    """Return each rule that applies at the start of `window`, and the length of its word boundary."""
    if not (rule_indexes := _compile_guard_set().Match(window)):
        return []
    boundary = _WORD_BOUNDARY_PATTERN.match(window)
    rules = map(_load_rules().__getitem__, rule_indexes)
    return [(rule, boundary.end() if boundary and rule.starts_word else 0) for rule in rules]


def _find_triggers(texts: Sequence[bytes]) -> Iterator[tuple[int, int, Rule]]:
    """Yield the text index, offset and rule of every trigger match, overlapping ones included."""
    joined = _TEXT_SEPARATOR.join([b"", *texts, b""])
    separator_length = len(_TEXT_SEPARATOR)
    text_starts = list(accumulate([len(text) + separator_length for text in texts], initial=separator_length))
    search = _compile_trigger_union().search
    position = 0
    while match := search(joined, position):
        start = match.start()
        for rule, boundary_length in _select_rules(joined[start : start + _MAX_GUARD_LENGTH]):
            offset = start + boundary_length
            text_index = bisect_right(text_starts, offset) - 1
            yield text_index, offset - text_starts[text_index], rule
        position = start + 1


def _scan_batch(texts: Sequence[bytes]) -> dict[int, list[Finding]]:
    findings: dict[int, list[Finding]] = {}
    # A rule skips the triggers in text that it has consumed, which keeps the time linear.
    consumed_ends: dict[tuple[int, str], int] = {}
    for text_index, offset, rule in _find_triggers(texts):
        if offset < consumed_ends.get((text_index, rule.name), 0):
            continue
        for candidate in rule.locate(texts[text_index], offset):
            if rule.validate(candidate):
                findings.setdefault(text_index, []).append((candidate.start, candidate.end, rule.name))
                consumed_ends[text_index, rule.name] = candidate.end
    return findings


def _scan(texts: Iterable[bytes]) -> Iterator[tuple[int, bytes, list[Finding]]]:
    """Yield the index, content and findings of each text that has any."""
    for batch_index, batch in enumerate(batched(texts, _BATCH_SIZE, strict=False)):
        for index, findings in _scan_batch(batch).items():
            yield batch_index * _BATCH_SIZE + index, batch[index], findings


def find_secrets(texts: list[bytes]) -> dict[int, list[Finding]]:
    """Return the findings of each text that has any, by its index in `texts`. Findings may overlap."""
    return {index: findings for index, _, findings in _scan(texts)}


def _align_to_character(text: bytes, offset: int) -> int:
    """Advance `offset` past UTF-8 continuation bytes, where a length limit may have left it."""
    while offset < len(text) and text[offset] & 0xC0 == 0x80:
        offset += 1
    return offset


def _replace_findings(text: bytes, findings: list[Finding]) -> str:
    segments: list[bytes] = []
    position = 0
    for start, end, _ in sorted(findings):
        if start > position or not segments:
            segments.append(text[position : _align_to_character(text, start)])
        position = max(position, _align_to_character(text, end))
    return MASK.encode().join([*segments, text[position:]]).decode(errors="surrogatepass")


def _is_plain_text(text: str) -> bool:
    """Return whether `text` is a few ordinary words, for which the rules need not be loaded and compiled."""
    if len(text) > _MAX_PLAIN_TEXT_LENGTH or re.search(_DIRECTIVE, text):
        return False
    if re.fullmatch(_PLAIN_WORDS, text):
        return True
    return bool(re.fullmatch(_PUNCTUATED_WORDS, text)) and not re.search(
        f"{_SECRET_CONTEXT}|{PASSWORD_LABEL}", text
    )


def mask_all(texts: list[str]) -> list[str]:
    """Return each of `texts` with its secrets masked. A text without any is returned as the same object."""
    masked: dict[str, str] = {}
    originals = pending = list(dict.fromkeys(texts))
    for _ in range(_MAX_PASSES):
        encoded = map(methodcaller("encode", "utf-8", "surrogatepass"), pending)
        changed = {
            originals[index]: _replace_findings(text, findings) for index, text, findings in _scan(encoded)
        }
        if not changed:
            break
        masked |= changed
        originals, pending = list(changed), list(changed.values())
    return list(map(masked.get, texts, texts, strict=True))


def mask(text: str) -> str:
    """Return `text` with the value of each secret replaced by `[masked]`."""
    return text if _is_plain_text(text) else mask_all([text])[0]
