"""Locate secrets in URLs, connection strings, HTTP headers and cookies."""

from collections.abc import Iterator

from archaeology.masking.syntax import (
    LINE_PREFIX,
    NEWLINE,
    QUOTE,
    Candidate,
    Kind,
    Style,
    match_all,
    match_at,
    match_before,
    search_in,
)

_MAX_COOKIES = 180  # The number that browsers keep for one domain.
_COOKIE_ATTRIBUTES = (b"domain", b"path", b"expires", b"url")

URL_PASSWORD = (
    r"""://[\w.%+@$-]{0,128}:(?!\d{1,5}[/?#,)\]])([^\s"'`:,]{1,64}(?=@[\w.-]+:\d)|[^\s/"'`]{1,256}"""
    r"""|[^\s@"'`]{1,256})@(?=[\w\[$<{/])"""
)
# Services whose URLs are credentials, up to the secret segment.
CAPABILITY_URL_TRIGGER = (
    r"hooks\.slack\.com/[a-z]+/|api/webhooks/\d+/|zapier\.com/hooks/catch/|IncomingWebhook/"
    r"|infura\.io/(?:ws/)?v3/"
    r"|alchemy(?:api)?\.(?:com|io)/v2/|quiknode\.pro/|hc-ping\.com/|make\.com/|pagerduty\.com/integration/"
    r"|integrations/deploy/|build_hooks/|private-[\da-f]{4}|api/push/|heartbeat/|exchangerate-api\.com/v6/"
)
CAPABILITY_URL = (
    r"private-([\da-f]{32})/|zapier\.com/hooks/catch/\d+/(\w{5,})"
    r"|hooks\.slack\.com/[a-z]+/(?:\w{1,24}/){1,3}([\w-]{20,})"
    rf"|(?!private-)(?:{CAPABILITY_URL_TRIGGER})(?:\d*/|prj_\w+/)?((?=[\w-]{{0,30}}\d"
    rf"|[A-Za-z]{{20}})(?![a-z-]+\d*\b(?!-))[\w-]{{10,}})"
)
# Matches the start of nearly every random value, and of few words.
RANDOM_START = r"(?:[\d+]|[A-Za-z][a-z]*[A-Z\d+]|[A-Z][a-z]?[_/-])"
PATH_WORD = (
    r"(?:(?:web)?hooks?|tokens?|secret|keys?|share|reset|password|invit(?:e|ations?)|verify|confirm|magic-link"
    r"|activate)/"
)
FILE_NAME_WORD = r"(?:password|token|secret|api_?key)[_-]"


