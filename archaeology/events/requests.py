"""Deciding which prompts ask for work, and which of those requests a commit fulfils."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from archaeology.text.tokenize import extract_keywords

MAX_APPROVAL_BYTES = 200
MAX_STEERING_BYTES = 100
MAX_SHORT_PROMPT_BYTES = 30  # Most prompts up to this length are answers or remarks.
MIN_IDEOGRAPH_COUNT = 12  # In a request without spaces, where a character counts as a word.
FIRST_REQUEST_WEIGHT = 0.5  # The later requests in a commit usually refine the first.
SUBJECT_WEIGHT = 1.5
MIN_SUBJECT_WORD_COUNT = 4  # One word shared with a shorter subject is weak evidence.
# A prompt that has no other words approves, continues or ships earlier work.
_FOLLOW_UP_TEXT = """
    yes yeah yep yup ok okay alright sure fine good great nice perfect cool awesome lgtm sounds looks agreed
    agree thanks thank please pls go ahead proceed continue resume carry keep going next step phase now then
    also again try retry do done changes work works working everything both all them let lets ll option
    first second third last one two plan approve approved right correct exactly best commit commits committed
    amend push stage staged merge merged ship open pr pull request branch main git message commands new want
    need just left off still recommended suggestion suggestions way
    sí si sim oui ja da de vale dale claro pode por favor continua continuar segue faça onde parou
    bitte weiter
"""
_FOLLOW_UP_WORDS = extract_keywords(_FOLLOW_UP_TEXT)
# With one of these, a single other word names a task, as in "fix login".
_TASK_VERBS = extract_keywords("add address apply change create fix implement make remove update")
_RESUMPTION = re.compile(
    r"(?i)(?:^|[.,!;]\s+)(?:(?:please|now|so|and|you can) )*(?:continue|resume|proceed|carry on|keep going"
    r"|go ahead|try again|retry)(?: please)?\W*$"
)


class Prompt(NamedTuple):
    """A row of the `prompts` table."""

    session_id: str
    seq: int
    timestamp: float | None
    uri: str
    text: str
    abandoned: bool
    follows_question: bool | None
    continues_turn: bool | None
    is_mid_turn: bool | None
    follows_pause: bool | None
    has_call: bool
    has_edit: bool | None


def is_follow_up(prompt: str) -> bool:
    """Return whether `prompt` names no work of its own, as "yes" and "commit this" do."""
    keywords = extract_keywords(prompt)
    words = keywords - _FOLLOW_UP_WORDS - _TASK_VERBS
    word_count = sum(len(word) > 1 and not word.isdigit() for word in words)
    has_task_verb = not keywords.isdisjoint(_TASK_VERBS)
    return word_count < (1 if has_task_verb else 2) and len(words) < MIN_IDEOGRAPH_COUNT


def _is_remark(prompt: Prompt) -> bool:
    """Return whether `prompt` approves, steers or resumes the current work, without naming a task."""
    byte_count = len(prompt.text.encode())
    is_steering = (prompt.is_mid_turn and not prompt.follows_pause) or _RESUMPTION.search(prompt.text)
    if (
        is_steering
        and byte_count <= MAX_STEERING_BYTES
        and extract_keywords(prompt.text).isdisjoint(_TASK_VERBS)
    ):
        return True
    return byte_count <= MAX_APPROVAL_BYTES and is_follow_up(prompt.text)


def select_requests(prompts: Sequence[Prompt], correction_uris: Collection[str]) -> list[Prompt]:
    """Return those of one session's `prompts` that ask for work.

    The first always does. A later one must not be a correction, an answer or a remark, and must follow a
    pause or lead to a tool call before the next request.
    """
    opening = next((prompt for prompt in prompts if not prompt.abandoned), None)
    requests, has_call, has_approved_edit = [], False, False
    for prompt in reversed(prompts):
        has_call = has_call or prompt.has_call
        # An edit after "yes" was asked for by the prompt before it.
        has_edit = bool(prompt.has_edit) or has_approved_edit
        has_approved_edit = has_edit and is_follow_up(prompt.text)
        is_short = len(prompt.text.encode()) <= MAX_SHORT_PROMPT_BYTES
        if prompt in (opening, prompts[0]):
            requests.append(prompt)
        elif (
            (prompt.continues_turn and not prompt.follows_pause)
            or prompt.uri in correction_uris
            or (is_short and (prompt.follows_question or not has_edit))
            or _is_remark(prompt)
        ):
            continue
        elif has_call or prompt.follows_pause:
            requests.append(prompt)
        has_call = False
    return requests[::-1]


def select_commit_request(subject: str, line_shares: Mapping[Prompt, float]) -> Prompt | None:
    """Return the request that best accounts for the commit `subject`.

    `line_shares` has each candidate, oldest first, with its share of the commit's changed lines.
    """
    if len(line_shares) < 2:
        return next(iter(line_shares), None)
    words, first = extract_keywords(subject) - _FOLLOW_UP_WORDS - _TASK_VERBS, next(iter(line_shares))

    def score_request(request: Prompt) -> float:
        overlap = len(words & extract_keywords(request.text)) / max(len(words), MIN_SUBJECT_WORD_COUNT)
        return line_shares[request] + SUBJECT_WEIGHT * overlap + FIRST_REQUEST_WEIGHT * (request is first)

    return max(line_shares, key=score_request)
