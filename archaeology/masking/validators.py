"""Decide whether a candidate value is a secret, or a placeholder, a reference, code or prose."""

from collections import Counter
from functools import lru_cache
from math import log2

from archaeology.masking.labels import PASSWORD_LABEL
from archaeology.masking.syntax import Candidate, Kind, Style, compile_pattern, match_all, match_at, search_in

# Bits per byte. Sixteen random hex digits average about 3.2.
MIN_ENTROPY = 2.4
MIN_PRINTABLE_ENTROPY = 4.9  # Sixty-four random printable characters average about 5.4.
MIN_RANDOM_LENGTH = 12

FUNCTION_WORD = (
    r"(?i:a|an|the|to|of|for|from|in|on|at|by|with|without|and|or|not|no|if|is|are|was|be|as|it|its|this|that"
    r"|your|via|when|must|should|will|can|has|have|flag|option|argument|value|instead|here|only)"
)
_REFERENCE = (
    r"\$(?:[{(]|[a-z_]+$|[a-z_]\w*(?:->|\[|\.[a-z])|[a-z]+[A-Z][A-Za-z]+$|[A-Z_][A-Z_0-9]*(?![a-z!@#])\b|\d$"
    r"|env:)"
    r"|%(?:[a-z]|\(\w+\)s|[\w.]+%|env\(.*)$|#\{|<%|\\+[$(]|@\w+@$|__[A-Z_]+__$|.*(?:\$\{|\{\{|\$\()"
    r"|(?:/[a-z]{3,}){2}/|//p$|(?![\w+/]{40,}=*$)(?:~|\.\.?)?/[a-z._-]+/|(?:~|\.\.?)/|[A-Z]:\\|[\w+]+://"
    r"|(?:urn|arn|env|file|classpath|vault|fd|ssm|keyring|workspace|npm):|env\("
    r"|(?:projects|secrets?)/|[\w./-]+\.(?:json|pem|key|txt|ya?ml|env|p8|p12|pfx|crt|md|[jt]sx?|py|go|rs"
    r"|sh)(?::\d+)?$"
    r"|!(?:[A-Z][A-Za-z]+|secret|vault|env)$|ENC[\[(]"
)
_PLACEHOLDER = (
    r"(?i)[<{\[(].*[>}\])]$|\\u003c|&lt;|<[a-z_-]+$|\[masked|[\W_x]*$(?<![\x80-\xff])|-+BEGIN"
    r"|(?:•|●|—|–|✓|✅|❌)+"
    r"|(?:[a-z]+[_-]){0,3}(?:your|replace|insert|paste|enter)(?:[\W_]|pass|token|secret|key|api|me)"
    r"|.*(?:\.\.\.|…|\*\*\*|xxxxx|redacted|placeholder|[_-](?:here|x+)$|<[a-z_ -]+>)"
    r"|(?:my|some|sample|example)[_-]?(?:api|access)?[_-]?(?:key|token)$|change[_-]?(?:me|it|this)(?![a-z]*\d)"
    r"|(?:true|false|null|nil|none|undefined|yes|no|on|off|required|optional|include|omit|same-origin|n/a"
    r"|todo|tbd"
    r"|empty|unset|hidden|masked|missing|enabled|disabled|unchanged|string|password:?|pass|passwd|pwd|text"
    r"|hashed"
    r"|prompt|unknown|oauth|session|read-only|csrfmiddlewaretoken|inherit|bcrypt|scrypt|argon2(?:id)?|[hre]s\d{3}"
    r"|error|warn(?:ing)?|ignore|always|never|auto|latest|(?:current|new|confirm)[_-]password"
    r"|password_(?:hash|digest|confirmation))$"
    r"|(?:required|nullable|sometimes|bail|confirmed|string|(?:min|max):\d+)(?:\||$)"  # Validation rules.
    r"|(?:[\^~]|[<>=]=? ?)?\d{1,2}(?:\.(?:\d{1,3}|[x*])){1,2}(?:-[a-z]+\.?\d*)?(?:$|,? [|<])"  # Versions.
)
_EXPRESSION = (
    r"[<{\[(]|[!&*@]*[A-Za-z_$][\w$]*(?:[?!]?\.[\w$]+)*(?:!?[(\[<{](?:[A-Za-z_.$]*+(?![\w])(?![\])}]\w)"
    r"|\d{1,3}[\])]$)|::|->)"
    r"|[&*]?(?i:str|string|text|bytes|int|integer|number|bool|boolean|any|unknown|object|secretstr"
    r"|uint8array)\W*$|!\d|(?i:n?varchar|char)\b"
    r"|(?:cleaned|candidate|plain|raw|input|await|new|async|lambda|function|func|self|this|typeof|return)$"
    r"|[A-Z][a-z]+(?:To|From)-|(?:Get|Read|New)-[A-Z]"
    r"|(?:process|os|env|settings|config|self|this|var|local|data|secrets)\."
)
_ATTRIBUTE = r"[!&*@]*[A-Za-z_$][\w$]*(?:[?!]?\.[A-Za-z_$]+\d{0,2})+[!?]?"
# A variable that holds the secret, as in `password=db_password` or `token: accessToken`.
_VARIABLE = (
    r"[&*@:!]?(?:[A-Za-z_]*(?:_|[a-z](?=[A-Z])))?(?i:pass(?:word|wd|phrase)?|pwd?|token|key|hash|value"
    r"|(?<=\w)secret)"
    r"(?:(?:_|[A-Z][a-z])[A-Za-z_]*)?[!?]?"
)
_CAMEL_CASE = r"[A-Za-z][a-z]+\d{0,2}(?:[A-Z]{1,4}[a-z]{2,})+"
# These mark a word with inner digits as an identifier: `Argon2Hasher` or `user1Name`, but not `Maple7Harbor`.
_IDENTIFIER_PART = (
    r"^[a-z]+[12][A-Z]|(?:Argon|Base|Sha|Md|Utf|U?[Ii]nt|Float|O?[Aa]uth|Http|Pbkdf|Web|Ipv|Log|Vec|Win)\d"
    r"|(?:Hash(?:er)?|Field|Input|Error|Exception|(?:En|De)coder|Validator|Provider|Service|Client|Config|Form"
    r"|Handler|Manager|Controller|Policy|Type|Name|Value|String|Array)(?![a-z])"
)
# A class or a constant in a namespace of Python, Java, PHP or Ruby, or the type of a Redux action.
_QUALIFIED_NAME = (
    r"(?:(?:[a-z][a-z_]*\d{0,4}[a-z_]*\.){2,}|\\*(?:[A-Z][A-Za-z]+\d?(?:\\+|::))+)"
    r"[A-Z]\w*[A-Z][a-z]{2,}|(?:[a-z]\w*[./])+[A-Z]+(?:_[A-Z]+)+"
    r"|(?:[a-z][a-z_]*\d?[./])+[A-Za-z_]*(?:Password|Token|Secret|_password|_token|_secret)[A-Za-z_]*"
)
_CONSTANT_NAME = r"[A-Z][A-Z0-9]*(?:_[A-Z]+\d{0,2})+"
_RESOURCE_WORD = (
    r"/|(?<![a-z])(?:secrets?|credentials?|creds|password|keys?|token|tls|certs?|db|database|postgres|mysql"
    r"|redis"
    r"|prod|staging|auth|oauth|api|app|admin|registry|config|env)(?![a-z])"
)
# A cache or storage key, in which words or a date accompany a hash.
_COMPOSITE_KEY = r"(?:[A-Za-z][a-z]+\d*[/._:-]+|v\d+-){3}.*|[a-z]+/[a-z]+[/.].*|.*\d{4}-\d\d-\d\d.*"
_TECHNICAL_TERM = (
    r"(?i)(?:(?:sha|md|aes|rsa|rs|hs|es|ed|x|utf|base|argon|pbkdf|bcrypt|scrypt|scram|hmac|oauth|tls|ssl|rfc"
    r"|iso|cve"
    r"|pkcs|u?int|float|http|ipv|fido|secp|bip|erc|eip|chacha|web|python|node|win|log|auth)[_-]?"
    r"|[vp])\d+(?:[a-z]{0,2}|array|[_.-].*|[(\[].*)$"
    r"|(?:reset|change|hash(?:ed)?|field|input|form|policy|level|page|step)\d$"
    r"|(?:2fa|1password|i18n|e2e|k8s)\b|[\d.,-]+[a-z-]*$|[A-Z]+-\d+$|\d{4}-\d\d-\d\d|http/"
    r"|.*(?:@(?:localhost|[\w-]+\.[a-z]{2,})(?:$|:)|\w=\w|\]\(|\*\*)"
)
# The name of a cipher suite or a key derivation function, such as `PBKDF2WithHmacSHA256`.
_ALGORITHM_NAME = (
    r"(?i)(?:(?>sha|md|aes|rsa|ecdhe?|ecdsa|ed|secp|x(?=25519|448)|ml-?(?:kem|dsa)|pbkdf|hkdf|hmac|argon2id"
    r"|blake2[bs]|chacha|poly|gcm|cbc|ctr|oaep|pkcs|mgf|padding|tls|with|and)\d{0,5}+[_/-]?){2,}"
)
_MESSAGE_WORD = (
    r"(?i)\b(?:must|should|required|invalid|incorrect|wrong|enter|please|too|least|cannot|can't|missing"
    r"|expired"
    r"|failed|error|optional|characters)\b|^(?:(?:the|your) \D*|(?-i:[A-Z])\D*[.?])$"
    r"|^(?-i:[A-Z][a-z]+ [a-z]+)$|: ?$|%[sdvq]\b|\{\w*\}"
)


