"""Tool output that Claude Code saved in `<session>/tool-results/`, leaving only a notice in the log."""

import os
import re
from pathlib import Path

from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.sidecars import read_sidecar_text
from archaeology.sources.tool_results import extract_output

_NOTICE = re.compile(r"<persisted-output>\n|Error: result \([\d,]+ characters[^)]*\) exceeds maximum")
# Neither group can contain a path separator or be `..`.
_SPILL_PATH = re.compile(r"saved to.*[/\\]([\w-]+)[/\\]tool-results[/\\](\w[\w.-]*\.(?:txt|json))\b")
MAX_NOTICE_LENGTH = 1000


def is_spilled_output(text: str) -> bool:
    """Return whether the tool result `text` opens with the notice of a spill file."""
    return bool(_NOTICE.match(text))


def read_spilled_output(notice: str, log_path: Path) -> str:
    """Return the output that `notice` refers to, or "" unless its file is beside the log at `log_path`."""
    if not (match := _SPILL_PATH.search(notice, 0, MAX_NOTICE_LENGTH)):
        return ""
    # A subagent's log is in `<session>/subagents/` or in `<session>/subagents/workflows/<id>/`.
    subagent_directory = next((path for path in log_path.parents[:3] if path.name == "subagents"), None)
    session_directory = subagent_directory.parent if subagent_directory else log_path.with_suffix("")
    project_directory = Path(os.path.realpath(session_directory.parent))
    # A fork names the directory of the session from which it copied the result.
    for session_name in (match[1], session_directory.name):
        path = project_directory / session_name / "tool-results" / match[2]
        if os.path.realpath(path) == str(path) and (text := read_sidecar_text(path)):  # No symbolic links.
            return extract_output(decode_embedded_json(text)) if path.suffix == ".json" else text
    return ""
