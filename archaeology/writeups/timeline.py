"""The events that a session's tool calls record: edits, reverts, reruns, commits and pull requests."""

import re
from collections.abc import Iterator

from archaeology.artifacts.passages import Origin, Passage
from archaeology.artifacts.tool_calls import CommandRun, FileEdit
from archaeology.writeups.evidence import Event, Evidence

MAX_DELIVERY_TURNS = 3  # A commit or a pull request is often requested in a turn of its own.
_COMMIT_SUBJECT = re.compile(r"""git commit (?:.*<<.*\n|.*?-\w*m ["'])([^"\n]+)""")
_COMMIT_SUMMARY = re.compile(r"^\[[^\]\n]* [0-9a-f]{7,}\] .*", re.MULTILINE)


def format_path(evidence: Evidence, edit: FileEdit) -> str:
    """Return the path of `edit`, relative to the session's directory if it is inside."""
    directory = evidence.metadata.cwd
    return edit.path.removeprefix(f"{directory}/").removeprefix(f"{directory}\\")


def build_edit_event(evidence: Evidence, role: str, edit: FileEdit) -> Event:
    return evidence.build_event(role, Passage(edit.diff.index, 0, format_path(evidence, edit), ""))


def build_run_event(evidence: Evidence, role: str, run: CommandRun) -> Event:
    command = " && ".join(run.test_steps or run.actions) or run.command.text
    return evidence.build_event(role, Passage(run.command.index, 0, command, "sh"))


def iter_delivery_events(evidence: Evidence, edit_index: int) -> Iterator[Event]:
    """Yield the first commit after the edit at `edit_index`, and the pull request that follows it."""
    window = evidence.window
    indexes = range(edit_index, window.get_turn_range(edit_index, 0, MAX_DELIVERY_TURNS).stop)
    later_edits = evidence.activity.get_edits(range(window.get_turn_range(edit_index).stop, indexes.stop))
    # After the edits of another turn, a commit may be about those.
    for run in evidence.activity.get_runs(
        range(edit_index, later_edits[0].diff.index) if later_edits else indexes
    ):
        if window.origins[run.command.index] == Origin.COMMIT and "git commit" in run.command.text:
            if summary := _COMMIT_SUMMARY.search(run.result.text):
                yield evidence.build_event(
                    "commit", Passage(run.result_index, summary.start(), summary[0], "")
                )
            elif run.passed:
                subject = _COMMIT_SUBJECT.search(run.command.text)
                passage = Passage(run.command.index, 0, subject[1] if subject else "git commit", "")
                yield evidence.build_event("commit", passage)
            else:
                continue
            for index in range(run.result_index, indexes.stop):
                if url := window.messages[index].pull_request_url:
                    yield evidence.build_event("pull request", Passage(index, 0, url, ""))
                    break
            return
