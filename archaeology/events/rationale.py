"""Finding the reason that the assistant gave for a change."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import NamedTuple

from archaeology.store.citations import format_citation
from archaeology.store.models import SessionMetadata
from archaeology.store.schema import to_python_values
from archaeology.store.snapshot import Snapshot
from archaeology.text.tokenize import extract_keywords

MAX_REASON_CHARACTERS = 700
MAX_SCORED_CHARACTERS = 4000
MAX_REPLIES_PER_SIDE = 3
_CAUSAL_CUE = re.compile(
    r"(?i)\b(?:because|since|so that|so (?:the|it|we|I|a)|caus\w+|instead|otherwise|rather than|to (?:avoid"
    r"|prevent|keep|ensure)|the (?:\w+ )?(?:issue|problem|bug|reason|fix) (?:is|was)|which means|why|porque"
    r"|parce que|weil)\b|原因|ため|ので|因为|때문"
)
_PARAGRAPH = re.compile(r"\S(?s:.*?)(?=(?<!:)\n\s*\n|\Z)")  # A colon joins a paragraph to the next.


class Quotation(NamedTuple):
    text: str
    uri: str


def truncate_quotation(text: str, max_characters: int) -> str:
    text = text.strip()
    return text if len(text) <= max_characters else text[:max_characters].rsplit(" ", 1)[0] + "…"


class Dialogue:
    """The prompts and replies of the session `metadata`. A text is read only when it is needed."""

    def __init__(self, snapshot: Snapshot, metadata: SessionMetadata) -> None:
        self._snapshot, self._metadata = snapshot, metadata
        table = snapshot.read_columns(metadata, ("kind", "abandoned"))
        kinds, self._abandoned = map(to_python_values, table.columns)
        self._prompt_seqs = [seq for seq, kind in enumerate(kinds) if kind == "prompt"]
        self._reply_seqs = [seq for seq, kind in enumerate(kinds) if kind == "reply"]
        self._messages: dict[int, Quotation] = {}

    def read_message(self, seq: int) -> Quotation:
        if seq not in self._messages:
            text, key = self._snapshot.read_columns(self._metadata, ("text", "key"), seq, seq + 1).columns
            uri = format_citation(self._metadata.session_id, key[0].as_py())
            self._messages[seq] = Quotation(text[0].as_py(), uri)
        return self._messages[seq]

    def _list_same_branch(self, seqs: Sequence[int], seq: int) -> list[int]:
        """Return `seqs` without the abandoned messages, unless the message `seq` is one."""
        return [item for item in seqs if self._abandoned[seq] or not self._abandoned[item]]

    def read_first_prompt(self, before_seq: int) -> Quotation | None:
        return next((self.read_message(seq) for seq in self._prompt_seqs if seq < before_seq), None)

    def find_reason(
        self,
        start: int,
        first_seq: int,
        last_seq: int,
        names: Collection[str],
        change: str,
        body: Quotation | None,
    ) -> Quotation | None:
        """Return the passage after `start` that best explains the calls from `first_seq` to `last_seq`.

        `names` are those of the changed files, `change` is the text of the change, and `body` is its
        commit message, which competes with the replies.
        """
        stop = next((seq for seq in self._prompt_seqs if seq > last_seq), self._metadata.messages)
        seqs = self._list_same_branch([seq for seq in self._reply_seqs if start < seq < stop], first_seq)
        index, keywords = bisect_left(seqs, first_seq), extract_keywords(change[:MAX_SCORED_CHARACTERS])
        nearby = seqs[max(index - MAX_REPLIES_PER_SIDE, 0) : index + MAX_REPLIES_PER_SIDE]
        candidates = [(_score_reason(body.text, names, keywords) + 0.5, body)] if body else []
        for seq in sorted({*nearby, *seqs[-1:]}):  # The last reply of a turn usually sums it up.
            text, uri = self.read_message(seq)
            distance = min(abs(seqs.index(seq) - index + 0.75), MAX_REPLIES_PER_SIDE)
            is_short = len(text) <= MAX_REASON_CHARACTERS
            for passage in [text] if is_short else _PARAGRAPH.findall(text[:MAX_SCORED_CHARACTERS]):
                if seq not in nearby and not any(name in passage for name in names):
                    continue
                quotation = Quotation(truncate_quotation(passage, MAX_REASON_CHARACTERS), uri)
                candidates.append(
                    (_score_reason(quotation.text, names, keywords) - 0.3 * distance, quotation)
                )
        return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _score_reason(text: str, names: Collection[str], keywords: frozenset[str]) -> float:
    """Score `text` for giving a cause, naming a changed file, sharing the change's words, and its length."""
    words = extract_keywords(text)
    relevance = min(len(words & keywords) / 5, 1) + any(name in text for name in names)
    has_cause = bool(_CAUSAL_CUE.search(text))
    is_not_statement = "```" in text or "|--" in text or text.rstrip("*").endswith("?")
    return relevance + has_cause * (1 + min(relevance, 1)) + min(len(words) / 20, 1) - 1.5 * is_not_statement
