"""Grouping duplicate passages into the members of clusters."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec import Struct

from archaeology.clusters.passages import Passage
from archaeology.clusters.terms import extract_terms, is_chore
from archaeology.text.similarity import PrefixFilter, compute_jaccard_similarity

MIN_DISTINCT_TERMS = 2
MIN_DUPLICATE_SIMILARITY = 0.8  # The Jaccard similarity of two passages' terms.
MAX_CANDIDATES_PER_TERM = 8  # Keeps the time linear.
MIN_TEMPLATE_USES = 5  # A line in this many different passages is part of a template.
MIN_NON_TEMPLATE_TERMS = 6  # With fewer, the template is the passage's topic and is kept.


class DuplicateGroup(Struct, gc=False):
    """Passages with nearly the same terms, oldest first. `topic_text` and `terms` are those of the oldest."""

    passages: list[Passage]
    topic_text: str
    terms: list[str]

    @property
    def first(self) -> Passage:
        return self.passages[0]


def _strip_templates(passages: Sequence[Passage]) -> Iterator[tuple[Passage, str, list[str]]]:
    """Yield each of `passages` with its topic text and terms, without the lines that many passages share."""
    lines_by_text = {
        text: [(line, terms) for line in text.splitlines() if (terms := tuple(extract_terms(line)))]
        for text in dict.fromkeys(passage.topic_text for passage in passages)
    }
    distinct_passages = {frozenset(terms for _, terms in lines) for lines in lines_by_text.values()}
    use_counts = Counter(chain.from_iterable(distinct_passages))
    for passage in passages:
        lines = lines_by_text[passage.topic_text]
        specific_lines = [(line, terms) for line, terms in lines if use_counts[terms] < MIN_TEMPLATE_USES]
        specific_term_count = sum(len(terms) for _, terms in specific_lines)
        if specific_term_count >= MIN_NON_TEMPLATE_TERMS:
            lines = specific_lines
        yield passage, "\n".join(line for line, _ in lines), [term for _, terms in lines for term in terms]


def _group_by_terms(passages: Sequence[Passage]) -> list[DuplicateGroup]:
    """Group the near-duplicates in `passages`. Drop chores, and those with under `MIN_DISTINCT_TERMS`."""
    stripped_passages = [
        (passage, topic_text, terms)
        for passage, topic_text, terms in _strip_templates(passages)
        if len(set(terms)) >= MIN_DISTINCT_TERMS and not is_chore(terms)
    ]
    term_sets = (set(terms) for _, _, terms in stripped_passages)
    prefix_filter = PrefixFilter[int](term_sets, MIN_DUPLICATE_SIMILARITY, MAX_CANDIDATES_PER_TERM)
    groups_by_key: dict[str, DuplicateGroup] = {}
    groups: list[DuplicateGroup] = []
    for passage, topic_text, terms in stripped_passages:
        term_set = set(terms)
        key = " ".join(sorted(term_set))
        if key not in groups_by_key:
            prefix = prefix_filter.select_prefix(term_set)
            similar_groups = (
                groups[index]
                for index in prefix_filter.find_candidates(prefix)
                if compute_jaccard_similarity(term_set, set(groups[index].terms)) >= MIN_DUPLICATE_SIMILARITY
            )
            if (group := next(similar_groups, None)) is None:
                prefix_filter.add_item(len(groups), prefix)
                groups.append(group := DuplicateGroup([], topic_text, terms))
            groups_by_key[key] = group
        groups_by_key[key].passages.append(passage)
    return groups


def _group_by_signature(errors: Sequence[Passage]) -> list[DuplicateGroup]:
    """Return a group of `errors` for each signature and independent session, so that retries count once."""
    groups: dict[tuple[str | None, str], DuplicateGroup] = {}
    for error in errors:
        if (key := (error.signature, error.root_session_id)) not in groups:
            groups[key] = DuplicateGroup([], error.topic_text, extract_terms(error.topic_text))
        groups[key].passages.append(error)
    return [group for group in groups.values() if group.terms]


def group_duplicates(passages: Sequence[Passage]) -> list[DuplicateGroup]:
    """Group the duplicates in `passages`: errors by signature, and the others by their terms."""
    passages = sorted(passages, key=lambda item: (item.timestamp, item.uri, item.kind, item.text))
    return [
        *_group_by_terms([passage for passage in passages if not passage.signature]),
        *_group_by_signature([passage for passage in passages if passage.signature]),
    ]
