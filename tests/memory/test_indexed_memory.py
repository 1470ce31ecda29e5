"""The ledgers and knowledge files, indexed as corpora."""

import json

import pytest

from archaeology.memory.host import HostMemory, Where
from archaeology.memory.research import add_finding


def write_finding(directory):
    add_finding("The quokka queue needs three retries.", directory, topic="Queue")
    return directory / ".ai-memory", directory / ".ai-memory/research.jsonl"


def write_host_rule(directory):
    rule = HostMemory(directory / "notes").add_rule("The quokka queue needs three retries.", Where(directory))
    return directory / "notes", rule.path


def write_host_log(directory):
    line = HostMemory(directory / "notes").log(
        "obs", "the quokka queue needs three retries", Where(directory)
    )
    return directory / "notes", line.path


def write_knowledge_file(directory):
    path = directory / "knowledge/queues/retries.md"
    path.parent.mkdir(parents=True)
    path.write_text("# Retries\n\nThe quokka queue needs three retries.\n")
    return directory / "knowledge/**/*.md", path


@pytest.mark.parametrize("write_file", [write_finding, write_host_rule, write_host_log, write_knowledge_file])
def test_memory_file_is_indexed_as_derived_and_replaced_when_edited(write_file, archive, cli, tmp_path):
    (tmp_path / "shop").mkdir()
    source, path = write_file(tmp_path / "shop")
    cli("index", source, "--corpus", "memory", "--store", archive.store.path)

    def search_corpus(word):
        arguments = ("-q", word, "--corpus", "memory", "--store", archive.store.path, "--json")
        return json.loads(cli("dig", *arguments).stdout)["hits"]

    assert [hit["derived"] for hit in search_corpus("quokka")] == [True]
    assert {metadata.derived for metadata in archive.store.get_snapshot().sessions} == {True}

    path.write_text(path.read_text().replace("quokka", "pangolin"))
    assert [hit["derived"] for hit in search_corpus("pangolin")] == [True]
    assert search_corpus("quokka") == []
    assert archive.sql_rows("select text from messages where text like '%quokka%'") == []
