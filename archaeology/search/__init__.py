"""Passage retrieval over a tantivy index that is derived from the store.

Indexing: `context` and `passages` turn a session into documents, which `indexer` writes to the `index`.
Searching: `manager` opens the index, and a query passes through `query`, `expansion`, `constraints`
and `retrieval`, in that order.
"""
