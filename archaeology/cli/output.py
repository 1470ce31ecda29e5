"""Terminal output and prompts. Text is styled with click, as importing rich slows a search by a fifth."""

import json
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from archaeology.errors import InputError
from archaeology.progress import ProgressCallback
from archaeology.text import one_line, strip_control_characters

if TYPE_CHECKING:
    from archaeology import ExtractMode, Hits, ScanReport, SearchHit

PROGRESS_DELAY_SECONDS = 1.5
BAR_REFRESH_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 5
MAX_SHOWN_PROBLEMS = 20
HIT_INDENT = "   "


def style_text(text: str, **style: Any) -> str:
    """Return `text` without control characters. `style` holds the keywords of `click.style`."""
    return click.style(strip_control_characters(text), **style)


def print_styled(text: str) -> None:
    """Print `text`, which is built from `style_text`, with its escape sequences."""
    click.echo(text, sys.stdout)  # Without the explicit stream, click writes UTF-8 to an ASCII stdout.


def print_text(text: str) -> None:
    print_styled(strip_control_characters(text))


def print_warning(text: str) -> None:
    click.echo(strip_control_characters(text), sys.stderr, err=True)


def join_details(details: Iterable[str | None]) -> str:
    """Join the non-empty `details` on one line."""
    return " · ".join(filter(None, details))


def to_json_types(value: Any) -> Any:
    """Convert dataclasses and structs in `value` to dicts, NaN to None, and times to ISO text."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))


def print_json(value: Any) -> None:
    """Print `value` as ASCII JSON, which contains no terminal control sequences."""
    click.echo(json.dumps(to_json_types(value), indent=2))


def print_result(value: Any, text: str, as_json: bool) -> None:
    """Print `value` as JSON if `as_json` is true, and `text` otherwise."""
    if as_json:
        print_json(value)
    else:
        print_text(text)


def confirm_action(question: str, assume_yes: bool, *, require_answer: bool = False) -> bool:
    """Ask `question` on stderr, so that stdout stays JSON.

    End of input counts as no, or raises InputError if `require_answer` is true.
    """
    try:
        return assume_yes or click.confirm(strip_control_characters(question), err=True)
    except click.Abort:
        message = "No answer was given, so nothing was done. Pass --yes to skip the confirmation."
        if require_answer:
            raise InputError(message) from None
        print_warning(f"\n{message}")
        return False


class _ProgressDisplay(threading.Thread):
    """Shows progress on stderr, from `PROGRESS_DELAY_SECONDS` after its creation until `finished` is set."""

    def __init__(self, description: str) -> None:
        super().__init__(daemon=True)
        self.finished = threading.Event()
        self._description, self._start_time, self._fraction = description, time.monotonic(), 0.0

    def update_fraction(self, completed: int, total: int) -> None:
        self._fraction = completed / max(total, 1)

    def run(self) -> None:
        if not self.finished.wait(PROGRESS_DELAY_SECONDS):
            (self._draw_bar if sys.stderr.isatty() else self._log_progress)()

    def _log_progress(self) -> None:
        while not self.finished.is_set():
            percentage = f" {self._fraction:.0%}" if self._fraction else ""
            print_warning(f"{self._description}{percentage} ({time.monotonic() - self._start_time:.0f} s)")
            self.finished.wait(LOG_INTERVAL_SECONDS)

    def _draw_bar(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        with Progress(
            *(self._description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            get_time=time.monotonic,
        ) as bar:
            task_id = bar.add_task(self._description, total=None)
            bar.tasks[0].start_time = self._start_time
            while not self.finished.is_set():
                # The total stays unknown, and the bar pulses, until the first report.
                total = 1 if self._fraction else None
                bar.update(task_id, completed=self._fraction, total=total, refresh=True)
                self.finished.wait(BAR_REFRESH_SECONDS)


@contextmanager
def show_progress(description: str) -> Iterator[ProgressCallback]:
    """Yield a progress callback. A slow block shows a bar on a terminal, and periodic lines elsewhere."""
    display = _ProgressDisplay(description)
    display.start()
    try:
        yield display.update_fraction
    finally:
        display.finished.set()
        display.join()


def print_scan_problems(report: ScanReport) -> None:
    """Print the files and chats that a scan did not read, on stderr."""
    problems = [f"Skipped {file.path}: {file.reason}" for file in report.skipped]
    problems += [f"Partly read {file.path}: {file.reason}" for file in report.damaged]
    for problem in problems[:MAX_SHOWN_PROBLEMS]:
        print_warning(problem)
    if len(problems) > MAX_SHOWN_PROBLEMS:
        print_warning(f"... and {len(problems) - MAX_SHOWN_PROBLEMS} more. `index --json` lists them all.")
    if report.gitignored or report.linked_outside:
        print_warning(
            f"Plain files left out: {report.gitignored:,} git-ignored, {report.linked_outside:,} linked from"
            " outside the directory. To read one, name the file itself."
        )
    if chat_count := report.direct_chats_left_out:
        print_warning(f"Direct chats left out: {chat_count}. Add them with --chat-type direct.")


def _format_explanation(hit: SearchHit) -> Iterator[str]:
    shares = sorted((hit.explanation or {}).items(), key=lambda item: -item[1]["value"] * item[1]["weight"])
    if shares:
        yield style_text(f"{'signal':<12} value × weight = share  evidence", dim=True)
    for name, share in shares:
        value, weight = share["value"], share["weight"]
        yield strip_control_characters(
            f"{name:<12} {value:5.2f} × {weight:6.3f} = {value * weight:.3f}  {share['evidence']}"
        )


def _format_hit_body(hit: SearchHit, extract_mode: ExtractMode) -> Iterator[str]:
    details = (hit.project, hit.date, hit.source, "derived" if hit.derived else "", f"score {hit.score:.2f}")
    yield style_text(join_details(details), fg="cyan")
    for line in hit.lines:
        segments = (
            style_text(text, fg="yellow", bold=True) if is_match else text
            for text, is_match in line.split_highlights()
        )
        yield style_text(f"{line.role}: ", dim=True) + "".join(segments)
    yield from _format_explanation(hit)
    if extraction := hit.get_extraction(extract_mode):
        yield f"\n{strip_control_characters(extraction).strip()}\n"
    for duplicate in hit.duplicates:
        suffix = ", the latest variant" if duplicate.session_id == hit.latest_variant else ""
        comparison = f"{duplicate.reason}, {duplicate.similarity:.2f}{suffix}"
        yield strip_control_characters(f"also {duplicate.date}: {duplicate.title} ({comparison})")
        yield style_text(f"     {duplicate.uri}", dim=True)
    if hit.latest_variant == hit.session_id:
        yield "This is the latest variant."
    yield style_text(hit.uri, fg="blue")


def print_hits(hits: Hits, extract_mode: ExtractMode = "none") -> None:
    width = max(60, shutil.get_terminal_size((120, 24)).columns)
    for notice in hits.notices:
        print_styled(style_text(notice, dim=hits.confident, fg=None if hits.confident else "red"))
    for rank, hit in enumerate(hits, 1):
        print_styled(style_text(f"\n{rank}. {one_line(hit.title or hit.session_id, width - 4)}", bold=True))
        print_styled(textwrap.indent("\n".join(_format_hit_body(hit, extract_mode)), HIT_INDENT))
