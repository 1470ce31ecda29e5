"""Measure whether the main sections of drafts hold the labelled answer, and whether reversals are told.

    python benchmarks/writeups.py DATA CODING_STORE LONG_STORE [--held-out]

By default, this cross-validates by project on the development projects of `answers.py`. `--held-out` fits
on those and scores the projects that were set aside.
"""

import argparse
import re
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from answers import HELD_OUT_PROJECTS, contains_fragment, fit_model, load_examples, split_folds
from corpora import read_labels

from archaeology import ArchaeologyIndex
from archaeology.writeups.evidence import MAIN_SECTIONS_LENGTH

# By the kind of a label: the kind of draft, and its main sections.
DRAFTS = {
    "fix": ("postmortem", re.compile(r"(?sm)^## Root cause\n(.*?)^## Verification$")),
    "decision": ("adr", re.compile(r"(?sm)^## Decision Outcome\n(.*?)^### Consequences$")),
}


def score_label(index, label):
    """Return the row for `label`, or None if its first hit is wrong."""
    hits, snapshot = index.search(label["query"], top=1), index.store.get_snapshot()
    if not hits or not any(hits[0].session_id in snapshot.resolve_session_ids(f) for f in label["relevant"]):
        return None
    kind, pattern = DRAFTS[label["kind"]]
    started_at = time.process_time()
    draft = getattr(index, kind)(label["query"])
    milliseconds = 1000 * (time.process_time() - started_at)
    sections = pattern.search(draft.markdown)[1][:MAIN_SECTIONS_LENGTH] if draft else ""
    return {
        "measure": f"{kind} holds the answer",
        "holds": contains_fragment(re.sub(r"(?m)^> ?", "", sections), label["any_of"]),
        "confident": hits.confident,
        "drafted": bool(draft),
        "cpu_ms": milliseconds,
    }


def iter_rows(model, index, labels):
    with patch("archaeology.artifacts.extractor.load_shipped_model", lambda: model):
        for label in labels:
            if "original" in label:
                for kind, _ in DRAFTS.values():
                    markdown = getattr(index, kind)(label["query"]).markdown
                    holds = contains_fragment(markdown, label["any_of"])
                    yield {"measure": f"{kind} tells the reversal", "holds": holds}
            elif label["kind"] in DRAFTS and (row := score_label(index, label)):
                yield row


def get_project(label):
    return (label.get("original") or label["relevant"][0]).partition("/")[0]


def fit_models(examples, *, held_out):
    """Return pairs of projects and a model that was fitted on none of them."""
    if held_out:
        return [(set(HELD_OUT_PROJECTS), fit_model(examples))]
    return [
        ({example.label["project"] for example in tests}, fit_model([e for e in examples if e not in tests]))
        for tests in split_folds(examples)
    ]


def summarize_models(models, data_directory, store):
    index = ArchaeologyIndex.load(store)
    index.update_work_tables()
    labels = [
        label
        for name in ("queries", "reversals")
        for label in read_labels(data_directory / f"long-{name}.jsonl")
    ]
    rows = [
        row
        for projects, model in models
        for row in iter_rows(model, index, [label for label in labels if get_project(label) in projects])
    ]
    columns = {name: (name, "sum") for name in ("holds", "confident", "drafted")}
    summary = (
        pd.DataFrame(rows)
        .groupby("measure")
        .agg(labels=("holds", "size"), **columns, share=("holds", "mean"), median_cpu_ms=("cpu_ms", "median"))
    )
    return summary.round(2).to_string()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory with long-queries.jsonl")
    parser.add_argument("stores", nargs=2, type=Path, help="a store of each coding corpus, the long one last")
    parser.add_argument("--held-out", action="store_true")
    arguments = parser.parse_args()
    examples = load_examples(arguments.data, arguments.stores, with_held_out=False)
    models = fit_models(examples, held_out=arguments.held_out)
    print(summarize_models(models, arguments.data, arguments.stores[1]))


if __name__ == "__main__":
    main()