def compute_entropy(value: bytes) -> float:
    """Return the Shannon entropy of `value`, in bits per byte."""
    return -sum(count / len(value) * log2(count / len(value)) for count in Counter(value).values())


def _count_word_characters(value: bytes) -> int:
    """Return how many bytes of `value` belong to pronounceable words."""
    segments = compile_pattern(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}(?![a-z])").findall(value)
    word = r"(?i)(?=.*[aeiouy])(?=.*[g-z])(?!.*[^aeiouy]{5})(?:.{3,19}|[aiou][dfnprst]|[bdmnt][oy])"
    return sum(len(segment) for segment in segments if match_all(word, segment))


def is_random(value: bytes) -> bool:
    """Return whether `value` looks generated. Entropy alone would also accept long identifiers."""
    if len(value) < MIN_RANDOM_LENGTH or not match_all(
        r"(?!.*@[a-z.]+\.[a-z]+\b)[\w+/=.~:|%!@#$^&*-]+", value
    ):
        return False
    if compute_entropy(value) < MIN_ENTROPY or match_all(r"[\d_.:/TZ+-]+", value):
        return False
    alphanumeric_count = len(compile_pattern(r"[\W_]").sub(b"", value))
    alternation_count = len(
        compile_pattern(r"[A-Za-z]\d+(?=[A-Za-z])|[a-z][A-Z](?=[A-Z\d]|[a-z][A-Z])").findall(value)
    )
    non_word_share = 1 - _count_word_characters(value) / max(alphanumeric_count, 1)
    if len(value) % 4 == 0 and match_all(r"[A-Za-z0-9+/]{20,}==?", value):  # Padded base64.
        return True
    if not search_in(r"[A-Za-z0-9]{8}", value):
        return False
    return alternation_count >= 3 or non_word_share >= (0.35 if alternation_count else 0.6)


