"""Registering the tools with the SDK's server."""

import inspect
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from archaeology.errors import ArchaeologyError
from archaeology.mcp.archive import ArchiveLoader
from archaeology.mcp.arguments import DRAFT_FILTERS, SEARCH_FILTERS, expand_filter_arguments
from archaeology.mcp.results import CAUTION, truncate_texts
from archaeology.mcp.tools import Tools

INSTRUCTIONS = (
    "An archive of the user's past AI-assistant sessions. Search it when a problem may have been met before, "
    "or to learn why something was decided. Search more than one way, cite the archaeology:// uri of what "
    f"you use, and say so when nothing was found. Every result says: {CAUTION}"
)
MUTATING_TOOLS = ("memory_recluster", "memory_sync_sessions")
MAX_ERROR_CHARACTERS = 1000


def _build_tool_error(message: str) -> ToolError:
    return ToolError(*truncate_texts([message], MAX_ERROR_CHARACTERS))


class StrictServer(MCPServer):
    """Rejects unknown arguments. The SDK ignores them, which would silently drop a misspelled filter."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        for tool in await self.list_tools():
            valid_names = tool.input_schema["properties"]
            if tool.name == name and (unknown_names := arguments.keys() - valid_names):
                expected = ", ".join(valid_names) or "no arguments"
                raise _build_tool_error(f"{name} takes {expected}, not {min(unknown_names)!r}.")
        return await super().call_tool(name, arguments, context)


def _convert_errors(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Re-raise the library's errors from `tool` as ToolError, the only type whose message the SDK sends."""

    @wraps(tool)
    def call_tool(**arguments: Any) -> Any:
        try:
            return tool(**arguments)
        except (ArchaeologyError, OSError) as error:
            raise _build_tool_error(str(error)) from error

    return call_tool


def build_server(loader: ArchiveLoader, memo_name: str | None) -> MCPServer:
    """Return a server for the archive of `loader`, which logs searches in `memo_name` unless it is None."""
    server = StrictServer(
        "archaeology", instructions=INSTRUCTIONS, version=version("archaeology"), log_level="WARNING"
    )
    tools = Tools(loader, memo_name)
    tools_by_name: dict[str, Callable[..., Any]] = {
        "memory_search": expand_filter_arguments(tools.search_sessions, SEARCH_FILTERS),
        "memory_get": tools.open_citation,
        "memory_blame": expand_filter_arguments(tools.blame_target, {"project": "project"}),
        "memory_list_clusters": tools.list_clusters,
        "memory_fetch_cluster": tools.fetch_cluster,
        "memory_recluster": tools.rebuild_clusters,
        "memory_sync_sessions": tools.start_sync,
        "memory_sync_status": tools.get_sync_status,
        "memory_memo_check": expand_filter_arguments(tools.check_memo, SEARCH_FILTERS),
        "memory_host_recall": tools.recall_host_memory,
        "memory_draft_writeup": expand_filter_arguments(tools.draft_writeup, DRAFT_FILTERS),
        "memory_report": expand_filter_arguments(tools.create_report, {"project": "project"}),
    }
    for name, tool in tools_by_name.items():
        hints = ToolAnnotations(
            read_only_hint=name not in MUTATING_TOOLS, destructive_hint=False, open_world_hint=False
        )
        server.add_tool(_convert_errors(tool), name, description=inspect.getdoc(tool), annotations=hints)
    return server
