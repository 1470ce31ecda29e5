"""Fit and cross-validate the model of `user_corrections`: `python benchmarks/corrections.py DATA SCRATCH`.

The signals were developed on `coding` and on half of the projects of `coding-long`, so only the figures for
the other half count. Do not read its messages. The last lines, fitted without that half, are the constants
of `events/user_corrections.py`.
"""

import argparse
import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
from corpora import LABELS_DIRECTORY, Corpora, read_labels
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, precision_recall_curve
from sklearn.model_selection import GroupKFold, cross_val_predict

from archaeology import ArchaeologyIndex
from archaeology.events.batch import create_batch_tables
from archaeology.events.correction_signals import SIGNALS, build_signal_query
from archaeology.events.user_corrections import SUFFICIENT_SIGNALS
from archaeology.store.sql import open_connection

# On the training labels, which are stricter than the reference ones: the development half then has 0.8.
TARGET_PRECISION = 0.55
L2_PENALTY = 2
REFERENCE_WEIGHT = 3  # The labels of `long-corrections.jsonl` define a correction.
LABEL_TEXT_LENGTH = 120
# The weights of a group shrink to their mean and not to zero, so a rare signal still gets a usable one.
SIGNAL_GROUPS = (
    """after_interruption after_refusal refusal_feedback rejected_plan rewound edited_again reverted
    repeats_request""",
    """opens_with_objection says_wrong restates_intent blames_assistant asks_to_undo prohibits
    reports_persistence reports_defect challenges exasperated reply_concedes reply_apologizes
    substitutes reasoning_concedes""",
)
GROUP_SCALE = 3  # Divides the penalty on a group's mean by its square.
SIGNAL_NAMES = list(SIGNALS)
DESIGN_MATRIX = np.column_stack(
    [np.eye(len(SIGNALS)), *(GROUP_SCALE * np.isin(SIGNAL_NAMES, group.split()) for group in SIGNAL_GROUPS)]
)


def compute_signals(sessions_directory, store_path):
    """Return each user message with its file and signals, which are null if it is not a candidate."""
    index = ArchaeologyIndex(store_path)
    index.scan(sessions_directory)
    snapshot = index.store.get_snapshot()
    with open_connection(index.store, snapshot) as connection:
        sessions = [snapshot.get_session(session_id) for session_id in snapshot.get_column("session_id")]
        create_batch_tables(connection, index.store, sessions)
        messages = connection.sql(f"""
            select uri, messages.text, unnest(paths) as path, {", ".join(SIGNAL_NAMES)}
            from batch_messages messages join batch_sessions using (session_id)
            left join ({build_signal_query()}) using (uri) where role = 'user' order by messages.seq, uri
        """).df()
    return messages.assign(file=["/".join(Path(path).parts[-2:]) for path in messages["path"]])


def normalize_opening(texts):
    return texts.str[:LABEL_TEXT_LENGTH].str.split().str.join(" ")


def select_held_out_projects(projects):
    """Return half of `projects`, which has an item for each label.

    In the order of its name's SHA-256, each project joins the half that has fewer labels.
    """
    label_counts = projects.value_counts()
    development, held_out = [], []
    for project in sorted(label_counts.index, key=lambda name: hashlib.sha256(name.encode()).digest()):
        min(development, held_out, key=lambda half: label_counts[half].sum()).append(project)
    return held_out


def load_examples(corpora):
    """Return the labels of both corpora with their messages' signals. A label may match no message."""
    messages = compute_signals(corpora.real, corpora.scratch / "corrections-coding").drop_duplicates("uri")
    coding = pd.read_csv(LABELS_DIRECTORY / "corrections.csv").merge(messages)
    sessions_directory = corpora.unpack_corpus("coding-long") / "long" / "sessions"
    messages = compute_signals(sessions_directory, corpora.scratch / "corrections-long")
    long = pd.read_csv(LABELS_DIRECTORY / "corrections-long.csv").merge(messages.drop_duplicates("uri"))
    messages = messages.assign(text=normalize_opening(messages["text"])).drop_duplicates(["file", "text"])
    labels = pd.DataFrame(read_labels(corpora.data / "long-corrections.jsonl"))
    reference = labels.assign(text=normalize_opening(labels["text"])).merge(messages, how="left")
    examples = pd.concat(
        [pd.concat([coding, long]).assign(is_reference=False), reference.assign(is_reference=True)]
    )
    return examples.reset_index(drop=True).assign(
        correction=lambda frame: frame["correction"].astype(bool),
        project=lambda frame: frame["file"].str.split("/").str[0],
        is_candidate=lambda frame: frame[SIGNAL_NAMES[0]].notna(),
        is_held_out=lambda frame: frame["project"].isin(
            select_held_out_projects(frame.loc[frame["is_reference"], "project"])
        ),
    )