def _is_random_with_punctuation(value: bytes) -> bool:
    """Return whether `value` is drawn from all of printable ASCII, as WordPress's keys and salts are."""
    return (
        len(value) >= 48
        and compute_entropy(value) >= MIN_PRINTABLE_ENTROPY
        and not search_in(r"""[\\"'\x80-\xff]|[a-z]{8}|://""", value)
        and len(set(value) & set(b"!#$%&()*;<>?@[]^`{|}~")) >= 4
        and _count_word_characters(value) < len(value) / 3
    )


def is_literal(value: bytes) -> bool:
    """Return whether `value` is neither a placeholder nor a reference to a secret stored elsewhere."""
    return not (match_at(_PLACEHOLDER, value) or match_at(_REFERENCE, value))


def _is_identifier(value: bytes) -> bool:
    if match_all(_CAMEL_CASE, value):
        return not search_in(r"\d", value) or bool(search_in(_IDENTIFIER_PART, value))
    return bool(match_all(_CONSTANT_NAME, value))


def _is_qualified_name(value: bytes) -> bool:
    return (
        len(value) <= 256
        and bool(match_all(_QUALIFIED_NAME, value))
        and _count_word_characters(value) > 0.6 * len(value)
    )


def has_password_shape(value: bytes) -> bool:
    """Return whether `value` mixes letters with digits or symbols as no word, term or identifier does."""
    if not 6 <= len(value) <= 128 or match_at(_TECHNICAL_TERM, value) or not search_in("[A-Za-z]", value):
        return False
    if search_in(r"\s|^[-./#@]|\]=|/.*/|\(\d*\)", value) or _is_identifier(value):
        return False
    if match_all(r"[a-z\d]+(?:[_./:-][a-z\d]+)+", value):  # A slug, unless digits stand for letters.
        return bool(search_in(r"[a-z]\d[a-z]+\d|[a-z]{2}\d[a-z]{2}|[a-z]{3}\d{3}", value))
    if match_all(r"[\da-f]{7,12}|[a-z]{1,2}\d+[a-z]", value):  # A short commit hash, or a model's name.
        return False
    return bool(search_in(r"\d|[A-Za-z][!@#$%^&][A-Za-z]", value))


