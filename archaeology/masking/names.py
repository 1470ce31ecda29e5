"""Classify identifiers such as `DB_PASSWORD_PROD`, `clientSecret` and `secretName` by their words."""

from functools import lru_cache
from typing import NamedTuple

from archaeology.masking.labels import PASSWORD_LABEL, TRANSLATED_TOKEN_LABEL
from archaeology.masking.syntax import Kind, compile_pattern, match_all, match_at

# The entries of a secret store that hold ordinary settings.
PUBLIC_SECRET_ENTRY = (
    r"(?i:(?:[\w.-]{0,60}[_.-])?(?:user(?:name)?|host(?:name)?|port|database|db(?:name)?|name|region|type|env"
    r"|level|mode|namespace|endpoint|bucket|crt|email|size|timeout|literal|file|version|id))"
)

_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_MAX_NAME_LENGTH = 64
_NAME_REST = (
    rf"(?:{PASSWORD_LABEL}|{TRANSLATED_TOKEN_LABEL}|(?i:api|access) key|[.#])?[\w-]{{0,{_MAX_NAME_LENGTH}}}"
)
_SECRET_WORD = (
    rf"(?P<password>{PASSWORD_LABEL}s?|pwd|(?<![a-z])(?:psk|mnemonic|(?:seed|recovery)_phrase)"
    r"|(?<![a-z])(?:db|ssh|require|store|key|root|bind|user|admin|smtp|mail|ftp|proxy|wifi|my|sql"
    r"|new)?(?:pass|pw)"
    r"|masterauth|redis(?:cli)?_auth|neo_4_j_auth|basic_auth)"
    r"|(?P<token>(?:api|access|app|secret|private|signing|encryption|master|account|auth"
    r"|licen[cs]e|subscription|pre_?shared|hmac|jwt|aes|admin|role|consumer)_?keys?|secrets?|tokens?)"
    rf"|(?P<generic>(?<![a-z])(?:key|auth|credentials?|creds|salt|pepper|pat|pin|jwt|bearer)|sess(?:ion)?id"
    rf"|(?<=_)(?:login|license|cookie|hmac)$|otp_seed|{TRANSLATED_TOKEN_LABEL})"
)
# Suffixes that select one of several secrets.
_VARIANT_SUFFIX = (
    r"(?:_(?:\d+|v|prod|production|stag(?:e|ing)|dev|development|test|qa|uat|live|local|old|new|base|value"
    r"|str|string|text|plain|plaintext|raw|data|hex|b|primary|secondary|backup|admin|root|ro|rw|default"
    r"|replica|reader|writer|readonly|main|master|db|ci|confirm|confirmation|current|previous))*"
)
# Suffixes that name a property of a secret.
_METADATA_SUFFIX = (
    r".*_(?:names?|ids?|refs?|arn|file|filename|path|dir|url|uri|endpoint|env|var|header|prefix|suffix|type"
    r"|kind"
    r"|len|length|size|count|limit|min|max|ttl|timeout|expiry|expires|expiration|lifetime|at|in|policy|hash"
    r"|hasher|hashed|digest|algorithm|alg|method|mode|format|pattern|regex|re|label|hint|placeholder|error"
    r"|err"
    r"|message|msg|title|description|enabled|required|version|provider|source|store|manager|stdin|command|cmd"
    r"|field|input|selector|class|encoder|encoding|encryption|usage|issuer|audience|scopes?|host|port|user"
    r"|username|email|region|alias|fingerprint|address|mint|symbol|index|rate|charset|chars|strength|backend"
    r"|commit|sha|uuid|level|complexity|scheme|strategy|rotation|rules?|rounds|cost|plugin|template|status"
    r"|attr(?:ibute)?|kdf|algo|cipher|serializer|validator|generator|handler|factory|service|model|table|column"
    r"|param(?:eter)?|claim|location|prompt|schemes|hashers|validators|classes|suite|spec|queue|topic|domain|subject|sender)(?:_\d+)?"
)
_PUBLIC_QUALIFIER = (
    r"(?:.*_)?(?:pub|public|publishable|site|cache|primary|foreign|idempotency|partition|sort|row|object|repo"
    r"|restore"
    r"|routing|dedupe?|storage_object|host|gpg|ssh|kms|page|next|continuation|sync|cancel|cancellation|lock"
    r"|design|colou?r|theme|spacing|font|eos|bos|pad|unk|existing|tls|pull|k_8_s|kube|kubernetes|external|sealed)_"
)
_PREDICATE_QUALIFIER = (
    r"(?:.*_)?(?:is|has|use|show|hide|allow|empty|enable|forgot|reset|change|invalid|wrong|missing|err|error"
    r"|label|route|no|ask|validate|check|hashed|using|update|generate|remember|skip|hardcoded)_(?:[a-z]+_)?|no"
)
_NON_PASSWORD_QUALIFIER = (
    r"(?:.*_)?(?:first|second|third|last|next|final|single|multi|one|two|low|high|render|compiler|proxy"
    r"|fastcgi"
    r"|uwsgi|scgi|grpc|all|tests?|checks?|should|must|did|will|can|to|on|per|total|num|by|and|or|\d+)_"
)
_OWN_SECRET_QUALIFIER = (
    r"(?:.*_)?(?:client|jwt|session|app|api|webhook|signing|cookie|o?auth|nextauth|consumer|shared|hmac"
    r"|token)_?"
)


