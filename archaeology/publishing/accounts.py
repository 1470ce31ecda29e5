"""Removing home directories and account names from published text."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from urllib.parse import quote

from archaeology.text.tokenize import STOP_WORDS

ACCOUNT_PLACEHOLDER = "[user]"
MIN_DISTINCTIVE_LENGTH = 3
MIN_EMBEDDED_LENGTH = 5  # A shorter name occurs by chance in hashes and base64.
MIN_SUBSTRING_LENGTH = 8  # A shorter name occurs by chance inside words.
MAX_AFFIX_LENGTH = 3
CONTEXT_CHARACTERS = 120

_USER_NAME = r"""[^\s/\\"'`:;,|<>()\[\]{}*$]*\w"""
_DRIVE = r"(?:\b[A-Za-z](?::|%3[Aa]|~3A)|/mnt/[a-z]|(?<![\w.])/[a-z])"
# A slash or backslash in a URL, in a session id or as a JSON escape.
_ENCODED_SLASH = r"(?i:(?:%(?:25)?|~|\\{1,2}u00)(?:2F|5C)|\\{1,3}/)"
_SEPARATOR = rf"(?:{_ENCODED_SLASH}|/|\\{{1,8}}|--?)"
_GENERIC_HOME_PATTERNS = (
    rf"{_DRIVE}[\\/]+[Uu]sers[\\/]+(?:{_USER_NAME}(?: {_USER_NAME}){{1,2}}(?=\\)|{_USER_NAME})",
    # Not inside another path or a URL, where /home/ is more often a page of an application.
    rf"(?:(?<![\w.~)-])|(?<=\\[nt]))(?:/(?:var/)?home/{_USER_NAME}|/Users/{_USER_NAME}|/root(?![\w.@-]))",
    rf"(?:{_DRIVE}|(?<![\w.~)-])|(?<=%(?:2[02Ff]|3[ADad]))){_ENCODED_SLASH}(?:Users|home){_ENCODED_SLASH}"
    r"(?:[\w.-]|%20(?=\w+%5[Cc])|%[89A-Fa-f]\w|\\u(?!00[0-7])\w{4})*(?<![.-])",
)
# Claude Code and Cursor name a project's directory after its path, with dashes for slashes.
_DASHED_HOME_PATTERN = r"(?:(?<![\w-])(?:[A-Za-z]-)?-+Users|(?<=/)-+home|(?<=projects/)(?:Users|home))-[\w.]+"
_HOME_PREFIX = re.compile(
    r"(?:[A-Za-z]:|/mnt/[a-z]|/[a-z]|/var|/usr|/export|[\\/]{2}wsl[^\\/]*[\\/][^\\/]+)?"
    r"[\\/]+(?:[Uu]sers|home)[\\/]+([^\\/]+)|/(root)(?![^/])"
)
_DASHED_ACCOUNT = re.compile(r"[\\/](?:(?:[A-Za-z]-)?-+|(?<=projects[\\/]))(?:Users|home)-([^\\/-]+)")

_LINE_START = r"(?:\A|\n|\\n)(?: *\d+[\t→:])?[ +-]*"
# The positions in which even a common word is an account: a pattern before it and a pattern after it.
_ACCOUNT_CONTEXTS = (
    # user@host, but not a package's version or a placeholder address.
    (r"(?:\A|[^\w./@-]|://|\\[nt]|%2[02F])", r"(?:@|%40)(?!(?:latest|next|lts|v?\d+|example)\b)\w"),
    (r"(?:\A|[^\w./@-]|://|\\[nt])", r"@\d+(?:\.\d+){3}"),
    (
        r"[-r][-w][-xsS][-r][-w][-xsS][-r][-w][-xtT][@+.]? +(?:\d+ +)?(?:[\d.]+[kKMG]? +|- +)?(?:\S+[ /]+)?",
        r"[ /]",
    ),
    (r"\w:[^\n:]{1,60} ", r"[$#](?: |\n|\Z)"),  # The macOS bash prompt.
    (r"(?:\b[ug]id=|\bgroups=|\),)\d+\(|\b[UG]id: \( *\d+/ *", r"\)"),  # id and stat.
    (_LINE_START, r" +\d+ +(?:\d+\.\d +\d+\.\d|\d+ +\d+ +\w+(?::\d+)?) "),  # ps.
    (_LINE_START, r" +(?:console|ttys?\d+|pts/\d+) "),  # who.
    (rf"{_LINE_START}\S+ +\d+ +", r" +(?:\d+[ruw]|cwd|txt) "),  # lsof.
    (_LINE_START, r":[x*]:\d+:\d*"),  # passwd and group.
    (r"""(?:\b|\\n)(?:(?:SUDO_)?USER|USERNAME|LOGNAME)(?:=|\\?["']?: ?)\\?["']?""", r"(?![\w.(-])"),
    (r"\b(?:sudo -u|su(?: -l?)?|ch(?:own|grp)(?: -\w+)*) (?:[\w.-]+:)?", r"(?![\w.-])"),
    (r"\bwhoami(?:\n|\\n)|\bpytest-of-|/run/media/|/var/(?:spool/)?mail/", r"(?![\w.-])"),
    (rf"(?<![\w./-])(?:~|(?:Users|home){_SEPARATOR})", r"[\\/]"),
    (r"(?<![\w-])", r"s?-(?:MacBook|MBP|iMac|Mac-)"),  # The default host name of a Mac.
)
_ESCAPE_AT_END = re.compile(r"(?:\\[nrt]|[%~][0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\[[\d;]*m)\Z")


@cache
def _load_common_words() -> frozenset[str]:
    lines = Path(__file__).with_name("common_words.txt").read_text(encoding="utf-8").splitlines()
    return STOP_WORDS.union(*(line.split() for line in lines if not line.startswith("#")))


def _is_distinctive(name: str) -> bool:
    """Return whether `name` is unlikely to occur in text except as the name of an account."""
    is_too_short = len(name.encode()) < MIN_DISTINCTIVE_LENGTH
    return not (is_too_short or name.isdecimal() or name.lower() in _load_common_words())


def parse_home_directory(path: str) -> tuple[str, str] | None:
    """Return the account whose home directory contains `path`, and the rest of `path`."""
    if match := _HOME_PREFIX.match(path):
        return match[1] or match[2], path[match.end() :].strip("\\/")
    home = Path.home()
    if home.name and Path(path).is_relative_to(home):
        return home.name, path.removeprefix(str(home)).strip("\\/")
    return None


def find_accounts(paths: Collection[str]) -> set[str]:
    """Return this user's account, and the accounts whose home directories `paths` name."""
    accounts = {home[0] for path in paths if (home := parse_home_directory(path))}
    if (match := _HOME_PREFIX.match(str(Path.home()))) and match[1]:
        accounts.add(match[1])
    # A directory name with dashes for slashes gives only the first word of an account.
    first_words = {re.split(r"[\W_]", account)[0] for account in accounts}
    return accounts | {match[1] for path in paths if (match := _DASHED_ACCOUNT.search(path))} - first_words


def _build_name_pattern(names: Iterable[str]) -> str:
    """Return a pattern for `names` as written, encoded, or with other punctuation between their words."""
    patterns = set()
    for name in names:
        words = re.split(r"[ ._-]", name)
        is_phrase = " " not in name and not any(map(_is_distinctive, words))  # Such as test-user.
        separator = "[._-]" if is_phrase else "(?:[ ._+-]|[%~]20|\\\\ )?"
        for encode in (
            str,
            quote,
            lambda word: quote(word).replace("%", "~"),
            lambda word: json.dumps(word)[1:-1],
        ):
            patterns.add(separator.join(re.escape(encode(word)) for word in words))
    return "|".join(sorted(patterns, key=lambda pattern: (-len(pattern), pattern))) or "(?!)"


def _build_home_shortener(accounts: Collection[str]) -> Callable[[str], str]:
    """Return a function that replaces this user's home directory, and any conventional one, with `~`."""
    home = str(Path.home())
    # These accounts are known to be real, so their directories are replaced inside other paths too.
    names = _build_name_pattern(accounts)
    known_pattern = rf"{_DRIVE}?{_SEPARATOR}(?:Users|home){_SEPARATOR}(?:{names})(?!\.?\w)"
    own_homes = [] if home in ("/", "/root") else [home, quote(home, safe=""), home.replace("/", "\\/")]
    own_patterns = [rf"{re.escape(spelling)}(?![\w-]|\.\w)" for spelling in own_homes]
    pattern = re.compile(
        "|".join([*own_patterns, *_GENERIC_HOME_PATTERNS, known_pattern, _DASHED_HOME_PATTERN])
    )
    literals = ("home", "Users", "users", "/root", *own_homes)  # A prefilter, much faster than the pattern.
    has_literal = re.compile("|".join(map(re.escape, literals))).search

    def shorten_homes(text: str) -> str:
        if not has_literal(text):
            return text
        return "\n".join(pattern.sub("~", line) if has_literal(line) else line for line in text.split("\n"))

    return shorten_homes


def _replace_distinctive_name(match: re.Match[str]) -> str:
    """Return the placeholder, unless `match` may be a part of a longer word by chance."""
    name, text, (start, end) = match[0], match.string, match.span()
    before, after = text[max(0, start - CONTEXT_CHARACTERS) : start], text[end : end + CONTEXT_CHARACTERS]
    before, after = _ESCAPE_AT_END.sub(" ", before), after.replace("s-", "-")  # As in Adas-MacBook.
    if len(name) < MIN_EMBEDDED_LENGTH:
        is_account = not re.search("[A-Za-z0-9]", before[-1:] + after[:1])
    else:
        # The enclosing word ends at a digit or a case change. A few more letters make another word.
        prefix = "" if name[0].isupper() else re.split("[^A-Za-z]|(?=[A-Z])", before)[-1]
        word = prefix + name + re.split("[^a-z]", after)[0]
        is_account = word == name or (len(word) > len(name) + MAX_AFFIX_LENGTH and _is_distinctive(word))
    return ACCOUNT_PLACEHOLDER if is_account or len(name) >= MIN_SUBSTRING_LENGTH else name


def build_account_remover(accounts: Collection[str]) -> Callable[[str], str]:
    """Return a function that replaces home directories with `~`, and `accounts` with a placeholder.

    An account that is a common word is replaced only where the syntax around it denotes an account.
    """
    shorten_homes = _build_home_shortener(accounts)
    distinctive_names = set(filter(_is_distinctive, accounts))
    common_names = set(accounts) - distinctive_names
    # A cluster's label may hold one word of a name, and `ps` truncates a name to seven characters.
    words = {word for name in distinctive_names for word in re.findall(r"[^\W\d_]{4,}", name)}
    distinctive_names |= {f"{name[:7]}+" for name in distinctive_names if len(name) > 8}
    distinctive_names.update(filter(_is_distinctive, words))
    distinctive_pattern = re.compile(_build_name_pattern(distinctive_names), re.IGNORECASE)
    common_pattern = re.compile(_build_name_pattern({*common_names, *map(str.capitalize, common_names)}))
    contexts = [(re.compile(rf"(?:{before})\Z"), re.compile(after)) for before, after in _ACCOUNT_CONTEXTS]

    def replace_common_name(match: re.Match[str]) -> str:
        text, start = match.string, match.start()
        is_account = any(
            after.match(text, match.end()) and before.search(text, max(0, start - CONTEXT_CHARACTERS), start)
            for before, after in contexts
        )
        return ACCOUNT_PLACEHOLDER if is_account else match[0]

    def remove_accounts(text: str) -> str:
        text = shorten_homes(text)
        if common_names:
            text = common_pattern.sub(replace_common_name, text)
        return distinctive_pattern.sub(_replace_distinctive_name, text) if distinctive_names else text

    return remove_accounts