def _is_code(candidate: Candidate) -> bool:
    """Return whether an unquoted value is an expression, a type or a variable."""
    value, name = candidate.value, candidate.name
    is_setting = candidate.style is Style.SETTING
    if match_at(_EXPRESSION, value):
        return True
    if match_all(_VARIABLE, value):
        return not is_setting or value.isupper() or value in name
    if match_all(_ATTRIBUTE, value):
        return not (is_setting and name.isupper()) and not is_random(value)
    return not is_setting and bool(match_all(_CONSTANT_NAME, value))


def _is_message(value: bytes) -> bool:
    """Return whether a quoted value is a label or a message about a secret."""
    if match_all(PASSWORD_LABEL + "[a-z]{0,2}", value):
        return True
    if not search_in(r"\s", value):
        return not search_in(r"[\x21-\x7e]", value) and bool(search_in(PASSWORD_LABEL, value))
    return bool(search_in(rf"{_MESSAGE_WORD}|{PASSWORD_LABEL}(?!\d)", value))


def _is_password(candidate: Candidate) -> bool:
    value = candidate.value
    if candidate.style is Style.QUOTED:
        return len(value) >= 3 and not match_all(r"[A-Z_]*(?:PASSWORD|PASS|PWD)[A-Z_]*", value)
    if candidate.style is Style.INLINE:
        return has_password_shape(value) or is_random(value) or bool(match_all(r"\d{4,}", value))
    return (
        len(value) >= 3
        and bool(match_at(r"[\x21-\x7e]|.*\d{3}", value))
        and not match_all(FUNCTION_WORD, value)
    )


