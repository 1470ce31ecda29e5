"""Interpreting tool calls: commands that failed or passed, and file edits."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from archaeology.artifacts.cues import CONFIG_FILE_PATTERN
from archaeology.artifacts.passages import Origin, Passage, Window
from archaeology.events.error_commands import classify_check, is_read_only, split_steps
from archaeology.events.error_outcomes import (
    find_stated_error,
    has_inferred_failure,
    is_tool_failure,
    is_unfinished,
)
from archaeology.sources.models import Message
from archaeology.sources.patches import get_changed_lines
from archaeology.text.patterns import get_line_span

MAX_EXCERPT_LENGTH = 240
PASS_LINE_DISTANCE = 1500  # The characters at each end of an output that are searched for a success.
_TEST_FILE = re.compile(r"(?:^|[/\\_.-])(?:tests?|specs?|e2e|__tests__)[/\\_.-]|Tests?\.\w+$")
_CONFIG_FILE = re.compile(f"{CONFIG_FILE_PATTERN}$")
_NEW_TEST = re.compile(r"\n\+\s*(?:(?:async )?def test|func Test|t\.Run\(|(?:it|test)[( ]|@Test|#\[test)")
_MAINTENANCE_COMMAND = re.compile(
    r"(?:git (?:add|commit|push|pull|fetch|checkout|switch|stash|merge)"
    r"|gh pr|mkdir|rm|mv|cp|chmod|touch|kill|sed)\b"
)
_REVERT_COMMAND = re.compile(
    r"git (?:revert|restore (?!--staged)|checkout (?:\S+ )?(?:-- |\.|\S+\.\w+$)|reset --hard)"
)
_PASS_LINE = re.compile(
    r"(?i)\b[1-9]\d* (?:\w+ )?(?:pass|examples)|\b(?:passed|ok|pass|success\w*|0 (?:issues|errors))\b"
)


@dataclass
class CommandRun:
    """A command and its result."""

    command: Passage
    result_index: int
    result: Message

    @cached_property
    def steps(self) -> list[str]:
        """The commands of the script, without shell setup, wrappers, pipes, redirections and their input."""
        return [step.partition(" <")[0] for step in split_steps(self.command.text)]

    @cached_property
    def actions(self) -> list[str]:
        """The steps that are not read-only."""
        return [step for step in self.steps if not is_read_only(step)]

    @cached_property
    def failed(self) -> bool:
        return self.result.is_error or (bool(self.actions) and has_inferred_failure(self.result))

    @property
    def passed(self) -> bool:
        return not self.failed and not is_unfinished(self.result)

    @cached_property
    def checks(self) -> dict[str, str]:
        """The kind of each step that runs tests, a linter or a build."""
        return {step: kind for step in self.actions if (kind := classify_check(step))}

    @property
    def test_steps(self) -> list[str]:
        return [step for step, kind in self.checks.items() if kind == "test"]

    @property
    def is_test(self) -> bool:
        return bool(self.test_steps)

    @property
    def is_check(self) -> bool:
        return bool(self.checks)

    @property
    def is_maintenance(self) -> bool:
        return all(map(_MAINTENANCE_COMMAND.match, self.actions))

    @property
    def is_revert(self) -> bool:
        return any(map(_REVERT_COMMAND.match, self.actions))

    def restores_file(self, path: str) -> bool:
        """Return whether this discards the uncommitted changes of `path` by its name."""
        name = re.split(r"[/\\]", path)[-1]
        return any(name in step for step in self.actions if _REVERT_COMMAND.match(step))

    def corrects_run(self, earlier: CommandRun) -> bool:
        """Return whether this is another form of the failed command `earlier`, which is not a check."""
        programs = [step.split()[:2] for step in self.actions]
        return not earlier.checks and all(step.split()[:2] in programs for step in earlier.actions)

    def repeats_run(self, earlier: CommandRun) -> bool:
        """Return whether this reruns the checks or last step of `earlier` (flags aside), or their suite."""

        def covers_step(step: str, other: str) -> bool:
            words, other_words = (
                [w for w in text.split() if not w.startswith("-")][:8] for text in (step, other)
            )
            suite_words = [word for word in words if word not in ("./...", ".")]
            return words == other_words or (
                step in self.checks and other_words[: len(suite_words)] == suite_words
            )

        return all(
            any(covers_step(step, other) for step in self.actions)
            for other in earlier.checks or earlier.actions[-1:]
        )

    def _extract_excerpt(self, *, is_error: bool) -> Passage:
        text = self.result.text
        output = self.result.output.lstrip("\n")
        first = len(text) - len(output) if output else 0
        if is_error:
            line = find_stated_error(self.result)
            offset = line and len(text) - len(self.result.output) + line.start
        else:
            match = _PASS_LINE.search(text, max(first, len(text) - PASS_LINE_DISTANCE)) or _PASS_LINE.search(
                text, first, first + PASS_LINE_DISTANCE
            )
            offset = match and match.start()
        start, end = get_line_span(text, offset or first)
        if len(text) - first <= MAX_EXCERPT_LENGTH:
            start, end = first, len(text)
        return Passage(self.result_index, start, text[start:end].rstrip(), "")

    @cached_property
    def error(self) -> Passage:
        """The line of the output that states the error."""
        return self._extract_excerpt(is_error=True)

    @cached_property
    def success_evidence(self) -> Passage:
        """The line of the output that reports success, or the command if it printed nothing."""
        excerpt = self._extract_excerpt(is_error=False)
        return excerpt if re.search(r"\w", excerpt.text) else self.command


@dataclass
class FileEdit:
    """A change to a file that the tool accepted."""

    diff: Passage
    path: str
    patch: str

    @property
    def is_test(self) -> bool:
        return bool(_TEST_FILE.search(self.path[-60:]))

    @property
    def is_config(self) -> bool:
        return bool(_CONFIG_FILE.search(self.path[-60:]))

    @property
    def adds_test(self) -> bool:
        return self.is_test and bool(_NEW_TEST.search(self.patch))

    def matches_command(self, command: str) -> bool:
        """Return whether `command` names this file, its tests or its directory."""
        *directories, file = re.split(r"[/\\]", self.path)
        names = (*directories[-1:], "/".join(directories[-2:]), file.partition(".")[0])
        return any(len(name) > 3 and name in command for name in names)

    def get_lines(self, prefix: str) -> list[str]:
        return [line[1:] for line in get_changed_lines(self.patch) if line.startswith(prefix)]

    @property
    def file_name(self) -> str:
        return re.split(r"[/\\]", self.path)[-1]

    @cached_property
    def _changed_lines(self) -> tuple[list[str], list[str]]:
        return self.get_lines("-"), self.get_lines("+")

    def is_inverse_of(self, earlier: FileEdit) -> bool:
        """Return whether this removes exactly the lines that `earlier` added, and restores the others."""
        return "\n+" in earlier.patch and self._changed_lines == earlier._changed_lines[::-1]


class ToolActivity:
    """The command runs and applied edits of `window`. Each is interpreted only when it is used."""

    def __init__(self, window: Window) -> None:
        self.runs: list[CommandRun] = []
        self.edits: list[FileEdit] = []
        pending_indexes: dict[str | None, int] = {}
        for index, (message, origin) in enumerate(zip(window.messages, window.origins.tolist(), strict=True)):
            if origin == Origin.EDIT and message.target:
                diff = Passage(index, 0, message.text, "diff")
                self.edits.append(FileEdit(diff, message.target, message.patch or ""))
            elif origin in (Origin.COMMAND, Origin.COMMIT):
                pending_indexes[message.call_id] = index
            elif origin == Origin.OUTPUT and message.call_id in pending_indexes:
                call_index = pending_indexes.pop(message.call_id)
                if not message.is_error or is_tool_failure(message):
                    command = Passage(call_index, 0, window.messages[call_index].text, "sh")
                    self.runs.append(CommandRun(command, index, message))

    def get_runs(self, indexes: range) -> list[CommandRun]:
        return [run for run in self.runs if run.command.index in indexes]

    def get_edits(self, indexes: range) -> list[FileEdit]:
        return [edit for edit in self.edits if edit.diff.index in indexes]

    def get_edit(self, passage: Passage | None) -> FileEdit | None:
        """Return the edit that `passage` is from, or None."""
        return next((edit for edit in self.edits if passage and edit.diff.index == passage.index), None)

    def iter_reruns(self, failure: CommandRun, stop: int) -> Iterator[CommandRun]:
        """Yield the runs that repeat or correct `failure`, up to the message at `stop`."""
        program = max(failure.actions, key=len, default="").partition(" ")[0]
        runs = self.get_runs(range(failure.result_index, stop)) if program else []
        return (
            run
            for run in runs
            if program in run.command.text and (run.repeats_run(failure) or run.corrects_run(failure))
        )

    @cached_property
    def reverts(self) -> dict[int, Passage]:
        """The call that undid each reverted edit, by the index of the edit."""
        reverts: dict[int, Passage] = {}
        open_edits = defaultdict[str, list[FileEdit]](list)
        commands = [run for run in self.runs if _REVERT_COMMAND.search(run.command.text) and run.is_revert]
        events: list[CommandRun | FileEdit] = [*self.edits, *commands]
        for event in sorted(events, key=_get_index):
            if isinstance(event, CommandRun):
                paths = [
                    path for path in open_edits if not event.result.is_error and event.restores_file(path)
                ]
                reverts |= {edit.diff.index: event.command for path in paths for edit in open_edits.pop(path)}
            elif undone := next(filter(event.is_inverse_of, open_edits[event.path]), None):
                reverts[undone.diff.index] = event.diff
                open_edits[event.path].remove(undone)
            else:
                open_edits[event.path].append(event)
        return reverts


def _get_index(event: CommandRun | FileEdit) -> int:
    return (event.command if isinstance(event, CommandRun) else event.diff).index
