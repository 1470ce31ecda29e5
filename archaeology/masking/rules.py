"""The table of masking rules.

A rule applies in up to four steps, each more expensive and less frequent than the one before:

1. `trigger` is an RE2 pattern. The union of all triggers scans the text once. Building that
   automaton dominates a short run, so triggers are close to literals and set `starts_word` if they can.
   An unbounded repetition must not be able to span another match of its trigger, or the time is quadratic.
2. `guard` is an optional RE2 pattern that must match at the trigger's offset, and may repeat freely.
3. `locate` delimits candidate values near that offset. It reads a bounded distance unless it consumes
   what it reads, so the time is linear in the length of the text.
4. `validate` accepts or rejects each candidate.

Raise `scanner.PATTERNS_VERSION` whenever a change masks more than before.
"""

from collections.abc import Callable
from typing import NamedTuple

from archaeology.masking import assignments, browser, commands, documents, network, pairs, prose, providers
from archaeology.masking.labels import PASSWORD_LABEL, TRANSLATED_TOKEN_LABEL
from archaeology.masking.syntax import Candidate, Kind, Locator, locate_group
from archaeology.masking.validators import is_credential, is_not_filler, is_secret


class Rule(NamedTuple):
    name: str
    trigger: str
    locate: Locator
    validate: Callable[[Candidate], bool] = is_secret
    guard: str = ""
    starts_word: bool = False  # Whether `trigger` and `guard` apply only at the start of a word.


_NEWLINE = r"(?:\r?\n|\\[rn])"
_QUOTE = r"""\\*["']"""
_TYPE = r"(?:: ?[\w&][^\n\x00=,()]*| string |\[\d*\] ?)"
_OPERATOR = r"""(?:\[\d+)?[\\"'`\]\[*]*[ \t]*(?:string )?(?:\d?:|[:=]|\|\|=|：|\?=|<-|!= ?\\?")"""
# Anything but a plain reference such as `${NAME}` or `${{ secrets.NAME }}`.
_ANY_VALUE = r"""[ \t]*(?:[^ \t$]|\$[^{]|\$\{[\w.]+:)"""
# After a token's name, a lowercase identifier of a few letters or a reference is not worth locating.
_TOKEN_VALUE = (
    r"""[=>]*[ \t]*(?:[^\w\s$=]|[\r\n]|\$\{\w+:|[\w.:]*(?:["'\d-]|\(\\?["']|\[\\?["'])"""
    r"""|[\w.]* (?:=|\||\?|or )|[a-z_]*secret|[a-z]{16}|\$\w+ \?)"""
)
# A value that could be random, since it has a digit or irregular capitals.
_MIXED_VALUE = (
    r"""[\\"'`*]*(?:[\w+/.:!@#-]*(?:\d[\w+/.:!@#-]{3}|[\w+/.:!@#-]{3}\d)"""
    r"""|[A-Za-z+/]*(?:[a-z][A-Z]{2}|[A-Z][a-z][A-Z]))"""
)
_VARIANT_WORDS = r"key|prod|staging|dev|test|live|value|string|base|data|hex|\d"
_VARIANT = rf"(?:[_-]?(?i:{_VARIANT_WORDS})|s)?"
# Names that need a random value, and are too common to trigger without an operator.
_GENERIC = (
    r"(?:[Kk]ey|[Aa]uth|AUTH|[Cc]red(?:ential)?s?|CRED(?:ENTIAL)?S|[Ss]alt|SALT|_PAT|Pat|jwt|JWT|sessionid"
    r"|SESS(?:ION)?ID|_(?:LOGIN|LICENSE|COOKIE|HMAC|BEARER)|OTP_SEED|PEPPER|pepper)"
)
_PASSWORD = (
    rf"(?:{PASSWORD_LABEL}|(?i:pwd|psk|mnemonic|_phrase|masterauth)|[_.#a-z][Pp]ass|[A-Z_]PASS|[Pp]w|PW"
    rf"|_AUTH)"
)
_TOKEN = (
    r"(?:(?:-s|[Ss])ecret|SECRET|(?:-t|[Tt])oken|TOKEN|(?:[_.-]k|K|apik)ey|KEY|(?:API|[Aa]pi|[Aa]ccess) key)"
)
_SECRET = rf"(?:{_PASSWORD}|{_TOKEN}){_VARIANT}"
# What follows a token's name when a value is near. This excludes most prose and most code.
_AFTER_TOKEN = (
    # An operator, a delimiter or a method call
    rf"""(?:[\\"'`*\])]*(?:[\t\r\n:=<>|;\d]| [|?=o{{]|\.[fuogtsv]|, ?{_QUOTE})|\\[nrt]|\?|\({_QUOTE}"""
    rf"""|,[\w\\"']|{_QUOTE}(?:, ?[\\"'d]|,[\r\nA-Z]| [^a-z]| value)"""
    # A suffix of the name
    rf"""|[_.-]?(?i:{_VARIANT_WORDS}|field|input|txt)"""
    rf"""|[_A-Z][\w-]{{0,24}}[\\"'\]]* *:?[:=]>? *[\\"'`@]*{network.RANDOM_START}"""
    rf"""|[_A-Z]\w{{0,24}}(?:: ?(?:&|[Ss]tr|Final|Optional|Secret)| string|\[\d*\] ?=|(?:[ \t]+|\\t)@?\\?")"""
    r"""|s\\?"? ?[:=] ?[\[\\\r\n]"""
    # A space, then punctuation, a copula or a random value
    r"""| (?:[ \\"'`*:=|?<\d/+-]|\([\w ,]*\):|below|now|field|input|is |was |to |for |of |or |ist |est? """
    rf"|value=|string =|{network.RANDOM_START}))"
)
# The trigger of every rule that starts from a secret's name.
_NAME = (
    rf"{PASSWORD_LABEL}|{TRANSLATED_TOKEN_LABEL}|(?i:mnemonic|masterauth)|_AUTH|CREDENTIALS=|Credentials [|]"
    r"|(?:(?i:pwd|psk|_phrase)|[_.a-z][Pp]ass|[A-Z_]PASS|[Pp]w|PW|SECRET|TOKEN|KEY|SALT)"
    r"""[\\"'`\]* \t\r\n:=,(<>|;?\d_]"""
    rf"|(?:[Ss]ecret|[Tt]oken|(?:[_.-]k|K|apik)ey|(?:API|[Aa]pi|[Aa]ccess) key){_AFTER_TOKEN}"
    rf"""|(?:{_GENERIC}|pass)[\\"']* ?[:=][=> ]*(?:[\\"'`A-Z\d+/\[]|[a-z]{{1,6}}[A-Z\d]|[a-f]+\d)"""
    r"""|-(?:token|secret|key) |pass[:=\[]|PASS ?=|(?:pass|key) is | pass [\w!@#.-]*\d|#pass["'\\]"""
)
_CELL_END = rf"""[\\"`*]*(?: *(?:\||│|\t|\\t)|[,;][\w"\\]|, \w+(?:,|{_NEWLINE})|  |{_NEWLINE})"""

