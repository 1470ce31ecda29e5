"""Knowledge files: one markdown file of cited quotations for each topic."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote as percent_encode

from archaeology.errors import InputError
from archaeology.files import write_atomically
from archaeology.masking import mask
from archaeology.memory import editing
from archaeology.text import one_line
from archaeology.text.markdown import escape_inline

if TYPE_CHECKING:
    from archaeology.store.citations import Quote

DEFAULT_KNOWLEDGE_DIRECTORY = Path("knowledge")
MAX_TITLE_CHARACTERS = 80
_TOPIC = re.compile(r"\w[\w .+#-]{0,79}(?:/\w[\w .+#-]{0,79})*")


@dataclass(frozen=True)
class KeepResult:
    """The knowledge file that now quotes `uri`, and whether it `changed`."""

    path: Path
    uri: str
    changed: bool


def keep(
    quote: Quote, topic: str, directory: str | Path = DEFAULT_KNOWLEDGE_DIRECTORY, *, entry: str | None = None
) -> KeepResult:
    """Write `quote` to the file for `topic` in `directory`, replacing any earlier version of the entry.

    An entry is identified by its citation, or by the name `entry`, which lets another citation replace it.
    """
    topic, directory = topic.strip().removesuffix(".md"), Path(directory)
    if not _TOPIC.fullmatch(topic) or mask(topic) != topic:
        raise InputError(
            f"topic {mask(topic)!r} is not a valid file name. Use one such as kafka or databases/postgres."
        )
    if not directory.is_absolute() and ".." not in directory.parts:
        editing.require_inside(directory, Path.cwd(), "To write there, give that path as --dir.")
    path = editing.require_inside(directory / f"{topic}.md", directory)
    entry_name = editing.sanitize_line(entry or "")
    title = one_line(editing.sanitize_line(quote.title or ""), MAX_TITLE_CHARACTERS)
    heading = escape_inline(entry_name or title or quote.kind)
    entry_key = percent_encode(entry_name.casefold() or quote.uri.partition("//")[2], safe=":/")
    with editing.acquire_lock(directory):
        editing.convert_to_utf8(path)
        if not editing.read_bytes(path):
            editing.append_lines(path, f"# {escape_inline(topic)}")
        body = f"## {heading}\n\n{editing.format_quote(quote)}"
        if new_content := editing.render_block(path, f"archaeology:{entry_key}", body):
            write_atomically(path, new_content)
    return KeepResult(path, quote.uri, changed=bool(new_content))
