"""Small Claude Code logs for tests."""

import json
from datetime import datetime, timedelta


def make_prompt(text):
    return [("user", text)]


def make_reply(text):
    return [("assistant", [{"type": "text", "text": text}])]


def make_tool_call(name, arguments, output="", failed=False):
    call = {"type": "tool_use", "name": name, "input": arguments}
    return [("assistant", [call]), ("user", [{"type": "tool_result", "content": output, "is_error": failed}])]


def make_command(command, output="", failed=False):
    return make_tool_call("Bash", {"command": command}, output, failed)


def make_edit(path, old, new):
    return make_tool_call(
        "Edit", {"file_path": path, "old_string": old, "new_string": new}, "The file has been updated."
    )


def build_claude_lines(name, *steps, day="2026-03-01", project="shop", history=None):
    """Return the lines of a log. `history` names the session whose message ids they keep, as in a fork."""
    start, prefix, lines = datetime.fromisoformat(f"{day}T12:00:00+00:00"), history or name, []
    for number, (role, content) in enumerate(turn for step in steps for turn in step):
        if isinstance(content, list) and content[0]["type"] == "tool_use":
            content = [{**content[0], "id": f"{prefix}-call-{number}"}]
        elif isinstance(content, list) and content[0]["type"] == "tool_result":
            content = [{**content[0], "tool_use_id": f"{prefix}-call-{number - 1}"}]
        message = {"role": role, "content": content}
        if role == "assistant":
            usage = {"input_tokens": 10, "output_tokens": 5}
            message |= {"id": f"{prefix}-reply-{number}", "model": "model-x", "usage": usage}
        record = {
            "type": role,
            "uuid": f"{prefix}-{number}",
            "parentUuid": f"{prefix}-{number - 1}" if number else None,
            "sessionId": name,
            "timestamp": (start + timedelta(seconds=number)).isoformat(),
            "cwd": f"/srv/code/{project}",
            "message": message,
        }
        lines.append(json.dumps(record) + "\n")
    return lines


def write_session(directory, name, *steps, **options):
    """Write `<name>.jsonl`, whose session id is `claude-code:<name>`."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}.jsonl"
    path.write_text("".join(build_claude_lines(name, *steps, **options)))
    return path
