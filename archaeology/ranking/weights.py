"""Signal weights: the shipped defaults, the presets, and the weights saved in a store."""

import math
from collections.abc import Mapping
from numbers import Real

from archaeology.errors import InputError
from archaeology.ranking.signals import Signal
from archaeology.store.store import WEIGHTS_FILE, Store

type Weights = dict[str, float]


# Fitted by benchmarks/ranking.py.
SHIPPED_WEIGHTS: Weights = {
    "passage": 0.055,
    "stretch": 0.201,
    "prompt": 0.049,
    "closing": 0.041,
    "opening": 0.111,
    "session": 0.08,
    "tool": 0.027,
    "phrase": 0.1,
    "focus": 0.059,
    "date": 0.15,
    "resolution": 0.085,
    "code": 0.04,
    "recency": 0.002,
}
# Lower bounds for a fit, as few labels have a date or a tie. Each exceeds the sum of those after it.
MIN_WEIGHTS: Weights = {"date": 0.15, "resolution": 0.085, "code": 0.04, "recency": 0.002}

# One signal for each family, in the order of _FAMILIES.
CLASSIC_WEIGHTS: Weights = {"density": 0.25, "recency": 0.15, "code": 0.25, "resolution": 0.35}
_FAMILIES = ("match", "recency", "code", "resolution")
# The presets other than "classic", as a weight for each of _FAMILIES.
PROFILES = {
    "fast-moving": (0.15, 0.25, 0.25, 0.35),
    "stable": (0.25, 0.05, 0.25, 0.45),
    "code-heavy": (0.15, 0.15, 0.35, 0.35),
    "prose": (0.40, 0.15, 0.25, 0.20),
    "no-markers": (0.25, 0.15, 0.25, 0.0),
}


def normalize_weights(weights: Mapping[str, float], signals: Mapping[str, Signal]) -> Weights:
    """Validate `weights` and scale them to sum to 1. Any of `signals` that they omit gets 0."""
    if unknown_names := sorted(set(weights.keys()) - signals.keys()):
        names = ", ".join(map(repr, unknown_names))
        raise InputError(f"No signal is named {names}. Use: {', '.join(signals)}.")
    for name, weight in weights.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f"The weight of {name!r} must be a finite number of at least 0, got {weight!r}.")
    total = sum(weight for _, weight in weights.items())  # Also works for a pandas Series.
    if not total:
        raise InputError("All weights are zero. Give at least one signal a positive weight.")
    return {name: float(weights.get(name, 0) / total) for name in signals}


def apply_profile(weights: Weights, profile: str, signals: Mapping[str, Signal]) -> Weights:
    """Scale each family of `weights` by the ratio of `profile` to CLASSIC_WEIGHTS, and normalize."""
    if profile not in PROFILES:
        raise InputError(f"No preset is named {profile!r}. Use: classic, {', '.join(PROFILES)}.")
    families = zip(_FAMILIES, PROFILES[profile], CLASSIC_WEIGHTS.values(), strict=True)
    ratios = {family: weight / classic_weight for family, weight, classic_weight in families}
    scaled_weights = {name: weight * ratios[signals[name].family] for name, weight in weights.items()}
    return normalize_weights(scaled_weights, signals)


def load_weights(store: Store) -> Weights | None:
    """Return the weights saved in `store`, or None if it uses the shipped ones."""
    return store.read_json(WEIGHTS_FILE, dict[str, float], {}) or None


def save_weights(store: Store, weights: Weights | None) -> None:
    """Save `weights` in `store` for every interface to use. None restores the shipped weights."""
    with store.acquire_lock():
        if weights is None:
            (store.path / WEIGHTS_FILE).unlink(missing_ok=True)
        else:
            store.write_json(WEIGHTS_FILE, weights)
