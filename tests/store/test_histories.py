"""Random sequences of file and store operations, checked against a model of the archive's contents."""

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import count, starmap
from pathlib import Path

from archives import get_texts_by_citation, get_texts_by_session, open_citations
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from archaeology import ArchaeologyIndex

ACTIONS = (
    *("append_turns", "truncate_turns", "rewrite_turns", "move_file", "copy_file", "delete_file"),
    *("merge_other_store", "forget_chat"),
)


@dataclass
class Chat:
    """A session file. Every turn is unique, and starts with `name`."""

    name: str
    path: Path
    turns: list[str] = field(default_factory=list)

    def _format_line(self, number, text):
        role = "assistant" if number % 2 else "user"
        if self.path.suffix == ".md":
            return f"{role.title()}: {text}\n"
        parent = self.turns[number - 1] if number else None
        record = {"type": role, "sessionId": self.name, "uuid": text, "parentUuid": parent}
        return json.dumps({**record, "message": {"role": role, "content": text}}) + "\n"

    def write_file(self):
        self.path.write_text("".join(starmap(self._format_line, enumerate(self.turns))))


class ArchiveModel:
    def __init__(self, root):
        self.logs, self.counter = root / "logs", count()
        self.logs.mkdir()
        self.archive, self.other_archive = ArchaeologyIndex(root / "ours"), ArchaeologyIndex(root / "theirs")
        self.chats = [Chat("native", self.logs / "a.jsonl"), Chat("plain", self.logs / "b.md")]
        self.written_texts, self.text_by_citation, self.forgotten_names = set(), {}, set()
        for chat in self.chats:
            self.append_turns(chat, 1)

    def _generate_path(self, chat):
        return self.logs / f"{'az'[(number := next(self.counter)) % 2]}{number}{chat.path.suffix}"

    def append_turns(self, chat, size):
        chat.turns += [f"{chat.name} says {next(self.counter)}." for _ in range(size)]
        self.written_texts.update(chat.turns)
        chat.write_file()

    def truncate_turns(self, chat, size):
        del chat.turns[size:]
        chat.write_file()

    def rewrite_turns(self, chat, size):
        del chat.turns[size:]
        self.append_turns(chat, 2)

    def move_file(self, chat, _):
        chat.path.unlink(missing_ok=True)
        chat.path = self._generate_path(chat)
        chat.write_file()

    def copy_file(self, chat, _):
        chat.write_file()
        shutil.copy(chat.path, self._generate_path(chat))

    def delete_file(self, chat, _):
        # A deleted file without an id cannot be associated with a later file that has other content.
        if chat.path.suffix != ".md":
            chat.path.unlink(missing_ok=True)

    def merge_other_store(self, *_):
        self.archive.merge(self.other_archive.store.path)
        self.other_archive.scan(self.logs)
        self.archive.merge(self.other_archive.store.path)
        self.text_by_citation |= get_texts_by_citation(self.other_archive)

    def forget_chat(self, chat, _):
        session_ids = [
            session_id
            for session_id, message_texts in get_texts_by_session(self.archive).items()
            if message_texts[0].startswith(chat.name)
        ]
        self.archive.forget(sessions=session_ids)
        self.forgotten_names.add(chat.name)

    def check_invariants(self):
        self.archive.scan(self.logs)

        def is_retained(text):
            return text.split()[0] not in self.forgotten_names

        texts_by_id = get_texts_by_session(self.archive)
        assert len(texts_by_id) == len(self.chats) - len(self.forgotten_names)
        assert sorted(text for message_texts in texts_by_id.values() for text in message_texts) == sorted(
            filter(is_retained, self.written_texts)
        )
        self.text_by_citation = {
            uri: text for uri, text in self.text_by_citation.items() if is_retained(text)
        }
        assert open_citations(self.archive, self.text_by_citation) == self.text_by_citation
        self.text_by_citation |= get_texts_by_citation(self.archive)


STEP_STRATEGY = st.tuples(st.sampled_from(ACTIONS), st.integers(0, 1), st.integers(1, 4))


@settings(max_examples=8, phases=[Phase.explicit, Phase.generate])  # Shrinking would take minutes.
@example(
    history=[
        ("rewrite_turns", 1, 1),
        ("append_turns", 1, 2),
        ("rewrite_turns", 1, 1),
        ("forget_chat", 1, 1),
        ("move_file", 1, 1),
    ]
)
@given(history=st.lists(STEP_STRATEGY, min_size=6, max_size=12))
def test_no_message_is_lost_or_duplicated_and_citations_are_stable(tmpfs_directory, history):
    with tempfile.TemporaryDirectory(dir=tmpfs_directory) as root:
        model = ArchiveModel(Path(root))
        model.check_invariants()
        for action, chat_index, size in history:
            chat = model.chats[chat_index]
            # A forgotten file without an id, once rewritten, looks like a new session from the same template.
            if not (
                chat.name == "plain" in model.forgotten_names
                and action in ("truncate_turns", "rewrite_turns")
            ):
                getattr(model, action)(chat, size)
                model.check_invariants()
