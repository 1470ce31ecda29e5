import pytest
from hypothesis import given
from hypothesis import strategies as st

from archaeology.artifacts.comparison import (
    AnswerCluster,
    compare_answers,
    normalize_markdown,
    normalize_parts,
)
from archaeology.text.similarity import compute_jaccard_similarity
from archaeology.text.tokenize import extract_keywords

# Long enough that one changed word leaves the similarity above the threshold.
LONG_PROSE = (
    "Nightly invoice exports timed out whenever statements went out, since every worker thread held its own "
    "database connection while rendering large documents, starving ordinary checkout requests across both "
    "regions until support noticed queued customers. "
)
ENGINE = "engine = create_engine(DATABASE_URL, pool_size=20, pool_pre_ping=True)"


def format_fence(code):
    return f"\n```\n{code}\n```\n"


def get_match_reason(first, second, threshold=0.85, keep_variants=False):
    answer_match = compare_answers(
        normalize_markdown(first), normalize_markdown(second), threshold, keep_variants
    )
    return answer_match and answer_match.reason


def test_similarity_ignores_case_punctuation_and_stop_words():
    assert compute_jaccard_similarity(
        extract_keywords("The Pool, is FULL!"), extract_keywords("pool full today")
    ) == pytest.approx(2 / 3)


def test_identical_code_merges_regardless_of_prose_spacing_and_comments():
    spaced = ENGINE.replace("=", " = ") + "  # one for each thread"
    assert (
        get_match_reason("Raise it:" + format_fence(ENGINE), "This took 45 s to find." + format_fence(spaced))
        == "identical code"
    )


def test_edit_is_compared_by_its_added_lines():
    edit = normalize_parts("fix", {"edit": f"db.py\n-engine = create_engine(URL)\n+{ENGINE}"})
    assert compare_answers(edit, normalize_markdown(format_fence(ENGINE)), 0.85, False) == (
        "identical code",
        1.0,
    )


def test_edits_to_the_same_file_are_not_duplicates():
    first, second = (
        normalize_parts("fix", {"edit": "src/shop/db.py", "change": change}) for change in ("Retry.", "Wait.")
    )
    assert not compare_answers(first, second, 0.85, False)


def test_similar_text_merges_above_the_threshold_only():
    first, second = LONG_PROSE + "Sharing connections cured it.", LONG_PROSE + "Pooling connections cured it."
    assert get_match_reason(first, second) == "similar text"
    assert get_match_reason(first, second, threshold=0.99) is None
    assert get_match_reason(first, first.upper(), threshold=1) == "similar text"


def test_text_without_spaces_is_compared_by_character():
    text = "接続プールが枯渇していたため、ワーカーごとの接続を共有するように変更して解決しました"
    assert get_match_reason(text, text + "ね") == "similar text"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            format_fence("FROM python:3.11-slim\nRUN apt-get install gcc"),
            format_fence("FROM python:3.13-slim\nRUN apt-get install gcc"),
        ),
        (format_fence("pip install urllib3==1.26.18"), format_fence("pip install urllib3==2.0.7")),
        (format_fence("pip install numpy==1.26"), format_fence("pip install numpy==2.1")),
        (format_fence("chmod 600 /home/ana/.ssh/id_rsa"), format_fence("chmod 600 /root/keys/deploy")),
        (LONG_PROSE + "It needs Node 18.", LONG_PROSE + "It needs Node 20."),
        (LONG_PROSE + "Backfill from 2026-01-05.", LONG_PROSE + "Backfill from 2026-03-09."),
        (LONG_PROSE + "See src/db/pool.py.", LONG_PROSE + "See lib/engine.py."),
    ],
)
def test_variants_merge_unless_they_are_kept(first, second):
    assert get_match_reason(first, second) == "variant"
    assert get_match_reason(first, second, keep_variants=True) is None


@pytest.mark.parametrize("threshold", [0, 0.85])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Set pool_size=20.", "Set pool_size=50."),
        (format_fence(ENGINE), format_fence(ENGINE.replace("20", "50"))),
        (format_fence("timeout: 0.5"), format_fence("timeout: 2.5")),
        (format_fence("bind 10.0.0.1:5432"), format_fence("bind 10.0.0.2:5432")),
        (
            format_fence("redis-cli -u redis://localhost:6379"),
            format_fence("redis-cli -u redis://localhost:6380"),
        ),
        (format_fence("git reset --hard origin/main"), format_fence("git reset --soft origin/main")),
        (format_fence("git rebase origin/main"), format_fence("git rebase origin/release")),
        (
            format_fence("python tools/deploy.py --env prod"),
            format_fence("python tools/rollback.py --env prod"),
        ),
        (format_fence("npm ci"), format_fence("npm install")),
        (format_fence("if used < limit: wait()"), format_fence("if used <= limit: wait()")),
        ("Run `git push`.", "Run `git push --force`."),
        ("Run npm ci first.", "Run npm prune first."),
        ("Wait 30 seconds.", "Wait 30 minutes."),
        ("Go from 20 to 50.", "Go from 50 to 20."),
        ("Set the log level to debug.", "Set the log level to warning."),
        ("Enable pooling.", "Disable pooling."),
        ("We chose Postgres over Redis.", "We chose Redis over Postgres."),
        ("Do retry.", "Do not retry."),
    ],
)
def test_different_values_or_commands_never_merge(first, second, threshold):
    assert get_match_reason(LONG_PROSE + first, LONG_PROSE + second, threshold) is None


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        (
            "Rotate the expired certificate.",
            "Raise the memory limit.",
            "npm install\nnpm run build && npm test",
        ),
        ("Rotate the expired certificate.", "Raise the memory limit.", "import os\nimport sys\nimport json"),
        ("Rotate the expired certificate.", "Raise the memory limit.", "kubectl rollout restart deploy/api"),
        ("Call `close_idle()`.", "Wrap it in `retry()`.", "logging.basicConfig(level=logging.INFO)"),
        (
            format_fence("cache.clear(all_keys)"),
            format_fence("queue.drain(all_jobs)"),
            "logging.basicConfig(level=INFO)",
        ),
    ],
)
def test_shared_boilerplate_does_not_merge_different_answers(first, second, shared):
    assert get_match_reason(first + format_fence(shared), second + format_fence(shared)) is None


def test_cluster_rejects_answer_that_conflicts_with_a_member():
    cluster = AnswerCluster(normalize_markdown(LONG_PROSE))
    assert cluster.add_if_duplicate(normalize_markdown(LONG_PROSE + "Allow 20."))
    assert not cluster.add_if_duplicate(normalize_markdown(LONG_PROSE + "Allow 50."))


_FRAGMENTS = ["pool", "not", "20", "50", "v1.2", "/a/b.py", "`x`", "size=3", "\n```\n", "git push", "\n", "é"]
_TEXTS = st.lists(st.sampled_from(_FRAGMENTS), max_size=12).map(" ".join)


@given(_TEXTS, _TEXTS)
def test_comparison_is_symmetric(first, second):
    assert get_match_reason(first, second, 0.5) == get_match_reason(second, first, 0.5)
