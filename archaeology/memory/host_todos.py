"""Matching the `done` lines of a host log to its todos.

A `done` line completes a todo only if it restates it word for word. Any added, missing or reordered word
can change the meaning, so the accepted restatements are enumerated instead of the words that negate.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain

from archaeology.memory.editing import split_literal_words
from archaeology.memory.host_formats import LogLine
from archaeology.text.tokenize import STOP_WORDS, tokenize_and_stem

type Words = tuple[str, ...]

_IGNORED_WORDS = ("the", "了")
_COMPLETION_PREFIXES = (
    ("finished",),
    ("completed",),
    ("已",),
    ("已", "经"),
    ("完", "成"),
    ("已", "完", "成"),
)
_COMPLETION_SUFFIXES = (("done",), ("finished",), ("完", "成"), ("已", "完", "成"))
_AUXILIARY_VERBS = ((), ("is",), ("are",), ("was",), ("were",), ("has", "been"), ("have", "been"))
# Matched as suffixes, so that "rebuild" and "rerun" are covered.
_IRREGULAR_PAST_FORMS = {
    forms.split("/")[0]: forms.split("/")[1:]
    for forms in """
bring/brought build/built buy/bought choose/chose/chosen cut/cut do/did/done find/found freeze/froze/frozen
get/got give/gave/given hide/hid/hidden make/made pay/paid put/put read/read run/ran/run send/sent set/set
shut/shut split/split take/took/taken tell/told write/wrote/written
""".split()  # noqa: SIM905
}


@dataclass(frozen=True)
class CompletedTask:
    todos: list[LogLine]  # Several if the same todo was logged again.
    done: LogLine


@dataclass(frozen=True)
class TodoMatching:
    open_todos: list[LogLine]
    completed_tasks: list[CompletedTask]
    ambiguous_line_numbers: set[int]  # `todo` and `done` lines that may or may not describe the same task.


def _normalize_words(text: str) -> Words:
    words = split_literal_words(text.rstrip(".!。！ "))
    return tuple(word for word in words if word not in _IGNORED_WORDS) or (text,)


def _inflect_past(verb: str) -> set[str]:
    """Return the possible spellings of the past tense and the past participle of `verb`."""
    forms = {f"{verb}d"} if verb.endswith("e") else {f"{verb}ed", f"{verb}{verb[-1:]}ed"}
    if verb.endswith("y"):
        forms.add(f"{verb[:-1]}ied")
    for suffix, past_forms in _IRREGULAR_PAST_FORMS.items():
        if verb.endswith(suffix):
            forms.update(verb.removesuffix(suffix) + form for form in past_forms)
    return forms


def _build_restatements(todo: Words) -> set[Words]:
    """Return the word sequences, other than `todo` itself, that report it as completed."""
    restatements = {prefix + todo for prefix in _COMPLETION_PREFIXES}
    restatements |= {todo + suffix for suffix in _COMPLETION_SUFFIXES}
    verb, objects = todo[0], todo[1:]
    for past_verb in _inflect_past(verb):
        restatements.add((past_verb, *objects))
        if "and" in objects[:-1]:  # A second verb may follow, as in "build and deploy the site".
            index = objects.index("and") + 1
            restatements |= {
                (past_verb, *objects[:index], second_verb, *objects[index + 1 :])
                for second_verb in _inflect_past(objects[index])
            }
        restatements |= {(*objects, *auxiliary, past_verb) for auxiliary in _AUXILIARY_VERBS}
    return restatements


def _extract_stems(text: str) -> set[str]:
    return set(tokenize_and_stem(text)) - STOP_WORDS


def match_todos(lines: list[LogLine]) -> TodoMatching:
    """Pair each `done` in `lines` with the one earlier todo that it restates."""
    pending_lines: dict[Words, list[LogLine]] = {}
    stems_by_todo: dict[Words, set[str]] = {}
    todos_by_stem: dict[str, set[Words]] = defaultdict(set)
    todos_by_restatement: dict[Words, set[Words]] = defaultdict(set)
    completed_tasks: list[CompletedTask] = []
    ambiguous_line_numbers: set[int] = set()
    for line in lines:
        words = _normalize_words(line.text)
        if line.kind == "todo":
            pending_lines.setdefault(words, []).append(line)
            for stem in stems_by_todo.setdefault(words, _extract_stems(line.text)):
                todos_by_stem[stem].add(words)
            for restatement in _build_restatements(words):
                todos_by_restatement[restatement].add(words)
        elif line.kind == "done":
            restated_todos = [todo for todo in todos_by_restatement[words] if todo in pending_lines]
            matching_todos = [words] if words in pending_lines else restated_todos
            if len(matching_todos) == 1:
                (todo,) = matching_todos
                completed_tasks.append(CompletedTask(pending_lines.pop(todo), line))
                for stem in stems_by_todo[todo]:
                    todos_by_stem[stem].remove(todo)
                continue
            if matching_todos:
                ambiguous_line_numbers.add(line.line)
            shared_counts = Counter(
                todo for stem in _extract_stems(line.text) for todo in todos_by_stem[stem]
            )
            ambiguous_line_numbers.update(
                todo_line.line
                for todo, shared_count in shared_counts.items()
                if 2 * shared_count >= len(stems_by_todo[todo])
                for todo_line in pending_lines[todo]
            )
    open_todos = sorted(chain.from_iterable(pending_lines.values()), key=lambda line: line.line)
    return TodoMatching(open_todos, completed_tasks, ambiguous_line_numbers)
