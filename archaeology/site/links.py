"""The URLs of the site's own pages."""

from typing import Any
from urllib.parse import quote, urlencode

from archaeology import parse_citation

SEARCH_PATH = "/-/dig"


def _quote_segment(segment: str) -> str:
    return quote(segment, safe=":")


def build_url(path: str, **parameters: Any) -> str:
    """Return `path` with the non-empty `parameters` as its query string. A list repeats its parameter."""
    query_string = urlencode({name: value for name, value in parameters.items() if value}, doseq=True)
    return f"{path}?{query_string}" if query_string else path


def format_anchor(message_key: str) -> str:
    return f"m-{message_key}"


def build_transcript_url(uri: str, **parameters: Any) -> str:
    """Return the URL of the transcript page for `uri`, which is a citation or a session id."""
    session_id, message_key = parse_citation(uri)
    path = "/".join(["/-/session", *map(_quote_segment, filter(None, (session_id, message_key)))])
    url = build_url(path, **parameters)
    return f"{url}#{_quote_segment(format_anchor(message_key))}" if message_key else url


def build_message_url(uri: str) -> str:
    """Return the URL of the full text of the message at the citation `uri`."""
    return "/".join(["/-/message", *map(_quote_segment, parse_citation(uri))])


def build_cluster_url(cluster_id: str, **parameters: Any) -> str:
    return build_url(f"/-/clusters/{_quote_segment(cluster_id)}", **parameters)
