import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archaeology.masking import MASK, mask, mask_all


def generate_token(length):
    return ("q7Zk2Lm9" + "Xw4Rt8Bv") * (length // 16) + "aB3dE5gH7jK9mN1p"[: length % 16]


KEYS = [
    *(
        prefix + generate_token(36)
        for prefix in ("sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "glpat-")
    ),
    *(
        prefix + generate_token(35)
        for prefix in ("AIza", "hf_", "npm_", "sk_live_", "xoxb-123-", "ya29.", "gsk_")
    ),
    "AKIA" + generate_token(16).upper(),
    f"SG.{generate_token(22)}.{generate_token(43)}",
    f"eyJ{generate_token(20)}.eyJ{generate_token(6000)}.{generate_token(43)}",
]
# In these, § stands for the secret.
PASSWORD_CONTEXTS = [
    *("password=§", "DB_PASSWORD=§ ./run", "export PGPASSWORD='§'", "  password: §\n  port: 1", "DB_PASS=§"),
    *('{"password": "§", "user": "a"}', r"{\"password\":\"§\"}", 'password = "§"', "password = §\r\n"),
    *('password: str = "§"', "'password' => '§',", 'env["PASSWORD"] = "§"', "PASSWORD_PROD=§", "pass: '§'"),
    *("Server=db;User Id=sa;Password=§;Encrypt=true", "jdbc:mysql://h/db?user=a&password=§&ssl=1"),
    *("postgres://app:§@db:5432/shop", "redis://:§@cache", "curl -s \\\n -u admin:§ https://h", "pwd=§"),
    *("mysql -u root -p§ shop", "sshpass -p '§' ssh h", "tool --password §", "tool --db-password=§ -v"),
    *("CREATE USER a WITH PASSWORD '§';", "IDENTIFIED BY '§'", "<password>§</password>"),
    *("- name: DB_PASSWORD\n  value: §", "redis-cli -h cache -a § ping", "docker login -u me -p §"),
    *(
        "**Password:** §",
        "password：§",
        "ENV DB_PASSWORD §",
        "machine h login me password §",
        "password=§,a=b",
    ),
]
TOKEN_CONTEXTS = [
    "app:§@tcp(db:3306)/shop",
    *(
        "API_KEY=§",
        "token: §",
        "const apiKey = '§';",
        "client_secret=§&scope=a",
        "MAPS_KEY=§",
        "_authToken=§",
    ),
    *("aws_secret_access_key = §", "-H 'X-Api-Key: §'", "Authorization: Bearer §", "Authorization: §"),
    *('"Authorization": "Basic §"', "Cookie: theme=dark; sid=§; lang=en", "Set-Cookie: a=§; Path=/"),
    *("https://§@github.com/a/b", "https://h/?sv=1&sig=§", "https://hooks.slack.com/services/T01/B02/§"),
    *("vault --token §", "the password is §.", "AccountName=a;AccountKey=§;", "SECRET_KEY_BASE=§"),
]
NON_SECRETS = [
    *("POOL_SIZE=20", "TOKEN=$VAR", 'PASSWORD="${DB_PASSWORD}"', "max_tokens=4096", "token = get_token()"),
    *("password: string;", "password: Optional[str] = None", "connect(password=password, host=host)"),
    *("password = db_password", "token: accessToken,", "password = os.environ['PW']", "key = user.password"),
    *(
        "password: form.secret1",
        "API_KEY=<your key>",
        "API_KEY=your-api-key",
        "API_KEY=sk-...",
        "secret=true",
    ),
    *(
        "token: ${{ secrets.TOKEN }}",
        "password: '{{ vault_pw }}'",
        "password=***",
        'password=""',
        "PWD=/home/a",
        "OLDPWD=/tmp",
    ),
    *("commit " + "3f9a1c7e" * 5, "id 123e4567-e89b-42d3-a456-426614174000", "CACHE_KEY=" + "3f9a1c7e" * 4),
    *("--- PASS: TestLogin2 (0.01s)", "All tests pass: `make test`", "privateKey: Uint8Array\n"),
    *("Reset the password: it expired.", 'password: "Enter your password"', "bearer authentication is used"),
    *("Authorization: Bearer $TOKEN", "an Authorization: Bearer header", "postgres://app:${PW}@db/shop"),
    *("http://localhost:3000/?to=a@b.org", "ssh://git@host:22/a", "docker run -u 1000:1000 -p8080:80 mysql"),
    *(
        "task-runner-with-a-long-name-0123456789",
        "sk-learn-is-a-library-for-models",
        "ALL=(ALL) NOPASSWD:ALL",
    ),
    *("if password == other:", 'print("password=" + pw + "!")', "use --password to log in", "密码 \ud800"),
    "look for -----BEGIN " + "PRIVATE KEY----- in the file",
]
BEGIN, END = (f"-----{edge} RSA " + "PRIVATE KEY-----" for edge in ("BEGIN", "END"))
PEM = [BEGIN, generate_token(64), "9+/" + generate_token(61), generate_token(64), "Zk2L==", END]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:8])
@pytest.mark.parametrize("context", ["§", "用 § now", r"line\n§", "\x1b[32m§", "KEY='§'"])
def test_a_key_is_known_by_its_shape(key, context):
    assert mask(context.replace("§", key)) == context.replace("§", MASK)


