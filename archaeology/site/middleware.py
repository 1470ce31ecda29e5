"""ASGI security middleware. Datasette alone would answer any page that the browser has open."""

import csv
import io
import re
import secrets
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from datasette import Request, Response
from jinja2.ext import Extension

from archaeology import escape_formula

type AsgiEvent = dict[str, Any]
type AsgiSend = Callable[[AsgiEvent], Awaitable[None]]
type AsgiApp = Callable[[AsgiEvent, Any, AsgiSend], Awaitable[None]]

# Any port is allowed, so that an SSH tunnel works. A page that uses DNS rebinding cannot send these hosts.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; "
        "base-uri 'none'"
    ),
    "cache-control": "no-store",  # A browser's cache would keep what `forget` has erased.
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class ScriptNonceExtension(Extension):
    """Adds the Content-Security-Policy nonce to inline scripts in template sources, and to no others."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return source.replace("<script>", '<script nonce="{{ request.scope.nonce }}">')


def is_cross_origin(request: Request) -> bool:
    """Return whether a page of another origin made the browser send `request`."""
    origin = f"http://{request.headers.get('host')}"
    fetch_site = request.headers.get("sec-fetch-site", "none")
    return fetch_site not in ("none", "same-origin") or request.headers.get("origin", origin) != origin


def _get_rejection_reason(request: Request) -> str | None:
    if not _LOOPBACK_HOST_PATTERN.fullmatch(request.headers.get("host", "")):
        return "The Host header must be 127.0.0.1, localhost or [::1]."
    is_navigation = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
    if is_cross_origin(request) and not is_navigation:
        return "Cross-origin requests are not allowed."
    return None


def _add_security_headers(send: AsgiSend, nonce: str) -> AsgiSend:
    async def send_with_headers(event: AsgiEvent) -> None:
        if event["type"] == "http.response.start":
            headers = [pair for pair in event["headers"] if pair[0].decode().lower() not in _SECURITY_HEADERS]
            for name, value in _SECURITY_HEADERS.items():
                headers.append((name.encode(), value.format(nonce=nonce).encode()))
            event = {**event, "headers": headers}
        await send(event)

    return send_with_headers


def _escape_csv_formulas(send: AsgiSend) -> AsgiSend:
    """Wrap `send` for a CSV response. Datasette streams complete rows, so each chunk is parsed separately."""
    csv.field_size_limit(min(sys.maxsize, 2**31 - 1))
    is_csv = False

    async def send_escaped_rows(event: AsgiEvent) -> None:
        nonlocal is_csv
        if event["type"] == "http.response.start":
            is_csv = event["status"] == 200
        elif is_csv:
            rows, output = csv.reader(io.StringIO(event["body"].decode(), newline="")), io.StringIO()
            csv.writer(output).writerows(map(escape_formula, row) for row in rows)
            event = {**event, "body": output.getvalue().encode()}
        await send(event)

    return send_escaped_rows


def add_security_middleware(app: AsgiApp) -> AsgiApp:
    async def handle_request(scope: AsgiEvent, receive: Any, send: AsgiSend) -> None:
        request, nonce = Request(scope, receive), secrets.token_urlsafe()
        send = _add_security_headers(send, nonce)
        if reason := _get_rejection_reason(request):
            await Response.text(reason, status=403).asgi_send(send)
        else:
            is_csv = scope["path"].endswith(".csv")
            await app({**scope, "nonce": nonce}, receive, _escape_csv_formulas(send) if is_csv else send)

    return handle_request
