"""Set similarity, and finding similar sets without comparing all pairs."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence, Set
from itertools import chain
from math import ceil


def compute_jaccard_similarity(first: Set[str], second: Set[str]) -> float:
    """Return |first ∩ second| / |first ∪ second|, or 0 if the sets are disjoint or empty."""
    shared_count = len(first & second)
    return shared_count / (len(first) + len(second) - shared_count) if shared_count else 0.0


class PrefixFilter[Item: Hashable]:
    """An inverted index that proposes the items whose Jaccard similarity to a set may reach `threshold`.

    Two such sets share a token among the rarest 1 - `threshold` of each, and one more for each token
    added to both prefixes (Chaudhuri, Ganti and Kaushik, ICDE 2006). `token_sets` gives the token
    frequencies. Each key keeps its latest `max_items_per_key` items, which makes the total time linear.
    """

    def __init__(
        self,
        token_sets: Iterable[Set[str]],
        threshold: float,
        max_items_per_key: int,
        min_shared_keys: int = 1,
    ) -> None:
        self._frequencies = Counter(chain.from_iterable(token_sets))
        self._threshold, self._min_shared_keys = threshold, min_shared_keys
        self._items: dict[Hashable, deque[Item]] = defaultdict(lambda: deque(maxlen=max_items_per_key))

    def select_prefix(self, tokens: Set[str]) -> list[str]:
        """Return the rarest of `tokens`. They are the set's keys, optionally combined with a partition."""
        ordered = sorted(tokens, key=lambda token: (self._frequencies[token], token))
        min_overlap = ceil(round(self._threshold * len(ordered), 9))
        return ordered[: len(ordered) - min_overlap + self._min_shared_keys]

    def find_candidates(self, keys: Sequence[Hashable]) -> list[Item]:
        """Return the items that have `min_shared_keys` of `keys`, or all of `keys` if there are fewer."""
        counts = Counter(chain.from_iterable(self._items[key] for key in keys))
        return [item for item, count in counts.items() if count >= min(self._min_shared_keys, len(keys))]

    def add_item(self, item: Item, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self._items[key].append(item)
