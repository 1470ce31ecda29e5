"""Locate the value that belongs to a secret's name in code and configuration."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from archaeology.masking.names import Name, classify_field, is_metadata_name, read_name
from archaeology.masking.syntax import (
    LINE_END,
    LINE_PREFIX,
    NEWLINE,
    QUOTE,
    WORD_START,
    Candidate,
    Kind,
    Style,
    match_all,
    match_at,
    match_before,
    read_line_at,
    read_nested_lines,
    read_next_line_value,
    read_next_lines,
    read_value,
    search_in,
    starts_line,
)
from archaeology.masking.validators import FUNCTION_WORD, is_literal

GAP = rf"(?:[ \t]{{0,80}}(?:{NEWLINE}{LINE_PREFIX})?)"  # Spaces and at most one line break.
_STRING_START = rf"(?=[bru@]?{QUOTE})"
# Any type annotation before a string literal, or Go's and Python's string types before any value.
_TYPE = (
    rf"(?:: ?(?:&'static )?[\w&.<>\[\]?!;]{{1,40}}(?: \| \w{{1,12}}| \d+\])?(?= = [br@]?{QUOTE})"
    r"|(?:: ?)?(?:&?(?:'static )?(?i:str|string)\??|(?:Optional|Final)\[str\]|str \| None|SecretStr))"
)
_OPERATOR = (
    rf"{QUOTE}?(?:\[\d*\]|[\]*]{{0,2}}| \d(?=:))[ \t]{{0,80}}(?:{_TYPE} ?(?==))?"
    r"(?P<operator>[=!]==?(?= ?\\?[\"'])|:=|\?=|\|\|=|=>|<-(?= )|：|:(?!:)|=(?![=~]))"
    r"(?:\*\*(?= ))?[ \t]{0,80}"
)
# Calls and conversions that pass a literal through unchanged.
_WRAPPER = (
    r"(?:(?:new )?(?:\[\]byte|String(?:::from)?|Some|Secret\w{0,8}(?:::new)?|Buffer\.from|Field|sensitive|str"
    r"|(?i:crypt|md5|sha2?)"
    rf"|aws\.String|(?:Encoding\.UTF8\.GetBytes|TextEncoder\(\)\.encode))?\({GAP}"
    rf"(?:default=)?){{1,2}}{_STRING_START}"
)
_FALLBACK = (
    rf"(?: ?(?:\|\||\?\?|\?:)| or|\.(?:unwrap_or|unwrap_or_else|orElse|getOrElse|default)\((?:\|_?\|)?"
    rf"| ?\| ?default\(?|(?:, ?| )(?:default|fallback|envDefault|env-default) ?[=:]){GAP}{_STRING_START}"
)
_EXPRESSION_WITH_LITERAL = r"""[^"'\n(]{1,120}+["'(]|\(|\\?["']?(?:\$\{|\{\{)"""
_NON_LITERAL_START = r"""["']?\$[{(]|[A-Za-z_.]++\(["')a-z]|(?:str|string|nil|null)[\s,;)]|'\w+' \| '"""
# What may end the line when the value is on a later one.
_CONTINUATION = (
    rf"(?:[\\{{\[]|<<[-~]?{QUOTE}?[A-Z]{{1,12}}{QUOTE}?|{QUOTE}{{3}}|# [\w ]{{1,60}})?"
    rf"[ \t]{{0,80}}(?:\Z|{NEWLINE})"
)
_GETTER = r"(?i:env|get|fetch|config|setting|property|default|coalesce|lookup)\w{0,12}"
_SETTER = r"(?i:define|set|put|add|header|append|string|var|option|fill|type)\w{0,16}"
_COMMAND_WORD = (
    r"psql|pg_\w+|mysql\w*|docker|npm|npx|pnpm|yarn|bun|node|python|make|go|cargo|java|bash|sh|sudo|ssh\w*"
    r"|curl|git"
    r"|uv|pytest|rails|bundle|php|terraform|kubectl|helm|restic|borg|ansible|run|createdb|env|export"
    r"|redis-cli"
)
_DIRECTIVE = r"(?:ENV|# *define|setx|setenv|set -\w+|(?:login|machine) \S+|mysqladmin .*)[ \t]+"
# A copied form, in which the user name is also on the line after its label.
_PRECEDING_FIELD = rf"(?i:user ?(?:name)?|login|e-?mail):{GAP}[\w.@+-]+(?:{NEWLINE}{LINE_PREFIX}){{1,2}}"
VALUE_KEY = (
    rf"{WORD_START}(?i:(?:parameter|default|secret)?_?value|text"
    rf"|default){QUOTE}?[ \t]{{0,40}}[:=](?!=)[ \t]{{0,40}}"
)


def _extend_passphrase(text: bytes, name: Name, candidate: Candidate) -> Candidate:
    """Extend an unquoted password over its later words, if they end the line or a connection string field."""
    if not match_at(r" \w", text, candidate.end) or not is_literal(candidate.value):
        return candidate
    words = match_at(
        rf"((?: [A-Za-z0-9][\w!@#$%^&*?+-]{{0,24}}+){{1,23}})(?:(;)|{LINE_END})", text, candidate.end
    )
    if not words:
        return candidate
    phrase = candidate.value + words[1]
    is_delimited = text[name.start - 1 : name.start] == b";" if words[2] else starts_line(text, name.start)
    if not is_delimited and not match_all(r"(?:[a-z]{4} ){3}[a-z]{4}", phrase):  # Google's app passwords.
        return candidate
    prose_word = (
        rf"{FUNCTION_WORD}|{_COMMAND_WORD}|(?i:bytes|chars|characters|see|same|user|set|files|string|str)"
    )
    if not match_all(r"[\w!@#$%^&*?+ -]+", phrase) or search_in(rf"(?:^| )(?:{prose_word})(?: |$)", phrase):
        return candidate
    return candidate._replace(value=phrase, style=Style.QUOTED)


def _read_quoted_assignment(text: bytes, name: Name) -> Candidate | None:
    """Return the value of a shell argument that is quoted as a whole, as in `-e "PASSWORD=two words"`."""
    opening = match_before(
        rf"(?:-e|-var|--env|--set|--from-literal|-|Environment)[ =]({QUOTE})", text, name.start, 20
    )
    if not opening or (end := text.find(opening[1], name.end, name.end + 256)) < 0:
        return None
    value = text[name.end + 1 : end]
    return None if search_in(r"\n| \w+=", value) else Candidate(name.end + 1, value, name=name.text)


def _locate_block_scalar(text: bytes, offset: int, kind: Kind, name: bytes) -> Iterator[Candidate]:
    """Yield the YAML block scalar that the line at `offset` opens."""
    lines = list(read_nested_lines(text, read_line_at(text, offset)))
    lines = list(takewhile(lambda line: not search_in(r": |:$| = |^BEGIN ", line.content), lines))
    if lines:
        # The first line is validated, and the others are masked with it.
        first = Candidate(lines[0].start, lines[0].content, kind, Style.QUOTED, name)
        if len(lines) == 1 or kind is Kind.PASSWORD or b" " not in first.value:
            yield first._replace(trailing_length=lines[-1].end - first.end)


def read_yaml_value(text: bytes, offset: int, kind: Kind, name: bytes) -> Iterator[Candidate]:
    """Yield the scalar at `offset`, which may be a block scalar."""
    if match_at(rf"[|>][+-]?\d?{LINE_END}", text, offset):
        yield from _locate_block_scalar(text, offset, kind, name)
    else:
        yield from read_value(text, offset, kind, name, is_setting=True)


def _locate_later_value(text: bytes, name: Name, kind: Kind) -> Iterator[Candidate]:
    """Yield the value of a name that ends its line: the next line alone, or a nested `value` or `default`."""
    parent = read_line_at(text, name.start)
    following = islice(read_next_lines(text, parent), 4)
    line = next((line for line in following if line.content and not line.content.startswith(b"```")), None)
    if line is None:
        return
    if name.text.lower().endswith((b"keys", b"tokens", b"secrets", b"passwords")):
        for child in islice(read_nested_lines(text, parent), 100):
            key = match_at(rf"{QUOTE}?([\w.-]{{1,60}}){QUOTE}?: ", text, child.start)
            if not key or not is_metadata_name(key[1]):
                yield from read_value(text, key.end() if key else child.start, kind.weaken(), name.text)
        return
    if match_all(rf"{QUOTE}.+{QUOTE}[,;]?|[^\s:]+", line.content):
        is_nested = line.indent > parent.indent and parent.start >= name.start - 2
        is_item = text[line.start - 2 : line.start] == b"- " or search_in(r"=[^=]|\($", line.content)
        is_form_field = parent.content.endswith(b"assword:") and match_before(
            _PRECEDING_FIELD, text, name.start, 160
        )
        is_certain = is_nested or (is_form_field and name.text.istitle() and line.indent == parent.indent)
        if not is_item:
            yield from read_value(text, line.start, kind if is_certain else kind.weaken(), name.text)
        return
    for child in islice(read_nested_lines(text, parent), 8):
        if child.indent == line.indent and (key := match_at(f"{QUOTE}?{VALUE_KEY}", text, child.start)):
            yield from read_value(text, key.end(), kind, name.text)


def _locate_expression_default(text: bytes, offset: int, kind: Kind, name: bytes) -> Iterator[Candidate]:
    """Yield the literal that the expression at `offset` wraps or falls back to."""
    pattern = (
        rf"{_WRAPPER}|[\w.:]{{0,40}}?{_GETTER}\({QUOTE}[\w.:-]{{1,60}}{QUOTE}, ?{_STRING_START}"
        rf"|(?:[\w.$?\[\]()\"'\\]|::|\{{\{{ ?){{1,100}}?{_FALLBACK}"
    )
    if (match := match_at(pattern, text, offset)) or (
        match := match_at(rf"\{{[^{{}}\n]{{0,120}}?{VALUE_KEY}{_STRING_START}", text, offset)
    ):
        yield from read_value(text, match.end(), kind, name)
    elif match := match_at(rf"{QUOTE}?\$\{{[\w.]{{1,60}}:[-=]?(?!\?)([^{{}}\n]{{1,128}})\}}", text, offset):
        yield Candidate(match.start(1), match[1], kind, Style.QUOTED, name)
    elif match := match_at(rf"[\w.!]{{1,60}} \? (?:[\w.]{{1,60}} : )?{_STRING_START}", text, offset):
        yield from read_value(text, match.end(), kind.weaken(), name)


def _classify_assignment(text: bytes, name: Name, assignment: re.Match[bytes]) -> Kind | None:
    """Return the kind of `name`, weakened or dropped where the context shows that it is no assignment."""
    operator, start = assignment["operator"], assignment.end()
    word = name.text.lstrip(b"-")
    before = text[max(name.start - 12, 0) : name.start]
    if name.kind is None or (word in (b"PWD", b"OLDPWD", b"pwd") and match_at(r"[/~]", text, start)):
        return None
    if word.lower() == b"pass" and operator != b"=" and not match_at(r"\\?[\"']", text, start):
        is_test_result = word.isupper() or not starts_line(text, name.start)
        return None if is_test_result else name.kind.weaken()
    if operator.endswith((b"==", b"!=")):
        return name.kind if name.kind is Kind.PASSWORD else Kind.POSSIBLE_TOKEN
    is_path_or_ternary = before.endswith((b"/", b"? ", b'? "', b"? '"))
    if match_before(r"arn:[^\s\"',]*:", text, name.start):
        return None
    is_markdown_code = (
        assignment[0].endswith(b": ") and text.startswith(b"`", start) and before.endswith(b" ")
    )
    if is_markdown_code and name.kind is not Kind.PASSWORD:
        return Kind.POSSIBLE_TOKEN
    is_subscript = assignment[0].startswith(b"]")
    return name.kind.weaken() if is_path_or_ternary or is_subscript else name.kind


def _locate_interpolation_default(text: bytes, name: Name, kind: Kind) -> Iterator[Candidate]:
    """Yield the default of `${NAME:-default}` or Spring's `${name:default}`, but not a substring's range."""
    default = match_at(
        r"(?!:?[-=]?\}|:?[?+]|: ?-?\d\d?(?::-?\d+)?\}):?[-=]?([^{}\n]{1,128})\}", text, name.end
    )
    if default:
        yield Candidate(default.start(1), default[1], kind, Style.QUOTED, name.text)


def _locate_array_items(text: bytes, offset: int) -> Iterator[Candidate]:
    while item := match_at(rf"[\[,] ?{QUOTE}([^\"'\\\s]{{1,256}}){QUOTE}", text, offset):
        yield Candidate(item.start(1), item[1], Kind.POSSIBLE_TOKEN)
        offset = item.end()


def _locate_scalar(text: bytes, name: Name, kind: Kind, assignment: re.Match[bytes]) -> Iterator[Candidate]:
    """Yield the literal that directly follows `assignment`."""
    is_setting = assignment[0] == b"="
    if is_setting and kind is Kind.PASSWORD and (argument := _read_quoted_assignment(text, name)):
        yield argument
        return
    preceding = text[name.start - 1 : name.start]
    if preceding == b";" and (braced := match_at(r"\{([^{}\n]{1,128})\};", text, assignment.end())):  # ODBC
        yield Candidate(braced.start(1), braced[1], kind.weaken(), Style.QUOTED, name.text)
    scheme = match_at(rf"base64:|{QUOTE}?(?:Bearer|Basic) ", text, assignment.end())
    for candidate in read_value(text, (scheme or assignment).end(), kind, name.text, is_setting=is_setting):
        if candidate.style is Style.LINE and name.text.isupper() and assignment["operator"] == b":":
            candidate = candidate._replace(style=Style.SETTING)
        if kind is Kind.PASSWORD and candidate.style is not Style.QUOTED:
            candidate = _extend_passphrase(text, name, candidate)
        if preceding == b"/" and (file_stem := match_all(r"(\w{16,})\.[a-z]{2,4}", candidate.value)):
            candidate = candidate._replace(value=file_stem[1])
        if arrow := match_at(rf"{QUOTE} -> {_STRING_START}", text, candidate.end):
            yield from read_value(text, arrow.end(), kind, name.text)  # The new value in a Terraform plan.
        yield candidate


def locate_assigned_value(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the value of `name = value`, `name: value` and their variants."""
    name = read_name(text, offset)
    assignment = match_at(_OPERATOR, text, name.end) if name.kind else None
    if not assignment or not (kind := _classify_assignment(text, name, assignment)):
        return
    start = assignment.end()
    if text.endswith(b"${", 0, name.start):
        yield from _locate_interpolation_default(text, name, kind)
    elif match_at(_CONTINUATION, text, start):
        yield from _locate_later_value(text, name, kind)
    elif match_at(rf"\[ ?{QUOTE}", text, start):
        yield from _locate_array_items(text, start)
    elif match_at(r"[|>]", text, start):
        yield from read_yaml_value(text, start, kind, name.text)
    elif not match_at(rf"{QUOTE}(?:{NEWLINE}|[ )])", text, start):  # That quote would close a prompt.
        if match_at(_EXPRESSION_WITH_LITERAL, text, start):
            yield from _locate_expression_default(text, start, kind, name.text)
        if not match_at(_NON_LITERAL_START, text, start):
            yield from _locate_scalar(text, name, kind, assignment)


def locate_call_argument(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the literal of `getenv("NAME", "…")`, `env.NAME || "…"`, `setName("…")` and `name.fill("…")`."""
    name = read_name(text, offset)
    input_call = r"\.(?:fill|type|send_?[kK]eys|pressSequentially|setValue|setText)\(|\.value ?= ?"
    closing = r"""(?:(?i: field| input)|[\\"'/i\]) }]){0,10}"""
    match = match_at(rf"(?:{closing}(?:{input_call})|{QUOTE}, with: ){_STRING_START}", text, name.end)
    if match and (kind := name.kind or classify_field(name.text)):
        yield from read_value(text, match.end(), kind, name.text)
    if not (kind := name.kind):
        return
    if match := match_at(rf"{QUOTE}?[\])]{{0,2}}{_FALLBACK}|{QUOTE}\) ?\{{ ?{_STRING_START}", text, name.end):
        yield from read_value(text, match.end(), kind, name.text)
    elif match := match_at(rf"\({_STRING_START}", text, name.end):
        is_setter = search_in(r"(?:^|\.)(?:set|with)[A-Z_]\w*$|\.password$", name.text)
        yield from read_value(text, match.end(), kind if is_setter else kind.weaken(), name.text)
    elif match := match_at(rf"""(?:/i?)?[\\"'\])]{{1,6}},{GAP}{_STRING_START}""", text, name.end):
        call = match_before(rf"\({GAP}{QUOTE}[^\s,()]{{0,30}}", text, name.start)
        is_accessor = call and match_before(f"{_GETTER}|{_SETTER}", text, call.start(), 24)
        is_flag = name.text.startswith(b"--") and not match_at(rf"{QUOTE}-", text, match.end())
        start = (match_at(r'"(?=\\+")', text, match.end()) or match).end()  # Gradle quotes a literal twice.
        if is_accessor or is_flag:
            yield from read_value(text, start, kind, name.text)
        elif not match_at(rf"{QUOTE}\w{{0,20}}password\d{QUOTE}", text, start):  # The next field of a form.
            yield from read_value(text, start, kind.weaken(), name.text)


def locate_adjacent_value(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the value of `name value`: a flag's argument, a directive's or an SQL clause's."""
    name = read_name(text, offset)
    if not (kind := name.kind):
        return
    is_flag = bool(match_at(r"--[a-z]|-(?:Password|(?:src|dest|new)?(?:store|key)pass)$", name.text))
    if name.text.endswith(b"--token"):
        kind = Kind.TOKEN
    if is_flag and (item := match_at(rf"{NEWLINE}{LINE_PREFIX}(?<=- )", text, name.end)):
        yield from read_value(text, item.end(), kind.weaken(), name.text)
    separator = (
        rf"(?:{QUOTE}?(?:[ \t]|\\t){{1,80}}+(?:\\{NEWLINE}{LINE_PREFIX})?)(?:[057] (?=\S))?(?![-=:|<>&}}]"
        rf"|[A-Za-z-]+[=:]\\?[\"'])"
    )
    if not (match := match_at(separator, text, name.end)):
        return
    if match_at(QUOTE, text, name.end) and not match_before(QUOTE + r"[\w#:]{0,30}", text, name.start, 32):
        return
    if is_flag or match_before(_DIRECTIVE, text, name.start):
        yield from read_value(text, match.end(), kind, name.text, is_setting=True)
        return
    for candidate in read_value(text, match.end(), kind, name.text):
        if candidate.style is Style.QUOTED:
            is_certain = (
                kind is Kind.PASSWORD
                and text[candidate.start - 1] != ord("`")
                and not match_at(QUOTE, text, name.end)
                and (name.text.isupper() or starts_line(text, name.start) or _is_sql_clause(text, name))
            )
        else:
            is_certain = candidate.style is Style.LINE and _is_password_directive(text, name)
        yield candidate if is_certain else candidate._replace(kind=kind.weaken())


def _is_sql_clause(text: bytes, name: Name) -> bool:
    return bool(match_before(r"(?i:(?:create|alter) (?:user|role) [^\n;]*)", text, name.start, 120))


def _is_password_directive(text: bytes, name: Name) -> bool:
    """Return whether `name` is a directive of Redis, OpenLDAP or a netrc entry."""
    if match_all(r"-?(?:requirepass|masterauth|rootpw|bindpw)", name.text):
        return True
    netrc_entry = rf"(?:machine|login) \S+?{NEWLINE}{LINE_PREFIX}"
    return name.text == b"password" and bool(match_before(netrc_entry, text, name.start, 160))


def locate_printed_value(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the line that follows `cat …/db_password`, `echo $API_TOKEN` or a label on a copied page."""
    name = read_name(text, offset)
    if name.kind and match_all(r"[A-Z][A-Za-z]+(?: [A-Za-z]+){0,2}", read_line_at(text, offset).content):
        kind = Kind.POSSIBLE_PASSWORD if name.text.lstrip(b"-") == b"Password" else Kind.POSSIBLE_TOKEN
        yield from read_next_line_value(text, offset, kind)
    if name.kind and match_before(r"(?:cat [\w~/.-]*|echo \\?\"?\$|printenv )", text, name.start, 60):
        yield from _locate_later_value(text, name, name.kind.weaken())