def fit_model(examples):
    """Return the weights, the intercept, and the lowest threshold with `TARGET_PRECISION` out of fold."""
    examples = examples[examples["is_candidate"]]
    features, labels = examples[SIGNAL_NAMES].to_numpy(float) @ DESIGN_MATRIX, examples["correction"]
    model = LogisticRegression(alpha=L2_PENALTY, max_iter=1000)
    parameters = {"sample_weight": np.where(examples["is_reference"], REFERENCE_WEIGHT, 1)}
    folds = GroupKFold(10).split(features, groups=examples["project"])
    scores = cross_val_predict(model, features, labels, cv=folds, params=parameters, method="predict_proba")
    # The lowest, because recall is lower on messages that the phrases were not written from.
    precision, _, thresholds = precision_recall_curve(labels, scores[:, 1], **parameters)
    threshold = thresholds[(precision >= TARGET_PRECISION).argmax()]
    model.fit(features, labels, **parameters)
    return DESIGN_MATRIX @ model.coef_[0], model.intercept_[0], threshold


def score_examples(examples, weights, intercept, threshold):
    """Return `examples` with the columns `score` and `is_predicted`."""
    logits = examples[SIGNAL_NAMES].astype(float).to_numpy() @ weights + intercept
    scores = np.nan_to_num(1 / (1 + np.exp(-logits)))
    is_sufficient = examples[list(SUFFICIENT_SIGNALS)].astype(float).sum(axis=1) > 0
    return examples.assign(score=scores, is_predicted=(scores >= threshold) | is_sufficient)


def cross_validate(examples, training):
    """Return `examples` with each project scored by a model fitted on the other projects of `training`."""
    return pd.concat(
        score_examples(subset, *fit_model(training[training["project"] != project]))
        for project, subset in examples.groupby("project")
    )


def format_summary(scored):
    predicted_count, positive_count = scored["is_predicted"].sum(), scored["correction"].sum()
    correct_count = (scored["is_predicted"] & scored["correction"]).sum()
    return (
        f"precision {correct_count / predicted_count:.2f} ({correct_count} of {predicted_count}),"
        f" recall {correct_count / positive_count:.2f} ({correct_count} of {positive_count}),"
        f" average precision {average_precision_score(scored['correction'], scored['score']):.2f};"
        f" {len(scored)} labels in {scored['project'].nunique()} projects,"
        f" of which {scored['uri'].isna().sum()} match no user message"
    )


def main():
    corpora, _ = Corpora.from_arguments(argparse.ArgumentParser(description=__doc__))
    examples = load_examples(corpora)
    training, held_out = examples[~examples["is_held_out"]], examples[examples["is_held_out"]]
    weights, intercept, threshold = fit_model(training)
    for name, scored in {
        "held out": score_examples(held_out, weights, intercept, threshold),
        "reference, leave-one-project-out": cross_validate(examples[examples["is_reference"]], examples),
        "training, leave-one-project-out": cross_validate(training, training),
    }.items():
        print(f"{name}: {format_summary(scored)}")
    print(f"INTERCEPT = {intercept:.2f}\nMIN_SCORE = {threshold:.2f}")
    rounded = {name: round(float(weight), 2) for name, weight in zip(SIGNAL_NAMES, weights, strict=True)}
    print("WEIGHTS =", dict(sorted(rounded.items(), key=lambda item: -item[1])))


if __name__ == "__main__":
    main()