RULES = (
    # Formats that identify a secret by themselves
    Rule(
        "provider-prefix",
        providers.PREFIX_TRIGGER,
        providers.locate_prefixed_token,
        is_not_filler,
        guard=rf"(?:{providers.PREFIX_TRIGGER})[\w+/-]{{6}}",
        starts_word=True,
    ),
    Rule("provider-infix", providers.INFIX_TRIGGER, providers.locate_infixed_token, is_not_filler),
    Rule(
        "private-key",
        r"PRIVATE KEY(?: BLOCK)?-----|Static key V1-----|Private-Lines: ",
        documents.locate_key_body,
        is_not_filler,
        starts_word=True,
    ),
    Rule(
        "truncated-private-key",
        r"PRIVATE KEY(?: BLOCK)?-----",
        documents.locate_truncated_key_body,
        is_not_filler,
        starts_word=True,
    ),
    Rule(
        "encoded-private-key", "LS0tLS1CRUdJTi", documents.locate_encoded_key, is_not_filler, starts_word=True
    ),
    Rule(
        "json-web-key",
        r'"(?:[dpqk]|d[pq]|qi)\\?": ?\\?"',
        locate_group(r'"\w+\\?": ?\\?"([\w-]{22,})', Kind.POSSIBLE_TOKEN),
    ),
    Rule(
        "password-hash",
        r"\$(?:2[aby]|apr1|[156y]|argon2id?)\$",
        locate_group(r"(\$\w+\$(?:[\w=,./+]{1,40}\$){1,3}[\w./+]{22,})"),
        is_not_filler,
    ),
    # Values that belong to a name
    Rule(
        "assignment",
        _NAME,
        assignments.locate_assigned_value,
        guard=(
            rf"(?:(?:{_PASSWORD}|SECRET|TOKEN|KEY|SALT){_VARIANT}|{PASSWORD_LABEL}[\w-]*|AUTH|pass"
            rf"|PASS){_OPERATOR}{_ANY_VALUE}"
            rf"|{_SECRET}{_OPERATOR}{_TOKEN_VALUE}"
            rf"|(?:{_SECRET}|{_GENERIC}|{TRANSLATED_TOKEN_LABEL})[\w-]*{_OPERATOR}[=>]?[ \t]*(?:\[\]byte\("
            rf"|[b@])?{_MIXED_VALUE}"
            rf"|(?:{_SECRET}|{_GENERIC})\w*{_TYPE}= ?[b@]?{_MIXED_VALUE}"
        ),
    ),
    Rule(
        "call-argument",
        _NAME,
        assignments.locate_call_argument,
        guard=rf"""(?:{_SECRET}|SALT)(?i: ?field| ?input)?[\\"'/i\])}} ]*"""
        rf"""(?:\({_QUOTE}|,(?: *{_QUOTE}[\\"]*[^\s"'\\]"""
        rf"""|{_NEWLINE}[^\n\x00"',]*{_QUOTE}[^\n\x00"']*["'](?:[,)]"""
        rf"""|{_NEWLINE})| ?default| fallback| with:)"""
        rf"""|(?:env-?)?[Dd]efault:|\|\||\?[?:]|or {_QUOTE}|\{{ ?{_QUOTE}"""
        rf"""|\| ?default"""
        r"|\.(?:value|fill|type|send|press|set|unwrap_or|orElse|getOrElse))",
    ),
    Rule(
        "adjacent-value",
        _NAME,
        assignments.locate_adjacent_value,
        guard=rf"(?:{_PASSWORD}|SECRET|TOKEN|KEY){_VARIANT}(?:{_QUOTE})?[ \t]+[^\s}}=]"
        rf"|{_SECRET}(?:{_QUOTE})?(?:[ \t]+(?:{_QUOTE}|{_MIXED_VALUE})|{_NEWLINE}[^\n\x00]*- {_MIXED_VALUE})"
        rf"|(?:{_SECRET}|SALT)\w+(?:[ \t]|\\t)+@?{_MIXED_VALUE}",
    ),
    Rule(
        "name-value-pair",
        _NAME,
        pairs.locate_paired_value,
        guard=rf"""{_SECRET}(?i: ?field| ?input| textbox| box)?[\\"'\])]*"""
        rf"(?:>|</|{_NEWLINE}{{2}}[^\s\x00]+{_NEWLINE}[^\n\x00]*--"
        rf"| \[|\" \{{|(?:{_NEWLINE}|,| [a-z]+=)[^\x00{{}}]*(?:[Vv]alue|[Dd]efault|\btext"
        rf"|ntext)\\?[\"']? *[:=]| value=)"
        rf"""|{_PASSWORD}(?:Field|Input|[\\"' ]*(?:field|input|textbox|box)[\w ]*)?[\\"'\])]*(?:{_NEWLINE}"""
        rf"""|,{_QUOTE}|,{_NEWLINE}|\}})"""
        rf"|(?:SECRET|TOKEN|KEY){_NEWLINE}",
    ),
    Rule(
        "typed-text",
        _NAME,
        browser.locate_typed_text,
        guard=rf"""{_SECRET}[\\"'`]*(?i: ?(?:field|input|(?:text ?)?box))"""
        rf"""|{_PASSWORD}[\w-]*(?:[\\"'\]]+ [^ ]| (?:fill |{_QUOTE}|{_MIXED_VALUE}))""",
    ),
    Rule("printed-value", _NAME, assignments.locate_printed_value, guard=rf"{_SECRET}{_NEWLINE}[^\n\x00]*\d"),
    Rule(
        "pin",
        r"(?:PIN|[Pp]in(?:[ _]code)?)(?::| ?=| is) ?\W?\d",
        locate_group(r"(?!(?<!_)[Pp]in(?::| ?=))\D+(\d{4,8})(?!\w|[.-]\w)"),
        starts_word=True,
    ),
    # Documents
    Rule(
        "kubernetes-secret",
        rf"""(?:data|stringData)(?:\\?")?:(?: ?\{{(?:\\?"|{_NEWLINE})|{_NEWLINE})""",
        documents.locate_manifest_data,
        starts_word=True,
    ),
    Rule(
        "table",
        _NAME,
        documents.locate_table_cells,
        guard=(
            rf"""(?:{_PASSWORD}|Credentials){_VARIANT}{_CELL_END}"""
            rf"""|{_SECRET}{_CELL_END}[^\x00{{}}=]*(?:\d[A-Za-z]|[a-z][A-Z]{{2}})"""
        ),
    ),
    Rule("sql-insert", "INSERT INTO |insert into ", documents.locate_inserted_values, starts_word=True),
    Rule("pgpass", r":(?:\d{4,5}|\*):[A-Za-z_*]", network.locate_pgpass_password),
    # Commands
    Rule("positional-argument", commands.ARGUMENT_TRIGGER, commands.locate_argument, starts_word=True),
    Rule(
        "function-argument",
        commands.SUFFIX_TRIGGER,
        commands.locate_argument,
        guard=rf"""(?:{commands.SUFFIX_TRIGGER})(?:[^\n\x00()"']*["']|[\w+/=.@-]+[\\"':])""",
    ),
    Rule("standard-input", commands.STDIN_TRIGGER, commands.locate_standard_input, starts_word=True),
    Rule("pipe", commands.PIPE_TRIGGER, commands.locate_standard_input),
    Rule("command-output", commands.OUTPUT_TRIGGER, commands.locate_command_output, starts_word=True),
    Rule(
        "redirected-output",
        _NAME,
        commands.locate_redirected_output,
        guard=rf"{_SECRET}(?:\.txt)?(?:{_NEWLINE}| &&)",
    ),
    Rule(
        "prompt-response",
        _NAME,
        commands.locate_prompt_response,
        guard=rf"[Pp]assword:? ?{_QUOTE}[^\x00]*send",
    ),
    # URLs and HTTP
    Rule(
        "url-password",
        r"://[\w.%+@$-]*:\d*[^\s\d/]",
        locate_group(network.URL_PASSWORD),
        is_credential,
        guard=r"""://[^\s"'`]*(?:@|\z)""",
    ),
    Rule("url-user", r"://[\w.%+@$-]*:?@", locate_group(r"://([\w-]{20,256}):?@", Kind.POSSIBLE_TOKEN)),
    Rule(
        "url-query",
        r"[?&;](?:key|sig|code|appid|auth|hmac|ticket|(?:X-Amz-|X-Goog-)?[Ss]ignature)=|, Signature="
        r"|%3[Ff](?:token|key)%3D|%26(?:token|key)%3D",
        locate_group(r".[^=%]+(?:=|%3D)((?:(?!%26)[\w%+/=.-]){16,})", Kind.POSSIBLE_TOKEN),
    ),
    Rule(
        "url-path",
        network.PATH_WORD + network.RANDOM_START,
        network.locate_path_segment,
        guard=network.PATH_WORD + r"[\w-]*(?:\d|[A-Z]{2}|[A-Z][a-z][A-Z])",
        starts_word=True,
    ),
    Rule(
        "file-name",
        rf"password[_-]|{network.FILE_NAME_WORD}{network.RANDOM_START}",
        network.locate_file_name_segment,
    ),
    Rule(
        "capability-url",
        network.CAPABILITY_URL_TRIGGER,
        locate_group(network.CAPABILITY_URL),
        is_credential,
        starts_word=True,
    ),
    Rule("go-dsn", r"@(?:tcp|unix)\(", network.locate_go_dsn_password, is_credential),
    Rule(
        "authorization",
        r"""(?i:authorization)[\\"'\]]* ?[:=,"]|(?i:bearer) """ + network.RANDOM_START,
        network.locate_authorization,
        starts_word=True,
    ),
    Rule(
        "cookie",
        r"""(?i:cookie)[\\"'\]]* ?[:=, ]|-b """,
        network.locate_cookies,
        guard=r"""(?:(?i:cookie)|-b )[\\"'\] :=,\[]*[\w.-]+=""",
    ),
    Rule(
        "cookie-entry",
        r"""(?i:cookies?(?:_?jar)?)(?:[\\"']* ?[:=]>? ?(?:[{\[]|dict)|\.(?:set|update)\(|[(\[][\\"'{\[nk])""",
        network.locate_cookie_entries,
    ),
    Rule(
        "stored-cookie",
        rf"(?:TRUE|FALSE)(?:\t|\\t)\d|(?:session|sid|sessionid|PHPSESSID|JSESSIONID){_QUOTE}, ?{_QUOTE}value",
        network.locate_stored_cookie,
        starts_word=True,
    ),
    # Sentences
    Rule(
        "prose-password",
        _NAME,
        prose.locate_prose_password,
        guard=rf"""(?:{PASSWORD_LABEL}|(?i:pwd?|pass) is)"""
        rf"""(?:[^"'_)}}\]?(\[ ]|'s|\?(?:\s|\\n)| [^}}?|])| pass [\w!@#.-]*\d""",
    ),
    Rule(
        "prose-token",
        _NAME,
        prose.locate_prose_token,
        guard=(
            rf"key is {_MIXED_VALUE}|(?:{_TOKEN}|secret key)(?:(?: (?:is|was|to|ist|es|est):?|:)?"
            rf"| (?:for|of)(?: [\w-]+:?)+) {_MIXED_VALUE}|{TRANSLATED_TOKEN_LABEL}"
            rf"|{_TOKEN} [\w (),'-]*:{_NEWLINE}"
        ),
    ),
    Rule(
        "login-pair",
        prose.LOGIN_LABEL,
        prose.locate_login_pair,
        guard=rf"{prose.LOGIN_LABEL}[:*]* [\w`*.@+-]+(?: / |[:/])",
        starts_word=True,
    ),
)
