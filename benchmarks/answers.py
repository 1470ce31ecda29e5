"""Fit and measure the answer scorers.

    python benchmarks/answers.py DATA CODING_STORE LONG_STORE [--fit | --held-out]

By default, this cross-validates by project on the development projects. `--held-out` fits on those and
scores the third that was set aside. `--fit` fits on all labels and writes the shipped weights.
"""

import argparse
import csv
import json
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from corpora import LABELS_DIRECTORY, read_labels
from sklearn.linear_model import LogisticRegression

from archaeology import ArchaeologyIndex
from archaeology.artifacts.answer import ANSWER_PARTS, CONTEXT_PARTS
from archaeology.artifacts.answering import ScoredWindow
from archaeology.artifacts.assembly import CODE_PARTS, KINDS, Episode
from archaeology.artifacts.extractor import score_window
from archaeology.artifacts.fitting import (
    contains_fragment,
    fit_answer_weights,
    fit_choice_weights,
    mark_fragments,
)
from archaeology.artifacts.listing import (
    WORTH,
    find_artifacts,
    is_listed,
    iter_candidate_batches,
    iter_described_answers,
)
from archaeology.artifacts.passages import Window
from archaeology.artifacts.scoring import LISTING, SHIPPED_WEIGHTS_PATH, AnswerModel
from archaeology.store.citations import parse_citation

# Every third project in the order of the SHA-256 of its name.
HELD_OUT_PROJECTS = """PackmindHub__context-evaluator chikachow__cyspbot daviddwlee84__mlflow-widgets
    daviddwlee84__translate daviswhitehead__chef-chopsky eitatech__gatomia-vscode entireio__auth-go
    entireio__git-sync nivalis-studio__biome-config obra__episodic-memory twardoch__lmstrix
    twardoch__twat-cache twardoch__vidkompy ujuc__agent-stuff""".split()  # noqa: SIM905
FOLD_COUNT, MAX_HITS, LONG_SESSION_MESSAGES = 5, 20, 300
PART_STRENGTH, KIND_STRENGTH, LISTING_STRENGTH = 1.4, 7.0, 3.0
WORTH_STRENGTH = 12.0
MIN_WEIGHT = 0.015


@dataclass(eq=False)
class Example:
    """A label, with the window that a search for its query reads in the labelled session."""

    label: dict
    session: tuple  # The index and the session id.
    scored: ScoredWindow
    is_first_hit: bool

    def __post_init__(self):
        self.marks = mark_passages(self.scored.candidates, self.label["any_of"])


def mark_passages(candidates, fragments):
    return mark_fragments([passage.text for passage in candidates.passages], fragments)


def iter_corpus_labels(data_directory):
    for label in read_labels(data_directory / "long-queries.jsonl"):
        yield label | {"file": label["relevant"][0], "set": "long-queries"}
    for label in read_labels(data_directory / "coding-artifacts.jsonl"):
        yield label | {"set": "coding-artifacts", "style": "keywords"}
        yield label | {"set": "coding-artifacts", "style": "question", "query": label["question"]}
    for label in read_labels(LABELS_DIRECTORY / "answers.jsonl"):
        yield label | {"set": "answers"}


def iter_chat_messages(turns):
    """Yield the JSON messages of `turns`: alternating texts, or prompts, replies, runs and edits."""
    for number, turn in enumerate(turns):
        if isinstance(turn, str):
            yield {"role": ("user", "assistant")[number % 2], "content": turn}
        elif role := next((role for role in ("user", "assistant") if role in turn), None):
            yield {"role": role, "content": turn[role]}
        else:
            edit = {
                "file_path": turn.get("edit"),
                "old_string": turn.get("old"),
                "new_string": turn.get("new"),
            }
            name, arguments = ("Bash", {"command": turn["run"]}) if "run" in turn else ("Edit", edit)
            call = {"type": "tool_use", "id": str(number), "name": name, "input": arguments}
            result = {
                "type": "tool_result",
                "tool_use_id": str(number),
                "content": turn.get("output", "Done"),
            }
            yield {"role": "assistant", "content": [call]}
            yield {"role": "user", "content": [result | {"is_error": turn.get("failed", False)}]}


