"""The command line's progress display."""

import io
import sys
import time

import pytest

from archaeology.cli import output


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream_type", "has_bar"), [(FakeTerminal, True), (io.StringIO, False)])
def test_slow_work_reports_its_percentage(monkeypatch, stream_type, has_bar):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := stream_type())
    monkeypatch.setattr(output, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(output, "LOG_INTERVAL_SECONDS", 0.01)
    deadline = time.monotonic() + 30
    with output.show_progress("Indexing") as progress:
        progress(1, 4)
        while "25%" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "Indexing" in stream.getvalue()
    assert "25%" in stream.getvalue()
    assert ("\x1b" in stream.getvalue()) == has_bar


def test_fast_work_prints_nothing(capsys):
    with output.show_progress("Indexing") as progress:
        progress(1, 4)
    assert capsys.readouterr().err == ""
