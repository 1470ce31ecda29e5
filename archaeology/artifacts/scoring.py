"""The fitted weights, and the linear scores that they give.

`benchmarks/answers.py` fits the shipped weights. A store may override those of the two answer scorers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from archaeology.errors import InputError
from archaeology.search.index import FloatArray
from archaeology.store.store import Store

SHIPPED_WEIGHTS_PATH = Path(__file__).with_name("weights.json")
ANSWER_WEIGHTS_FILE = "answer-weights.json"  # In a store.
# The weights of `ANSWER_IF_ERROR` are added to those of `ANSWER` if the query is a pasted error.
ANSWER, ANSWER_IF_ERROR, LISTING = "answer", "answer_if_error", "listing"
ANSWER_SCORERS = (ANSWER, ANSWER_IF_ERROR)
PASSAGE_COLUMNS = ("query", "session_id", "uri", "origin", "text")  # They precede the signals in a frame.
MAX_ABSOLUTE_WEIGHT = 1000

type WeightTable = dict[str, dict[str, float]]  # By scorer and signal. A missing signal has weight 0.


@dataclass(frozen=True)
class SignalMatrix:
    """A row of `values` for each of the signals `names`, with a column for each passage."""

    names: tuple[str, ...]
    values: FloatArray

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[float] | np.ndarray]) -> SignalMatrix:
        return cls(tuple(columns), np.array(list(columns.values()), float))

    def __getitem__(self, name: str) -> FloatArray:
        row: FloatArray = self.values[self.names.index(name)]
        return row

    def join(self, other: SignalMatrix) -> SignalMatrix:
        return SignalMatrix(self.names + other.names, np.concatenate([self.values, other.values]))


class CustomSignal(NamedTuple):
    compute: Callable[[Any], Any]  # Takes a DataFrame of passages.
    weight: float


@dataclass(frozen=True, eq=False)
class AnswerModel:
    """The scorers for answers, for the `artifacts` table, and for each kind and part."""

    weights: WeightTable
    custom_signals: Mapping[str, CustomSignal] = field(default_factory=dict)
    _vectors: dict[tuple[str, tuple[str, ...]], FloatArray] = field(default_factory=dict)

    @property
    def answer_weights(self) -> WeightTable:
        """A copy of the weights of `ANSWER_SCORERS`."""
        return {scorer: dict(self.weights.get(scorer, {})) for scorer in ANSWER_SCORERS}

    def with_weights(self, overrides: WeightTable) -> AnswerModel:
        """Return a copy with `overrides` for `ANSWER_SCORERS`. A signal that they omit keeps its weight."""
        merged = {
            scorer: weights | overrides.get(scorer, {}) for scorer, weights in self.answer_weights.items()
        }
        return AnswerModel(self.weights | merged, self.custom_signals)

    def compute_scores(self, scorer: str, signals: SignalMatrix) -> FloatArray:
        """Return the weighted sum of `signals` for each passage."""
        if (key := (scorer, signals.names)) not in self._vectors:
            weights = self.weights.get(scorer, {})
            self._vectors[key] = np.array([weights.get(name, 0.0) for name in signals.names])
        scores: FloatArray = self._vectors[key] @ signals.values
        return scores


@cache
def load_shipped_model() -> AnswerModel:
    return AnswerModel(msgspec.json.decode(SHIPPED_WEIGHTS_PATH.read_bytes(), type=WeightTable))


# Each `ArchaeologyIndex` has its own `Store` object, so its signals apply to no other index.
_CUSTOM_SIGNALS: WeakKeyDictionary[Store, dict[str, CustomSignal]] = WeakKeyDictionary()


def _validate_weight(name: str, weight: object) -> float:
    if not isinstance(weight, Real) or not abs(float(weight)) <= MAX_ABSOLUTE_WEIGHT:
        limit = MAX_ABSOLUTE_WEIGHT
        raise InputError(f"The weight of {name!r} must be a number from -{limit} to {limit}, got {weight!r}.")
    return float(weight)


def add_custom_signal(store: Store, name: str, compute: Callable[[Any], Any], weight: float) -> None:
    """Add `compute` as the answer signal `name` to the models that are loaded from the object `store`."""
    reserved_names = {*PASSAGE_COLUMNS, "score", "holds_answer"}.union(
        *load_shipped_model().answer_weights.values()
    )
    if name in reserved_names or not name.isidentifier():
        raise InputError(f"name must be an identifier that no built-in column uses, got {name!r}.")
    _CUSTOM_SIGNALS.setdefault(store, {})[name] = CustomSignal(compute, _validate_weight(name, weight))


def load_answer_weights(store: Store) -> WeightTable:
    """Return the answer weights saved in `store`. They are empty if it uses the shipped ones."""
    return store.read_json(ANSWER_WEIGHTS_FILE, dict[str, dict[str, float]], {})


def save_answer_weights(store: Store, weights: Mapping[str, Mapping[str, float]] | None) -> None:
    """Save `weights`, by scorer and signal, for every interface to use. None restores the shipped weights."""
    table: WeightTable = {}
    for scorer, signal_weights in ({} if weights is None else weights).items():
        if scorer not in ANSWER_SCORERS or not hasattr(signal_weights, "items"):
            raise InputError(
                f"weights must map one of {ANSWER_SCORERS} to weights by signal name, got {scorer!r}."
            )
        table[scorer] = {str(name): _validate_weight(name, weight) for name, weight in signal_weights.items()}
    with store.acquire_lock():
        if table:
            store.write_json(ANSWER_WEIGHTS_FILE, table)
        else:
            (store.path / ANSWER_WEIGHTS_FILE).unlink(missing_ok=True)


def load_store_model(store: Store) -> AnswerModel:
    """Return the shipped model with the custom signals and the saved answer weights of `store`."""
    signals, saved_weights = dict(_CUSTOM_SIGNALS.get(store, {})), load_answer_weights(store)
    if not (signals or saved_weights):
        return load_shipped_model()
    default_weights = {ANSWER: {name: signal.weight for name, signal in signals.items()}}
    model = AnswerModel(load_shipped_model().weights, signals)
    return model.with_weights(default_weights).with_weights(saved_weights)


def compute_softmax(scores: FloatArray) -> FloatArray:
    exponentials = np.exp(scores - scores.max())
    probabilities: FloatArray = exponentials / exponentials.sum()
    return probabilities