def index_chats():
    """Return an index of the model-written chats, and their labels. They are dealt to five projects."""
    index, labels = ArchaeologyIndex(), []
    with tempfile.TemporaryDirectory() as directory:
        for number, label in enumerate(read_labels(LABELS_DIRECTORY / "answer-chats.jsonl")):
            path = Path(directory, file := f"chats-{number % FOLD_COUNT}/{number}.json")
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(list(iter_chat_messages(label["turns"]))))
            labels.append(label | {"file": file, "set": "answer-chats"})
        index.scan(directory)
    return index, labels


def load_examples(data_directory, stores, *, with_held_out):
    chat_index, chat_labels = index_chats()
    indexes, examples = [*map(ArchaeologyIndex.load, stores), chat_index], []
    for label in (*iter_corpus_labels(data_directory), *chat_labels):
        label["project"] = label["file"].partition("/")[0]
        if label["project"] in HELD_OUT_PROJECTS and not with_held_out:
            continue
        index = next(
            index for index in indexes if index.store.get_snapshot().resolve_session_ids(label["file"])
        )
        snapshot = index.store.get_snapshot()
        session_ids = [
            found
            for file in label.get("relevant", [label["file"]])
            for found in snapshot.resolve_session_ids(file)
        ]
        ranked = index.search(label["query"], top=MAX_HITS)
        hits = [hit for hit in ranked if hit.session_id in session_ids] or index.search(
            label["query"], sessions=session_ids
        )
        if hits and (scored := score_window(snapshot, hits[0].match)).candidates.passages:
            label.setdefault("long", hits[0].match.metadata.messages > LONG_SESSION_MESSAGES)
            examples.append(Example(label, (index, hits[0].session_id), scored, hits[0] is ranked[0]))
        else:
            print(f"No match in the labelled session: {label['query']}")
    return examples


@cache
def read_session(session):
    snapshot = session[0].store.get_snapshot()
    metadata = snapshot.get_session(session[1])
    return metadata, snapshot.read_messages(metadata)


@cache
def get_batches(session):
    return list(iter_candidate_batches(Window(session[1], read_session(session)[1])))


@cache
def mark_batches(example):
    return [mark_passages(batch, example.label["any_of"]) for batch in get_batches(example.session)]


def name_weights(names, weights):
    return {
        name: round(float(weight), 2)
        for name, weight in zip(names, weights, strict=True)
        if abs(weight) >= MIN_WEIGHT
    }


def fit_listing_weights(examples):
    """Fit the probability that a passage holds the answer to any label of its session."""
    marks_by_session = defaultdict(list)
    for example in examples:
        marks_by_session[example.session].append(
            np.concatenate(mark_batches(example)) * (example.label["kind"] != "none")
        )
    batches = [batch for session in marks_by_session for batch in get_batches(session)]
    values = np.concatenate([batch.signals.values for batch in batches], axis=1, dtype=np.float32).T
    marks = np.concatenate([np.any(session_marks, axis=0) for session_marks in marks_by_session.values()])
    regression = LogisticRegression(alpha=LISTING_STRENGTH, fit_intercept=False, solver="newton-cholesky")
    return {LISTING: name_weights(batches[0].signals.names, regression.fit(values, marks).coef_[0])}


def iter_episodes(model, example):
    """Yield the episode around the labelled answer, as a search finds it and as the table does."""
    if example.marks.any():
        scored = example.scored.with_model(model)
        yield scored.get_episode(int((scored.probabilities * example.marks).argmax()))
    options = [
        (probabilities, batch, marks)
        for batch, marks in zip(get_batches(example.session), mark_batches(example), strict=True)
        if marks.any()
        for probabilities in [1 / (1 + np.exp(-model.compute_scores(LISTING, batch.signals)))]
    ]
    if options:
        probabilities, batch, marks = max(options, key=lambda option: (option[0] * option[2]).max())
        yield Episode(model, batch, int((probabilities * marks).argmax()), probabilities, {})


def fit_kind_weights(episodes):
    frame = pd.DataFrame(
        [dict(zip(e.kind_signals.names, e.kind_signals.values[:, 0], strict=True)) for _, e in episodes]
    ).fillna(0)
    regression = LogisticRegression(alpha=KIND_STRENGTH, fit_intercept=False, max_iter=300)
    regression.fit(frame.to_numpy(), [label["kind"] for label, _ in episodes])
    assert set(regression.classes_) == set(KINDS)
    return {
        f"kind:{kind}": name_weights(frame.columns, row)
        for kind, row in zip(regression.classes_, regression.coef_, strict=True)
    }


