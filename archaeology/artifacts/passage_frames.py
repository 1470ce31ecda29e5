"""The passages of a scored window as a DataFrame, and the custom signals that are computed from it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from archaeology.artifacts.answering import ScoredWindow
from archaeology.artifacts.fitting import mark_fragments
from archaeology.artifacts.passages import Origin
from archaeology.artifacts.scoring import PASSAGE_COLUMNS, SignalMatrix
from archaeology.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def _build_signal_frame(scored: ScoredWindow, query: str) -> pd.DataFrame:
    import pandas as pd

    window, passages = scored.window, scored.candidates.passages
    if not passages:
        return pd.DataFrame(columns=list(PASSAGE_COLUMNS))
    columns = {
        "query": query,
        "session_id": window.session_id,
        "uri": [window.get_uri(passage.index) for passage in passages],
        "origin": [Origin(origin).name.lower() for origin in scored.candidates.origins.tolist()],
        "text": [passage.text for passage in passages],
    }
    return pd.DataFrame(columns | dict(zip(scored.signals.names, scored.signals.values, strict=True)))


def build_passage_frame(scored: ScoredWindow, query: str, any_of: Sequence[str] = ()) -> pd.DataFrame:
    """Return a row for each passage, in session order, with `holds_answer` if there is `any_of`."""
    frame = _build_signal_frame(scored, query)
    frame.insert(len(PASSAGE_COLUMNS), "score", scored.probabilities if len(frame) else np.empty(0))
    if any_of:
        frame.insert(len(PASSAGE_COLUMNS) + 1, "holds_answer", mark_fragments(list(frame["text"]), any_of))
    return frame


def compute_custom_signals(scored: ScoredWindow, query: str) -> SignalMatrix:
    """Return the custom signals of `scored.model` for the passages of `scored`, which must have some."""
    frame, columns = _build_signal_frame(scored, query), {}
    for name, signal in scored.model.custom_signals.items():
        if name in frame:
            raise InputError(f"{name!r} is a built-in answer signal. Give your signal another name.")
        values = np.nan_to_num(np.asarray(signal.compute(frame.copy(deep=False)), float))
        if values.shape != (len(frame),) or values.min() < 0 or values.max() > 1:
            raise InputError(f"Signal {name!r} must return one number from 0 to 1 for each row of its frame.")
        columns[name] = values
    return SignalMatrix.from_columns(columns)
