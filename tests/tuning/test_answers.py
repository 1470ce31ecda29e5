"""Labels with `any_of`: storing them, the answer rates, fitting the answer weights, and custom signals."""

import json

import pandas as pd
import pytest
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex, InputError
from archaeology.artifacts.scoring import load_shipped_model
from archaeology.store.journals import rewrite_queries
from archaeology.tuning import answers
from archaeology.tuning.label_files import read_label_file
from archaeology.tuning.reports import read_reports

SERVICES = "kafka redis nginx celery webpack terraform django gradle ansible sqlite docker consul".split()  # noqa: SIM905
ANSWER = "ticket OPS-77"
TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture(scope="module")
def ticket_store_path(tmp_path_factory):
    """A session for each service. `ANSWER` is in an aside that the shipped weights do not quote."""
    logs, archive = tmp_path_factory.mktemp("logs"), ArchaeologyIndex(tmp_path_factory.mktemp("store"))
    for service in SERVICES:
        causes = (
            f"The root cause is that the {service} upgrade hangs on lock number {number}, because worker "
            f"{number} never releases it. Fixed by closing handle {number} "
            f"before the {service} upgrade starts."
            for number in range(16)
        )
        aside = f"Let me take a brief glance at the calendar and at {ANSWER} for a moment now."
        steps = make_prompt(f"The {service} upgrade hangs"), make_reply("\n\n".join(causes))
        write_session(logs, service, *steps, make_prompt("Next"), make_reply(aside), make_reply("Bye."))
    archive.scan(logs)
    return archive.path


@pytest.fixture
def archive(ticket_store_path, tmp_path):
    ArchaeologyIndex.load(ticket_store_path).save(tmp_path / "tickets")
    return ArchaeologyIndex.load(tmp_path / "tickets")


def build_labels(fragment):
    return [
        {"query": f"{name} upgrade hangs", "relevant": f"{name}.jsonl", "any_of": [fragment]}
        for name in SERVICES
    ]


def get_extraction(archive):
    return archive.search("kafka upgrade hangs")[0].extraction


def names_ticket(passages):
    return passages["text"].str.contains(r"OPS-\d+")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"query": "q", "relevant": "a", "any_of": ["x = 1; y", 20]}', ("x = 1; y", "20")),
        ('{"query": "q", "relevant": "a", "any_of": "a | b"}', ("a | b",)),
        ('{"query": "q", "relevant": "a", "any_of": null}', ()),
        ("query,relevant,Any of,any_of 2\nq,a,one; two,three", ("one", "two", "three")),
        ('query,relevant,any_of\nq,a,"[""a; b"", ""c""]"', ("a; b", "c")),
        ("query,relevant,any_of\nq,a,\"['a | b', 'c']\"", ("a | b", "c")),
        ("query,relevant,any_of\nq,a,[pgbouncer]", ("[pgbouncer]",)),
        ("query,relevant,any_of\nq,a,[]", ()),
        ("query,relevant,any_of\nq,a,", ()),
    ],
)
def test_label_files_hold_fragments(tmp_path, content, expected):
    (tmp_path / "labels").write_text(content)
    assert read_label_file(tmp_path / "labels")[0].any_of == expected


@pytest.mark.parametrize("fragment", ["...", TOKEN])
def test_fragment_without_comparable_text_is_rejected(archive, fragment):
    with pytest.raises(InputError, match="no letter or digit") as error:
        archive.label("kafka", "kafka.jsonl", any_of=fragment)
    assert TOKEN not in str(error.value)
    assert archive.list_labels() == []


def test_fragments_are_stored_masked_and_masked_again(archive, cli):
    arguments = "-q", "kafka", "--relevant", "kafka.jsonl", "--any-of", f"use {TOKEN}", "--any-of", "lock"
    cli("label", *arguments, "--store", archive.path)
    assert archive.list_labels()[0]["any_of"] == ["use [masked]", "lock"]
    rewrite_queries(archive.store, str.upper)
    assert "answer: LOCK" in cli("label", "--store", archive.path).stdout


def test_forget_erases_the_fragments_that_only_the_session_had(archive):
    archive.label(
        "hangs", ["kafka.jsonl", "redis.jsonl"], any_of=["kafka upgrade starts", "Kafka, upgrade", ANSWER]
    )
    archive.label("lock", "nginx.jsonl", any_of=["the kafka upgrade", "nginx upgrade"])
    archive.label("handle", "kafka.jsonl", any_of="closing handle")
    archive.forget(sessions="kafka.jsonl")
    assert [label["any_of"] for label in archive.list_labels()] == [[ANSWER], ["nginx upgrade"]]


def test_evaluate_reports_both_answer_rates(archive):
    rows = [
        ("kafka upgrade hangs", "kafka", "ROOT-cause is", "a"),
        ("redis upgrade hangs", "nginx", "root cause is", "a"),
        ("celery upgrade hangs", "celery", ANSWER, "b"),
        ("docker upgrade hangs", "docker", "never written", "b"),
        ("zzzqqq", "consul", "root cause", "b"),
        ("gradle", "gradle", None, "c"),
    ]
    report = archive.evaluate(pd.DataFrame(rows, columns=["query", "relevant", "any_of", "style"]))
    assert (report.queries, report.answer_rate, report.first_hit_answer_rate) == (6, 0.4, 0.2)
    result = json.loads(json.dumps(report.to_dict(), default=str))["answers"]
    assert result["answer_rate_low"] < 0.4 < result["answer_rate_high"]
    assert {style: row["answer_rate"] for style, row in result["by_style"].items()} == {"a": 1, "b": 0}
    assert [miss["cause"] for miss in result["misses"]] == ["not selected", "in no passage", "no match"]
    assert "held the answer for 40% of 5 queries" in repr(report)
    assert read_reports(archive.store)[0]["answer_rate"] == 0.4


