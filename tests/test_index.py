"""The facade's signatures and exports, and the methods that exist for the interfaces."""

import inspect
import re

import pytest
from builders import make_prompt, write_session

import archaeology
from archaeology import ArchaeologyIndex, CitationNotFoundError, InputError
from archaeology.filters import ARTIFACT_KINDS, FILTER_OPTIONS

PUBLIC_METHODS = [
    name for name, _ in inspect.getmembers(ArchaeologyIndex, callable) if not name.startswith("_")
]


def test_every_export_resolves():
    assert "ArchaeologyIndex" in archaeology.__all__
    assert all(getattr(archaeology, name) is not None for name in archaeology.__all__)
    assert set(archaeology.__all__) <= set(dir(archaeology))
    assert not hasattr(archaeology, "missing")


@pytest.mark.parametrize("name", PUBLIC_METHODS)
def test_docstring_names_every_parameter(name):
    method = getattr(ArchaeologyIndex, name)
    parameters = inspect.signature(method).parameters
    documented_names = re.findall(r"`(\w+)`|^ +(\w+):", inspect.getdoc(method), re.MULTILINE)
    assert parameters.keys() - {"self"} <= set(map("".join, documented_names))
    assert inspect.Parameter.VAR_KEYWORD not in [parameter.kind for parameter in parameters.values()]


@pytest.mark.parametrize("name", ["search", "signals", "evaluate", "postmortem", "adr", "publish"])
def test_method_accepts_every_filter(name):
    assert FILTER_OPTIONS.keys() <= inspect.signature(getattr(ArchaeologyIndex, name)).parameters.keys()


def test_forget_rejects_a_filter_that_it_cannot_apply(demo):
    session_count = demo.session_count
    with pytest.raises(TypeError, match="kind"):
        demo.forget(kind="fix")
    assert demo.session_count == session_count


def test_recent_sessions_and_filter_values_come_from_the_catalog(archive, logs):
    archive.scan(
        write_session(logs, "new", make_prompt("kafka"), day="2026-03-02", project="Shop"), corpus="work"
    )
    archive.scan(write_session(logs, "old", make_prompt("redis"), day="2026-03-01", project="blog"))
    assert [metadata.session_id for metadata in archive.list_recent_sessions(1)] == ["claude-code:new"]
    values = archive.list_filter_values()
    assert (values["project"], values["corpus"]) == (["blog", "Shop"], ["sessions", "work"])
    assert (values["source"], values["kind"]) == (["claude-code"], list(ARTIFACT_KINDS))


def test_read_transcript_returns_the_page_with_the_cited_message(archive, logs):
    archive.scan(write_session(logs, "long", *[make_prompt(f"step {number}") for number in range(5)]))
    uri = archive.messages["uri"][3]
    transcript = archive.read_transcript(uri, page_size=2)
    assert (transcript.page, transcript.page_count) == (2, 3)
    messages = [(item.message.text, item.is_cited) for item in transcript.messages]
    assert messages == [("step 2", False), ("step 3", True)]
    assert len(archive.read_transcript(uri, page=3, page_size=2).messages) == 1
    with pytest.raises(InputError, match="from 1 to 3, got 4"):
        archive.read_transcript(uri, page=4, page_size=2)
    with pytest.raises(CitationNotFoundError):
        archive.read_transcript("claude-code:missing")


def test_read_transcript_links_a_subagent_and_its_parent(demo_archive):
    [row] = demo_archive.sql_rows(
        "select session_id, parent_id from sessions where parent_id is not null order by 1 limit 1"
    )

    def list_relations(session_id):
        related_sessions = demo_archive.read_transcript(session_id).related_sessions
        return [(relation, metadata.session_id) for relation, metadata in related_sessions]

    assert list_relations(row["session_id"]) == [("parent", row["parent_id"])]
    assert ("subagent", row["session_id"]) in list_relations(row["parent_id"])


def test_opened_hit_is_a_label_candidate_until_it_is_labelled(archive, logs):
    archive.scan(write_session(logs, "only", make_prompt("kafka lag")))
    hit = archive.search("kafka", memo="default")[0]
    archive.read_transcript(hit.uri, memo=True)
    [candidate] = archive.find_label_candidates()
    assert (candidate.query, candidate.session_ids) == ("kafka", [hit.session_id])
    assert not archive.has_label("kafka")
    archive.label("kafka", hit.session_id)
    assert archive.has_label("kafka")
    assert archive.find_label_candidates() == []
