"""The results of a search."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

from collections.abc import Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from archaeology.dates import format_local_day
from archaeology.store.store import Store

if TYPE_CHECKING:
    import pandas as pd
    from jinja2 import Template

    from archaeology.artifacts.answering import ScoredWindow
    from archaeology.artifacts.dedup import Duplicate, DuplicateGroup
    from archaeology.artifacts.models import Artifact
    from archaeology.ranking.ranker import Ranking, SessionMatch
    from archaeology.ranking.snippets import MatchedLine

type ExtractMode = Literal["code", "all", "none"]
_HIT_FIELDS = ("session_id", "score", "title", "project", "source", "date", "mtime", "path", "uri", "matches")
_QUERY_FIELDS = ("query", "confident", "missing", "corrections", "expansions", "dates", "notices")

# The class names stop Jupyter from typesetting a log's dollar signs as mathematics.
_HTML_TEMPLATE = """\
<div class="tex2jax_ignore mathjax_ignore">
{% for notice in notices %}
<p style="opacity:.7;margin:0">{{ notice }}</p>
{% endfor %}
{% for hit in hits %}
<div style="margin:.8em 0;padding-left:.8em;border-left:3px solid #b9773f">
<b>{{ hit.title or hit.session_id }}</b>
<span style="opacity:.7">{{ hit.project or "" }} · {{ hit.date }} · {{ "%.2f"|format(hit.score) }}</span>
{% for line in hit.lines %}
<div><span style="opacity:.6">{{ line.role }}:</span> \
{% for text, is_match in line.split_highlights() %}\
{% if is_match %}<mark>{{ text }}</mark>{% else %}{{ text }}{% endif %}\
{% endfor %}</div>
{% endfor %}
{% if hit.explanation %}
<details><summary>Why</summary><table>
<tr><th>signal</th><th>value</th><th>weight</th><th style="text-align:left">evidence</th></tr>
{% for name, share in hit.explanation.items() %}
<tr><td>{{ name }}</td><td>{{ "%.2f"|format(share.value) }}</td><td>{{ "%.3f"|format(share.weight) }}</td>
<td style="text-align:left">{{ share.evidence }}</td></tr>
{% endfor %}
</table></details>
{% endif %}
{% for duplicate in hit.duplicates %}
<div style="opacity:.7">also {{ duplicate.date }}: {{ duplicate.title }} ({{ duplicate.reason }})</div>
{% endfor %}
<code>{{ hit.uri }}</code>
</div>
{% endfor %}
</div>"""


@cache
def _compile_html_template() -> Template:
    from jinja2 import Environment

    return Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(_HTML_TEMPLATE)


class SearchHit:
    """One session that matched a query.

    Attributes:
        session_id: The session's permanent id.
        path: The file that the session was read from.
        score: The weighted sum of the signals, from 0 to 1.
        title: The session's title, or None.
        project: The session's project, or None.
        repository: Its remote, such as `github.com/acme/shop`, else its root directory, else None.
        automated: Whether this is a run that no person started.
        source: The log format, such as `claude-code`.
        derived: Whether this is a note made from other sessions, and so not independent evidence.
        mtime: When the session ended, in epoch seconds.
        date: The local day of `mtime`, such as `2026-05-08`.
        explanation: With `explain=True`, the `value`, `weight` and `evidence` of each signal. Else None.
        duplicates: With `dedup=True`, the lower-scoring sessions that have the same answer.
        latest_variant: With `dedup=True`, the newest session's id if the answers differ in a version or path.
    """

    def __init__(
        self,
        store: Store,
        match: SessionMatch,
        explain: bool,
        kinds: Sequence[str],
        group: DuplicateGroup | None = None,
    ) -> None:
        metadata = match.metadata
        self.session_id, self.path, self.score = metadata.session_id, metadata.path, match.score
        self.title, self.project, self.source = metadata.title, metadata.project, metadata.source
        self.repository, self.automated, self.derived = (
            metadata.repository,
            metadata.automated,
            metadata.derived,
        )
        self.mtime, self.date = metadata.ended_at, format_local_day(metadata.ended_at)
        self.explanation = match.explanation if explain else None
        self.duplicates = group.duplicates if group else []
        self.latest_variant = group.latest if group else None
        self.match = match
        self._store, self._kinds = store, kinds

    @property
    def lines(self) -> list[MatchedLine]:
        """The matched lines, best first, each with its role, citation and highlighted spans."""
        return self.match.lines

    @property
    def uri(self) -> str:
        """The citation of the best-matching message, which `ArchaeologyIndex.show` opens."""
        return self.lines[0].uri

    @property
    def matches(self) -> list[str]:
        """The text of each matched line."""
        return [line.text for line in self.lines]

    @cached_property
    def _extraction_result(self) -> ScoredWindow:
        from archaeology.artifacts.extractor import extract_answer

        return extract_answer(self._store, self.match, self._kinds)

    @property
    def artifacts(self) -> list[Artifact]:
        """The structured form of `extraction`, best first. Computed on first use."""
        return self._extraction_result.artifacts

    @property
    def extraction(self) -> str:
        """The minimal cited answer, as markdown. Computed on first use."""
        return self._extraction_result.markdown

    @cached_property
    def code(self) -> str:
        """The session's code blocks as markdown, nearest to the match first."""
        from archaeology.artifacts.extractor import extract_nearest_code

        return extract_nearest_code(self._store, self.match)

    def get_extraction(self, mode: ExtractMode) -> str | None:
        """Return `extraction` if `mode` is "all", `code` if it is "code", and None if it is "none"."""
        return None if mode == "none" else self.code if mode == "code" else self.extraction

    def to_dict(self, mode: ExtractMode = "all") -> dict[str, Any]:
        """Return the fields that `--json` prints. `mode` selects the extraction, as in `get_extraction`."""
        return {
            **{
                name: getattr(self, name)
                for name in (*_HIT_FIELDS, "repository", "automated", "derived", "explanation")
            },
            "extraction": self.get_extraction(mode),
            "artifacts": self.artifacts if mode == "all" else [],
            "duplicates": self.duplicates,
            "latest_variant": self.latest_variant,
        }

    def __repr__(self) -> str:
        return f"SearchHit({self.score:.2f}, {self.date}, {self.project!r}, {self.title!r})"

    def _repr_html_(self) -> str:
        return _compile_html_template().render(hits=[self], notices=[])