def fit_part_weights(episodes):
    """Fit a choice among the passages for each part. A prose part may also be absent."""
    choices = defaultdict(list)
    for label, episode in episodes:
        for name in (*ANSWER_PARTS.get(label["kind"], ()), *CONTEXT_PARTS.get(label["kind"], ())):
            fragments = label["any_of"] if name in CODE_PARTS else label.get("parts", {}).get(name, [])
            rows = episode.get_eligible_rows(name)
            values, marks = (
                episode.part_signals.values[:, rows],
                mark_passages(episode.candidates, fragments)[rows],
            )
            if marks.any() or (not fragments and "parts" in label):
                if name not in CODE_PARTS:
                    values, marks = np.pad(values, ((0, 0), (0, 1))), np.append(marks, not fragments)
                choices[name].append((values, marks))
    names = episodes[0][1].part_signals.names
    strengths = np.where(np.array(names) == "baseline", 0.01, PART_STRENGTH)
    return {
        f"part:{name}": name_weights(names, fit_choice_weights(group, strengths))
        for name, group in choices.items()
    }


@cache
def read_ratings(index):
    """Return whether each rated anchor in `index` is worth keeping, by project, session and position."""
    ratings, snapshot = defaultdict(lambda: defaultdict(dict)), index.store.get_snapshot()
    for row in csv.DictReader((LABELS_DIRECTORY / "artifact-ratings.csv").read_text().splitlines()):
        if (session_id := parse_citation(row["uri"])[0]) in snapshot.row_by_session_id:
            project = Path(snapshot.get_session(session_id).path).parent.name
            ratings[project][index, session_id][row["uri"], int(row["start"])] = row["worth_keeping"] == "1"
    return ratings


def fit_worth_weights(model, examples):
    """Fit the probability that a row is worth keeping. In a chat, that is the row with its label's answer."""

    def iter_answers(session):
        for batch in get_batches(session):
            yield from ((batch.window, *described) for described in iter_described_answers(model, batch))

    rows, projects = [], {example.label["project"] for example in examples}
    for index in dict.fromkeys(example.session[0] for example in examples):
        for session, ratings in (
            item for project in sorted(projects) for item in read_ratings(index)[project].items()
        ):
            for window, answer, signals in iter_answers(session):
                if (key := (window.get_uri(answer.anchor.index), answer.anchor.start)) in ratings:
                    rows.append((signals, ratings[key]))
    for example in (example for example in examples if example.label["set"] == "answer-chats"):
        for window, answer, signals in iter_answers(example.session):
            fragments = [*example.label["any_of"], *example.label.get("superseded", [])]
            has_answer = contains_fragment(answer.build_artifact(window).text, fragments)
            rows.append((signals, has_answer and example.label["kind"] != "none"))
    regression = LogisticRegression(alpha=WORTH_STRENGTH, fit_intercept=False, max_iter=300)
    regression.fit([signals.values[:, 0] for signals, _ in rows], [is_worth for _, is_worth in rows])
    return {WORTH: name_weights(rows[0][0].names, regression.coef_[0])}


def fit_model(examples):
    answer_weights = fit_answer_weights([(example.scored, example.marks) for example in examples])
    weights = {scorer: name_weights(row, row.values()) for scorer, row in answer_weights.items()}
    weights |= fit_listing_weights(examples)
    model = AnswerModel(weights)
    episodes = [(example.label, episode) for example in examples for episode in iter_episodes(model, example)]
    # A search names the kind of its best passage, which is often not the labelled one.
    searches = [(example.label, example.scored.with_model(model)) for example in examples]
    found = [(label, scored.get_episode(int(scored.probabilities.argmax()))) for label, scored in searches]
    listed = [
        (label, episode) for label, episode in episodes if "has_query" not in episode.kind_signals.names
    ]
    weights |= fit_kind_weights(found + listed) | fit_part_weights(episodes)
    return AnswerModel(weights | fit_worth_weights(AnswerModel(weights), examples))


