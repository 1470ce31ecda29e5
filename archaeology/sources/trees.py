"""Traversing conversation trees, which branch where a prompt was edited or a reply regenerated.

A tree is a mapping from each node's id to its parent's id.
"""

from collections.abc import Mapping
from typing import Any


def find_root_path(parents: Mapping[Any, Any], leaf: Any) -> list[Any]:
    """Return the nodes from the root to `leaf`. A missing parent or a cycle ends the traversal."""
    path: dict[Any, None] = {}
    while leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))


def find_abandoned_nodes(parents: Mapping[Any, Any], leaf: Any) -> set[Any]:
    """Return the nodes that are not on the path from the root to `leaf`. `parents` is in log order.

    A node whose parent is missing is linked to the previous node, so that one bad line does not mark
    all earlier nodes as abandoned. The same applies to each node of a log that records no parents.
    """
    repaired = {}
    previous, has_links = None, False
    for node, parent in parents.items():
        repaired[node] = parent if parent in parents or (parent is None and has_links) else previous
        previous, has_links = node, has_links or parent is not None
    return parents.keys() - find_root_path(repaired, leaf) if leaf in parents else set()


def sort_topologically(parents: Mapping[Any, Any]) -> list[Any]:
    """Return all nodes, each after its parent and otherwise in the order of `parents`."""
    ordered: dict[Any, None] = {}
    for node in parents:
        ancestors: dict[Any, None] = {}
        while node in parents and node not in ordered and node not in ancestors:
            ancestors[node] = None
            node = parents[node]
        ordered.update(dict.fromkeys(reversed(ancestors)))
    return list(ordered)
