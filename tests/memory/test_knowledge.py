from dataclasses import replace

import pytest

from archaeology.errors import InputError
from archaeology.memory.knowledge import keep
from archaeology.store.citations import Quote

QUOTE = Quote("archaeology://codex:1/m2", "Raise max.poll.interval.ms", "Lag", "shop", "2026-03-01", "fix")


def test_entry_has_the_quotation_date_and_citation(tmp_path):
    text = keep(QUOTE, "kafka", tmp_path).path.read_text()
    assert "> Raise max.poll.interval.ms\n\n2026-03-01, fix, shop: <archaeology://codex:1/m2>" in text
    assert not keep(QUOTE, "kafka", tmp_path).changed
    assert [path.name for path in tmp_path.iterdir()] == ["kafka.md"]


def test_entry_is_replaced_even_if_it_quotes_markers(tmp_path):
    path = keep(QUOTE, "kafka", tmp_path).path
    keep(replace(QUOTE, uri=QUOTE.uri + "0"), "kafka", tmp_path)
    path.write_text(expected := path.read_text() + "My own note\n")
    keep(replace(QUOTE, text=f"```\n{expected}\npassword=hunter2"), "kafka", tmp_path)
    assert "hunter2" not in path.read_text()
    keep(QUOTE, "kafka", tmp_path)
    assert path.read_text() == expected


def test_named_entry_is_replaced_by_another_citation(tmp_path):
    keep(QUOTE, "queues/kafka", tmp_path, entry="Timeouts -->")
    keep(
        replace(QUOTE, uri="archaeology://codex:2/m1", text="New"),
        "queues/kafka",
        tmp_path,
        entry="timeouts -->",
    )
    text = (tmp_path / "queues/kafka.md").read_text()
    assert "> New" in text
    assert "Raise" not in text


@pytest.mark.parametrize("topic", ["../x", "/x", "a/../../x", "", "a\nb", "ghp_" + "a1B2" * 9])
def test_topic_must_be_a_plain_file_name(tmp_path, topic):
    with pytest.raises(InputError):
        keep(QUOTE, topic, tmp_path / "knowledge")
    assert list(tmp_path.iterdir()) == []


def test_diff_is_quoted_in_a_code_block(tmp_path):
    path = keep(replace(QUOTE, text="app.html\n-<b>\n+<i>"), "markup", tmp_path).path
    assert "> ```\n> app.html\n> -<b>\n> +<i>\n> ```" in path.read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("~~~sh\nmake test\n~~~", "\n\n> ```sh\n> make test\n> ```\n\n"),
        ("grep '```' *.md", "\n\n> ````\n> grep '```' *.md\n> ````\n\n"),
    ],
)
def test_command_is_fenced_exactly_once(tmp_path, text, expected):
    assert expected in keep(replace(QUOTE, text=text, kind="command"), "shell", tmp_path).path.read_text()


@pytest.mark.parametrize("link", ["knowledge", "knowledge/queues", "knowledge/queues/kafka.md"])
def test_symlink_to_outside_the_project_is_rejected(tmp_path, home, monkeypatch, link):
    monkeypatch.chdir(tmp_path)
    (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / link).symlink_to(home / "target")
    with pytest.raises(InputError, match=f"resolves to {home}/target"):
        keep(QUOTE, "queues/kafka")
    assert list(home.iterdir()) == []
