"""The inputs of the benchmarks: the public data unpacked, and larger corpora generated from it."""

import argparse
import json
import random
import re
import shutil
import string
import tarfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Self

LABELS_DIRECTORY = Path(__file__).with_name("labels")
COPY_COUNT = 10
SMALL_SESSION_COUNT = 50_000
HUGE_SESSION_BYTES = 500_000_000
_ID_PATTERN = re.compile(
    rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?:ses|msg|prt|toolu|call|req)_[0-9A-Za-z]{12,}"
)
# A long word between spaces is message text, and never a key of the log format.
_LONG_WORD_PATTERN = re.compile(rb"(?<= )[a-z]{7,}(?= )")


def read_labels(path: Path) -> list[dict]:
    """Return the objects in the JSON lines file at `path`."""
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_queries(labels_path: Path, max_count: int | None = None) -> list[str]:
    """Return the queries in `labels_path`, or `max_count` evenly spaced ones."""
    queries = [label["query"] for label in read_labels(labels_path)]
    return queries[:: max(1, len(queries) // max_count)][:max_count] if max_count else queries


def mutate_log(content: bytes, copy_index: int) -> bytes:
    """Return `content` with new ids and a third of its long words changed, as seeded by `copy_index`."""
    if not copy_index:
        return content

    @cache
    def replace_id(old_id: bytes) -> bytes:
        new_id = uuid.uuid5(uuid.NAMESPACE_OID, f"{copy_index}{old_id!r}")
        prefix, separator, _ = old_id.partition(b"_")
        return prefix + separator + new_id.hex.encode() if separator else str(new_id).encode()

    @cache
    def mutate_word(word: bytes) -> bytes:
        rng = random.Random(b"%d%s" % (copy_index, word))
        if rng.random() > 1 / 3:
            return word
        return "".join(rng.choices(string.ascii_lowercase, k=2)).encode() + word

    content = _ID_PATTERN.sub(lambda match: replace_id(match[0]), content)
    # A session with the same timestamps would be recognized as a fork.
    content = re.sub(
        rb"(?<=:\d\d\.)\d{3}(?=Z)", lambda ms: b"%03d" % ((int(ms[0]) + copy_index) % 1000), content
    )
    return _LONG_WORD_PATTERN.sub(lambda match: mutate_word(match[0]), content)


def format_claude_line(session_id: str, seq: int, text: str, timestamp: datetime) -> str:
    """Return a line of a Claude Code log. An even `seq` is the user's, and an odd one the assistant's."""
    role = "assistant" if seq % 2 else "user"
    record = {
        "type": role,
        "uuid": f"{session_id}-{seq}",
        "parentUuid": f"{session_id}-{seq - 1}" if seq else None,
        "sessionId": session_id,
        "timestamp": timestamp.isoformat(),
        "cwd": "/srv/code/shop",
        "message": {"role": role, "content": text},
    }
    return json.dumps(record) + "\n"


@dataclass(frozen=True)
class Corpora:
    """The directory of each corpus, which is built on first use and kept in `scratch` for later runs."""

    data: Path
    scratch: Path

    @classmethod
    def from_arguments(cls, parser: argparse.ArgumentParser) -> tuple[Self, argparse.Namespace]:
        """Add the `data` and `scratch` arguments to `parser`, and parse the command line."""
        parser.add_argument("data", type=Path, help="The directory with coding.tar.xz and its labels.")
        parser.add_argument("scratch", type=Path, help="A directory for unpacked corpora and stores.")
        arguments = parser.parse_args()
        return cls(arguments.data.resolve(), arguments.scratch.resolve()), arguments

    def _get_or_build(self, name: str, write_corpus: Callable[[Path], None]) -> Path:
        directory, temporary_directory = self.scratch / name, self.scratch / f"{name}.partial"
        if not directory.exists():
            shutil.rmtree(temporary_directory, ignore_errors=True)
            temporary_directory.mkdir(parents=True)
            write_corpus(temporary_directory)
            temporary_directory.rename(directory)
        return directory

    def unpack_corpus(self, name: str) -> Path:
        """Return the directory into which `name`.tar.xz is extracted."""

        def extract_archive(directory: Path) -> None:
            with tarfile.open(self.data / f"{name}.tar.xz") as archive:
                archive.extractall(directory, filter="data")

        return self._get_or_build(name, extract_archive)

    @property
    def labels(self) -> Path:
        return self.data / "coding-queries.jsonl"

    @property
    def real(self) -> Path:
        return self.unpack_corpus("coding") / "coding" / "sessions"

    def _list_files(self, format_prefix: str = "") -> list[Path]:
        manifest = read_labels(self.real.parent / "manifest.jsonl")
        return [Path(row["file"]) for row in manifest if row["format"].startswith(format_prefix)]

    def _build_copies(self, name: str, format_prefix: str, copy_count: int) -> Path:
        def write_copies(directory: Path) -> None:
            for relative_path in self._list_files(format_prefix):
                content = (self.real / relative_path).read_bytes()
                for copy_index in range(copy_count):
                    file_name = mutate_log(relative_path.name.encode(), copy_index).decode()
                    path = directory / f"{relative_path.parent}-{copy_index}" / file_name
                    path.parent.mkdir(exist_ok=True)
                    path.write_bytes(mutate_log(content, copy_index))

        return self._get_or_build(name, write_copies)

    @property
    def claude(self) -> Path:
        return self._build_copies("claude", "claude-code", 1)

    @property
    def claude_tenfold(self) -> Path:
        return self._build_copies("claude-tenfold", "claude-code", COPY_COUNT)

    @property
    def tenfold(self) -> Path:
        return self._build_copies("tenfold", "", COPY_COUNT)

    def _iter_claude_records(self) -> Iterator[dict]:
        for relative_path in self._list_files("claude-code"):
            for line in (self.real / relative_path).read_bytes().split(b"\n"):
                if line.endswith(b"}") and b'"uuid"' in line and b'"message"' in line:
                    try:
                        yield json.loads(line)
                    except ValueError:
                        continue

    def _iter_reply_paragraphs(self) -> Iterator[str]:
        for record in self._iter_claude_records():
            for block in record["message"]["content"] if record["type"] == "assistant" else ():
                if isinstance(block, dict) and block["type"] == "text":
                    yield from filter(None, block["text"].split("\n\n"))

    @property
    def many(self) -> Path:
        """Small sessions, each of four paragraphs sampled from the real replies."""

        def write_sessions(directory: Path) -> None:
            paragraphs, rng = list(self._iter_reply_paragraphs()), random.Random(0)
            for number in range(SMALL_SESSION_COUNT):
                session_id = str(uuid.UUID(int=rng.getrandbits(128)))
                timestamp = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=20 * number)
                lines = [
                    format_claude_line(session_id, seq, rng.choice(paragraphs), timestamp) for seq in range(4)
                ]
                path = directory / f"project-{number % 100}" / f"{session_id}.jsonl"
                path.parent.mkdir(exist_ok=True)
                path.write_text("".join(lines))

        return self._get_or_build("many", write_sessions)

    @property
    def huge(self) -> Path:
        """One session of `HUGE_SESSION_BYTES`: mutated copies of the real Claude Code records, chained."""

        def write_session(directory: Path) -> None:
            parent_id = None
            with (directory / "huge.jsonl").open("wb") as file:
                for copy_index in range(COPY_COUNT):
                    for record in self._iter_claude_records():
                        record = json.loads(mutate_log(json.dumps(record).encode(), copy_index))
                        record.pop("agentId", None)
                        record |= {"sessionId": "huge", "parentUuid": parent_id, "isSidechain": False}
                        parent_id = record["uuid"]
                        file.write(json.dumps(record).encode() + b"\n")
                        if file.tell() >= HUGE_SESSION_BYTES:
                            return

        return self._get_or_build("huge", write_session)
