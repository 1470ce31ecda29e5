"""Dig forgotten fixes, decisions, commands and dead ends out of past AI-assistant sessions."""

from importlib import import_module
from typing import TYPE_CHECKING

# Each is imported on first use, so that `archaeology --help` does not load NumPy.
_EXPORTS = {
    # The facade and its errors.
    "ArchaeologyIndex": "archaeology.index.ArchaeologyIndex",
    "ArchaeologyError": "archaeology.errors.ArchaeologyError",
    "InputError": "archaeology.errors.InputError",
    "StoreChangedError": "archaeology.errors.StoreChangedError",
    "StoreError": "archaeology.errors.StoreError",
    "CitationNotFoundError": "archaeology.browsing.CitationNotFoundError",
    # Result types.
    "Hits": "archaeology.hits.Hits",
    "SearchHit": "archaeology.hits.SearchHit",
    "RepeatedHit": "archaeology.hits.RepeatedHit",
    "ExtractMode": "archaeology.hits.ExtractMode",
    "Artifact": "archaeology.artifacts.models.Artifact",
    "Duplicate": "archaeology.artifacts.dedup.Duplicate",
    "ScanReport": "archaeology.store.models.ScanReport",
    "Erasure": "archaeology.store.deletion.Erasure",
    "Tombstone": "archaeology.store.tombstone_file.Tombstone",
    "Status": "archaeology.store.integrity.Status",
    "SessionMetadata": "archaeology.store.models.SessionMetadata",
    "Message": "archaeology.sources.models.Message",
    "Excerpt": "archaeology.store.citations.Excerpt",
    "Quote": "archaeology.store.citations.Quote",
    "TranscriptPage": "archaeology.browsing.TranscriptPage",
    "TranscriptMessage": "archaeology.browsing.TranscriptMessage",
    "RelatedSession": "archaeology.browsing.RelatedSession",
    "Blame": "archaeology.events.blame_results.Blame",
    "BlameEntry": "archaeology.events.blame_results.BlameEntry",
    "Evaluation": "archaeology.tuning.evaluation.Evaluation",
    "Tuning": "archaeology.tuning.fitting.Tuning",
    "Draft": "archaeology.writeups.draft.Draft",
    "Report": "archaeology.reports.report.Report",
    "Clusters": "archaeology.clusters.analysis.Clusters",
    "ClusterListing": "archaeology.clusters.models.ClusterListing",
    "ClusterPage": "archaeology.clusters.models.ClusterPage",
    "Cluster": "archaeology.clusters.models.Cluster",
    "Member": "archaeology.clusters.models.Member",
    "Memo": "archaeology.memory.memo.Memo",
    "LabelCandidate": "archaeology.memory.memo.LabelCandidate",
    "Verdict": "archaeology.memory.memo_log.Verdict",
    "Publication": "archaeology.publishing.export.Publication",
    "LiveTables": "archaeology.publishing.live.LiveTables",
    # Constants and functions for the command line, the site and the MCP server.
    "CITATION_SCHEME": "archaeology.store.models.CITATION_SCHEME",
    "DEFAULT_CORPUS": "archaeology.store.config.DEFAULT_CORPUS",
    "DEFAULT_DEDUP_THRESHOLD": "archaeology.filters.DEFAULT_DEDUP_THRESHOLD",
    "DEFAULT_MEMO": "archaeology.memory.memo_file.DEFAULT_MEMO",
    "DEFAULT_REPORT_ROWS": "archaeology.reports.DEFAULT_REPORT_ROWS",
    "LOG_KINDS": "archaeology.memory.host_formats.LOG_KINDS",
    "MAX_MEMBERS_PER_PAGE": "archaeology.clusters.models.MAX_MEMBERS_PER_PAGE",
    "NOISE_ID": "archaeology.clusters.models.NOISE_ID",
    "SORT_ORDERS": "archaeology.clusters.models.SORT_ORDERS",
    "DATABASE_NAME": "archaeology.publishing.database.DATABASE_NAME",
    "format_citation": "archaeology.store.citations.format_citation",
    "parse_citation": "archaeology.store.citations.parse_citation",
    "get_default_store_path": "archaeology.store.store.get_default_store_path",
    "find_default_locations": "archaeology.sources.discovery.find_default_locations",
    "normalize_memo_name": "archaeology.memory.memo_file.normalize_memo_name",
    "get_machine_slug": "archaeology.memory.host_formats.get_machine_slug",
    "allocate_fair_shares": "archaeology.clusters.storage.allocate_fair_shares",
    "escape_formula": "archaeology.publishing.sanitize.escape_formula",
    "load_datasette_metadata": "archaeology.publishing.database.load_datasette_metadata",
}

