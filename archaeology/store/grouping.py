"""Connected components, by union-find."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


def group_connected[Node](nodes: Iterable[Node], links: Iterable[tuple[Node, Hashable]]) -> list[list[Node]]:
    """Group the `nodes` that `links` connect, also through values that are not among `nodes`."""
    parents: dict[object, object] = {}

    def find_root(node: object) -> object:
        while (parent := parents.get(node, node)) != node:
            parents[node] = node = parents.get(parent, parent)
        return node

    for first, second in links:
        parents[find_root(first)] = find_root(second)
    groups: dict[object, list[Node]] = defaultdict(list)
    for node in nodes:
        groups[find_root(node)].append(node)
    return list(groups.values())
