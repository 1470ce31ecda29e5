"""Labels for the tuning notebooks, which must run on any store, even one without labels."""

import pandas as pd

from archaeology.demo import DEMO_LABELS, demo_index
from archaeology.index import ArchaeologyIndex
from archaeology.tuning.labels import LABELLING_HINT, LabelSource, load_labels, read_labels

MIN_QUERY_COUNT = 2  # Cross-validation needs two folds.


def labelled(archive: ArchaeologyIndex, labels: LabelSource = None) -> tuple[ArchaeologyIndex, pd.DataFrame]:
    """Return `archive`, and `labels` as a DataFrame.

    `labels` defaults to the stored labels, plus the demo's if `archive` contains the demo corpus. If those
    are too few to cross-validate, print a notice and return the demo archive and its labels instead.
    """
    parsed_labels = read_labels(archive.store, labels)
    if labels is None and not load_labels(archive.store, DEMO_LABELS).unscored_count:
        parsed_labels += read_labels(archive.store, DEMO_LABELS)
    frame = pd.DataFrame(parsed_labels, columns=["query", "relevant", "style", "any_of"])
    query_count = len({label.query for label in load_labels(archive.store, frame).written_labels})
    if labels is not None or query_count >= MIN_QUERY_COUNT:
        return archive, frame
    print(
        f"This store has too few labels that name its sessions ({query_count}); twenty is a good start.\n"
        f"{LABELLING_HINT}\nUntil then, everything below is about THE DEMO CORPUS, not your sessions."
    )
    return labelled(demo_index(), DEMO_LABELS)
