import json
import math

import pandas as pd
import pytest
from builders import make_command, make_prompt, make_reply, write_session
from conftest import DATASETS

from archaeology import InputError
from archaeology.filters import PRESETS
from archaeology.ranking.signals import SIGNALS
from archaeology.ranking.weights import MIN_WEIGHTS, PROFILES, SHIPPED_WEIGHTS

QUESTION = "Why does the kafka consumer keep rebalancing?"
FIRST_TURN = (
    make_prompt(QUESTION),
    make_reply("A batch takes longer than the poll interval, so raise that."),
)


def find_top_session(archive, logs, query="kafka consumer rebalancing"):
    """Index `logs`, and return the name of the top session for `query`."""
    archive.scan(logs)
    return archive.search(query)[0].session_id.removeprefix("claude-code:")


def test_equal_matches_rank_by_resolution_then_code_then_recency(archive, logs):
    write_session(logs, "old", *FIRST_TURN, make_prompt("I will look later."), day="2025-01-01")
    write_session(logs, "new", *FIRST_TURN, make_prompt("I will look later."), day="2026-09-01")
    assert find_top_session(archive, logs) == "new"
    write_session(logs, "code", *FIRST_TURN, make_reply("```\ninterval = 600\n```"), day="2024-06-01")
    assert find_top_session(archive, logs) == "code"
    write_session(logs, "newest-code", *FIRST_TURN, make_reply("```\ninterval = 600\n```"), day="2026-12-01")
    write_session(logs, "resolved", *FIRST_TURN, make_prompt("That fixed it, thank you."), day="2024-01-01")
    assert find_top_session(archive, logs) == "resolved"


@pytest.mark.parametrize(
    "ending",
    [
        [make_prompt("Still not working.")],
        [make_prompt("Is it fixed?")],
        [make_prompt("It isn't resolved.")],
        [make_reply("Fixed."), make_prompt("No, it is still broken.")],
        [make_prompt("Which working directory?"), make_reply("The working tree.")],
    ],
)
def test_negated_retracted_or_incidental_markers_are_not_a_resolution(archive, logs, ending):
    write_session(logs, "only", *FIRST_TURN, *ending)
    archive.scan(logs)
    assert archive.signals("kafka consumer")["resolution"].tolist() == [0]


def test_resolution_and_code_count_only_near_the_match(archive, logs):
    unrelated_turns = [
        step for n in range(20) for step in (make_prompt(f"And topic {n}?"), make_reply("Noted."))
    ]
    ending = (make_reply("```\nx = 1\n```"), make_prompt("That fixed it."))
    write_session(logs, "far", *FIRST_TURN, *unrelated_turns, *ending)
    write_session(logs, "near", *FIRST_TURN, *ending, *unrelated_turns)
    archive.scan(logs)
    signals = archive.signals("kafka consumer")[["resolution", "code"]]
    assert (signals.loc["claude-code:far"] < 0.1).all()
    assert (signals.loc["claude-code:near"] > 0.6).all()


@pytest.mark.parametrize("is_pasted", [False, True])
def test_a_self_reference_does_not_outrank_the_original(archive, logs, cli, is_pasted):
    write_session(logs, "original", make_prompt("Orders are late."), *FIRST_TURN)
    archive.scan(logs)
    output = cli("query", archive.store.path, "-q", QUESTION, "--extract", "all").stdout
    search_steps = [
        make_prompt(QUESTION),
        make_command(f"archaeology query -q '{QUESTION}'", output),
        make_reply(QUESTION),
    ]
    write_session(logs, "echo", *([make_prompt(output)] if is_pasted else search_steps), day="2026-08-01")
    assert find_top_session(archive, logs, QUESTION) == "original"


def test_a_later_repeat_of_the_question_does_not_outrank_the_original(archive, logs):
    answer = (
        "The kafka consumer is evicted when a batch outlasts the poll interval, and the group rebalances."
    )
    write_session(logs, "original", make_prompt("Orders are stuck again."), make_reply(answer))
    write_session(logs, "repeat", make_prompt(QUESTION), make_reply("I do not know."), day="2026-08-01")
    assert find_top_session(archive, logs, QUESTION) == "original"


