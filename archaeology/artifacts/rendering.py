"""Rendering an extraction: quoting the likeliest passages within a budget of quotes and characters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from archaeology.artifacts.answer import Answer
from archaeology.artifacts.models import Part, PartName
from archaeology.artifacts.passages import Origin, Passage, Window
from archaeology.search.index import FloatArray
from archaeology.text import truncate_text
from archaeology.text.markdown import escape_inline, format_blockquote, format_code_block

MAX_QUOTES = 3
MAX_EXTRACTION_LENGTH = 1500
GAP_MARKER = "[…]"
MAX_RAW_CODE_LENGTH = 300  # A longer diff or result is truncated.
MAX_CONSIDERED_PASSAGES = 60
# Of the highest gain. A less likely passage is not quoted, or does not start a quote, even if it fits.
MIN_GAIN_SHARE, MIN_QUOTE_GAIN_SHARE = 0.015, 0.05
LABEL_LENGTH, PASSAGE_OVERHEAD_LENGTH, FENCE_LENGTH = 14, 6, 14
# Added to the probability of a passage that is this part. In a short session, all parts are quoted.
PART_BONUSES: dict[PartName, float] = {
    "symptom": 0.01, "failure": 0.005, "evidence": 0.012, "withdrawal": 10, "verdict": 0.05,
    "context": 0.002, "options": 0.002, "prerequisite": 0.01, "command": 0.1, "block": 0.03, "edit": 0.015,
}  # fmt: skip
DEFAULT_PART_BONUS, SHORT_SESSION_FACTOR, SHORT_SESSION_MESSAGES = 0.02, 40, 8


@dataclass(eq=False)
class _Item:
    """A passage that can be quoted, the gain from quoting it, and the parts that it belongs to."""

    passage: Passage
    gain: float
    part_names: list[PartName] = field(default_factory=list)

    @property
    def cost(self) -> int:
        text = self.passage.text
        return (
            len(text)
            + PASSAGE_OVERHEAD_LENGTH
            + 2 * text.count("\n")
            + FENCE_LENGTH * (self.passage.language is not None)
        )


def _build_items(
    window: Window, passages: Sequence[Passage], gains: FloatArray, answer: Answer | None
) -> list[_Item]:
    rows = np.argsort(-gains, kind="stable")[:MAX_CONSIDERED_PASSAGES].tolist()
    items = [_Item(passages[row], gains[row]) for row in rows if gains[row] > MIN_GAIN_SHARE * gains[rows[0]]]
    scale = 1 + SHORT_SESSION_FACTOR * np.exp(-len(window.messages) / SHORT_SESSION_MESSAGES)
    for name, part in answer.parts.items() if answer else ():
        is_whole = (
            name in ("command", "block")
            and part.language is not None
            and len(part.text) < MAX_EXTRACTION_LENGTH // 2
        )
        is_rewritten = name == "block" and window.origins[part.index] == Origin.EDIT
        members = [
            item
            for item in items
            if item.passage.index == part.index
            and (is_rewritten or (item.passage.start < part.end and part.start < item.passage.end))
        ]
        if not members or (is_whole and members[0].passage.language is not None):
            text = (
                part.text
                if is_whole or part.language is None
                else truncate_text(part.text, MAX_RAW_CODE_LENGTH)
            )
            whole = _Item(
                Passage(part.index, part.start, text, part.language), sum(item.gain for item in members)
            )
            items, members = [item for item in items if item not in members] + [whole], [whole]
        for item in members:
            item.gain += scale * PART_BONUSES.get(name, DEFAULT_PART_BONUS) / len(members)
            item.part_names.append(name)
    return items


def _select_items(window: Window, items: list[_Item], budget: int, max_quotes: int) -> list[_Item]:
    """Return `items` in the order in which they add the most gain for each character, up to `budget`."""
    selected: list[_Item] = []
    indexes: set[int] = set()
    citation_length = len(window.get_uri(0)) + LABEL_LENGTH + 6
    min_quote_gain = MIN_QUOTE_GAIN_SHARE * max(
        (item.gain for item in items if not item.part_names), default=0
    )
    costs = {item: item.cost for item in items}
    while True:
        new_quote_cost = citation_length if len(indexes) < max_quotes else budget + 1
        options = [
            (item, cost + new_quote_cost * (item.passage.index not in indexes))
            for item, cost in costs.items()
        ]
        if not (options := [option for option in options if option[1] <= budget]):
            return selected
        item, cost = max(options, key=lambda option: option[0].gain / option[1])
        costs = {
            other: costs[other]
            for other, _ in options
            if other is not item and other.passage.text != item.passage.text
        }
        if item.passage.index not in indexes and not item.part_names and item.gain < min_quote_gain:
            continue
        selected.append(item)
        indexes.add(item.passage.index)
        budget -= cost


def format_part(part: Part) -> str:
    """Return `part` as a code block or a block quotation."""
    return format_code_block(part.text, part.language) if part.code else format_blockquote(part.text)


def _format_quote(window: Window, items: Sequence[_Item], inferred: PartName | None) -> str:
    """Return `items` of one message under their citation, with `GAP_MARKER` for the text between them."""
    first, *others = sorted((item.passage for item in items), key=lambda passage: passage.start)
    text, runs = window.messages[first.index].text, [(first.language, [first.text])]
    end = first.end
    for passage in others:
        if passage.end <= end:
            continue
        between = text[end : passage.start]
        if passage.language != runs[-1][0]:
            is_adjacent = len(between.strip("` \n")) <= len(passage.language or "")
            runs.append((passage.language, [passage.text]))
            if not is_adjacent:
                runs.insert(-1, (None, [GAP_MARKER]))
        elif between.strip():
            separator = "\n" if "\n" in between else " "
            gap = f" {GAP_MARKER}{separator}" if passage.language is None else f"\n{GAP_MARKER}\n"
            runs[-1][1].append(gap + passage.text)
        else:
            runs[-1][1].append(text[end : passage.end])
        end = passage.end
    body = "\n\n".join(
        format_blockquote("".join(run)) if language is None else format_code_block("".join(run), language)
        for language, run in runs
    )
    ordered = sorted(items, key=lambda item: item.passage.start)
    names = dict.fromkeys(name for item in ordered for name in item.part_names)
    labels = [f"{name} (inferred)" if name == inferred else name for name in names]
    return f"{(', '.join(labels) or 'passage').capitalize()}: {window.get_uri(first.index)}\n\n{body}"


def _format_heading(answer: Answer) -> str:
    notes = ["confirmed" if answer.confirmed and answer.kind == "fix" else answer.missing]
    if answer.kind == "config" and answer.file:
        notes.append(escape_inline(answer.file[-80:]))
    return " · ".join([f"**{answer.kind.capitalize()}**", *filter(None, notes)])


def render_extraction(
    window: Window, passages: Sequence[Passage], gains: FloatArray, answer: Answer | None
) -> str:
    """Return `answer` and the `passages` with the highest `gains` as markdown.

    The result is limited by `MAX_QUOTES` and `MAX_EXTRACTION_LENGTH`, but a config is never truncated.
    """
    headings = [_format_heading(answer)] if answer else []
    reversal = answer and answer.later_reversal
    reversals = [f"Withdrawal: {reversal.uri}\n\n{format_part(reversal)}"] if reversal else []

    def format_items(items: Sequence[_Item]) -> str:
        quotes = (
            _format_quote(
                window,
                [item for item in items if item.passage.index == index],
                answer.inferred if answer else None,
            )
            for index in sorted({item.passage.index for item in items})
        )
        return "\n\n".join([*headings, *quotes, *reversals])

    if answer and answer.kind == "config" and answer.is_block_complete:
        markdown = format_items([_Item(passage, 0, [name]) for name, passage in answer.parts.items()])
        if len(markdown) > MAX_EXTRACTION_LENGTH:
            return markdown
    items = _build_items(window, passages, gains, answer)
    selected = _select_items(
        window, items, MAX_EXTRACTION_LENGTH - len("".join(headings + reversals)), MAX_QUOTES - len(reversals)
    )
    while len(markdown := format_items(selected)) > MAX_EXTRACTION_LENGTH:  # Escaping adds characters.
        selected.pop()
    return markdown