class Name(NamedTuple):
    start: int
    end: int
    text: bytes
    kind: Kind | None


def _normalize_name(name: bytes) -> bytes:
    words = compile_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z\x80-\xff]+|[A-Z]|\d+").findall(name)
    return b"_".join(words).lower() if name.isascii() else name.lower()


def _classify_word(group: str | None, prefix: bytes, word: bytes, is_constant: bool) -> Kind | None:
    if group == "password":
        if word == b"pass" and match_all(_NON_PASSWORD_QUALIFIER, prefix):
            return Kind.PASSWORD if is_constant and prefix.endswith(b"proxy_") else None
        is_uncertain = word == b"passwords" or match_all(_PREDICATE_QUALIFIER, prefix)
        return Kind.POSSIBLE_PASSWORD if is_uncertain else Kind.PASSWORD
    if match_all(_PUBLIC_QUALIFIER, prefix) or b"existing_" in prefix or prefix.endswith(b"public_key_"):
        return None
    if group == "generic":
        return Kind.POSSIBLE_PASSWORD if word.startswith((b"cred", b"clave")) else Kind.POSSIBLE_TOKEN
    if word == b"signingkey":  # Git's setting, which holds a key id.
        return None
    if word.endswith(b"s") or match_all(_PREDICATE_QUALIFIER, prefix):
        return Kind.POSSIBLE_TOKEN
    if word == b"secret" and not match_all(_OWN_SECRET_QUALIFIER, prefix):
        return Kind.TOKEN_OR_NAME
    if word == b"token" and not prefix and not is_constant:
        return Kind.POSSIBLE_PASSWORD  # Often a lexer's or a language model's.
    return Kind.TOKEN


@lru_cache(maxsize=8192)
def classify_name(name: bytes) -> Kind | None:
    """Return the kind of secret that a variable called `name` holds, or None if it holds none."""
    normalized = _normalize_name(name)
    matches = list(compile_pattern(rf"(?:{_SECRET_WORD})(?![a-z])").finditer(normalized))
    if not matches:
        return None
    match = matches[-1]
    prefix, suffix = normalized[: match.start()], normalized[match.end() :]
    kind = _classify_word(match.lastgroup, prefix, match[0], name.isupper())
    if kind is None or match_all(_VARIANT_SUFFIX, suffix):
        return kind
    if match_all(_METADATA_SUFFIX, suffix):
        return None
    return Kind.POSSIBLE_PASSWORD if kind is Kind.PASSWORD and match[0] != b"pass" else Kind.POSSIBLE_TOKEN


def classify_field(name: bytes) -> Kind | None:
    """Return the kind of secret typed into a form field called `name`, as in `passwordInput`."""
    return classify_name(compile_pattern(r"(?i)[_-]?(?:input|field|box)$").sub(b"", name))


def is_metadata_name(name: bytes) -> bool:
    """Return whether `name`, such as `store_id`, names a property of a secret."""
    return bool(match_all(_METADATA_SUFFIX, b"_" + _normalize_name(name)))


def read_name(text: bytes, offset: int) -> Name:
    """Return the identifier that contains the secret word at `offset`."""
    before = text[max(offset - _MAX_NAME_LENGTH, 0) : offset]
    start = offset - len(before) + len(before.rstrip(_NAME_BYTES))
    if start < offset and text[start - 1 : start + 1] in (b"\\n", b"\\t"):
        start += 1
    rest = match_at(_NAME_REST, text, offset)
    end = rest.end() if rest else offset
    return Name(start, end, text[start:end], classify_name(text[start:end]))