def test_a_date_in_the_query_breaks_a_tie(archive, logs):
    write_session(logs, "may", *FIRST_TURN, day="2026-05-08")
    write_session(logs, "june", *FIRST_TURN, make_prompt("That fixed it."), day="2026-06-20")
    assert find_top_session(archive, logs) == "june"
    assert find_top_session(archive, logs, "kafka rebalancing on 8 May 2026") == "may"


def test_confidence_depends_on_coverage_in_a_single_session_archive(archive, logs):
    write_session(logs, "only", *FIRST_TURN)
    archive.scan(logs)
    assert archive.search("why did the kafka consumer rebalance").confident
    hits = archive.search("terraform state consumer")
    assert not hits.confident
    assert hits.missing == ["terraform", "state"]


def test_an_empty_archive_matches_nothing(archive):
    hits = archive.search("kafka", explain=True)
    assert (len(hits), hits.confident, len(hits.frame), len(archive.signals("kafka"))) == (0, False, 0, 0)


def test_top_1_and_top_5_accuracy_on_the_demo_corpus_do_not_regress(demo_archive):
    labels = [json.loads(line) for line in (DATASETS / "demo-labels.jsonl").read_text().splitlines()]
    relevance_by_query = [
        [hit.path.endswith(tuple(label["relevant"])) for hit in demo_archive.search(label["query"], top=5)]
        for label in labels
    ]
    # Measured: 59 and 66 of 71.
    assert sum(any(relevance[:1]) for relevance in relevance_by_query) / len(labels) >= 0.81
    assert sum(any(relevance) for relevance in relevance_by_query) / len(labels) >= 0.91


def test_the_preset_filter_lists_the_presets_of_the_weights_module():
    assert ("classic", *PROFILES) == PRESETS


@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_the_explanation_sums_to_the_score(demo_archive, preset):
    hits = demo_archive.search("kafka rebalance", explain=True, preset=preset)
    assert len(hits) == 5
    for hit in hits:
        shares = hit.explanation.values()
        assert sum(share["value"] * share["weight"] for share in shares) == pytest.approx(hit.score)
        assert sum(share["weight"] for share in shares) == pytest.approx(1)
        assert all(0 <= share["value"] <= 1 and share["evidence"] for share in shares)


def test_signals_give_the_same_values_on_a_dataframe(demo_archive):
    frame = demo_archive.signals("kafka rebalance in March 2026", measures=True)
    assert (frame[list(SIGNALS)] > 0).any().all()
    for name, signal in SIGNALS.items():
        pd.testing.assert_series_equal(signal.compute(frame), frame[name], check_names=False)


def test_classic_scores_match_the_published_formula(archive, logs):
    write_session(
        logs,
        "a",
        make_prompt("kafka kafka kafka lag"),
        make_command("ls"),
        make_prompt("that fixed it"),
        day="2026-01-01",
    )
    weak_markers = "seems to work. might be it. I think that's it"
    write_session(logs, "b", make_prompt("kafka lag `x`"), make_reply(weak_markers), day="2026-01-03")
    write_session(logs, "c", make_prompt("lag kafka, not working. is it fixed?"), day="2026-01-05")
    write_session(logs, "lacks-a-term", make_prompt("kafka: merged, deployed"), day="2026-01-09")
    archive.scan(logs)
    density = math.log(3) / math.log(5)
    expected = {
        "claude-code:a": 0.25 * 1 + 0.15 * 0 + 0.25 * 1 + 0.35 * 1 / 2,
        "claude-code:b": 0.25 * density + 0.15 * 0.25 + 0.25 * 0.5 + 0.35 * 0.8 / 2,
        "claude-code:c": 0.25 * density + 0.15 * 0.5,
    }
    hits = archive.search("kafka lag", preset="classic")
    assert {hit.session_id: hit.score for hit in hits} == pytest.approx(expected, abs=1e-5)


def test_classic_counts_are_recomputed_after_a_commit(archive, logs):
    for count in (1, 3):
        write_session(logs, "only", *[make_prompt("kafka lag")] * count)
        archive.scan(logs)
        assert archive.signals("kafka", measures=True, preset="classic")["matches"].tolist() == [count]


