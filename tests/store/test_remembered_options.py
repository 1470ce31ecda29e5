"""The options of a source persist until they are replaced or cleared, however its files are reached."""

import json
from datetime import date
from pathlib import Path

import pytest

from archaeology.errors import InputError
from archaeology.store.config import Source, remember_sources

ALL_NAMES = ["new", "old", "other", "secret"]


@pytest.fixture(autouse=True)
def notes(logs, tmp_path):
    for name in ("a/new", "a/old", "a/sub/private/deep/secret", "b/private/other"):
        path, year = logs / f"{name}.md", 2020 if name.endswith(("old", "other")) else 2026
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"---\ndate: {year}-03-01\n---\nThe note {name}.")
    (tmp_path / "link").symlink_to(logs / "a")


def get_names(archive):
    return sorted(Path(path).stem for path in archive.sessions["path"])


def test_every_option_persists_until_it_is_replaced(archive, logs):
    archive.scan(
        logs, corpus="work", exclude="x", after="2021-01-01", before="2027-01-01", chat_types=["direct"]
    )
    remembered = archive.sources
    (applied,) = archive.scan(logs).remembered
    assert list(applied.options) == ["corpus", "exclude", "after", "before", "chat_types"]
    assert (archive.sources, get_names(archive)) == (remembered, ["new", "secret"])
    report = archive.scan(logs, corpus="home", exclude="y", after="2022-01-01", chat_types=["group"])
    assert report.remembered[0].options == {"exclude": ("x",), "before": date(2027, 1, 1)}
    assert archive.sources == [
        Source("home", str(logs), ("x", "y"), date(2022, 1, 1), date(2027, 1, 1), ("group",))
    ]


@pytest.mark.parametrize("with_path", [True, False])
def test_clear_removes_only_the_named_options(archive, logs, with_path):
    paths = [logs] if with_path else []
    archive.scan(logs, corpus="work", exclude="private", after="2021-01-01")
    archive.scan(*paths, clear="exclude", exclude="b")
    assert archive.sources == [Source("work", str(logs), ("b",), date(2021, 1, 1))]
    assert get_names(archive) == ["new", "secret"]
    assert archive.scan(*paths, clear="all").remembered == []
    assert (archive.sources, get_names(archive)) == ([Source("sessions", str(logs))], ALL_NAMES)


@pytest.mark.parametrize("pattern", ["private", "a/sub/private", "{logs}/a/sub/private"])
@pytest.mark.parametrize(
    "location",
    [
        *(
            "logs/a/",
            "logs/b/../a",
            "link",
            "logs",
            ".",
            "logs/**/*.md",
            "logs/a/*",
            "logs/a/sub",
            "link/sub",
        ),
        *(
            "logs/a/sub/private",
            "link/sub/private/deep",
            "link/sub/private/*/*",
            "link/sub/private/deep/secret.md",
        ),
    ],
)
def test_exclusion_holds_for_every_path_to_the_file(archive, logs, pattern, location):
    archive.scan(logs / "a", exclude=pattern.format(logs=logs))
    report = archive.scan(f"{logs.parent}/{location}")
    archive.scan()
    assert "secret" not in get_names(archive)
    assert str(logs / "a") in str([*report.remembered, *report.skipped])
    archive.scan(logs / "a", clear="exclude")
    assert "secret" in get_names(archive)


def test_exclusion_holds_for_a_link_to_the_excluded_directory(archive, logs):
    (logs / "a/alias").symlink_to("sub/private/deep")
    archive.scan(logs / "a", exclude="private")
    assert get_names(archive) == ["new", "old"]


def test_another_spelling_updates_the_same_source(archive, logs, tmp_path):
    archive.scan(logs / "a", exclude="x")
    archive.scan(tmp_path / "link", exclude="y")
    assert archive.sources == [Source("sessions", str(logs / "a"), ("x", "y"))]


@pytest.mark.parametrize("location", ["a", "a/**/*.md"])
def test_options_of_a_subdirectory_do_not_spread_to_its_siblings(archive, logs, location):
    archive.scan(logs / location, exclude="private", after="2021-01-01")
    archive.scan(logs)
    assert get_names(archive) == ["new", "other"]
    assert archive.scan().files_read == 0


@pytest.mark.parametrize(("first", "second"), [("", "a"), ("a", ""), ("a", None)])
def test_later_exclusion_also_holds_for_an_overlapping_source(archive, logs, first, second):
    archive.scan(logs / first)
    archive.scan([] if second is None else logs / second, exclude="keys.md")
    (logs / "a/keys.md").write_text("The keys.")
    assert archive.scan().added == archive.scan(logs / first).added == 0


def test_subdirectory_inherits_the_corpus(archive, logs):
    archive.scan(logs, corpus="work")
    archive.scan(logs / "a")
    assert archive.status().corpora == {"work": 4}


def test_excluded_directory_can_be_a_corpus_of_its_own(archive, logs):
    archive.scan(logs, exclude="b")
    assert "--clear exclude" in archive.scan(logs / "b", corpus="home").skipped[0].reason
    archive.scan(logs / "b", corpus="home", clear="exclude")
    archive.scan(logs, exclude="b")
    (logs / "b/later.md").write_text("A later note.")
    archive.scan()
    assert archive.status().corpora == {"sessions": 3, "home": 2}


def test_stored_sources_that_split_a_directory_keep_their_own_options(archive, logs):
    sources = [Source("home", str(logs), ("a",)), Source("work", str(logs), ("b",))]
    remember_sources(archive.store, sources)
    archive.scan(logs)
    assert (archive.sources, archive.status().corpora) == (sources, {"home": 1, "work": 3})


def test_dates_without_a_path_apply_to_one_scan(archive, logs):
    archive.scan(logs)
    archive.scan(before="2021-01-01")
    assert archive.sources == [Source("sessions", str(logs))]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"before": "2020-01-01"}, "remembered for"), ({"clear": "dates"}, "got 'dates'")],
)
def test_invalid_options_change_nothing(archive, logs, options, message):
    archive.scan(logs, after="2021-01-01")
    with pytest.raises(InputError, match=message):
        archive.scan(logs, **options)
    assert archive.sources == [Source("sessions", str(logs), after=date(2021, 1, 1))]


def test_commands_show_and_clear_the_remembered_options(archive, logs, cli):
    store_option = ("--store", archive.path)
    cli("index", logs, "--exclude", "priv*", "--chat-type", "direct", "--corpus", "work", *store_option)
    flags = "--exclude 'priv*' --chat-type direct"
    assert f"Remembered for {logs}: --corpus work {flags}" in cli("index", logs, *store_option).stdout
    assert f"{logs} {flags}" in cli("corpus", "list", *store_option).stdout
    report = json.loads(cli("index", logs, "--clear", "chat-type", "--json", *store_option).stdout)
    assert report["remembered"] == [
        {"location": str(logs), "options": {"corpus": "work", "exclude": ["priv*"]}}
    ]
    assert get_names(archive) == ["new", "old"]
    assert "Remembered" not in cli("index", logs, "--clear", "all", *store_option).stdout
    assert get_names(archive) == ALL_NAMES
