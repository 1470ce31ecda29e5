"""Our Datasette plugin. It has no entry point, and its hooks ignore any instance that is not a `Site`."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from datasette import Request, Response, hookimpl
from datasette.app import Datasette
from datasette.utils.asgi import Base400
from datasette.views.base import DatasetteError
from markupsafe import Markup

from archaeology import CITATION_SCHEME
from archaeology.errors import ArchaeologyError, InputError
from archaeology.site import views
from archaeology.site.application import Site
from archaeology.site.links import SEARCH_PATH, build_cluster_url, build_transcript_url, build_url
from archaeology.site.middleware import AsgiApp, add_security_middleware
from archaeology.site.views import TemplateResponse
from archaeology.text import one_line

type View = Callable[[Site, Request], TemplateResponse | Response]
type Handler = Callable[[Site, Request], Awaitable[Response]]


def _build_handler(view: View) -> Handler:
    """Run `view` in a thread, so that a slow page does not block the event loop."""

    async def handle_request(datasette: Site, request: Request) -> Response:
        response = await asyncio.to_thread(view, datasette, request)
        if not isinstance(response, TemplateResponse):
            return response
        html = await datasette.render_template(response.template, response.context, request)
        return Response.html(html, response.status)

    return handle_request


async def _handle_label_request(datasette: Site, request: Request) -> Response:
    if request.method != "POST":
        message = f"The method must be POST, got {request.method}."
        return Response.text(message, status=405, headers={"allow": "POST"})
    return await asyncio.to_thread(views.record_label, datasette, request, await request.post_vars())


@hookimpl
def register_routes(datasette: Datasette) -> list[tuple[str, Callable[..., Any]]]:
    if not isinstance(datasette, Site):
        return []
    return [
        (r"^/$", lambda: Response.redirect(SEARCH_PATH)),
        (rf"^{SEARCH_PATH}$", _build_handler(views.show_search)),
        (r"^/-/label$", _handle_label_request),
        (r"^/-/draft/(?P<kind>postmortem|adr)(?P<download>\.md)?$", _build_handler(views.show_draft)),
        (r"^/-/session/(?P<session>[^/]+)(/(?P<key>[^/]+))?$", _build_handler(views.show_transcript)),
        (r"^/-/message/(?P<session>[^/]+)/(?P<key>[^/]+)$", _build_handler(views.show_message_text)),
        (r"^/-/clusters$", _build_handler(views.show_cluster_map)),
        (r"^/-/clusters/(?P<id>[^/]+)$", _build_handler(views.show_cluster)),
    ]


@hookimpl
def asgi_wrapper(datasette: Datasette) -> Callable[[AsgiApp], AsgiApp] | None:
    return add_security_middleware if isinstance(datasette, Site) else None


def _render_link(url: str, text: str) -> Markup:
    return Markup('<a href="{}">{}</a>').format(url, text)


@hookimpl
def render_cell(row: Any, value: Any, column: str, table: str | None, datasette: Datasette) -> Markup | None:
    """Link citations, sessions, clusters and logged queries to our own pages."""
    if not isinstance(datasette, Site):
        return None
    # Datasette passes a foreign key as a dict.
    text, label = (value["value"], value["label"]) if isinstance(value, dict) else (value, value)
    if not isinstance(text, str):
        return None
    match table, column:
        case _, "session_id":
            return _render_link(build_transcript_url(text), one_line(label or text, 60))
        case "sessions", "title":
            return _render_link(build_transcript_url(row["session_id"]), text)
        case _, "cluster_id":
            return _render_link(build_cluster_url(text), label)
        case "clusters", "label":
            return _render_link(build_cluster_url(row["id"]), label)
        case "searches", "query":
            return _render_link(build_url(SEARCH_PATH, q=text), text)
        case _ if column.rpartition("_")[2] == "uri" and text.startswith(CITATION_SCHEME):
            return _render_link(build_transcript_url(text), "open")
        case "members", "citations":
            urls = map(build_transcript_url, json.loads(text))
            return Markup(" ").join(_render_link(url, str(number)) for number, url in enumerate(urls, 1))
    return None


def _describe_exception(exception: Exception) -> tuple[int, str]:
    """Return the HTTP status and the message for `exception`, and log it if it is unexpected."""
    if isinstance(exception, DatasetteError):
        message = Markup(exception.message).striptags() if exception.message_is_html else exception.message
        return exception.status, message
    if isinstance(exception, Base400):
        return exception.status, "There is no such page." if str(exception) == "404" else str(exception)
    if isinstance(exception, ArchaeologyError | OSError):
        return 400 if isinstance(exception, InputError) else 503, str(exception)
    logging.getLogger(__name__).error("A page failed.", exc_info=exception)
    return 500, "This page failed. The terminal that runs `archaeology serve` has the details."


async def _render_error_page(site: Site, request: Request, exception: Exception) -> Response:
    status, message = _describe_exception(exception)
    if request.path.endswith(".json"):
        return Response.json({"ok": False, "error": message, "status": status}, status)
    html = await site.render_template("error.html", {"error": message, "status": status}, request)
    return Response.html(html, status)


@hookimpl(wrapper=True)
def handle_exception(
    datasette: Datasette, request: Request, exception: Exception
) -> Generator[None, Any, Any]:
    """Replace Datasette's handler, which prints local variables and so would print session text."""
    responses = yield
    return [_render_error_page(datasette, request, exception)] if isinstance(datasette, Site) else responses
