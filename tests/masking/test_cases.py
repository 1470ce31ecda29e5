"""The cases of `secrets.txt`, `non_secrets.txt` and `settings.txt`, in each form that a session holds.

Each line is a case, in which ⏎ is a newline and ⇥ a tab. A secret is either «a literal» or generated:
§P a password, §Q one with spaces and punctuation, §T a token, §H hex, §B base64 and §U a UUID.
Provider tokens are generated too, so that no literal in the repository trips a secret scanner.
"""

import base64
import json
import random
import re
import string
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from archaeology.masking import MASK, mask, mask_all
from archaeology.masking.rules import RULES
from archaeology.masking.scanner import find_secrets

ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = {
    "a": ALPHANUMERIC,
    "h": "0123456789abcdef",
    "u": "ABCDEFGHJKLMNPQRSTUVWXYZ234567",
    "d": "0123456789",
}
PASSWORDS = [
    "Plum7garden9",
    "hunter2go",
    "Wint3r!sC0ming",
    "xK9#mQ2vL7pw",
    "s3cr3t-Maple_42",
    "Otter.Lake.2031",
    "Maple7Harbor",
]
PASSPHRASES = ["correct horse battery 9", "Tr0ub4dor &3 (x)", "a;b,c=d&e!7Q", "blue otter, red kite!"]
# `{a36}` stands for 36 random characters of `ALPHABETS["a"]`.
PROVIDER_TEMPLATES = """
    A3-{u6}-{u11}-{u5}-{u5}-{u5} ops_eyJ{a250} p8e-{a32} AGE-SECRET-KEY-1{u58} pat{a14}.{h64} LTAI{a20}
    sk-ant-admin01-{a93}AA AKCp{a69} cmVmd{a59} ATATT3{a186} ASIA{u16} ABSK{a120} {a3}8Q~{a34} CLOJARS_{h60}
    v1.0-{h24}-{h146} dapi{h32} dop_v1_{h64} dp.pt.{a43} dp.st.prd.{a43} duffel_live_{a43} dt0c01.{u24}.{u64}
    EZAK{a54} EAAM{a120} FLWSECK_TEST-{h32}-X fo1_{a43} fm2_{a120} fio-u-{a64} ghs_{a36} glptt-{h40}
    glcbt-64_{a20} gloas-{a64} GR1348941{a20} eyJrIjoi{a80} glc_{a60} glsa_{a32}_{h8} {a14}.atlasv1.{a67}
    pat.{a22}.{a24}.{a20} HRKU-AA{a58} api_org_{a34} ico-{a32} lin_api_{a40} {h32}-us14 key-{h32} NRAK-{u27}
    ntn_{d11}{a35} API-{u26} sha256~{a43} pplx-{a48} pscale_pw_{a43} PMAK-{h24}-{h34} pnu_{a36} pul-{h40}
    rdme_{h70} rubygems_{h48} tk-us-{a48} xkeysib-{h64}-{a16} sntryu_{h64} shippo_live_{h40} shppa_{h32}
    xoxp-{d12}-{d12}-{d12}-{h32} squ_{h40} sgp_{h40} sq0atp-{a22} rk_prod_{a24} SK{h32} {d10}:AA{a33}
    hvs.{a90} tskey-auth-{a12}-{a32} sk-or-v1-{h64} re_{a8}_{a24} pcsk_{a6}_{a60} figd_{a40}
    MTA5{a20}.{a6}.{a38}
    sb_secret_{a31} 1//0{a60} pat-na1-{h8}-{h4}-{h4}-{h4}-{h12} dckr_pat_{a27} npg_{a12} AVNS_{a19}
""".split()  # noqa: SIM905


def prefix_lines(text, get_prefix):
    return "\n".join(get_prefix(number) + line for number, line in enumerate(text.split("\n"), 8))


FORMS = {
    "plain": lambda text: text,
    "surrounded": lambda text: f"Output follows.\n\n{text}\n\nDone.",
    "crlf": lambda text: f"{text}\n".replace("\n", "\r\n"),
    "added": lambda text: "config/app\n" + prefix_lines(text, lambda _: "+"),
    "removed": lambda text: "@@ -1,3 +0,0 @@\n" + prefix_lines(text, lambda _: "-"),
    "cat -n": lambda text: prefix_lines(text, lambda number: f"{number:6}\t"),
    "read": lambda text: prefix_lines(text, lambda number: f"{number:6}→"),
    "grep": lambda text: prefix_lines(text, lambda number: f"deploy/app.conf:{number}:"),
    "json": lambda text: json.dumps({"output": f"$ cat a\n{text}\n"}, ensure_ascii=False),
}


def read_cases(file_name):
    lines = Path(__file__).with_name(file_name).read_text(encoding="utf-8").splitlines()
    return [
        line.replace("⏎", "\n").replace("⇥", "\t") for line in lines if line and not line.startswith("##")
    ]


