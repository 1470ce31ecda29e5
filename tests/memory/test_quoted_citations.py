from pathlib import Path

import pytest

TRANSCRIPT = (
    "User: Why do consumers rebalance?\n\nAssistant: The poll interval is shorter than a batch takes.\n"
)


@pytest.fixture
def citation(archive, logs, tmp_path, monkeypatch):
    (logs / "2026-03-01-rebalance.md").write_text(TRANSCRIPT)
    archive.scan(logs)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ARCHAEOLOGY_STORE", str(archive.store.path))
    return archive.search("poll interval shorter batch")[0].uri


@pytest.mark.parametrize(
    ("command", "output_path"),
    [
        (["keep", "--topic", "kafka"], "knowledge/kafka.md"),
        (["research", "add"], ".ai-memory/research.jsonl"),
        (["host", "rule", "--root", "memory", "--slug", "shop", "--from"], "memory/rules/shop.md"),
    ],
)
def test_citation_is_written_with_its_text_and_date(cli, citation, command, output_path):
    cli(*command, citation + "0", exit_code=2)
    assert not Path(output_path).exists()
    cli(*command, citation)
    text = Path(output_path).read_text()
    assert all(part in text for part in ("shorter than a batch takes", "2026-03-01", citation))
