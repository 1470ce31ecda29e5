"""The commands that tune the ranking: `label`, `evaluate` and `tune`."""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archaeology import ArchaeologyIndex
from archaeology.cli.options import (
    CATALOG_FILTERS,
    add_filter_options,
    json_option,
    open_archive,
    store_option,
    yes_option,
)
from archaeology.cli.output import (
    confirm_action,
    print_hits,
    print_json,
    print_result,
    print_text,
    print_warning,
    show_progress,
)
from archaeology.errors import InputError
from archaeology.filters import SearchFilters
from archaeology.text import one_line

if TYPE_CHECKING:
    from archaeology import Evaluation, Tuning

labels_argument = click.argument(
    "labels_path", metavar="[LABELS]", required=False, type=click.Path(path_type=Path, readable=False)
)


def _prompt_for_sessions(archive: ArchaeologyIndex, query: str, top: int) -> list[str]:
    """Print the hits for `query`, and return the ids of the sessions that the user selects."""
    hits = archive.search(query, top)
    print_hits(hits)
    session_id_by_rank = {str(rank): hit.session_id for rank, hit in enumerate(hits, 1)}
    question = "\nWhich is right? Give its number, several numbers, or a session id; or nothing to skip"
    while True:
        try:
            answer = click.prompt(question, default="", show_default=False).strip()
        except click.Abort:
            raise InputError("No answer was given. In a script, pass --relevant ID.") from None
        if not re.fullmatch(r"[\d\s,]*", answer):
            return [answer]
        ranks = re.findall(r"\d+", answer)
        if session_id_by_rank.keys() >= set(ranks):
            return [session_id_by_rank[rank] for rank in ranks]
        print_warning(f"There are {len(hits)} hits.")


def _label_query(
    archive: ArchaeologyIndex,
    query: str,
    relevant: Sequence[str],
    style: str | None,
    any_of: Sequence[str],
    top: int,
) -> dict[str, Any]:
    relevant = relevant or _prompt_for_sessions(archive, query, top)
    suffix = ", in place of the earlier label" if archive.has_label(query) else ""
    session_ids = archive.label(query, relevant, style, any_of) if relevant else []
    print_text(f"Recorded {', '.join(session_ids)}{suffix}." if session_ids else "Nothing was recorded.")
    return {"query": query, "relevant": session_ids, "style": style}


def _prompt_for_suggestions(count: int) -> set[int]:
    """Return the numbers, from 1 to `count`, of the suggestions that the user selects."""
    numbers = set(range(1, count + 1))
    question = "\nWhich are right? Give their numbers, or `all`; or nothing to save none"
    while True:
        try:
            answer = click.prompt(question, default="", show_default=False, err=True).strip().lower()
        except click.Abort:
            print_warning("\nNo answer was given. Pass --yes to save all the suggestions.")
            return set()
        if answer in ("all", "y", "yes"):
            return numbers
        selected = set(map(int, re.findall(r"\d{1,9}", answer)))
        if re.fullmatch(r"[\d\s,]*|n|no|none", answer) and selected <= numbers:
            return selected
        print_warning(f"Give numbers from 1 to {count}.")


def _review_suggestions(archive: ArchaeologyIndex, top: int, assume_yes: bool) -> list[dict[str, Any]]:
    with show_progress("Reading errors and commits") as progress:
        suggestions = dict(enumerate(archive.suggest_labels(top, progress), 1))
    if not suggestions:
        print_text("Nothing to suggest: no unlabelled error or commit identifies its session.")
        return []
    for number, suggestion in suggestions.items():
        print_text(f"{number}. [{suggestion.style}] {suggestion.query}")
        for session_id in suggestion.relevant:
            print_text(f"    {one_line(archive.get_session(session_id).title or session_id, 80)}")
        print_text(f"    {suggestion.uri}")
    selected = set(suggestions) if assume_yes else _prompt_for_suggestions(len(suggestions))
    for suggestion in map(suggestions.__getitem__, sorted(selected)):
        archive.label(suggestion.query, suggestion.relevant, suggestion.style)
    print_text(f"Recorded {len(selected)} of {len(suggestions)} suggestions.")
    return [asdict(suggestion) | {"saved": number in selected} for number, suggestion in suggestions.items()]


def _confirm_relevance(archive: ArchaeologyIndex, session_id: str, assume_yes: bool) -> bool:
    title = one_line(archive.get_session(session_id).title or session_id, 80)
    return confirm_action(f"  Is {title!r} right?", assume_yes)


