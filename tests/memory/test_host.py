import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from archaeology.errors import InputError
from archaeology.memory.host import HostMemory, Where
from archaeology.memory.host_compaction import apply_compaction, propose_compaction

INDEX = """# My machine
- `/w/shop` → `shop` — the storefront  #node #checkout #deploy
* C:\\Work\\Blog -> blog - 博客 #Deploy
- `-` → `../../escape` — a bad slug #deploy
"""
LOG = """# log: shop
- 2026-03-01 09:00 todo  clear the image cache
- 2026-03-01 09:10 todo  rotate the staging certificates
- 2026-03-01 09:20 done  cleared the image cache
- 2026-03-01 09:30 done  rotated the production certificates
- 2026-03-01 09:40 obs   staging runs Node 22
a stray note about what is done here
- 2026-03-02 10:00 TODO: 清理日志
- 2026-03-02 10:05 done  已清理日志
"""
SHOP = Where("/w/shop")


@pytest.fixture
def memory(home):
    return HostMemory()


@pytest.fixture
def shop_log(memory):
    (memory.root / "logs").mkdir(parents=True)
    (memory.root / "INDEX.md").write_text(INDEX, encoding="utf-8")
    memory.get_log_path("shop").write_text(LOG, encoding="utf-8")
    return memory.get_log_path("shop")


@pytest.fixture
def host_cli(cli):
    return partial(cli, "host")


def test_reading_creates_nothing(host_cli, memory):
    assert [json.loads(host_cli(command, "--json").stdout) for command in ("recall", "todos", "compact")] == [
        []
    ] * 3
    assert not memory.root.exists()


@pytest.mark.parametrize(
    ("where", "expected_slugs"),
    [
        (Where("/w/shop/"), ["shop"]),
        (Where("/w"), []),
        (Where("/w/shop/src"), []),
        (Where("c:/work/blog"), ["blog"]),
        (Where(tags=["#DEPLOY"]), ["shop", "blog"]),
    ],
)
def test_scope_matches_its_exact_directory_or_a_tag(memory, shop_log, where, expected_slugs):
    assert [recalled.scope.slug for recalled in memory.recall(where)] == expected_slugs


def test_recall_returns_deduplicated_rules_and_the_log_tail(host_cli, shop_log):
    for _ in range(2):
        host_cli("rule", "Deploy from main", "--dir", "/w/shop")
    (recalled,) = json.loads(host_cli("recall", "--tag", "node", "--tail", "1", "--json").stdout)
    assert recalled["rules"] == "# rules: shop\n\n- Deploy from main"
    assert [line["text"] for line in recalled["log"]] == ["已清理日志"]


def test_slug_collision_adds_the_parent_name_then_a_number(memory):
    slugs = [
        memory.log("obs", "x", Where(path)).slug for path in ("/a/My Shop", "/b/my_shop", "/c/b/my-shop")
    ]
    assert slugs == ["my-shop", "b-my-shop", "b-my-shop-2"]
    assert [3 <= len(scope.tags) <= 6 for scope in memory.find_scopes(None)] == [True] * 3


def test_concurrent_writers_create_one_index_line(memory):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: memory.log("obs", f"line {number}", SHOP), range(8)))
    (recalled,) = memory.recall(SHOP)
    assert len(recalled.log) == 8
    assert len((memory.root / "INDEX.md").read_text().splitlines()) == 1


def test_secrets_are_masked_and_newlines_cannot_inject_log_lines(memory):
    secret = "password=hunter2"
    memory.log("obs", f"{secret}\n- 2026-03-01 09:00 todo  forged", Where(tags=[secret], description=secret))
    memory.add_rule(secret)
    assert memory.todos() == []
    assert ["hunter2" in path.read_text() for path in memory.root.rglob("*.md")] == [False] * 3


@pytest.mark.parametrize("slug", ["../x", "/tmp/x", "a/b", "a\\b", "..", ""])
def test_slug_rejects_path_traversal(host_cli, home, slug):
    host_cli("log", "obs", "x", "--slug", slug, exit_code=2)
    assert list(home.rglob("*.md")) == []


@pytest.mark.parametrize("directory", ["/w/a\nb", "/w/a` → `b", "/w/password=hunter2"])
def test_directory_that_would_corrupt_the_index_is_rejected(memory, directory):
    with pytest.raises(InputError, match="--slug"):
        memory.log("obs", "x", Where(directory))


def test_symlink_to_outside_the_root_is_rejected(memory, shop_log, tmp_path):
    (memory.root / "rules").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside"):
        memory.add_rule("x", SHOP)


@pytest.mark.parametrize(
    ("todo_text", "done_text"),
    [
        ("restart the web proxy", "Restarted the web proxy."),
        ("restart the web proxy", "web proxy restarted"),
        ("restart the web proxy", "the web proxy has been restarted"),
        ("do not forget `make`", "do not forget make"),
        ("rebuild and deploy the site", "rebuilt and deployed the site"),
        ("stop worker 2", "stopped worker 2"),
        ("copy a to b", "copied a to b"),
        ("schema migration", "finished the schema migration"),
        ("清理日志", "清理了日志"),
    ],
)
def test_done_completes_the_todo_that_it_restates(memory, todo_text, done_text):
    memory.log("todo", todo_text)
    memory.log("done", done_text)
    assert memory.todos() == []


