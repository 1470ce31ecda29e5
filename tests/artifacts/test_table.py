from typing import get_args

import pytest
from builders import make_edit, make_prompt, make_reply, write_session

from archaeology.artifacts.models import ArtifactKind
from archaeology.artifacts.table import CACHE_FILE_NAME, load_artifact_table
from archaeology.errors import InputError
from archaeology.filters import ARTIFACT_KINDS

FIX = (
    make_prompt("The build fails with ENOSPC."),
    make_reply("The root cause is the cache. The fix is to prune it."),
)
DECISION = (
    make_prompt("Which build tool?"),
    make_reply("We decided on bazel for the build because it caches."),
)


def count_sessions_read(archive):
    counts = [0]
    load_artifact_table(archive.store, lambda _completed, total: counts.append(total))
    return counts[-1]


def test_artifact_kind_type_matches_filter_choices():
    assert get_args(ArtifactKind.__value__) == ARTIFACT_KINDS


def test_empty_store_has_artifact_columns(archive):
    assert archive.artifacts.empty and {"kind", "confirmed", "uri"} <= set(archive.artifacts)


def test_table_update_reads_only_changed_sessions(archive, logs):
    write_session(logs, "fix", *FIX)
    write_session(logs, "decision", *DECISION)
    archive.scan(logs)
    assert (count_sessions_read(archive), count_sessions_read(archive)) == (2, 0)
    write_session(logs, "fix", *FIX, make_prompt("That fixed it."))
    archive.scan(logs)
    assert count_sessions_read(archive) == 1
    assert archive.sql_rows("select kind, confirmed from artifacts order by kind") == [
        {"kind": "decision", "confirmed": None},
        {"kind": "fix", "confirmed": True},
    ]
    (archive.store.derived_directory / CACHE_FILE_NAME).write_bytes(b"damaged")
    assert count_sessions_read(archive) == 2


def test_kind_filter_restricts_search(archive, logs):
    write_session(logs, "fix", *FIX)
    write_session(logs, "decision", *DECISION)
    archive.scan(logs)
    assert [hit.artifacts[0].kind for hit in archive.search("build", kind="Decision")] == ["decision"]
    assert not archive.search("build", kind="config")
    with pytest.raises(InputError, match="Choose from fix"):
        archive.search("build", kind="bug")


def test_partial_config_in_long_session_has_no_row_but_matches_kind_filter(archive, logs):
    filler = [step for n in range(25) for step in (make_prompt(f"Note {n}."), make_reply("Noted."))]
    change = make_edit("/srv/ci.yml", "  timeout-minutes: 5", "  timeout-minutes: 15")
    write_session(
        logs, "long", *filler, make_prompt("Give the workflow 15 minutes before its timeout."), change
    )
    archive.scan(logs)
    assert archive.artifacts.empty
    assert archive.search("workflow timeout", kind="config")[0].artifacts[0].file == "/srv/ci.yml"
