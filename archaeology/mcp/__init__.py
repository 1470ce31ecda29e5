"""The MCP server, through which agents search the archive."""
