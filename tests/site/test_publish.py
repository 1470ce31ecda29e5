import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
import yaml
from builders import make_command, make_prompt, make_reply, write_session
from datasette.app import Datasette

from archaeology.events import WORK_TABLE_NAMES
from archaeology.publishing.accounts import build_account_remover, find_accounts
from archaeology.publishing.sanitize import Sanitizer
from archaeology.store.models import SessionMetadata


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "published"


@pytest.fixture
def publish(cli, output_directory):
    return lambda archive, *arguments, **options: cli(
        "publish", output_directory, "--store", archive.store.path, *arguments, **options
    )


def query_column(output_directory, sql):
    with closing(sqlite3.connect(output_directory / "archaeology.db")) as connection:
        return [row[0] for row in connection.execute(sql)]


def test_plain_datasette_serves_every_table_query_and_search(publish, demo, output_directory):
    demo.search("my private query", memo="default")
    report = json.loads(publish(demo, "--everything", "--transcripts", "--json").stdout)
    assert sorted(path.name for path in output_directory.iterdir()) == ["archaeology.db", "metadata.yml"]
    assert report["rows"] == {
        name: query_column(output_directory, f"select count(*) from {name}")[0] for name in report["rows"]
    }
    assert (report["rows"]["sessions"], report["rows"]["members"]) == (
        len(demo.sessions),
        len(demo.clusters.members),
    )
    assert b"my private query" not in (output_directory / "archaeology.db").read_bytes()
    metadata = yaml.safe_load((output_directory / "metadata.yml").read_text())
    database_metadata = metadata["databases"]["archaeology"]
    assert set(database_metadata["tables"]) == {
        *("sessions", "artifacts", "clusters", "members", "messages"),
        *WORK_TABLE_NAMES,
    }

    async def fetch_pages():
        client = Datasette([str(output_directory / "archaeology.db")], metadata=metadata).client
        for name in (*database_metadata["tables"], *database_metadata["queries"]):
            assert (await client.get(f"/archaeology/{name}")).status_code == 200
        return (await client.get("/archaeology/messages.json?_search=rebalancing&_shape=array")).json()

    rows = asyncio.run(fetch_pages())
    assert rows
    assert all("rebalanc" in row["text"].lower() for row in rows)


def test_only_selected_sessions_are_published_and_transcripts_are_opt_in(
    publish, archive, logs, output_directory
):
    write_session(
        logs, "a", make_prompt("Tidy the cart."), make_command("ls", "aardvark.txt"), project="shop"
    )
    write_session(
        logs,
        "b",
        make_prompt("Tune the wombat ledger."),
        make_reply("We decided to use wombats."),
        project="bank",
    )
    archive.scan(logs)
    stdout = publish(archive, "--project", "shop").stdout
    assert "1 session" in stdout and "shop" in stdout and "left out" in stdout
    content = (output_directory / "archaeology.db").read_bytes()
    assert not any(word in content for word in (b"wombat", b"bank", b"aardvark"))
    publish(archive, "--project", "shop", "--transcripts")
    assert "aardvark.txt" in query_column(output_directory, "select text from messages")
    publish(archive, "-q", "wombat ledger")
    assert query_column(output_directory, "select session_id from sessions") == ["claude-code:b"]
    assert b"aardvark" not in (output_directory / "archaeology.db").read_bytes()


def test_query_excludes_weak_matches(publish, demo, output_directory):
    hits = demo.search("kafka rebalance", top=20)
    publish(demo, "-q", "kafka rebalance")
    published_ids = set(query_column(output_directory, "select session_id from sessions"))
    assert hits[0].session_id in published_ids
    assert published_ids <= {hit.session_id for hit in hits if "rebalanc" in " ".join(hit.matches).lower()}
    assert len(published_ids) < len(hits)


def test_cluster_that_cites_an_unselected_session_is_omitted(publish, demo, output_directory):
    publish(demo, "--project", "orderflow")
    content = (output_directory / "archaeology.db").read_bytes()
    other_ids = demo.sessions.query("project != 'orderflow'")["session_id"]
    assert set(other_ids) & set(demo.clusters.members["session_id"])
    assert [session_id for session_id in other_ids if session_id.encode() in content] == []


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((), "Say what to publish"),
        (("-q", " "), "Say what to publish"),
        (("--everything", "--project", "orderflow"), "one or the other"),
        (("--project", "orderflow", "--not", "kafka"), "apply to a search"),
        (("--project", "nowhere"), "No project is named"),
        (("-q", "xylophone"), "nothing was published"),
    ],
)
def test_invalid_or_empty_selection_writes_nothing(
    publish, demo_archive, output_directory, arguments, expected_message
):
    assert expected_message in publish(demo_archive, *arguments, exit_code=2).output
    assert not output_directory.exists()


