"""Resolving sessions to repositories, and selecting them by project."""

import json
from itertools import permutations

import pytest
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex
from archaeology.errors import InputError
from archaeology.sources.naming import infer_project_name, normalize_remote_url
from archaeology.store.models import SessionMetadata
from archaeology.store.projects import resolve_projects

SHOP_URL, SHOP = "git@example.com:acme/shop.git", "example.com/acme/shop"
BLOG_URL, BLOG = "https://example.com/acme/blog", "example.com/acme/blog"


def make_row(cwd, branch=None, url=None, links=(), **fields):
    return {
        "path": "/logs/a.jsonl",
        "project": infer_project_name(cwd or ""),
        "cwd": cwd,
        "branch": branch,
        "repository_url": url,
        "pull_request_urls": [f"https://{link}/pull/7" for link in links],
        **fields,
    }


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (SHOP_URL, SHOP),
        ("https://sam:[masked]@Example.com:8443/acme/shop.git/", SHOP),
        ("ssh://git@example.com:2222/acme/shop", SHOP),
        ("example.com:acme/shop", SHOP),
        ("git@github.com-work:acme/shop.git", "github.com/acme/shop"),
        ("git@ssh.dev.azure.com:v3/acme/web/shop", "dev.azure.com/acme/web/shop"),
        ("https://acme@dev.azure.com/acme/web/_git/shop", "dev.azure.com/acme/web/shop"),
        ("file:///srv/git/shop.git", "/srv/git/shop"),
        ("c:\\git\\shop\\.git", "C:/git/shop"),
        ("../shop", None),
        ("", None),
    ],
)
def test_remote_url_is_normalized(url, expected):
    assert normalize_remote_url(url) == expected


