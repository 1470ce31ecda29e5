"""The site's own pages: search, drafts, transcripts and clusters."""

import secrets
from dataclasses import dataclass
from itertools import groupby
from math import ceil
from typing import Any
from urllib.parse import unquote

from datasette import Forbidden, NotFound, Request, Response

from archaeology import (
    CITATION_SCHEME,
    MAX_MEMBERS_PER_PAGE,
    NOISE_ID,
    CitationNotFoundError,
    Message,
    TranscriptMessage,
    format_citation,
)
from archaeology.errors import InputError
from archaeology.filters import FILTER_OPTIONS, SearchFilters
from archaeology.site.application import Site
from archaeology.site.cluster_map import HEIGHT_PIXELS, WIDTH_PIXELS
from archaeology.site.links import SEARCH_PATH, build_transcript_url, build_url
from archaeology.site.middleware import is_cross_origin
from archaeology.text import strip_control_characters

type FilterParameters = dict[str, list[str]]  # The values of each query parameter that is a filter.

DEFAULT_HIT_COUNT, MAX_HIT_COUNT = 5, 100
RECENT_SESSION_COUNT = 8
MESSAGES_PER_PAGE, CLUSTERS_PER_PAGE = 80, 100
MAX_PARAMETER_VALUE = 10**9
# Longer messages are truncated, with a link to their full text.
MAX_DIALOGUE_CHARACTERS, MAX_COLLAPSED_CHARACTERS, MAX_CITED_CHARACTERS = 12_000, 3_000, 60_000

_FILTER_BY_PARAMETER = {
    option.flag: name for name, option in FILTER_OPTIONS.items() if option.flag and name != "sessions"
}
_DIALOGUE_KINDS = ("prompt", "reply", "note")
_LANGUAGE_BY_ACTION = {"run": "bash", "edit": "diff", "plan": None, "delegate": None}
_RELATION_TITLES = {"parent": "Started by", "fork_source": "Forked from", "subagent": "Subagent"}
_SORT_TITLES = {
    "representative": "Most typical",
    "score_desc": "Highest score",
    "score_asc": "Lowest score",
    "date_desc": "Newest",
    "date_asc": "Oldest",
}


@dataclass(frozen=True)
class TemplateResponse:
    """A template and its variables, for Datasette to render."""

    template: str
    context: dict[str, Any]
    status: int = 200


def _parse_integer(request: Request, name: str, default: int, minimum: int, maximum: int) -> int:
    text = request.args.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 12 and minimum <= int(text) <= maximum):
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, got {text!r}.")
    return int(text)


# Search


def _get_filter_parameters(request: Request) -> FilterParameters:
    """Return the filter parameters of `request`, without the fields that the form submitted empty."""
    parameters = {
        name: [text for value in request.args.getlist(name) if (text := value.strip())]
        for name in _FILTER_BY_PARAMETER
    }
    return {name: values for name, values in parameters.items() if values}


def _parse_filters(parameters: FilterParameters) -> SearchFilters:
    """Convert `parameters` to filters. A filter that takes one value uses the last."""
    arguments = {}
    for parameter_name, values in parameters.items():
        filter_name = _FILTER_BY_PARAMETER[parameter_name]
        arguments[filter_name] = values if FILTER_OPTIONS[filter_name].value_type == "names" else values[-1]
    return SearchFilters.from_arguments(arguments)


def _build_results_context(
    site: Site, request: Request, query: str, filters: SearchFilters
) -> dict[str, Any]:
    top = _parse_integer(request, "top", DEFAULT_HIT_COUNT, 1, MAX_HIT_COUNT)
    # The redirect after labelling repeats a logged search, and another site must not write to the memo.
    memo_name = None if "labelled" in request.args or is_cross_origin(request) else site.memo_name
    hits = site.archive.search(query, top, explain=True, memo=memo_name, **filters.to_arguments())
    labels = site.archive.list_labels()
    return {
        "hits": hits,
        "top": top,
        "repeats": hits.find_repeats(),
        "labelled_ids": next((label["relevant"] for label in labels if label["query"] == query), []),
        "next_top": min(top * 3, MAX_HIT_COUNT) if len(hits) == top < MAX_HIT_COUNT else None,
    }


def show_search(site: Site, request: Request) -> TemplateResponse | Response:
    query, parameters = request.args.get("q", "").strip(), _get_filter_parameters(request)
    if query.startswith(CITATION_SCHEME) and len(query.split()) == 1:
        return Response.redirect(build_transcript_url(query))
    filter_values = site.archive.list_filter_values()
    context = {
        "query": query,
        "filter_parameters": parameters,
        "choices": {FILTER_OPTIONS[name].flag: values for name, values in filter_values.items()},
        "session_count": site.archive.session_count,
        "is_writable": site.archive.is_writable,
    }
    if not query:
        context["recent_sessions"] = site.archive.list_recent_sessions(RECENT_SESSION_COUNT)
        return TemplateResponse("dig.html", context)
    try:
        context |= _build_results_context(site, request, query, _parse_filters(parameters))
    except InputError as error:
        return TemplateResponse("dig.html", context | {"error": str(error)}, status=400)
    return TemplateResponse("dig.html", context)


def record_label(site: Site, request: Request, form: dict[str, str]) -> Response:
    # Datasette checks the token only when the request has a cookie, which a forged one may omit.
    if not secrets.compare_digest(form.get("csrftoken", "").encode(), request.scope["csrftoken"]().encode()):
        raise Forbidden("The form's CSRF token is missing or expired. Reload the search and try again.")
    query, parameters = form.get("q", ""), _get_filter_parameters(request)
    site.archive.label(query, form.get("session_id", ""))
    url = build_url(SEARCH_PATH, q=query, labelled=1, top=request.args.get("top"), **parameters)
    return Response.redirect(url)