def locate_path_segment(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the segment after the one at `offset`, in a URL such as `https://host/reset/…`."""
    match = match_at(r"[\w-]+/([\w-]{16,512}+)(?!\.\w)", text, offset)
    if match and match_before(r"(?:://[^\s\"']*|(?:GET|POST) \S*)[/_-]", text, offset, 200):
        is_record_id = match_all(r"(?:keys|tokens)/[\da-f-]{36}", match[0]) or match_before(
            r"/secret-scanning/\S*", text, offset
        )
        if not is_record_id:
            yield Candidate(match.start(1), match[1], Kind.POSSIBLE_TOKEN)


def locate_file_name_segment(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the secret in a file name such as `api_key_….txt`."""
    if match := match_at(rf"{FILE_NAME_WORD}([A-Za-z0-9!@#]{{7,128}})(?=\.\w|/)", text, offset):
        kind = Kind.POSSIBLE_PASSWORD if match[0].startswith(b"password") else Kind.POSSIBLE_TOKEN
        yield Candidate(match.start(1), match[1], kind)


def locate_go_dsn_password(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the password of `user:password@tcp(host)/database`, which has no scheme."""
    if match := match_before(r"\w:([^\s:]+)", text, offset, 100):
        yield Candidate(match.start(1), match[1])


def locate_pgpass_password(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the last field of `host:port:database:user:password`, given the colon before the port."""
    pattern = (
        r""":(?:[1-9]\d{3,4}|\*):(?:[A-Za-z_][\w-]{0,62}|\*):(?:[A-Za-z_][\w.@-]{0,62}"""
        r"""|\*):((?:\\:|[^\s"'`\\:]| (?=\w)){3,128}+)(?!:)"""
    )
    is_grep_line = match_before(r"\.(?:[jt]sx?|py|go|rs|md|ya?ml|json|css|log|txt|conf)", text, offset, 6)
    if not is_grep_line and (match := match_at(pattern, text, offset)):
        is_postgres_port = match_at(r":(?:\*|\d?543\d+|6432|6543|25060):", text, offset)
        kind = Kind.PASSWORD if is_postgres_port else Kind.POSSIBLE_PASSWORD
        yield Candidate(match.start(1), match[1], kind, Style.SETTING)


def locate_authorization(text: bytes, offset: int) -> Iterator[Candidate]:
    scheme = r"(?i:bearer|basic|token|bot|api-?key|key|ssws|splunk|oauth|negotiate|ntlm|client-id) "
    pattern = (
        rf"""(?:(?i:authorization)[\\"'\]]{{0,4}} ?(?:=>|[:=, ]) ?[\\"'`]{{0,4}}({scheme})?|(?i:bearer) )"""
    )
    if match := match_at(pattern + r"([\w.~+/|-]*[\w~+/]=*(?::[\w-]+)?)(?![\w(]|\.\.)", text, offset):
        is_word = search_in(r"^[A-Za-z]{1,19}$|^[a-z_-]*token$", match[2])
        kind = Kind.TOKEN if match[1] and not is_word else Kind.POSSIBLE_TOKEN
        yield Candidate(match.start(2), match[2], kind)


def _classify_cookie(name: bytes) -> Kind:
    return Kind.TOKEN if search_in(r"(?i)sess|sid|auth|token|jwt|remember", name) else Kind.POSSIBLE_TOKEN


def locate_cookies(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the values in a `Cookie` or `Set-Cookie` header, `document.cookie` or curl's `-b`."""
    if not (header := match_at(r"""(?i:cookie)[\\"'\]]{0,3} ?[:=, ] ?|-b """, text, offset)):
        return
    position = header.end()
    for _ in range(_MAX_COOKIES):
        pair = match_at(r"""[ \\"'\[]{0,3}([\w.-]{1,80})=([^\s;"'`\\]{0,4096});?""", text, position)
        if not pair or pair[2].lower().endswith(b"cookie:"):
            return
        if pair[1].lower() not in _COOKIE_ATTRIBUTES:
            yield Candidate(pair.start(2), pair[2], _classify_cookie(pair[1]), name=pair[1].upper())
        position = pair.end()


def locate_cookie_entries(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the values in `cookies={"name": "…"}`, `cookies["name"] = "…"` or `set_cookie("name", "…")`."""
    opening = (
        r"""(?i:cookies?(?:_?jar)?)(?:[\\"']{0,3} ?(?:=>|[:=]) ?(?:dict)?|\.(?:set|update))?[(\[{]{1,3}"""
    )
    entry_pattern = (
        rf",? ?(?:{NEWLINE}{LINE_PREFIX})?{QUOTE}?([\w.-]{{1,80}}){QUOTE}?\]? ?(?:=>|[:=,]) ?"
        rf"""{QUOTE}([^\s"'`\\]{{0,4096}}){QUOTE}"""
    )
    entry, cookie_name = match_at(opening, text, offset), b""
    for _ in range(_MAX_COOKIES):
        if not (entry := entry and match_at(entry_pattern, text, entry.end())):
            return
        if entry[1] in (b"name", b"key"):
            cookie_name = entry[2]
        elif entry[1].lower() not in _COOKIE_ATTRIBUTES:
            kind = _classify_cookie(cookie_name if entry[1] == b"value" else entry[1])
            # Unlike a header, a mapping may hold the names of cookies, so a word is not enough.
            yield Candidate(entry.start(2), entry[2], kind.weaken())


def locate_stored_cookie(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield a cookie's value in a Netscape cookie jar, or in a browser's JSON export."""
    tab = r"(?:\t|\\t)"
    jar_entry = rf"(?:TRUE|FALSE){tab}\d+{tab}([\w.-]{{1,80}}){tab}([^\s\\]{{1,4096}})"
    json_entry = rf"(\w{{3,20}}){QUOTE}, ?{QUOTE}value{QUOTE}: ?{QUOTE}([^\s\"'\\]{{1,4096}})"
    if match := match_at(jar_entry, text, offset):
        yield Candidate(match.start(2), match[2], _classify_cookie(match[1]))
    elif match := match_at(json_entry, text, offset):
        yield Candidate(match.start(2), match[2], Kind.POSSIBLE_TOKEN)