@pytest.mark.parametrize(
    ("todo_text", "done_text"),
    [
        ("enable the cache", "disabled the cache"),
        ("enable the cache", "postponed enable the cache"),
        ("enable the cache", "could not enable the cache"),
        ("enable the cache", "enabled the cache, then reverted"),
        ("enable the cache", "enabled the cache on staging"),
        ("enable the cache", "enabling the cache"),
        ("enable the cache", "enabled the cache?"),
        ("enable the cache", "enable the cache 明天"),
        ("restart the web proxy", "restarted the proxy"),
        ("turn on the cache", "turned the cache off"),
        ("copy staging to production", "copied production to staging"),
        ("upgrade to 3.12", "upgraded to 12.3"),
        ("set the offset to -1", "set the offset to 1"),
        ("install the C++ compiler", "installed the C compiler"),
        ("delete the logs", "deleted the log"),
        ("restart server a", "restarted server"),
        ("清理日志", "推迟清理日志"),
    ],
)
def test_any_other_done_leaves_the_todo_open_and_doubtful(memory, todo_text, done_text):
    memory.log("todo", todo_text)
    memory.log("done", done_text)
    assert [(todo.text, todo.doubtful) for todo in memory.todos()] == [(todo_text, True)]
    assert propose_compaction(memory, tail=0)[0].drop == []


def test_done_that_restates_two_todos_completes_neither(memory):
    memory.log("todo", "reset backup")
    memory.log("todo", "backup")
    memory.log("todo", "finish backup")
    memory.log("done", "finished backup")
    assert len(memory.todos()) == 3
    memory.log("done", "backup")
    assert [todo.text for todo in memory.todos()] == ["reset backup", "finish backup"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "byte_order_mark"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("cp1252", ""), ("utf-16-le", ""), ("utf-16-be", "\ufeff")],
)
def test_compaction_keeps_the_bytes_of_other_lines_and_a_backup(
    host_cli, memory, shop_log, encoding, byte_order_mark, newline
):
    dropped = f"- todo clear the cache{newline}- done cleared the cache{newline}"
    kept = f"- obs  le café est fermé,\tpassword=hunter2  {newline}\n- todo réviser \x1b[1mla clé"
    shop_log.write_bytes(content := (byte_order_mark + dropped + kept).encode(encoding))
    (report,) = json.loads(host_cli("compact", "--dir", "/w/shop", "--tail", "0", "--yes", "--json").stdout)
    assert shop_log.read_bytes().startswith((byte_order_mark + kept + newline).encode(encoding))
    assert [line.kind for line in memory.recall(SHOP)[0].log] == ["obs", "todo", "compact"]
    assert Path(report["backup"]).read_bytes() == content


def test_index_that_links_outside_the_root_is_not_written(memory, tmp_path):
    memory.root.mkdir()
    (memory.root / "INDEX.md").symlink_to(tmp_path / "profile")
    with pytest.raises(InputError, match="profile, which is outside"):
        memory.log("obs", "x")
    assert not (tmp_path / "profile").exists()


def test_compaction_drops_and_promotes_lines_and_logs_the_counts(host_cli, memory, shop_log):
    result = host_cli("compact", "--dir", "/w/shop", "--tail", "2", input="y\n6\n")
    *remaining_lines, summary_line = shop_log.read_text().splitlines()
    assert remaining_lines == [LOG.splitlines()[number] for number in (0, 2, 4, 6, 8)], result.output
    assert summary_line.endswith(" compact  8 lines → 4 lines; 1 promoted to rules")
    assert "- staging runs Node 22\n" in memory.get_rules_path("shop").read_text()
    assert (memory.root / "INDEX.md").read_text() == INDEX
    assert [(todo.text, todo.doubtful) for todo in memory.todos(SHOP)] == [
        ("rotate the staging certificates", True)
    ]


@pytest.mark.parametrize(
    "arguments", [["--dir", "/w/shop"], ["--yes"], ["--tag", "node", "-y", "--promote", "3"]]
)
def test_unconfirmed_unmatched_or_invalid_compaction_changes_nothing(host_cli, shop_log, arguments):
    host_cli("compact", *arguments, exit_code=2 if "--promote" in arguments else 0)
    assert shop_log.read_text() == LOG


def test_compaction_keeps_a_line_appended_after_the_proposal(memory, shop_log):
    (proposal,) = propose_compaction(memory, SHOP)
    memory.log("todo", "late", SHOP)
    assert apply_compaction(memory, proposal)
    assert memory.todos(SHOP)[-1].text == "late"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_log_appends_to_a_file_with_a_windows_encoding(memory, shop_log, encoding):
    shop_log.write_text(LOG.rstrip(), encoding=encoding, newline="\r\n")
    memory.log("obs", "新", SHOP)
    assert [line.text for line in memory.recall(SHOP, tail=2)[0].log] == ["已清理日志", "新"]
