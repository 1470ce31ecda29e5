"""Locate secrets in multi-line formats: private keys, Kubernetes Secrets, tables and SQL rows."""

import binascii
from collections.abc import Iterator
from itertools import islice

from archaeology.masking.assignments import read_yaml_value
from archaeology.masking.labels import PASSWORD_LABEL
from archaeology.masking.names import PUBLIC_SECRET_ENTRY, classify_name, read_name
from archaeology.masking.syntax import (
    QUOTE,
    WORD_START,
    Candidate,
    Kind,
    Line,
    Style,
    compile_pattern,
    match_all,
    match_at,
    match_before,
    read_line_at,
    read_nested_lines,
    read_next_lines,
    search_in,
)

# What may separate the lines of a key: escapes, quotes, diff signs, line numbers and grep's file names.
_KEY_LINE_GAP = (
    r"(?:\\[nrt]|[^A-Za-z]|\n(?>[\w./-]{0,99}?\.[a-z]+[:-]\d*)"
    r"|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,80}+){0,120}?"
)
_MAX_KEY_LENGTH = 8192
_MAX_MANIFEST_HEADER_LENGTH = 1500
_MAX_ROW_LENGTH = 400
_CELL_PATTERNS = {
    b"|": r"(?:^|\|)([^|]*)",
    "│".encode(): r"(?:^|│)((?:(?!│).)*)",
    b"\t": r"(?:^|\t)([^\t]*)",
    b"\\t": r"(?:^|\\t)((?:(?!\\t).)*)",
    b",": r'(?:^|,)(\\?"(?:[^"]|"")*"|[^,]*)',
    b";": r'(?:^|;)(\\?"(?:[^"]|"")*"|[^;]*)',
    b"  ": r"(?:^|  +)((?:\S| (?! ))*)",
}