if TYPE_CHECKING:
    from archaeology.artifacts.dedup import Duplicate as Duplicate
    from archaeology.artifacts.models import Artifact as Artifact
    from archaeology.browsing import CitationNotFoundError as CitationNotFoundError
    from archaeology.browsing import RelatedSession as RelatedSession
    from archaeology.browsing import TranscriptMessage as TranscriptMessage
    from archaeology.browsing import TranscriptPage as TranscriptPage
    from archaeology.clusters.analysis import Clusters as Clusters
    from archaeology.clusters.models import MAX_MEMBERS_PER_PAGE as MAX_MEMBERS_PER_PAGE
    from archaeology.clusters.models import NOISE_ID as NOISE_ID
    from archaeology.clusters.models import SORT_ORDERS as SORT_ORDERS
    from archaeology.clusters.models import Cluster as Cluster
    from archaeology.clusters.models import ClusterListing as ClusterListing
    from archaeology.clusters.models import ClusterPage as ClusterPage
    from archaeology.clusters.models import Member as Member
    from archaeology.clusters.storage import allocate_fair_shares as allocate_fair_shares
    from archaeology.errors import ArchaeologyError as ArchaeologyError
    from archaeology.errors import InputError as InputError
    from archaeology.errors import StoreChangedError as StoreChangedError
    from archaeology.errors import StoreError as StoreError
    from archaeology.events.blame_results import Blame as Blame
    from archaeology.events.blame_results import BlameEntry as BlameEntry
    from archaeology.filters import DEFAULT_DEDUP_THRESHOLD as DEFAULT_DEDUP_THRESHOLD
    from archaeology.hits import ExtractMode as ExtractMode
    from archaeology.hits import Hits as Hits
    from archaeology.hits import RepeatedHit as RepeatedHit
    from archaeology.hits import SearchHit as SearchHit
    from archaeology.index import ArchaeologyIndex as ArchaeologyIndex
    from archaeology.memory.host_formats import LOG_KINDS as LOG_KINDS
    from archaeology.memory.host_formats import get_machine_slug as get_machine_slug
    from archaeology.memory.memo import LabelCandidate as LabelCandidate
    from archaeology.memory.memo import Memo as Memo
    from archaeology.memory.memo_file import DEFAULT_MEMO as DEFAULT_MEMO
    from archaeology.memory.memo_file import normalize_memo_name as normalize_memo_name
    from archaeology.memory.memo_log import Verdict as Verdict
    from archaeology.publishing.database import DATABASE_NAME as DATABASE_NAME
    from archaeology.publishing.database import load_datasette_metadata as load_datasette_metadata
    from archaeology.publishing.export import Publication as Publication
    from archaeology.publishing.live import LiveTables as LiveTables
    from archaeology.publishing.sanitize import escape_formula as escape_formula
    from archaeology.reports import DEFAULT_REPORT_ROWS as DEFAULT_REPORT_ROWS
    from archaeology.reports.report import Report as Report
    from archaeology.sources.discovery import find_default_locations as find_default_locations
    from archaeology.sources.models import Message as Message
    from archaeology.store.citations import Excerpt as Excerpt
    from archaeology.store.citations import Quote as Quote
    from archaeology.store.citations import format_citation as format_citation
    from archaeology.store.citations import parse_citation as parse_citation
    from archaeology.store.config import DEFAULT_CORPUS as DEFAULT_CORPUS
    from archaeology.store.deletion import Erasure as Erasure
    from archaeology.store.integrity import Status as Status
    from archaeology.store.models import CITATION_SCHEME as CITATION_SCHEME
    from archaeology.store.models import ScanReport as ScanReport
    from archaeology.store.models import SessionMetadata as SessionMetadata
    from archaeology.store.store import get_default_store_path as get_default_store_path
    from archaeology.store.tombstone_file import Tombstone as Tombstone
    from archaeology.tuning.evaluation import Evaluation as Evaluation
    from archaeology.tuning.fitting import Tuning as Tuning
    from archaeology.writeups.draft import Draft as Draft
else:
    __all__ = list(_EXPORTS)

    def __getattr__(name: str) -> object:
        if name not in _EXPORTS:
            raise AttributeError(f"module 'archaeology' has no attribute {name!r}")
        module_name, _, attribute_name = _EXPORTS[name].rpartition(".")
        return getattr(import_module(module_name), attribute_name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_EXPORTS})