@pytest.mark.parametrize("name", ["archaeology.db", "metadata.yml"])
def test_file_that_publish_did_not_write_is_not_overwritten(publish, demo, output_directory, name):
    publish(demo, "--project", "orderflow")
    (output_directory / name).write_text("title: mine")
    assert name in publish(demo, "--everything", exit_code=3).output
    assert (output_directory / name).read_text() == "title: mine"


def test_published_text_has_no_home_directory_and_no_formula(publish, archive, home, output_directory):
    write_session(
        home / "logs",
        "a",
        make_prompt("=cmd() in /Users/ada/app.py"),
        make_command("pwd", f"\x1b[90m{home}/code"),
    )
    archive.scan(home / "logs")
    publish(archive, "--everything", "--transcripts")
    assert query_column(output_directory, "select path from sessions") == ["~/logs/a.jsonl"]
    assert query_column(output_directory, "select text from messages") == [
        "'=cmd() in ~/app.py",
        "pwd",
        "~/code",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cd /home/ada.l/src, then /root/x", "cd ~/src, then ~/x"),
        ("see file:///Users/ada/a.py or /Users/ada.", "see file://~/a.py or ~."),
        (r"C:\Users\Ada Lovelace\app and c:\\users\\ada\\x", r"~\app and ~\\x"),
        ("/mnt/c/Users/ada/app /c/Users/ada/app", "~/app ~/app"),
        ("/Users/ada/.claude/projects/-Users-ada-code-app/a.jsonl", "~/.claude/projects/~-code-app/a.jsonl"),
        (r'"one\n/home/ada/x"', r'"one\n~/x"'),
        ("file:///c%3A/Users/ada/x or -Users-ada-code", "file:///~/x or ~-code"),
        ("wsl/Ubuntu/home/known.one/x and -home-known-one-x", "wsl/Ubuntu~/x and ~-x"),
        ("?f=%2Fhome%2Fada%2Fx&g=file%3A%2F%2F%2FUsers%2Fada", "?f=~%2Fx&g=file%3A%2F%2F~"),
        ("C%3A%5CUsers%5CAda%20Lovelace%5Capp %252Fhome%252Fada%252Fx", "~%5Capp ~%252Fx"),
        (r'["\/home\/ada\/x", "\u002FUsers\u002Fada\u002Fx"]', r'["~\/x", "~\u002Fx"]'),
        ("projects/-Users-known-one-x file:///home/known.one", "projects/~-x file://~"),
        ("src%2Fhome%2Fpage.tsx", None),
        ("https://example.invalid/home/news src/home/page.tsx /rootfs /users/7", None),
    ],
)
def test_home_directories_are_shortened(text, expected):
    assert build_account_remover(["known.one"])(text) == (expected or text)


def test_edited_metadata_is_not_overwritten(publish, demo, output_directory):
    publish(demo, "--project", "orderflow")
    metadata_path = output_directory / "metadata.yml"
    metadata_path.write_text(edited := metadata_path.read_text() + "license: MIT\n")
    publish(demo, "--everything", exit_code=3)
    assert metadata_path.read_text() == edited


@pytest.mark.parametrize("account", ["zorblatt", "ada", "ada.lovelace", "user", "dev", "admin", "root", "me"])
@pytest.mark.parametrize(
    "template",
    [
        "{0}@laptop:~/code$ ssh {0}@10.0.0.7",
        "git clone ssh://{0}@host/x?login={0}%40host",
        "-rw-r--r--@ 1 {0}  staff  12 Mar  1 12:00 notes\ndrwxr-xr-x 12 {0} {0} 4096 Mar  1 12:00 src",
        r'"total 8\n-rw-r--r-- 1 www {0} 12 Mar  1 12:00 a\n{0}@laptop"',
        "-rw-r--r-- {0}/{0} 12 2026-03-01 a\n.rw-r--r-- 1.2k {0}  1 Mar a",
        "laptop:code {0}$ ls",
        "uid=501({0}) gid=501({0}) groups=4(adm),501({0})",
        "USER PID\n{0}   4242  0.0  0.1 408 1200 ?? S\n{0}  4242     1  0 12:00 ?",
        "node    4242 {0}   23u  IPv4\n{0}  ttys001  Mar  1",
        'USER={0}\nLOGNAME={0} "USER": "{0}"',
        "sudo chown -R {0}:{0} src && sudo -u {0} make",
        "/tmp/pytest-of-{0}/a ~{0}/b at Users/{0}/c",
    ],
)
def test_account_is_replaced_where_the_syntax_denotes_one(account, template):
    assert build_account_remover([account])(template.format(account)) == template.format("[user]")