def locate_key_body(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the base64 lines after the BEGIN marker or PuTTY header at `offset`."""
    header = match_at(r"[A-Za-z 1]+-----|Private-Lines: \d+", text, offset)
    if not header or match_before(r"-END [A-Za-z0-9 ]*", text, offset, 30):
        return
    line_pattern = (
        _KEY_LINE_GAP + r"((?:(?<![\n\t])(?<!\\n)\+|[A-Za-z0-9/])(?:[A-Za-z0-9+=]|\\?/){15,}+)(?!-[A-Za-z])"
    )
    if first := match_at(line_pattern, text, header.end()):
        last = first
        while following := match_at(line_pattern, text, last.end()):
            last = following
        # A short line counts only before the END marker. PGP has two: the remainder and a checksum.
        short_lines = (
            rf"(?:{_KEY_LINE_GAP}(?>[A-Za-z][A-Za-z0-9+/=]{{0,15}})){{1,2}}?(?={_KEY_LINE_GAP}-----END)"
        )
        end = (match_at(short_lines, text, last.end()) or last).end()
        yield Candidate(first.start(1), text[first.start(1) : end])


def locate_truncated_key_body(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the base64 lines before the END marker at `offset`, for a key whose beginning is cut off."""
    if marker := match_before(r"-----END [A-Z0-9 ]*", text, offset, 30):
        end = marker.start()
        reversed_text = text[max(end - _MAX_KEY_LENGTH, 0) : end][::-1]
        gap = r"(?:[nr]\\|[^A-Za-z]){0,24}?"
        lines = (
            rf"{gap}((?:[\w+/=]{{1,39}}+{gap})?(?:{gap}[\w+/=]{{40,}}+(?!\\)|{gap}[\w+/=]{{40,}}(?=n\\))++)"
        )
        if match := match_at(lines, reversed_text):
            yield Candidate(end - match.end(1), match[1][::-1])


def locate_encoded_key(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield a base64-encoded PEM block if it is a private key and not a certificate."""
    header = match_at(r"[A-Za-z0-9+/]{48}", text, offset)
    if (
        header
        and b"PRIVATE" in binascii.a2b_base64(header[0])
        and (body := match_at(r"[\w+/]+=*", text, offset))
    ):
        yield Candidate(offset, body[0])


def _is_in_secret_manifest(text: bytes, start: int, end: int) -> bool:
    """Return whether the `data` mapping from `start` to `end` belongs to `kind: Secret`."""
    kind = rf"{WORD_START}kind{QUOTE}?: ?{QUOTE}?(\w+)"
    before = text[max(start - _MAX_MANIFEST_HEADER_LENGTH, 0) : start]
    if kinds := compile_pattern(kind).findall(before[max(before.rfind(b"apiVersion"), 0) :]):
        return bool(kinds[-1] == b"Secret")
    following = search_in(kind, text[end : end + 100])
    return following is not None and following[1] == b"Secret"


def locate_manifest_data(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the values under `data` or `stringData` of a Kubernetes Secret, in YAML or JSON."""
    is_plaintext = text.startswith(b"stringData", offset)
    window = text[max(offset - _MAX_MANIFEST_HEADER_LENGTH, 0) : offset + 4 * _MAX_KEY_LENGTH]
    if not is_plaintext and b"Secret" not in window:
        return
    key_pattern = rf"{QUOTE}?([\w.-]{{1,128}}){QUOTE}?: ?"
    if mapping := match_at(r"\w+\\?\": ?\{(\\?\"[^{}\n]{1,8192})\}", text, offset):
        keys = list(compile_pattern(rf"(?<=[{{, ]){key_pattern}").finditer(text, *mapping.span(1)))
        end = mapping.end()
    else:
        lines = list(islice(read_nested_lines(text, read_line_at(text, offset)), 400))
        entries = (line for line in lines if line.indent == lines[0].indent)
        keys = [key for line in entries if (key := match_at(key_pattern, text, line.start))]
        end = lines[-1].end if lines else offset
    if is_plaintext or _is_in_secret_manifest(text, offset, end):
        for key in keys:
            if not match_all(PUBLIC_SECRET_ENTRY, key[1]):
                kind = Kind.TOKEN if is_plaintext else Kind.PASSWORD
                yield from read_yaml_value(text, key.end(), kind, key[1])


def _detect_delimiter(row: bytes) -> bytes | None:
    if b"|" not in row and search_in(r"[{}=]|: |[,;]$", row):  # Code with aligned columns.
        return None
    return next((delimiter for delimiter in _CELL_PATTERNS if delimiter in row), None)


def _split_cells(line: Line, delimiter: bytes) -> list[Candidate]:
    """Return the cells of `line` without their padding, quotes and Markdown emphasis."""
    cells = []
    for match in compile_pattern(_CELL_PATTERNS[delimiter]).finditer(line.content.removeprefix(delimiter)):
        value = match[1].strip()
        if wrapped := match_all(r"(\\?\"|`|\*\*)(.*)\1", value):
            value = wrapped[2]
        start = line.end - len(match.string) + match.start(1) + match[1].find(value)
        cells.append(Candidate(start, value, style=Style.QUOTED if wrapped else Style.SETTING))
    return cells


def _classify_heading(heading: bytes) -> Kind | None:
    return classify_name(heading) if len(heading) <= 40 and heading.count(b" ") <= 3 else None


def _locate_column(
    text: bytes, header: Line, delimiter: bytes, index: int, kind: Kind
) -> Iterator[Candidate]:
    headings = _split_cells(header, delimiter)
    for line in read_next_lines(text, header):
        if match_all(r"(?:[-+|:= ]|─|┼|├|┤)*", line.content) and (line.content or line.indent > 3):
            continue  # A horizontal rule.
        cells = _split_cells(line, delimiter)
        if len(cells) != len(headings) or any(_is_heading(cell.value) for cell in cells):
            return
        if b" " not in cells[index].value or kind is Kind.PASSWORD:
            yield cells[index]._replace(kind=kind, name=headings[index].value)


def _is_heading(cell: bytes) -> bool:
    return bool(match_all(r"[A-Za-z _-]+", cell) and _classify_heading(cell) and read_name(cell, 0).kind)


def locate_table_cells(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the cells below a secret's name in a header, or beside it in a row, of a CSV or text table."""
    line = read_line_at(text, offset)
    if len(line.content) > _MAX_ROW_LENGTH or not (delimiter := _detect_delimiter(line.content)):
        return
    if delimiter in b",;" and search_in(r"[(){}=:\[]|[,;]$|[,;] \w+ \w+ ", line.content):
        return
    cells = _split_cells(line, delimiter)
    index = next((index for index, cell in enumerate(cells) if cell.start <= offset + 1 <= cell.end), None)
    if index is None or not (kind := _classify_heading(cells[index].value)):
        return
    if all(match_all(r"[A-Za-z\x80-\xff _#()/.-]{0,40}", cell.value) for cell in cells):
        has_user_column = search_in(r"(?i)(?:user(?: ?name)?|login|e-?mail|account)(?! ?\w)", line.content)
        is_password_column = match_all(PASSWORD_LABEL + "|(?i:pwd?|pass)", cells[index].value)
        is_certain = has_user_column and is_password_column and b", " not in line.content
        yield from _locate_column(text, line, delimiter, index, kind if is_certain else kind.weaken())
    elif index <= 1:
        # Beyond the next cell are descriptions, types and ages.
        yield from (cell._replace(kind=kind.weaken()) for cell in cells[index + 1 : index + 2])


def locate_inserted_values(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the values that an SQL INSERT statement puts into a secret's column."""
    statement = match_at(
        r"(?i)insert into [^\s(]{1,80} ?\(([^()]{1,600})\)[^()]{1,80}?(?<=values)", text, offset
    )
    if not statement:
        return
    kinds = [classify_name(column.strip()) for column in statement[1].split(b",")]
    position = statement.end()
    field = r"(?:N?'((?:[^'\n]|''){0,1024})'|(?:[^'(),]|\([^()]{0,200}\)){0,200})"
    while any(kinds) and (row := match_at(r"[^();A-Za-z]{0,80}(?:n[^();A-Za-z]{0,80})?\(", text, position)):
        position = row.end()
        for kind in kinds:
            if not (match := match_at(rf"\s{{0,80}}{field}\s{{0,80}}[,)]", text, position)):
                return
            position = match.end()
            if kind and match[1]:
                yield Candidate(match.start(1), match[1], kind)