def _review_candidates(
    archive: ArchaeologyIndex, style: str | None, assume_yes: bool
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for candidate in archive.find_label_candidates():
        print_text(f"\nYou searched for: {one_line(candidate.query, 200)}")
        relevant = [
            session_id
            for session_id in candidate.session_ids
            if _confirm_relevance(archive, session_id, assume_yes)
        ]
        if relevant:
            print_text(f"Recorded {', '.join(archive.label(candidate.query, relevant, style))}.")
        rows.append({"query": candidate.query, "opened": candidate.session_ids, "relevant": relevant})
    if not rows:
        print_text("Nothing to offer. Hits that you open with `archaeology show` after a search appear here.")
    return rows


def _print_labels(archive: ArchaeologyIndex) -> list[dict[str, Any]]:
    labels = archive.list_labels()
    for label in labels:
        print_text(f"{one_line(label['query'], 100)}\n    {', '.join(label['relevant'])}")
        for fragment in label.get("any_of", ()):
            print_text(f"    answer: {one_line(fragment, 100)}")
    if not labels:
        print_text('This store has no labels. Add one with `archaeology label -q "TEXT"`.')
    return labels


@click.command("label")
@click.option("-q", "--query", help="The query to label.")
@click.option(
    "--relevant", multiple=True, metavar="ID", help="The right session; skips the prompt. Repeatable."
)
@click.option("--style", help="The kind of query, such as keywords, question or error.")
@click.option("--any-of", multiple=True, metavar="TEXT", help="A fragment of the answer. Repeatable.")
@click.option(
    "-n", "--top", type=click.IntRange(1), default=10, show_default=True, help="How many hits or suggestions."
)
@click.option("--candidates", is_flag=True, help="Offer the hits that you opened from logged searches.")
@click.option("--suggest", is_flag=True, help="Propose labels from resolved errors and commit subjects.")
@yes_option
@store_option
@json_option
def label_queries(
    query: str | None,
    relevant: Sequence[str],
    style: str | None,
    any_of: Sequence[str],
    top: int,
    candidates: bool,
    suggest: bool,
    assume_yes: bool,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Record the right session for a query. With no query, list the store's labels."""
    if (relevant or any_of) and query is None:
        raise InputError(f"{'--relevant' if relevant else '--any-of'} requires a query. Add -q TEXT.")
    if suggest and (candidates or style or query is not None):
        raise InputError("--suggest sets its own queries and styles. Leave out -q, --style and --candidates.")
    if candidates and query is not None:
        raise InputError("--candidates takes its queries from the search memo. Leave out -q.")
    archive = open_archive(store_path)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if query is not None:
            result: object = _label_query(archive, query, relevant, style, any_of, top)
        elif suggest:
            result = _review_suggestions(archive, top, assume_yes)
        else:
            result = _review_candidates(archive, style, assume_yes) if candidates else _print_labels(archive)
    if as_json:
        print_json(result)


def _print_report(report: Evaluation | Tuning, as_json: bool) -> None:
    if as_json:
        print_json(report.to_dict())
        for notice in report.labels.notices:
            print_warning(notice)
    else:
        print_text(repr(report))


@click.command("evaluate")
@labels_argument
@add_filter_options("preset", *CATALOG_FILTERS)
@store_option
@json_option
def evaluate_labels(
    labels_path: Path | None, filters: SearchFilters, store_path: Path | None, as_json: bool
) -> None:
    """Report hit and answer rates on LABELS, a JSONL or CSV file. Default: the store's own labels."""
    archive = open_archive(store_path)
    with show_progress("Searching") as progress:
        report = archive.evaluate(labels_path, progress=progress, **filters.to_arguments())
    _print_report(report, as_json)


@click.command("tune")
@labels_argument
@click.option("--save", is_flag=True, help="Save the weights, unless they do worse on held-out queries.")
@click.option("--reset", is_flag=True, help="Restore the shipped weights.")
@store_option
@json_option
def tune_weights(
    labels_path: Path | None, save: bool, reset: bool, store_path: Path | None, as_json: bool
) -> None:
    """Fit the session and answer weights to LABELS, a JSONL or CSV file. Default: the store's own labels."""
    if reset and (save or labels_path):
        raise InputError("--reset cannot be combined with LABELS or --save. Run it without them.")
    archive = open_archive(store_path)
    if reset:
        archive.weights = None
        result = {"reset": True, "weights": archive.weights}
        print_result(result, "This store now uses the shipped weights.", as_json)
        return
    with show_progress("Searching") as progress:
        report = archive.tune(labels_path, save, progress=progress)
    _print_report(report, as_json)