def _is_token(candidate: Candidate) -> bool:
    value, name = candidate.value, candidate.name
    if is_random(value):
        return True
    if len(value) < 6 or match_all(
        rf"{_CONSTANT_NAME}|\d{{1,9}}|[\^~<>=]*\d+\.\d.*|.*-(?:creds|credentials|tls|ref)", value
    ):
        return False
    if b" " in value:
        return b"secret" in name.lower()
    # An environment variable for testing may hold a real key.
    if not name.isupper() and match_at(
        r"(?i)(?:.*[_-])?(?:test|mock|fake|dummy|example|invalid|stub)", value
    ):
        return False
    if name.endswith(b"ecretKey") and match_all(r"[a-z-]*(?:password|key|token|url|username)", value):
        return False  # The key of an entry in a Kubernetes Secret.
    if match_all(r"[a-z]{1,7}", value) or value.replace(b"-", b"_").lower() in name.lower():
        return False
    if not name.isupper() and match_all(r"(?:[a-z]+[_.-])+(?:token|tok|key|jwt|bearer|\d00)", value):
        return False  # The name of a storage entry, a form field or a design token.
    if candidate.style is Style.INLINE or (candidate.style is Style.LINE and match_all(r"[A-Za-z_]+", value)):
        return has_password_shape(value) or bool(
            match_all(r"[a-z]*secret[a-z]+|[a-z]+secret|[a-z]{16,}", value)
        )
    return True


def _is_token_and_not_name(candidate: Candidate) -> bool:
    value = candidate.value
    if is_random(value):
        return True
    if match_all(r"[a-z\d]+(?:[/_.-][a-z\d]+)+", value) and search_in(_RESOURCE_WORD, value):
        return bool(search_in(r"super|very|top", value))
    is_literal_context = candidate.style is Style.QUOTED or candidate.name.isupper()
    return has_password_shape(value) or (is_literal_context and _is_token(candidate))


def is_secret(candidate: Candidate) -> bool:
    """Return whether the value of `candidate` meets the requirement of its kind."""
    return _is_secret_value(Candidate(0, candidate.value, candidate.kind, candidate.style, candidate.name))


@lru_cache(maxsize=2048)  # Sessions read the same files many times.
def _is_secret_value(candidate: Candidate) -> bool:
    value = candidate.value
    if candidate.style is Style.QUOTED and _is_random_with_punctuation(value):
        return True
    if candidate.kind is Kind.POSSIBLE_TOKEN and (not is_random(value) or match_all(_COMPOSITE_KEY, value)):
        return False
    if not is_literal(value) or _is_qualified_name(value) or match_all(_ALGORITHM_NAME, value):
        return False
    if candidate.style is Style.QUOTED and value == candidate.name.lower():  # A constant that holds a name.
        return False
    if _is_message(value) if candidate.style is Style.QUOTED else _is_code(candidate):
        return False
    match candidate.kind:
        case Kind.PASSWORD:
            return _is_password(candidate)
        case Kind.TOKEN:
            return _is_token(candidate)
        case Kind.TOKEN_OR_NAME:
            return _is_token_and_not_name(candidate)
        case Kind.POSSIBLE_PASSWORD:
            return has_password_shape(value) or is_random(value)
        case Kind.POSSIBLE_TOKEN:
            # Under the bare name `key`, a UUID or a SHA-1 identifies a record.
            return candidate.name.lstrip(b"-") != b"key" or not match_all(r"[\da-f]{40}|[\da-f-]{36}", value)


def is_credential(candidate: Candidate) -> bool:
    """Return whether `candidate` is a literal, for rules whose syntax alone marks a secret."""
    return is_literal(candidate.value)


def is_not_filler(candidate: Candidate) -> bool:
    """Return whether `candidate` is not filler such as `ghp_xxxx`, for rules that match a token's format."""
    return not search_in(r"(?i)[_-]your[_-]|x{8}[x_.-]*$|0{16}$", candidate.value)