def generate_secret(kind, generator):
    return {
        "P": generator.choice(PASSWORDS),
        "Q": generator.choice(PASSPHRASES),
        "T": "".join(generator.choices(ALPHANUMERIC, k=generator.choice([24, 32, 40]))),
        "H": generator.randbytes(16).hex(),
        "B": base64.b64encode(generator.randbytes(32)).decode(),
        "U": str(uuid.UUID(bytes=generator.randbytes(16), version=4)),
    }[kind]


def render_case(case, form, seed=0):
    """Return the text of `case` in `form`, and the expected result of masking it."""
    generator = random.Random(f"{case}{form}{seed}")
    marked = FORMS[form](re.sub("§(.)", lambda kind: f"«{generate_secret(kind[1], generator)}»", case))
    return re.sub("[«»]", "", marked), re.sub("«[^»]*»", MASK, marked)


def generate_provider_token(template):
    generator = random.Random(template)
    return re.sub(
        r"\{(\w)(\d+)\}",
        lambda part: "".join(generator.choices(ALPHABETS[part[1]], k=int(part[2]))),
        template,
    )


@pytest.mark.parametrize("case", read_cases("secrets.txt"), ids=ascii)
def test_only_the_secret_is_masked_in_every_form(case):
    for form in FORMS:
        text, expected = render_case(case, form)
        assert mask(text) == expected
        assert mask(expected) == expected


@pytest.mark.parametrize("case", read_cases("non_secrets.txt") + read_cases("settings.txt"), ids=ascii)
def test_a_non_secret_is_unchanged_in_every_form(case):
    for render in FORMS.values():
        assert mask(render(case)) == render(case)


@pytest.mark.parametrize("template", PROVIDER_TEMPLATES)
def test_a_provider_token_is_masked_without_a_name(template):
    token = generate_provider_token(template)
    for context in ("try § now", "+§", r'"a\n§"', "https://example.org/v1/§/items", "/tmp/§ copy.txt"):
        assert mask(context.replace("§", token)) == context.replace("§", MASK)


@pytest.mark.parametrize("secret", ["swordfish", "AB1234", "sword/fish:42", "Sword.AB12.fish/XY34"])
def test_the_plain_text_shortcut_agrees_with_the_rules(secret):
    """`mask` skips plain words and `mask_all` does not, so they are compared on plain-word secrets."""
    for case in read_cases("secrets.txt"):
        for line in re.sub("§.|«[^»]*»", secret, case).splitlines():
            assert [mask(line)] == mask_all([line])


@pytest.mark.parametrize(
    "query",
    [
        "why did the token refresh fail?",
        "error TS2345: src/app.ts:42",
        "ECONNREFUSED http://localhost:8080/api",
    ],
)
def test_a_plain_query_loads_no_rules(query):
    program = (
        "import sys; from archaeology.masking import mask; mask(sys.argv[1]);"
        "assert not {'re2', 'archaeology.masking.rules'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, query], check=True)


def test_a_finding_has_the_index_of_its_text_across_batches():
    texts = [b"nothing"] * 1000
    texts[0] = texts[777] = b"mysql -phunter2"
    assert find_secrets(texts) == {index: [(8, 15, "positional-argument")] for index in (0, 777)}


def test_every_rule_masks_some_case():
    texts = [render_case(case, "plain")[0] for case in read_cases("secrets.txt")]
    texts += [generate_provider_token(template) for template in PROVIDER_TEMPLATES]
    findings = find_secrets([text.encode() for text in texts])
    rule_names = {rule_name for found in findings.values() for _, _, rule_name in found}
    assert {rule.name for rule in RULES} - rule_names == {"truncated-private-key", "encoded-private-key"}


@pytest.mark.parametrize(("label", "is_masked"), [("RSA PRIVATE KEY", True), ("CERTIFICATE", False)])
def test_a_base64_encoded_pem_block_is_masked_only_if_it_is_a_private_key(label, is_masked):
    encoded = base64.b64encode(
        f"-----BEGIN {label}-----\n{generate_provider_token('{a200}')}".encode()
    ).decode()
    assert mask(f"pem: {encoded}") == f"pem: {MASK if is_masked else encoded}"


@pytest.mark.parametrize(
    "unit",
    [
        "secret generic a=b ",
        "TokenAToken1",
        "://a:",
        "password is:\n",
        "token=",
        'password="',
        "://a:b",
        "curl -u a:",
        "name: password\n",
        "user,password\n",
        "_sk-aaaaaa",
        'cookies={"a":"b",',
        "type 'a' in password field ",
        "TOKEN_A: str ",
    ],
)
def test_time_is_linear_in_the_length_of_repeated_triggers(unit):
    def measure_cpu_seconds(length):
        start = time.process_time()
        mask(unit * (length // len(unit)))
        return time.process_time() - start

    # Eight times the length would take 64 times as long if the time were quadratic.
    assert measure_cpu_seconds(80_000) < 24 * measure_cpu_seconds(10_000) + 0.1