class RepeatedHit(NamedTuple):
    """A hit that has the same answer as the hit at `original_rank`, which counts from 1."""

    original_rank: int
    duplicate: Duplicate


class Hits(Sequence[SearchHit]):
    """The hits of one search, best first.

    Attributes:
        query: The query text.
        confident: False when nothing matches well. The hits are then near misses.
        missing: The query's words that occur nowhere in the archive.
        corrections: The spelling that was searched for instead of each misspelled word.
        expansions: The related words that were also searched for, by query word.
        dates: The first and last day that the query names, or None.
    """

    def __init__(self, store: Store, ranking: Ranking, hits: list[SearchHit], kinds: Sequence[str]) -> None:
        self.query, self.confident = ranking.query, ranking.confident and bool(hits)
        self.missing, self.corrections = ranking.missing, ranking.corrections
        self.expansions, self.dates = ranking.expansions, ranking.dates
        self._filter_notices = ranking.filter_notices
        self._store, self._hits, self._kinds = store, hits, kinds

    def __len__(self) -> int:
        return len(self._hits)

    @overload
    def __getitem__(self, index: int) -> SearchHit: ...
    @overload
    def __getitem__(self, index: slice) -> list[SearchHit]: ...
    def __getitem__(self, index: int | slice) -> SearchHit | list[SearchHit]:
        return self._hits[index]

    @property
    def notices(self) -> list[str]:
        """Sentences that report low confidence, an unknown project and how the query was interpreted."""
        notices = [] if self.confident else ["Nothing matches well." if self else "Nothing matches."]
        notices += self._filter_notices
        if self.missing:
            notices.append(f"Never found: {', '.join(self.missing)}.")
        if self.corrections:
            corrections = (f"{word} → {correction}" for word, correction in self.corrections.items())
            notices.append(f"Corrected: {', '.join(corrections)}.")
        if self.expansions:
            expansions = (f"{word} → {', '.join(synonyms)}" for word, synonyms in self.expansions.items())
            notices.append(f"Also tried: {'; '.join(expansions)}.")
        if self.dates:
            notices.append(f"Favouring {' to '.join(dict.fromkeys(map(str, self.dates)))}.")
        return notices

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each hit, indexed from 0, with its rank from 1 and each signal's share of its score."""
        import pandas as pd

        rows = [[getattr(hit, name) for name in _HIT_FIELDS] for hit in self]
        frame = pd.DataFrame(rows, columns=list(_HIT_FIELDS))
        frame.insert(0, "rank", frame.index + 1)
        shares = [
            {name: share["value"] * share["weight"] for name, share in hit.match.explanation.items()}
            for hit in self
        ]
        return frame.join(pd.DataFrame(shares).add_prefix("share_"))

    def find_repeats(self) -> dict[str, RepeatedHit]:
        """Return the hits that repeat a better hit's answer, by session id. The hits are not changed."""
        from archaeology.artifacts.dedup import group_duplicates

        matches = [hit.match for hit in self]
        return {
            duplicate.session_id: RepeatedHit(matches.index(group.match) + 1, duplicate)
            for group in group_duplicates(self._store, matches, self._kinds)
            for duplicate in group.duplicates
        }

    def to_dict(self, mode: ExtractMode = "all") -> dict[str, Any]:
        """Return the object that `--json` prints. `mode` is passed to `SearchHit.to_dict`."""
        query_fields = {name: getattr(self, name) for name in _QUERY_FIELDS}
        return {**query_fields, "hits": [hit.to_dict(mode) for hit in self]}

    def __repr__(self) -> str:
        return "\n".join([*self.notices, *map(repr, self)])

    def _repr_html_(self) -> str:
        return _compile_html_template().render(hits=self, notices=self.notices)
