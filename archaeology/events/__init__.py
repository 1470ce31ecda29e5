"""The work tables: tool calls, edits, commits, errors, corrections and usage, from the typed records."""

# Each is defined by the `TABLE` in the module of its name.
WORK_TABLE_NAMES = ("tool_calls", "edits", "commits", "user_corrections")
