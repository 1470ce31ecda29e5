import json
import sqlite3
from types import SimpleNamespace

import pytest

from archaeology.sources.models import ReadDiagnostics, ReadOptions
from archaeology.sources.reading import read_file


@pytest.fixture
def write_file(tmp_path):
    """Write bytes, text, an object as JSON, or a list as JSONL if `name` contains `.jsonl`."""

    def write_content(name, content):
        if isinstance(content, list) and ".jsonl" in name:
            content = "".join(json.dumps(record) + "\n" for record in content)
        elif isinstance(content, list | dict):
            content = json.dumps(content, indent=1)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def read_log():
    """Read a file. The result's `messages` and `kinds_and_texts` are those of its `first_session`."""

    def read_log(path, **options):
        diagnostics = ReadDiagnostics()
        sessions = list(read_file(str(path), ReadOptions(**options), diagnostics))
        first_session = sessions[0] if sessions else None
        messages = first_session.messages if first_session else []
        kinds_and_texts = [(message.kind, message.text) for message in messages]
        return SimpleNamespace(
            sessions=sessions,
            diagnostics=diagnostics,
            first_session=first_session,
            messages=messages,
            kinds_and_texts=kinds_and_texts,
        )

    return read_log


@pytest.fixture
def load_log(write_file, read_log):
    return lambda name, content: read_log(write_file(name, content))


@pytest.fixture
def create_database(tmp_path):
    """Create a database from lists of rows. It stays open, so that all rows remain in its WAL."""
    connections = []

    def create_database(name, **tables):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        connections.append(connection := sqlite3.connect(path, isolation_level=None))
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        for table, rows in tables.items():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(columns)})")
            for row in rows:
                cells = [json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row.values()]
                placeholders = ", ".join("?" * len(row))
                connection.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders})", cells)
        return path

    yield create_database
    for connection in connections:
        connection.close()