@pytest.mark.parametrize("context", PASSWORD_CONTEXTS)
@pytest.mark.parametrize("password", ["hunter2", "swordfish", "S3cr@t!p4ss#", "mysecretpassword"])
def test_only_the_password_is_masked(context, password):
    assert mask(context.replace("§", password)) == context.replace("§", MASK)


@pytest.mark.parametrize("context", TOKEN_CONTEXTS)
@pytest.mark.parametrize("token", [generate_token(40), "3f9a1c7e" * 4])
def test_only_the_token_is_masked(context, token):
    assert mask(context.replace("§", token)) == context.replace("§", MASK)


@pytest.mark.parametrize("context", ["DB_PASSWORD=§", "JWT_SECRET: §", "password=§ ./run"])
def test_a_setting_may_look_like_a_variable(context):
    assert mask(context.replace("§", "my_secret_password")) == context.replace("§", MASK)


def test_long_and_spaced_values_are_masked_whole():
    assert (
        mask(f'TOKEN={generate_token(9000)} password="correct horse \\"battery"')
        == f'TOKEN={MASK} password="{MASK}"'
    )


@pytest.mark.parametrize("text", NON_SECRETS, ids=ascii)
def test_what_is_no_secret_survives(text):
    assert mask(text) is text


@pytest.mark.parametrize("lines", [PEM, PEM[:3], PEM[2:]], ids=["whole", "no end", "no beginning"])
@pytest.mark.parametrize(
    "render",
    [
        "\n".join,
        " ".join,
        lambda lines: json.dumps("\r\n".join(lines)),
        lambda lines: "\n".join(f"+{line}" for line in lines),
        lambda lines: "\n".join(f"-    {line}" for line in lines),
        lambda lines: "\n".join(f"  {number}→{line}" for number, line in enumerate(lines, 9)),
        lambda lines: " +\n".join(f'"{line}\\n"' for line in lines),
    ],
)
def test_a_private_key_is_masked_however_it_is_written(lines, render):
    masked = mask(f"Before it.\n{render(lines)}\nAfter it.")
    assert masked.startswith("Before it.")
    assert masked.endswith("After it.")
    assert "Zk2L" not in masked


def test_a_secret_inside_code_is_still_found():
    assert mask(f"token = load('{KEYS[3]}')") == f"token = load('{MASK}')"


fragments = st.sampled_from(
    [*PASSWORD_CONTEXTS, *TOKEN_CONTEXTS, *NON_SECRETS, *PEM, KEYS[0], "password=", "\0"]
)
texts = st.builds(
    lambda parts, separator, secret: separator.join(parts).replace("§", secret),
    st.lists(fragments, max_size=5),
    st.sampled_from(["", " ", "\n"]),
    st.sampled_from(["hunter2", generate_token(24), "é"]),
)


@given(texts)
def test_masking_twice_changes_nothing_more(text):
    assert mask(mask(text)) == mask(text)


@given(st.lists(texts, max_size=6))
def test_texts_in_a_batch_do_not_affect_each_other(batch):
    assert mask_all(batch) == [mask(text) for text in batch]


@pytest.mark.parametrize("name", ["token=", "password=", "cookie: sid="])
def test_a_secret_after_a_run_of_names_is_still_masked(name):
    assert generate_token(32) not in mask(name * 100 + generate_token(32))


def test_a_variable_for_testing_is_masked_too():
    assert mask("API_TOKEN=" + "test-env-kiwi") == f"API_TOKEN={MASK}"


@pytest.mark.parametrize(("body", "is_masked"), [("a1" * 18, True), ("A" * 36, True), ("x" * 36, False)])
def test_a_token_of_a_known_format_is_masked_unless_it_is_filler(body, is_masked):
    assert (mask(f"use ghp_{body}") == "use [masked]") is is_masked