def test_relevant_session_below_the_hits_is_extracted_unless_filtered_out(archive, monkeypatch):
    monkeypatch.setattr(answers, "MAX_HITS", 1)
    labels = [{"query": "redis upgrade hangs", "relevant": "nginx.jsonl", "any_of": "root cause"}]
    assert archive.evaluate(labels).answer_rate == 1
    assert archive.evaluate(labels, sessions="redis.jsonl").answer_rate == 0


def test_labels_without_fragments_extract_nothing(archive, monkeypatch):
    monkeypatch.delattr(answers, "extract_answer")
    labels = [label | {"any_of": []} for label in build_labels(ANSWER)]
    assert archive.evaluate(labels).answer_rate is None
    assert archive.tune(labels).answers is None


def test_report_has_a_title_a_date_the_size_and_session_titles(archive):
    report = archive.evaluate([{"query": "redis upgrade", "relevant": "nginx.jsonl"}])
    markdown = report.to_markdown()
    assert markdown.startswith(
        f"# Hit-rate report\n\nMeasured on {report.evaluated_on}, in an archive of 12 sessions"
    )
    assert "and 60 messages" in markdown
    assert "| The nginx upgrade hangs | The redis upgrade hangs |" in markdown


def test_answer_weights_are_fitted_adopted_copied_and_reset(archive, cli, tmp_path):
    shipped_weights, path = archive.answer_weights, tmp_path / "labels.json"
    path.write_text(json.dumps(build_labels(ANSWER) * 4))
    assert archive.tune(path).answers.improved
    assert ANSWER not in get_extraction(archive)
    result = json.loads(cli("tune", path, "--save", "--json", "--store", archive.path).stdout)["answers"]
    assert (result["before"]["answer_rate"], result["after"]["answer_rate"], result["saved"]) == (0, 1, True)
    assert (
        ANSWER in cli("query", archive.path, "-q", "kafka upgrade hangs", "--extract", "all", "--json").stdout
    )
    archive.save(tmp_path / "copy")
    assert ANSWER in get_extraction(ArchaeologyIndex.load(tmp_path / "copy"))
    cli("tune", "--reset", "--store", archive.path)
    assert archive.answer_weights == shipped_weights
    assert ANSWER not in get_extraction(archive)


@pytest.mark.parametrize("fragment", ["root cause", "never written"])
def test_answer_weights_without_a_gain_are_declined(archive, fragment):
    tuning = archive.tune(build_labels(fragment), save=True)
    assert (tuning.answers.improved, tuning.answers.saved) == (False, False)
    assert not (archive.path / "answer-weights.json").exists()


def test_one_session_is_too_few_to_fit_answer_weights(archive):
    first, second, *_ = build_labels(ANSWER)
    tuning = archive.tune([first, second | {"any_of": []}], save=True)
    assert tuning.answers is None
    assert "Answer weights not fitted" in repr(tuning)


def test_unknown_names_in_the_saved_file_are_ignored(archive):
    expected = get_extraction(archive)
    (archive.path / "answer-weights.json").write_text('{"answer": {"retired": 9}, "listing": {"x": 1}}')
    assert get_extraction(archive) == expected
    assert archive.status(check=True).problems == []


@pytest.mark.parametrize("weights", [{"is_edit": 1}, {"answer": 1}, {"answer": {"is_edit": float("nan")}}])
def test_invalid_answer_weights_are_rejected(archive, weights):
    with pytest.raises(InputError, match="must"):
        archive.answer_weights = weights


def test_passage_frames_have_citations_scores_and_marks(archive):
    frame = archive.answer_signals("kafka upgrade hangs", top=2, any_of=ANSWER)
    assert frame.groupby("session_id")["score"].sum().tolist() == pytest.approx([1, 1])
    assert set(load_shipped_model().weights["answer"]) <= set(frame.columns)
    row = frame[frame["holds_answer"]].iloc[0]
    assert ANSWER in row["text"]
    assert row["text"] in archive.show(row["uri"]).message.text
    assert archive.answer_signals("zzzqqq").empty
    assert answers.build_passage_table(archive.ranker, build_labels(ANSWER))["holds_answer"].sum() == 12


def test_custom_signal_with_a_given_weight_changes_only_its_own_index(archive):
    archive.add_answer_signal(names_ticket, weight=30)
    assert ANSWER in get_extraction(archive)
    assert archive.answer_signals("kafka upgrade hangs")["names_ticket"].sum() == 1
    assert ANSWER not in get_extraction(ArchaeologyIndex.load(archive.path))


def test_custom_signal_weight_is_fitted_and_saved(archive):
    archive.add_answer_signal(names_ticket)
    assert archive.tune(build_labels(ANSWER) * 4, save=True).answers.saved
    assert archive.answer_weights["answer"]["names_ticket"] > 0.5
    assert ANSWER in get_extraction(archive)


def test_invalid_custom_signals_are_rejected(archive):
    with pytest.raises(InputError, match="no built-in column"):
        archive.add_answer_signal(names_ticket, name="text")
    archive.add_answer_signal(lambda passages: passages["text"].str.len(), name="character_count")
    with pytest.raises(InputError, match="from 0 to 1"):
        get_extraction(archive)
