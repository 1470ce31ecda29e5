"""Locate secrets that are passed by position or by a short flag, to commands and to functions."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from archaeology.masking.names import PUBLIC_SECRET_ENTRY
from archaeology.masking.syntax import (
    LINE_PREFIX,
    NEWLINE,
    QUOTE,
    Candidate,
    Kind,
    Style,
    match_at,
    match_before,
    read_next_line_value,
    read_value,
    search_in,
)


class SecretArgument(NamedTuple):
    command: str  # Valid in RE2 and in `re`.
    before_value: str  # What lies between the command and the secret.
    kind: Kind = Kind.PASSWORD
    max_count: int = 1  # How often `before_value` and a secret may repeat.


_MAX_COMMAND_LENGTH = 36
# Other arguments of the same command, across line continuations.
_ARGUMENTS = rf"""(?:\\{{1,2}}{NEWLINE}|(?!\\n| \| |&&|; )[^\n`]){{0,400}}?"""
_FLAG = _ARGUMENTS + r"(?<=[ \t])"
_SKIP_FLAGS = r"(?:-\S{1,40} ){0,6}"
_WORD = r"[^\s-]\S{0,80} "
_USER = rf"{QUOTE}?[\w.@$\\{{}}/+-]{{0,80}}"
_STRING = rf"{QUOTE}[^\"'\n]{{0,120}}{QUOTE}"
_PARAMETER = rf"(?:{_STRING}|[\w.$]{{1,60}}|\{{[^{{}}\n]{{0,120}}\}}), ?"
_LITERAL = r"""(?=\\?["'])"""
# Where signatures vary: the first later argument that has a digit and is not an email address.
_LATER_PASSWORD = rf"""(?:{_PARAMETER}){{1,3}}?(?={QUOTE}(?![\w.+-]{{1,60}}@\w+\.)[^\s"']{{0,60}}\d)"""

SECRET_ARGUMENTS = (
    # Attached to the flag. A port mapping of the container that runs the server is not one.
    SecretArgument(
        r"mysql(?:dump|admin|import|check|sh|pump)? |mariadb(?:-dump|-admin)? |7z[az]? |(?:un)?rar ",
        _FLAG + r"-p(?!(?:[\d.]+(?::[\d-]+)+(?:/\w+)?|3306|rint0?|rune|erm|ath)(?![\w!@#]))",
    ),
    SecretArgument("sshpass ", r"-p ?"),
    SecretArgument(
        "mongo(?:sh|dump|restore|export|import)? |(?:docker|podman|buildah|skopeo|nerdctl|oras|registry|az|oc"
        "|cf) login "
        "|twine upload |security (?:unlock|create)-keychain |cqlsh |rabbitmqadmin |beeline |cypher-shell "
        "|rdesktop |user(?:add|mod) ",
        _FLAG + r"-p[ =]",
    ),
    SecretArgument("sqlcmd |bcp |mosquitto_[ps]ub |ipmitool |(?:un)?zip |security import ", _FLAG + "-P ?"),
    SecretArgument("(?:redis|valkey)-cli ", _FLAG + "(?:-a|(?i:auth)) "),
    SecretArgument(
        "ldap(?:search|add|modify|delete|whoami|passwd) |security add-(?:generic|internet)-password ",
        _FLAG + "-w ?",
    ),
    SecretArgument("ssh-keygen ", _FLAG + "-[NP] "),
    SecretArgument(
        "openssl (?:enc|aes|rsa|req|pkcs|pkey|gen|ec|x509|ca)",
        _FLAG + r"(?:-[kK] |-pass(?:in|out|word)? \\?[\"']?pass:)",
    ),
    SecretArgument("nuget (?:push|setapikey) ", _FLAG + "(?:-k|-ApiKey) ", Kind.TOKEN),
    SecretArgument("-u ", r"\S{1,60} -p ", Kind.POSSIBLE_PASSWORD),
    SecretArgument("xfreerdp3? |signtool |schtasks ", _FLAG + "/(?i:r?p)[: ]"),
    SecretArgument("doctl |vercel |codecov ", _FLAG + "-t ", Kind.POSSIBLE_TOKEN),
    # After a user name.
    SecretArgument("curl ", _FLAG + rf"(?:-[a-zA-Z]{{0,4}}[uU] ?|--(?:proxy-)?user[ =]){_USER}:"),
    SecretArgument("curl ", _FLAG + r"(?:-u ?|--user[ =])(?=\S{16,200}:[\s\"'])", Kind.POSSIBLE_TOKEN),
    SecretArgument("etcdctl ", _FLAG + rf"--user[ =]{_USER}:"),
    SecretArgument("https? -|xh -", rf"(?:a|-auth)[ =]{_USER}:"),
    SecretArgument("smbclient |rpcclient ", _FLAG + rf"-U ?{_USER}%"),
    SecretArgument("lftp ", _FLAG + rf"-u {_USER},"),
    SecretArgument("sqlplus |(?:exp|imp)dp |jdbc:oracle:thin:", _SKIP_FLAGS + r"\w{1,40}/"),
    # By position.
    SecretArgument("htpasswd -", rf"(?=[a-zA-Z -]{{0,8}}b)\w+ {_SKIP_FLAGS}(?:{_WORD}){{1,2}}(?=[^\s|>])"),
    SecretArgument("rabbitmqctl (?:add_user|change_password) |net user ", _WORD + "(?!/)"),
    SecretArgument("net use ", _FLAG + r"/user:\S{1,80} (?!/)"),
    SecretArgument(r"config http-basic\.", _WORD * 2),
    SecretArgument(r"pypi-token\.|bundle config (?:set )?", _SKIP_FLAGS + _WORD, Kind.POSSIBLE_TOKEN),
    SecretArgument("mc alias set ", _WORD * 3),
    SecretArgument("wpa_passphrase ", _WORD),
    SecretArgument("snmp-server community |enable secret |ConvertTo-SecureString ", r"(?:-String |\d )?"),
    SecretArgument(
        "vault (?:login|operator unseal) |(?:cargo|wandb) login |snyk auth |openssl passwd |AUTH ",
        _SKIP_FLAGS,
        Kind.POSSIBLE_PASSWORD,
    ),
    SecretArgument(r"D?sonar\.login=", "", Kind.POSSIBLE_TOKEN),
    SecretArgument("ACL SETUSER ", _FLAG + ">"),
    SecretArgument("SET PASSWORD FOR ", r"\S{1,80} = (?:PASSWORD\()?"),
    SecretArgument(
        "(?i:identified (?:by|with)) ", rf"(?:\w+ (?i:by) |(?<=[yY] ))(?:{_LITERAL}|(?=\S{{0,40}}\d))"
    ),
    # Secret managers.
    SecretArgument("gh secret set ", _FLAG + "(?:-b|--body)[ =]"),
    SecretArgument("keyvault secret set ", _FLAG + "--value[ =]"),
    SecretArgument("ssm put-parameter ", rf"(?={_ARGUMENTS}SecureString){_FLAG}--value[ =]"),
    SecretArgument("pulumi config set ", rf"(?={_ARGUMENTS}--secret){_SKIP_FLAGS}{_WORD}"),
    SecretArgument("from-literal", rf"[ =]{QUOTE}?[\w.-]{{1,60}}=", Kind.POSSIBLE_TOKEN),
    SecretArgument(
        "secret generic |secrets set ",
        rf"{_ARGUMENTS}(?<=[ =\"'])(?!{PUBLIC_SECRET_ENTRY}=)\w[\w.-]{{0,60}}=",
        Kind.POSSIBLE_PASSWORD,
        max_count=20,
    ),
    # Functions.
    SecretArgument(r"auth ?[=:] ?[(\[]|auth(?:enticate)?\(", _PARAMETER + _LITERAL),
    SecretArgument(r"login\(", r"(?<=\.login\()" + _PARAMETER + _LITERAL),
    SecretArgument(
        r"getConnection\(|mysqli(?:_connect)?\(|new PDO\(|new Sequelize\(", _PARAMETER * 2 + _LITERAL
    ),
    SecretArgument(r"jwt\.(?:sign|verify|encode|decode)\(|createHmac\(", _PARAMETER + _LITERAL),
    SecretArgument(r"bcrypt\.(?:hash|compare)(?:Sync|pw)?\(|password_hash\(|Fernet\(", rf"(?=b?{QUOTE})"),
    SecretArgument(r"""(?:OpenAI|Stripe|cookieParser|hmac\.new)\(b?\\?["']""", "", Kind.POSSIBLE_TOKEN),
    SecretArgument(r"""(?:btoa|Buffer\.from|b64encode)\(b?\\?["']""", _USER + ":", Kind.POSSIBLE_PASSWORD),
    SecretArgument(
        r"login(?:As|User)?\(|sign(?:In|_in|Up)[A-Za-z]*\(|create_(?:super)?user\(|WiFi\.begin\("
        r"|cred(?:ential)?s = [(\[]",
        _LATER_PASSWORD,
        Kind.POSSIBLE_PASSWORD,
    ),
)
# These match the end of a function's name, as in `NetworkCredential`.
SUFFIX_ARGUMENTS = (
    SecretArgument(r"(?:Basic|Digest)[aA]uth\(|Credentials?\(|Auth ?[=:] ?[(\[]", _PARAMETER + _LITERAL),
    SecretArgument(r"PlainAuth\(|Login\(", _LATER_PASSWORD, Kind.POSSIBLE_PASSWORD),
    SecretArgument(r"""(?:Client|Bot)\(\\?["']""", "", Kind.POSSIBLE_TOKEN),
)
SUFFIX_TRIGGER = "|".join(argument.command for argument in SUFFIX_ARGUMENTS)
ARGUMENT_TRIGGER = "|".join(dict.fromkeys(argument.command for argument in SECRET_ARGUMENTS))

_PRODUCER = (
    rf"(?:echo (?:-[ne]+ )?|printf (?:{QUOTE}?%s(?:\\+n)?{QUOTE}? )?)(?P<value>)(?:{_STRING}"
    rf"|[^\s|]{{1,200}}) ?"
)
# Commands that read a secret from standard input.
STDIN_TRIGGER = (
    "password-stdin|with-token|passphrase-fd|data-file=-|sudo -k?S|chpasswd|passwd --stdin|cryptsetup "
    "|kinit |secret (?:put|set|create) |vercel env add"
)
PIPE_TRIGGER = r"\| passwd |\| docker login |\| ?base64"
# Commands that print a secret.
OUTPUT_TRIGGER = (
    r"openssl rand |pwgen|token_(?:hex|urlsafe)\(|auth token|print-access-token|get-login-password"
    r"|find-generic-password|base64 (?:-d|--decode)"
)


def _read_argument(text: bytes, offset: int, kind: Kind) -> Iterator[Candidate]:
    """Yield the shell word at `offset`, or the rest of the quoted word that `offset` is within."""
    opening = match_before(rf"(?<=[ =])({QUOTE})[\w.@$/-]{{0,80}}[:%,=]", text, offset)
    if opening and (end := text.find(opening[1], offset, offset + 256)) > 0:
        yield Candidate(offset, text[offset:end], kind)
    elif not match_at(r"[-<>|]", text, offset):
        for candidate in read_value(text, offset, kind, is_setting=True):
            if text[offset - 1] == ord("/") and b"@" in candidate.value:  # Oracle's `user/password@service`.
                candidate = candidate._replace(value=candidate.value.rpartition(b"@")[0])
            yield candidate


@lru_cache(maxsize=1024)
def _get_secret_arguments(command: bytes) -> list[SecretArgument]:
    return [
        argument for argument in SECRET_ARGUMENTS + SUFFIX_ARGUMENTS if match_at(argument.command, command)
    ]


def locate_argument(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the secret arguments of the command or function call at `offset`."""
    for argument in _get_secret_arguments(text[offset : offset + _MAX_COMMAND_LENGTH]):
        match = match_at(argument.command, text, offset)
        for _ in range(argument.max_count):
            if not (match := match and match_at(argument.before_value, text, match.end())):
                break
            yield from _read_argument(text, match.end(), argument.kind)


def locate_command_output(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the line after the command at `offset`, if a prompt precedes the command."""
    if prompt := match_before(r"(?:[$%>]|❯) (?:(?!\\n)[^\n])*", text, offset, 160):
        is_stored = search_in("secret|password", prompt[0]) or text.startswith(b"find-", offset)
        yield from read_next_line_value(
            text, offset, Kind.POSSIBLE_PASSWORD if is_stored else Kind.POSSIBLE_TOKEN
        )


def locate_standard_input(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield what is piped from `echo` or `printf` to the command at `offset`, or redirected into it."""
    is_certain = not match_at(r"\| ?base64|vercel", text, offset)
    kind = Kind.PASSWORD if is_certain else Kind.POSSIBLE_PASSWORD
    consumer = "" if text[offset] == ord("|") else r"\|(?:(?!&&|\\n)[^|;\n]){0,160}"
    if match := match_before(_PRODUCER + consumer, text, offset, 400):
        start = match.start("value")
        if match_at(r"\| ?base64", text, offset) and match_at("echo [^-]", match[0]):
            return  # A secret is encoded without a trailing newline.
        if match_at(r"chpasswd|\| ?base64", text, offset) and (user := match_at(_USER + ":", text, start)):
            start = user.end()
        yield from _read_argument(text, start, kind)
    elif match := match_at(
        rf"{_ARGUMENTS}<<(?:< ?|-? ?{QUOTE}?\w+{QUOTE}?{NEWLINE}{LINE_PREFIX})", text, offset
    ):
        yield from _read_argument(text, match.end(), kind)
    elif match_before(rf"cat <<-? ?{QUOTE}?\w+{QUOTE}? \|[^|\n]{{0,160}}", text, offset, 200):
        yield from read_next_line_value(text, offset, Kind.POSSIBLE_PASSWORD)


def locate_redirected_output(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield what `echo` or `printf` writes to the file whose name has the secret word at `offset`."""
    if b">" in text[max(offset - 80, 0) : offset] and (
        match := match_before(_PRODUCER + r"> ?[\w~$/.-]{0,80}", text, offset, 300)
    ):
        yield from _read_argument(text, match.start("value"), Kind.POSSIBLE_PASSWORD)


def locate_prompt_response(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield what an Expect script sends in response to a password prompt."""
    send = (
        rf"[Pp]assword:? ?{QUOTE}\)?[ {{]*(?:{NEWLINE}{LINE_PREFIX})?(?:\w+\.)?send(?:line)?[ (]"
        rf"(?:-- )?{QUOTE}"
    )
    if match := match_at(rf"{send}([^\"'\\\n]{{1,128}})", text, offset):
        yield Candidate(match.start(1), match[1], style=Style.QUOTED)