def test_a_profile_scales_each_family_by_its_ratio_to_classic(demo_archive):
    explanation = demo_archive.search("kafka", explain=True, preset="fast-moving")[0].explanation
    ratios = {name: share["weight"] / SHIPPED_WEIGHTS[name] for name, share in explanation.items()}
    assert ratios["recency"] / ratios["code"] == pytest.approx(0.25 / 0.15)
    assert ratios["passage"] / ratios["resolution"] == pytest.approx(0.15 / 0.25)


def test_explicit_weights_are_normalized(demo_archive):
    hits = demo_archive.search("kafka", explain=True, weights={"recency": 6, "code": 2})
    weights = {name: share["weight"] for name, share in hits[0].explanation.items() if share["weight"]}
    assert weights == {"recency": 0.75, "code": 0.25}


@pytest.mark.parametrize(
    "weights", [{"nope": 1}, {"code": -1}, {"code": 0}, {"code": math.nan}, {"code": "1"}]
)
def test_invalid_weights_are_rejected(demo_archive, weights):
    with pytest.raises(InputError):
        demo_archive.search("kafka", weights=weights)


def test_the_shipped_weights_respect_the_minimum_weights():
    assert sum(SHIPPED_WEIGHTS.values()) == pytest.approx(1, abs=0.002)
    assert all(SHIPPED_WEIGHTS[name] >= min_weight > 0 for name, min_weight in MIN_WEIGHTS.items())


def test_a_custom_signal_is_weighted_explained_and_validated(demo):
    def is_codex(sessions):
        """Codex wrote it."""
        return sessions["source"] == "codex"

    demo.add_signal(is_codex, weight=1)
    hit = demo.search("kafka rebalance", explain=True)[0]
    assert hit.source == "codex"
    assert hit.explanation["is_codex"] == {
        "value": 1,
        "weight": pytest.approx(0.5, abs=0.01),
        "evidence": "Codex wrote it.",
    }
    demo.add_signal(lambda sessions: sessions["messages"], name="unbounded")
    with pytest.raises(InputError, match="from 0 to 1"):
        demo.search("kafka")


@pytest.mark.parametrize(
    "ending",
    [
        "Still not working, the kafka consumer keeps rebalancing.",
        "Still broken after I deployed it.",
        "I hope that fixed it.",
    ],
)
@pytest.mark.parametrize(
    "success", ["That fixed it, can you commit?", "The problem is gone.", "Seems to work."]
)
def test_a_resolution_outranks_a_failure_that_repeats_the_topic(archive, logs, success, ending):
    write_session(logs, "resolved", *FIRST_TURN, make_prompt(success))
    write_session(logs, "unresolved", *FIRST_TURN, make_prompt(ending), day="2026-08-01")
    assert find_top_session(archive, logs) == "resolved"


def test_a_title_has_the_context_features_of_the_first_message(archive, logs):
    for name, day, ending in [("resolved", 1, "That fixed it."), ("unresolved", 9, "Still not working.")]:
        transcript = f"User: Orders are {name}.\n\nAssistant: Raise the interval.\n\nUser: {ending}"
        (logs / f"2026-03-0{day}-{name}.md").write_text(f"# Kafka consumer rebalancing\n\n{transcript}\n")
    archive.scan(logs)
    assert archive.search("kafka consumer rebalancing")[0].path.endswith("-resolved.md")


def test_a_non_answer_does_not_outrank_the_original(archive, logs):
    non_answer = (
        "I don't have access to old sessions, so cannot say how the kafka consumer rebalancing was fixed."
    )
    write_session(logs, "original", *FIRST_TURN)
    write_session(logs, "repeat", make_prompt(QUESTION), make_reply(non_answer), day="2026-08-01")
    assert find_top_session(archive, logs) == "original"


@pytest.mark.parametrize("query", ["kafak", "kafka on 8 May 2026", "what did we do on 8 May 2026"])
def test_a_typo_or_a_date_does_not_lower_confidence(archive, logs, query):
    write_session(logs, "only", *FIRST_TURN, day="2026-05-08")
    archive.scan(logs)
    assert archive.search(query).confident


def test_a_short_session_is_not_a_repeat_of_a_weaker_match(archive, logs):
    write_session(
        logs, "other", make_prompt("The importer is slow."), make_reply("It stalls, then is stuck. " * 9)
    )
    write_session(
        logs, "short", make_prompt("Why does the importer hang?"), make_reply("A lock."), day="2026-08-01"
    )
    assert find_top_session(archive, logs, "importer hang") == "short"
