import json

import pytest
from builders import make_command, make_edit, make_prompt, write_session

from archaeology import ArchaeologyIndex, InputError
from archaeology.tuning.table import signal_table

ERROR = "ValueError: ledger currency mismatch between invoice and payment"
SUBJECT = "round tax once per invoice subtotal"


def make_failure(message, *, is_resolved=True, is_edited=True):
    steps = make_command("pytest", f"E   {message}\n1 failed", failed=True)
    steps += make_edit("/work/shop/tax.py", "a", "b") * is_edited
    return steps + make_command("pytest", "3 passed") * is_resolved


def make_commit(subject):
    return make_command(f'git commit -m "{subject}"', f"[main 1a2b3c4] {subject}\n 1 file changed")


@pytest.fixture
def archive(tmp_path, monkeypatch):
    steps_by_name = {
        "resolved": make_failure(ERROR),
        "resolved-again": make_failure(ERROR),
        "same-unresolved": make_failure(ERROR, is_resolved=False),
        "unresolved": make_failure("KeyError: carrier tracking webhook signature absent", is_resolved=False),
        "flaky": make_failure("OSError: broker socket closed during handshake", is_edited=False),
        "trivial": make_failure("AssertionError: assert False") + make_commit("fix typo"),
        "commit": make_commit(f"fix(tax): {SUBJECT} (#12)"),
        "routine": make_commit("Merge branch feature/wishlist sharing links into main"),
        **{
            f"common-{n}": make_failure("RuntimeError: event loop already running inside worker")
            for n in range(4)
        },
        **{f"repeated-{n}": make_commit("regenerate protobuf client bindings") for n in range(2)},
    }
    for name, steps in steps_by_name.items():
        write_session(tmp_path / "logs", name, make_prompt(f"Work on {name}"), steps)
    archive = ArchaeologyIndex(tmp_path / "store")
    archive.scan(tmp_path / "logs")
    monkeypatch.setenv("ARCHAEOLOGY_STORE", str(archive.path))
    return archive


def test_only_specific_resolved_errors_and_commits_are_suggested(archive):
    assert [(item.query, sorted(item.relevant), item.style) for item in archive.suggest_labels()] == [
        (ERROR, ["claude-code:resolved", "claude-code:resolved-again"], "suggested-error"),
        (SUBJECT, ["claude-code:commit"], "suggested-commit"),
    ]
    archive.label(ERROR.lower(), "resolved.jsonl")
    assert [item.query for item in archive.suggest_labels()] == [SUBJECT]


@pytest.mark.parametrize(
    ("arguments", "user_input", "expected"),
    [
        ([], "", []),
        ([], "\n", []),
        ([], "n\n", []),
        ([], "7\n2\n", [SUBJECT]),
        (["--yes"], "", [ERROR, SUBJECT]),
    ],
)
def test_only_confirmed_suggestions_are_saved(archive, cli, arguments, user_input, expected):
    rows = json.loads(cli("label", "--suggest", "--json", *arguments, input=user_input).stdout)
    assert [row["query"] for row in rows if row["saved"]] == expected
    assert [label["query"] for label in archive.list_labels()] == expected


def test_suggested_labels_are_reported_apart(paired_archive, make_labels):
    suggested = [
        label | {"query": f"{label['query']} upgrade", "style": "suggested-commit"}
        for label in make_labels("new")
    ]
    report = paired_archive.evaluate(make_labels("old")[:3] + suggested)
    assert (report.queries, report.top1, report.by_project["queries"].sum()) == (3, 0, 3)
    assert report.by_style["top1"].to_dict() == {"(none)": 0, "suggested-commit": 1}
    assert "All these labels were suggested" in repr(paired_archive.evaluate(suggested))


def test_suggested_labels_cannot_dominate_or_validate_a_fit(paired_archive, make_labels):
    paired_archive.add_signal(lambda candidates: candidates["path"].str.contains(r"old\.jsonl"), "is_old")
    suggested = [
        label | {"query": f"{label['query']} {word}", "style": "suggested-error"}
        for label in make_labels("new")
        for word in ("upgrade", "hangs", "restart")
    ]
    labels = make_labels("old") + suggested
    weights = signal_table(paired_archive.ranker, labels).groupby("query_id")["query_weight"].first()
    assert weights.sum() == pytest.approx(12 + 3)
    tuning = paired_archive.tune(labels)
    assert (tuning.after["queries"], tuning.before["top1"], tuning.after["top1"]) == (12, 0, 1)
    with pytest.raises(InputError, match="2 queries of your own"):
        paired_archive.tune(suggested, save=True)