CASES = {
    "clones": [
        (make_row("/c/shop", url=SHOP_URL), SHOP),
        (make_row("/d/second", url="https://example.com/ACME/shop"), SHOP),
        (make_row("/d/second/api"), SHOP),
        (make_row("/c/shop/.claude/worktrees/fix/api", "fix"), SHOP),
    ],
    "remote recorded in a subdirectory": [
        (make_row("/c/shop/api", url=SHOP_URL), SHOP),
        (make_row("/c/shop/web"), SHOP),
        (make_row("/c"), "/c"),
    ],
    "shared name": [(make_row("/a/api", "main"), "/a/api"), (make_row("/b/api", "main"), "/b/api")],
    "subdirectories": [
        (make_row("/w", "HEAD"), "/w"),
        (make_row("/w/till", "main"), "/w/till"),
        (make_row("/w/till/apps/web", "main"), "/w/till"),
        (make_row("/w/till/vendor/lib", "master"), "/w/till/vendor/lib"),
    ],
    "dotfiles": [
        (make_row("/home/sam", "main", BLOG_URL), BLOG),
        (make_row("/home/sam/notes", "main", BLOG_URL), "/home/sam/notes"),
        (make_row("/home/sam/code", "main"), None),
        (make_row("/home/sam/code/till", "main"), "/home/sam/code/till"),
    ],
    "unconventional home": [
        (make_row("/u/sam", "main", path="/u/sam/.claude/projects/x/a.jsonl"), None),
        (make_row("/u/sam/till", "main"), "/u/sam/till"),
    ],
    "reused path": [
        (make_row("/c/x", url=SHOP_URL, started_at=10), SHOP),
        (make_row("/c/x", started_at=20), SHOP),
        (make_row("/c/x", started_at=80), BLOG),
        (make_row("/c/x", url=BLOG_URL, started_at=90), BLOG),
    ],
    "short path on several hosts": [
        (make_row("/app", url=SHOP_URL, host="a"), SHOP),
        (make_row("/app", host="b"), "b:/app"),
        (make_row("/app", host="c"), "c:/app"),
    ],
    "home path on two hosts": [
        (make_row("/home/sam/shop", url=SHOP_URL, host="a"), SHOP),
        (make_row("/home/sam/shop", host="b"), SHOP),
    ],
    "sibling worktree": [
        (make_row("/c/shop", "main"), "/c/shop"),
        (make_row("/c/shop-pay-fix", "sam/pay-fix"), "/c/shop"),
        (make_row("/c/shop-docs", "main"), "/c/shop-docs"),
    ],
    "bare clone": [
        (make_row("/c/shop/main", "main"), "/c/shop"),
        (make_row("/c/shop/fix", "fix"), "/c/shop"),
    ],
    "detached worktree": [
        (make_row("/c/shop", url=SHOP_URL), SHOP),
        (make_row("/home/sam/.codex/worktrees/1f/shop"), SHOP),
    ],
    "detached worktree with an ambiguous name": [
        (make_row("/a/api"), "/a/api"),
        (make_row("/b/api"), "/b/api"),
        (make_row("/x/conductor/workspaces/api/oslo"), "/x/conductor/workspaces/api"),
    ],
    "distinctive branch": [
        (make_row("/a/shop", "sam/round-refunds", SHOP_URL), SHOP),
        (make_row("/b/shop", "sam/round-refunds"), SHOP),
        (make_row("/b/till", "sam/round-refunds"), "/b/till"),
    ],
    "pull requests": [
        (make_row("/a/shop", links=[BLOG, SHOP]), SHOP),
        (make_row("/a/shop"), SHOP),
        (make_row("/a/till", links=[BLOG]), "/a/till"),
        (make_row("/b/blog", url=SHOP_URL, links=[BLOG]), SHOP),
    ],
    "recorded root": [(make_row("C:\\w\\till\\web", project="till"), "C:/w/till")],
    "exported logs": [
        (make_row("/srv/code/shop", "main", path="/export/shop/a.jsonl"), "/srv/code/shop"),
        (make_row("/export/shop", path="/export/shop/.aider.chat.history.md"), "/srv/code/shop"),
    ],
    "no directory": [(make_row(None, project="notes"), None)],
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_repositories_do_not_depend_on_the_order_of_commits(case):
    for ordering in permutations(case):
        sessions = []
        for row, _ in ordering:
            sessions.append(SessionMetadata(session_id=str(len(sessions)), source="x", corpus="x", **row))
            resolve_projects(sessions)
        assert [(metadata.repository, metadata.project) for metadata in sessions] == [
            (expected, expected.rpartition("/")[2] if expected else row["project"])
            for row, expected in ordering
        ]


def write_log(logs, name, cwd):
    path = write_session(logs, name, make_prompt(f"refund {name}"), make_reply("Done."))
    records = (
        {**json.loads(line), "cwd": cwd, "gitBranch": "main"} for line in path.read_text().splitlines()
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def populated_archive(archive, logs):
    for name, cwd in {"web": "/w/till/web", "root": "/w/till", "a": "/a/api", "b": "/b/api"}.items():
        write_log(logs, name, cwd)
        archive.scan(logs)
    return archive


def test_project_is_recomputed_after_a_merge_and_a_forget(populated_archive):
    merged = ArchaeologyIndex()
    merged.merge(populated_archive.path)
    assert merged.get_session("claude-code:web").project == "till"
    merged.forget(sessions="root")
    assert merged.get_session("claude-code:web").project == "web"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Till", "root web"), ("/w/till/", "root web"), ("/w/till/web", "web"), ("web", "web"), ("b/api", "b")],
)
def test_project_filter(populated_archive, name, expected):
    hits = populated_archive.search("refund", project=name)
    assert sorted(hit.session_id.partition(":")[2] for hit in hits) == expected.split()
    assert not hits.notices


def test_search_reports_an_unknown_project(populated_archive):
    result = populated_archive.search("refund", project=["tlil", "/a/api"]).to_dict()
    assert result["notices"] == ["No project is named 'tlil'. Nearest: till."]
    assert [hit["repository"] for hit in result["hits"]] == ["/a/api"]


@pytest.mark.parametrize(
    ("name", "message"), [("tlil", "Nearest: till"), ("api", r"/[ab]/api .*\n.*/[ab]/api")]
)
def test_forget_and_publish_refuse_an_unknown_or_ambiguous_project(
    populated_archive, tmp_path, name, message
):
    with pytest.raises(InputError, match=message):
        populated_archive.forget(project=name)
    with pytest.raises(InputError, match=message):
        populated_archive.publish(tmp_path / "site", project=name)
    assert populated_archive.forget(project="/b/api") == ["claude-code:b"]
