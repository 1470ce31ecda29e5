"""Finding the turns of a Claude Code conversation that an edit or a rewind abandoned."""

from archaeology.sources.models import Message
from archaeology.sources.readers.claude_code_records import Line, Scalar
from archaeology.sources.trees import find_abandoned_nodes


class TurnTree:
    """The `parentUuid` links of the main conversation, or of a subagent if `is_subagent`."""

    def __init__(self, is_subagent: bool) -> None:
        self.parents: dict[Scalar, Scalar] = {}
        self._is_subagent = is_subagent
        self._leaf: Scalar = None
        self._messages_by_node: dict[Scalar, list[Message]] = {}
        self._response_ids_by_turn: dict[Scalar, Scalar] = {}

    def add_node(self, line: Line) -> None:
        # A compaction or a resume starts a new chain, but abandons nothing.
        is_turn = (line.type == "user" or line.type == "assistant") and not line.is_compact_summary
        is_continuation = not line.parent_uuid and (self._is_subagent or not is_turn)
        self.parents[line.uuid] = next(reversed(self.parents), None) if is_continuation else line.parent_uuid

    def add_turn(self, node: Scalar, response_id: Scalar, messages: list[Message]) -> None:
        """Record the `messages` of the user or assistant line `node`."""
        if node not in self._messages_by_node:
            self._leaf = node
            self._messages_by_node[node], self._response_ids_by_turn[node] = messages, response_id

    def attach_messages(self, node: Scalar, messages: list[Message]) -> None:
        """Record the `messages` of another type of line. They are abandoned only if an ancestor is."""
        self._messages_by_node.setdefault(node, messages)

    def mark_abandoned_messages(self) -> None:
        """Mark only the inactive branches that have their own turn, as parallel tool calls branch too."""
        inactive_nodes = find_abandoned_nodes(self.parents, self._leaf)
        if not inactive_nodes:
            return
        response_ids = self._response_ids_by_turn
        active_responses = {response_ids[node] for node in response_ids.keys() - inactive_nodes}
        abandoned_nodes = set()
        for node in filter(inactive_nodes.__contains__, self.parents):
            messages = self._messages_by_node.get(node, [])
            if response_id := response_ids.get(node):
                is_separate_turn = response_id not in active_responses
            else:
                kinds = {message.kind for message in messages} if node in response_ids else set()
                is_separate_turn = "tool_result" not in kinds and ("prompt" in kinds or "reply" in kinds)
            if is_separate_turn or self.parents[node] in abandoned_nodes:
                abandoned_nodes.add(node)
                for message in messages:
                    message.abandoned = True