def show_draft(site: Site, request: Request) -> TemplateResponse | Response:
    kind, query = request.url_vars["kind"], request.args.get("q", "").strip()
    parameters = _get_filter_parameters(request)
    create_draft = site.archive.postmortem if kind == "postmortem" else site.archive.adr
    document = create_draft(query, **_parse_filters(parameters).to_arguments())
    if request.url_vars["download"] and document.markdown:
        headers = {"content-disposition": f'attachment; filename="{kind}.md"'}
        return Response(document.markdown, headers=headers, content_type="text/markdown; charset=utf-8")
    context = {"kind": kind, "query": query, "filter_parameters": parameters, "draft": document}
    return TemplateResponse("draft.html", context)


# Transcripts


@dataclass(frozen=True)
class MessageView:
    """How one message is displayed."""

    message: Message
    uri: str
    is_cited: bool

    @property
    def is_dialogue(self) -> bool:
        """Whether it is shown expanded. Other messages are collapsed."""
        return self.message.kind in _DIALOGUE_KINDS

    @property
    def language(self) -> str | None:
        """The lexer's name, or an empty string for plain output, or None for markdown."""
        if self.message.kind == "tool_call":
            return _LANGUAGE_BY_ACTION.get(self.message.action or "", "")
        return "" if self.message.kind in ("tool_result", "context") else None

    @property
    def text(self) -> str:
        uncited_limit = MAX_DIALOGUE_CHARACTERS if self.is_dialogue else MAX_COLLAPSED_CHARACTERS
        return self.message.text[: MAX_CITED_CHARACTERS if self.is_cited else uncited_limit]


def _group_into_steps(messages: list[TranscriptMessage]) -> list[list[MessageView]]:
    """Return a step for each of `messages`, except that a tool result joins the step of its call."""
    steps: list[list[MessageView]] = []
    step_by_call: dict[str | None, list[MessageView]] = {}
    for message, uri, is_cited in messages:
        view = MessageView(message, uri, is_cited)
        if message.kind == "tool_result" and message.call_id in step_by_call:
            step_by_call[message.call_id].append(view)
        else:
            steps.append([view])
            if message.kind == "tool_call":
                step_by_call[message.call_id] = steps[-1]
    return steps


def _get_requested_citation(request: Request) -> str:
    return format_citation(unquote(request.url_vars["session"]), unquote(request.url_vars["key"] or ""))


def show_transcript(site: Site, request: Request) -> TemplateResponse:
    page = _parse_integer(request, "page", 1, 1, MAX_PARAMETER_VALUE) if request.args.get("page") else None
    # Only a link from the search page means that a hit was opened.
    is_opened_hit = bool(site.memo_name) and "q" in request.args and not is_cross_origin(request)
    try:
        transcript = site.archive.read_transcript(
            _get_requested_citation(request), page, page_size=MESSAGES_PER_PAGE, memo=is_opened_hit
        )
    except CitationNotFoundError as error:
        raise NotFound(str(error)) from None
    sections = groupby(_group_into_steps(transcript.messages), key=lambda step: step[0].is_dialogue)
    context = {
        "session": transcript.session,
        "sections": [(is_dialogue, list(steps)) for is_dialogue, steps in sections],
        "page": transcript.page,
        "page_count": transcript.page_count,
        "related_sessions": [
            (_RELATION_TITLES[relation], metadata) for relation, metadata in transcript.related_sessions
        ],
    }
    return TemplateResponse("transcript.html", context)


def show_message_text(site: Site, request: Request) -> Response:
    try:
        excerpt = site.archive.show(_get_requested_citation(request), context=0)
    except InputError as error:
        raise NotFound(str(error)) from None
    return Response.text(strip_control_characters(excerpt.message.text))


# Clusters


def show_cluster_map(site: Site, request: Request) -> TemplateResponse:
    listing = site.archive.clusters.list()
    page_count = max(1, ceil(len(listing.clusters) / CLUSTERS_PER_PAGE))
    page = _parse_integer(request, "page", 1, 1, page_count)
    start = (page - 1) * CLUSTERS_PER_PAGE
    context = {
        "listing": listing,
        "indexed_clusters": list(enumerate(listing.clusters[start : start + CLUSTERS_PER_PAGE], start)),
        "page": page,
        "page_count": page_count,
        "shapes": site.cluster_map.get_shapes(),
        "map_size": (WIDTH_PIXELS, HEIGHT_PIXELS),
    }
    return TemplateResponse("clusters.html", context)


def show_cluster(site: Site, request: Request) -> TemplateResponse:
    clusters, cluster_id = site.archive.clusters, request.url_vars["id"]
    listing = clusters.list()
    if not any(cluster and cluster.id == cluster_id for cluster in (*listing.clusters, listing.noise)):
        raise NotFound(f"There is no cluster {cluster_id!r}. A rebuild may have replaced it.")
    top = _parse_integer(request, "top", 20, 1, MAX_MEMBERS_PER_PAGE)
    offset = _parse_integer(request, "offset", 0, 0, MAX_PARAMETER_VALUE)
    result = clusters.show(cluster_id, top, offset, request.args.get("sort") or "representative")
    context = {"result": result, "top": top, "sort_titles": _SORT_TITLES, "is_noise": cluster_id == NOISE_ID}
    return TemplateResponse("cluster.html", context)
