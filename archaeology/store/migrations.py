"""Upgrading the sessions of an earlier store format, in named steps.

Each session records the format of its rows, and readers accept every format. A migration can therefore
commit in batches, stop at any point and continue on the next open. Steps are only ever appended.
"""

from collections.abc import Callable
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from archaeology.errors import StoreError
from archaeology.sources.authorship import detect_automation, split_user_turn
from archaeology.sources.models import Message
from archaeology.sources.patches import normalize_diff
from archaeology.sources.readers.plain import get_note_role, is_derived_note
from archaeology.sources.records import to_text
from archaeology.sources.titles import build_title
from archaeology.sources.tool_calls import format_positional_call_id, infer_change
from archaeology.sources.tool_results import find_exit_code, parse_result_notices
from archaeology.store.models import (
    BATCH_CHARACTERS,
    FORMAT_VERSION,
    MAX_TITLE_CHARACTERS,
    SessionMetadata,
    StoredSession,
    sort_by_storage_order,
    split_into_batches,
)
from archaeology.store.remasking import remask_store
from archaeology.store.store import Store
from archaeology.store.transaction import TransactionListener, open_transaction
from archaeology.text import one_line

# A commit frees the old partitions, so this bounds the free disk space that a migration needs.
COMMIT_CHARACTERS = 16 * BATCH_CHARACTERS

_get_indexed_fields = attrgetter("role", "kind", "text", "is_error")


class MigrationStep(NamedTuple):
    name: str
    format_version: int  # The step applies to sessions of earlier formats.
    upgrade: Callable[[StoredSession], None]


def _pair_unnamed_calls(session: StoredSession) -> None:
    """Give an id to each call without one, and to the results that follow it."""
    call_count, latest_call = 0, None
    for message in session.rows:
        if message.kind == "tool_call":
            call_count += not message.call_id
            message.call_id, latest_call = message.call_id or format_positional_call_id(call_count), message
        elif message.kind == "tool_result" and latest_call and message.tool == latest_call.tool:
            message.call_id = message.call_id or latest_call.call_id


def _backfill_call(call: Message) -> None:
    if call.action == "run":
        call.arguments = to_text({"command": call.text})
    elif call.action == "edit" and call.target:
        call.patch = normalize_diff(call.text.partition("\n")[2]) or None
        call.change = infer_change(call.tool or "")


def _backfill_tool_fields(session: StoredSession) -> None:
    """Recover what format 1 rendered into the text of calls and results. The text is not changed."""
    for message in session.rows:
        if message.kind == "tool_call":
            _backfill_call(message)
        elif message.kind == "tool_result":
            if message.action in ("run", "edit", "other"):
                message.exit_code = find_exit_code(message.text)
            parse_result_notices(message)
    urls = (message.pull_request_url for message in session.rows if message.pull_request_url)
    session.metadata.pull_request_urls = list(dict.fromkeys(urls))


def _reassign_injected_prompts(session: StoredSession) -> None:
    """Change the role of each `user` prompt that contains none of the user's words."""
    for message in session.rows:
        if (message.role, message.kind) == ("user", "prompt"):
            parts = [part for part in split_user_turn(message.text) if part.text.strip()]
            if parts and all(part.role != "user" for part in parts):
                message.role, message.kind, _ = parts[-1]


def _classify_session(session: StoredSession) -> None:
    """Mark automated runs, correct the derived flag and the role of notes, and replace unreadable titles."""
    metadata, path = session.metadata, Path(session.metadata.path)
    if metadata.mirrored:
        text = "\n".join(message.text for message in session.messages)
        # The files beside a host memory file may be gone, so only a knowledge file is classified again.
        if "knowledge" in path.parent.parts and not metadata.native_id:
            metadata.derived = is_derived_note(path, text)
        for message in session.messages:
            message.role = get_note_role(path, is_derived=metadata.derived)
        return
    automation = detect_automation(session.messages)
    metadata.derived, metadata.automated = False, bool(automation)
    if title := build_title(None if automation else metadata.title, session.messages, automation):
        metadata.title = one_line(title, MAX_TITLE_CHARACTERS)


MIGRATION_STEPS = (
    MigrationStep("pair-unnamed-calls", 2, _pair_unnamed_calls),
    MigrationStep("backfill-tool-fields", 2, _backfill_tool_fields),
    MigrationStep("reassign-injected-prompts", 2, _reassign_injected_prompts),
    MigrationStep("classify-sessions", 2, _classify_session),
)


def upgrade_session(session: StoredSession) -> None:
    """Apply to `session`, in place, the steps that its format lacks."""
    for step in MIGRATION_STEPS:
        if session.metadata.format_version < step.format_version:
            step.upgrade(session)
    session.metadata.format_version = FORMAT_VERSION


def _get_indexed_content(session: StoredSession) -> object:
    return session.metadata.title, list(map(_get_indexed_fields, session.messages))


def _migrate_partitions(
    store: Store, partitions: list[list[SessionMetadata]], listener: TransactionListener
) -> bool:
    """Upgrade the sessions of `partitions` in one transaction. Return False if one of them is damaged."""
    is_complete = True
    with open_transaction(store, listener) as transaction:
        for members in partitions:
            current = [transaction.sessions[metadata.session_id] for metadata in members]
            try:
                sessions = list(map(transaction.read_session, current))
            except StoreError, FileNotFoundError:  # Left for `status --repair`, or for a restored backup.
                is_complete = False
                continue
            for session in sessions:
                indexed_content = _get_indexed_content(session)
                upgrade_session(session)
                transaction.put_session(
                    session, keep_revision=_get_indexed_content(session) == indexed_content
                )
    return is_complete


def migrate_store(store: Store, create_listener: Callable[[], TransactionListener]) -> None:
    """Upgrade every session of `store` to the current format and masking patterns."""
    with store.acquire_lock():
        if not store.needs_migration:  # The previous lock holder migrated it.
            return
        sessions = sort_by_storage_order(store.get_snapshot().sessions)
        outdated = (metadata for metadata in sessions if metadata.format_version < FORMAT_VERSION)
        partitions = [list(members) for _, members in groupby(outdated, attrgetter("part"))]
        sizes = [sum(metadata.characters for metadata in members) for members in partitions]
        # With nothing outdated, an empty transaction deletes the partitions that a killed run replaced.
        batches = list(split_into_batches(sizes, COMMIT_CHARACTERS)) or [slice(0)]
        outcomes = [_migrate_partitions(store, partitions[batch], create_listener()) for batch in batches]
        if all(outcomes):
            remask_store(store)  # After the backfill, because a patch or arguments can reveal a secret.
            store.write_marker(is_migrating=False)
