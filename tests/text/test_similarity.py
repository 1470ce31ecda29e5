import random
from itertools import combinations

import pytest

from archaeology.text.similarity import PrefixFilter, compute_jaccard_similarity


def generate_token_sets(seed):
    """Return 120 sets: 6 random variations of each of 20 random base sets."""
    generator = random.Random(seed)
    vocabulary = [f"token{number}" for number in range(200)]
    token_sets = []
    for _ in range(20):
        base = generator.sample(vocabulary, generator.randint(1, 30))
        for _ in range(6):
            size = max(1, len(base) - generator.randint(0, 3))
            token_sets.append(
                {*generator.sample(base, size), *generator.sample(vocabulary, generator.randint(0, 2))}
            )
    generator.shuffle(token_sets)
    return token_sets


def propose_pairs(token_sets, threshold, max_items_per_key, min_shared_keys=1):
    prefix_filter = PrefixFilter(token_sets, threshold, max_items_per_key, min_shared_keys)
    pairs = set()
    for index, tokens in enumerate(token_sets):
        keys = prefix_filter.select_prefix(tokens)
        pairs.update((candidate, index) for candidate in prefix_filter.find_candidates(keys))
        prefix_filter.add_item(index, keys)
    return pairs


@pytest.mark.parametrize(
    ("first", "second", "expected"), [("abc", "bcd", 0.5), ("ab", "ab", 1), ("a", "b", 0), ("", "", 0)]
)
def test_jaccard_similarity_is_intersection_over_union(first, second, expected):
    assert compute_jaccard_similarity(set(first), set(second)) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.8, 0.85])
@pytest.mark.parametrize("min_shared_keys", [1, 2])
def test_the_prefix_filter_proposes_every_pair_above_the_threshold(seed, threshold, min_shared_keys):
    token_sets = generate_token_sets(seed)
    all_pairs = list(combinations(range(len(token_sets)), 2))
    expected = {
        (first, second)
        for first, second in all_pairs
        if compute_jaccard_similarity(token_sets[first], token_sets[second]) > threshold
    }
    proposed = propose_pairs(token_sets, threshold, len(token_sets), min_shared_keys)
    assert expected
    assert expected - proposed == set()
    assert len(proposed) < len(all_pairs) / 2


@pytest.mark.parametrize(("first", "second", "threshold"), [("abcde", "abcd", 0.8), ("ab", "ab", 1.0)])
def test_the_prefix_filter_proposes_a_pair_exactly_at_the_threshold(first, second, threshold):
    assert propose_pairs([set(first), set(second)], threshold, max_items_per_key=2) == {(0, 1)}


def test_a_key_keeps_only_its_latest_items():
    pairs = propose_pairs([{"token"}] * 4, threshold=0.8, max_items_per_key=2)
    assert {candidate for candidate, index in pairs if index == 3} == {1, 2}