@pytest.mark.parametrize("account", ["user", "dev", "admin", "root", "me", "node", "max", "mark", "pi"])
def test_common_word_is_kept_in_ordinary_text(account):
    template = (
        "The {0} ran `npm run {0}` > /{0}-x/null on the {0} branch: {0}_id = {0}(1), src/{0}/a.py, {1}.\n"
        "npm i {0}@latest {0}@22.1.0 @types/{0}@next, {0}@example.com, super{0}@host, USER={0}.name\n"
        "drwxr-xr-x 3 www staff 96 Mar  1 12:00 {0}\n{0} 12 files"
    )
    text = template.format(account, account.title())
    assert build_account_remover([account])(text) == text


@pytest.mark.parametrize(
    ("account", "text", "expected"),
    [
        ("zorblatt", "github.com/Zorblatt/x zorblatts-mbp", "github.com/[user]/x [user]s-mbp"),
        ("zorblatter", "zorblat+ 4242 fix/zorblatter_2", "[user] 4242 fix/[user]_2"),
        ("ada", r"Adas-MacBook by%20ada \nada", r"[user]s-MacBook by%20[user] \n[user]"),
        ("ada", "Canada adapter 3ada9f", "Canada adapter 3ada9f"),
        ("martin", "martingames myMartin2 smarting martini", "[user]games my[user]2 smarting martini"),
        ("mark", "Marks-MacBook-Pro", "[user]s-MacBook-Pro"),
        ("ada.lovelace", "ada lovelace · lovelace · AdaLovelace", "[user] · [user] · [user]"),
        ("test-user", "a test user named test-user", "a test user named [user]"),
        ("józef", r"józef j%C3%B3zef j\u00f3zef", "[user] [user] [user]"),
    ],
)
def test_distinctive_account_is_replaced_in_any_spelling(account, text, expected):
    assert build_account_remover([account])(text) == expected


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/home/ada", r"c:\users\Bo Li\x", "/mnt/c/Users/cy/x", "/root/x"], {"ada", "Bo Li", "cy", "root"}),
        (["/backup/projects/-Users-ada-code/a.jsonl"], {"ada"}),
        (["/backup/-home-ec2-user-code/a.jsonl", "/home/ec2-user/code"], {"ec2-user"}),
        (["/srv/app/home/page", "/rootfs"], set()),
    ],
)
def test_accounts_are_found_in_paths(paths, expected):
    assert find_accounts(paths) == expected


def test_strings_of_any_column_and_depth_are_sanitized():
    session = SessionMetadata(session_id="x:1", source="x", path="/home/zorblatt/a", corpus="default")
    value = {"/home/zorblatt/a": [("\x1b[1mzorblatt", {"owner": "by zorblatt"}), 7]}
    assert Sanitizer([session]).sanitize_cell("new", value) == {
        "~/a": [["[user]", {"owner": "by [user]"}], 7]
    }


def write_home_session(logs, name, account, *steps):
    path = write_session(logs, name, *steps)
    path.write_text(path.read_text().replace("/srv/code/shop", f"/home/{account}"))


def test_account_is_in_no_published_file_and_no_output(publish, archive, logs, output_directory):
    for account in ("zorblatt", "quuxley"):
        write_home_session(
            logs,
            f"main-{account}",
            account,
            make_prompt(f"Why can {account} not log in?"),
            make_command("ls -l", f"-rw-r--r-- 1 {account} staff 12 Mar  1 12:00 a"),
            make_reply(f"We decided to use ssh {account}@bastion because the VPN is down."),
        )
    archive.scan(logs)
    outputs = [publish(archive, "--everything", "--transcripts", *flags).output for flags in ([], ["--json"])]
    content = b"".join(
        [*map(str.encode, outputs), *(path.read_bytes() for path in output_directory.iterdir())]
    )
    assert [account for account in (b"zorblat", b"quuxle") if account in content] == []
    assert json.loads(outputs[1])["projects"] == ["~"]
    expected_ids = {"claude-code:anonymous-1", "claude-code:anonymous-2"}
    for table in ("sessions", "messages", "artifacts"):
        assert set(query_column(output_directory, f"select session_id from {table}")) == expected_ids
    assert all(query_column(output_directory, "select instr(uri, session_id) from messages"))


def test_common_account_is_replaced_as_a_project_but_not_as_a_role(publish, archive, logs, output_directory):
    write_home_session(logs, "a", "user", make_prompt("Which user am I?"), make_command("whoami", "user"))
    archive.scan(logs)
    publish(archive, "--everything", "--transcripts")
    assert query_column(output_directory, "select project from sessions") == ["~"]
    assert query_column(output_directory, "select text from messages") == [
        "Which user am I?",
        "whoami",
        "[user]",
    ]
    assert query_column(output_directory, "select role from messages where seq = 0") == ["user"]
