"""Masking the archive again after an upgrade has added patterns."""

from archaeology.masking import PATTERNS_VERSION, mask
from archaeology.store.journals import rewrite_queries
from archaeology.store.models import sort_by_storage_order
from archaeology.store.secrets import remask_session
from archaeology.store.store import Store
from archaeology.store.transaction import open_transaction


def needs_remasking(store: Store) -> bool:
    """Return whether any session of `store` was masked with older patterns."""
    return bool((store.get_snapshot().get_column("masking_version") < PATTERNS_VERSION).any())


def remask_store(store: Store) -> None:
    """Mask the sessions and saved queries again if any session was masked with older patterns."""
    if not needs_remasking(store):
        return
    has_changed = False
    with store.acquire_lock():
        with open_transaction(store) as transaction:
            for metadata in sort_by_storage_order(transaction.sessions.values()):
                if remask_session(session := transaction.read_session(metadata)):
                    transaction.put_session(session)
                    has_changed = True
            rewrite_queries(store, mask)
            if has_changed:
                store.delete_text_copies()  # The search index keeps deleted terms in its files.
        if has_changed:
            store.delete_text_copies()