def list_artifacts(model, metadata, messages):
    artifacts = find_artifacts(metadata, messages, model=model)
    return [artifact for artifact in artifacts if is_listed(artifact, metadata.messages)]


def score_examples(model, examples):
    """Return a row for each of `examples`, with what its extraction and the `artifacts` table hold."""
    listed = {
        session: list_artifacts(model, *read_session(session)) for session in {e.session for e in examples}
    }
    rows = []
    for example in examples:
        label, scored = example.label, example.scored.with_model(model)
        artifact = next(iter(scored.artifacts), None)
        holds_answer = contains_fragment(scored.markdown, label["any_of"])
        rows.append(
            {name: label.get(name) for name in ("set", "style", "long", "kind", "confirmed", "query")}
            | {
                "holds": holds_answer,
                "first_hit_holds": holds_answer and example.is_first_hit,
                "right_kind": (artifact.kind if artifact else "none") == label["kind"],
                "called_confirmed": bool(artifact and artifact.kind == "fix" and artifact.confirmed),
                "quotes_superseded": label.get("superseded")
                and contains_fragment(scored.markdown, label["superseded"]),
                "listed": any(
                    contains_fragment(row.text, label["any_of"]) for row in listed[example.session]
                ),
                "session_rows": len(listed[example.session]),
                "scored": scored,
                "label": label,
            }
        )
    return pd.DataFrame(rows)


def split_folds(examples):
    """Return `FOLD_COUNT` lists of `examples`, of similar sizes, with each project in one of them."""
    fold_sizes, fold_by_project = [0] * FOLD_COUNT, {}
    for project, count in Counter(example.label["project"] for example in examples).most_common():
        fold_by_project[project] = fold = fold_sizes.index(min(fold_sizes))
        fold_sizes[fold] += count
    return [
        [e for e in examples if fold_by_project[e.label["project"]] == fold] for fold in range(FOLD_COUNT)
    ]


def cross_validate(examples):
    frames = [
        score_examples(fit_model([example for example in examples if example not in tests]), tests)
        for tests in split_folds(examples)
    ]
    return pd.concat(frames, ignore_index=True)


def summarize_results(results):
    def summarize_group(group):
        is_fix_or_decision = group["kind"].isin(["fix", "decision"])
        columns = {
            "holds the answer": group["holds"],
            **{
                f"  {style}": group["holds"][group["style"] == style]
                for style in ("error", "question", "keywords")
            },
            "  long sessions": group["holds"][group["long"].astype(bool)],
            "first hit holds it": group["first_hit_holds"],
            "right kind": group["right_kind"],
            "unconfirmed called confirmed": group["called_confirmed"][group["confirmed"].eq(False)],
            "confirmed called confirmed": group["called_confirmed"][group["confirmed"].eq(True)],
            "fixes and decisions listed": group["listed"][is_fix_or_decision],
            "quotes a superseded passage": group["quotes_superseded"][
                is_fix_or_decision & group["quotes_superseded"].isin([True, False])
            ],
            "rows for each session": group["session_rows"],
        }
        return {name: f"{column.mean():.2f} of {len(column)}" for name, column in columns.items()}

    groups = {
        **dict(list(results.groupby("set"))),
        "real sessions": results[results["set"] != "answer-chats"],
    }
    return pd.DataFrame({name: summarize_group(group) for name, group in groups.items()}).to_string()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory with long-queries.jsonl")
    parser.add_argument("stores", nargs=2, type=Path, help="a store of each coding corpus")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--all-projects", action="store_true", help="cross-validate on all projects")
    arguments = parser.parse_args()
    with_held_out = arguments.fit or arguments.held_out or arguments.all_projects
    examples = load_examples(arguments.data, arguments.stores, with_held_out=with_held_out)
    if arguments.held_out:
        tests = [example for example in examples if example.label["project"] in HELD_OUT_PROJECTS]
        print(summarize_results(score_examples(fit_model([e for e in examples if e not in tests]), tests)))
    if arguments.all_projects or not with_held_out:
        print(summarize_results(cross_validate(examples)))
    if arguments.fit:
        SHIPPED_WEIGHTS_PATH.write_text(
            json.dumps(fit_model(examples).weights, indent=0, sort_keys=True) + "\n"
        )


if __name__ == "__main__":
    main()
