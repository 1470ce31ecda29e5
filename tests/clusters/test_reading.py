"""Listing, paging, staleness and the commands."""

import inspect
import json
import subprocess
import sys

import pytest
from builders import make_prompt, write_session
from hypothesis import given
from hypothesis import strategies as st

from archaeology.clusters import analysis
from archaeology.clusters.models import ClusteringParameters
from archaeology.clusters.storage import allocate_fair_shares
from archaeology.errors import InputError


@pytest.fixture
def run_clusters_command(cli, clustered_archive):
    return lambda *arguments: json.loads(
        cli("clusters", *arguments, "--store", clustered_archive.store.path, "--json").stdout
    )


def test_analysis_is_missing_until_rebuild(cli, demo):
    assert (demo.clusters.list().status, demo.clusters.show("noise").status) == ("missing", "missing")
    assert demo.clusters.frame.empty and demo.clusters.members.empty
    assert "clusters rebuild" in cli("clusters", "list", "--store", demo.store.path).stdout
    assert demo.clusters.fingerprint is None
    assert demo.clusters.list_with_members() == []


def test_archive_change_marks_analysis_stale(clustered_archive, logs, run_clusters_command):
    before, fingerprint = run_clusters_command("list"), clustered_archive.clusters.fingerprint
    assert (before["status"], before["stale"], before["stale_at"]) == ("ready", False, None)
    clustered_archive.scan(write_session(logs, "later", make_prompt("Rotate the signing key")))
    after = run_clusters_command("list")
    assert after["stale"] and after["stale_at"] >= after["analyzed_at"]
    assert after["clusters"] == before["clusters"]
    assert run_clusters_command("show", "noise")["stale"]
    assert not run_clusters_command("rebuild")["stale"]
    assert clustered_archive.clusters.fingerprint != fingerprint


def test_failed_rebuild_preserves_previous_analysis(clustered_archive, monkeypatch):
    def write_partially_and_fail(path, *_):
        path.write_text("half")
        raise OSError("No space left on device")

    before = clustered_archive.clusters.list()
    monkeypatch.setattr(analysis, "write_analysis", write_partially_and_fail)
    with pytest.raises(OSError, match="No space"):
        clustered_archive.clusters.rebuild(min_cluster_size=1000)
    assert clustered_archive.clusters.list() == before


@pytest.mark.parametrize("remaining_bytes", [0, 100, 20_000])
def test_damaged_analysis_is_reported_and_can_be_rebuilt(clustered_archive, remaining_bytes):
    path = clustered_archive.store.derived_directory / "clusters.sqlite"
    path.write_bytes(path.read_bytes()[:remaining_bytes])
    assert clustered_archive.clusters.show("noise").status == "damaged"
    assert clustered_archive.clusters.list_with_members() == []
    assert clustered_archive.search("kafka rebalance")
    assert clustered_archive.clusters.rebuild().status == "ready"


def test_forgetting_a_session_erases_its_excerpts(clustered_archive):
    clustered_archive.forget(sessions="outlier-1")
    assert clustered_archive.clusters.list().status == "missing"


@pytest.mark.parametrize(
    ("sort", "field", "descending"),
    [
        ("representative", "representative_rank", False),
        ("score_desc", "probability", True),
        ("score_asc", "probability", False),
        ("date_desc", "source_date", True),
        ("date_asc", "source_date", False),
    ],
)
def test_pages_return_every_member_once_in_sort_order(run_clusters_command, sort, field, descending):
    cluster, members, offset = run_clusters_command("list")["clusters"][0], [], 0
    while offset is not None:
        response = run_clusters_command(
            "show", cluster["id"], "--top", 25, "--offset", offset, "--sort", sort
        )
        members += response["members"]
        offset = response["page"]["next_offset"]
        assert response["page"]["has_more"] == (len(members) < cluster["size"])
    assert sorted(member["representative_rank"] for member in members) == list(range(1, cluster["size"] + 1))
    sort_keys = [member[field] for member in members]
    assert sort_keys == sorted(sort_keys, reverse=descending)


def test_noise_is_sorted_by_outlier_score(demo):
    demo.clusters.rebuild()
    scores = [member.outlier_score for member in demo.clusters.show("noise", 50, sort="score_asc").members]
    assert scores == sorted(scores) and scores[0] < scores[-1]


@pytest.mark.parametrize(("top", "min_bytes"), [(1, 2000), (10, 1200), (50, 240)])
def test_page_budget_is_divided_among_members(clustered_archive, top, min_bytes):
    members = clustered_archive.clusters.show(clustered_archive.clusters.list().clusters[0].id, top).members
    sizes = [len(member.text.encode()) for member in members]
    assert (
        len(members) == top and all(min_bytes - 8 <= size <= 2000 for size in sizes) and sum(sizes) <= 12_000
    )
    assert all(member.truncated and member.citations for member in members)
    assert sum(len(member.citations) for member in members) <= 50


@given(st.lists(st.integers(1, 5), max_size=50))
def test_fair_shares_use_the_budget_and_are_all_positive(demands):
    shares = allocate_fair_shares(demands, 50)
    assert sum(shares) == min(sum(demands), 50)
    assert all(1 <= share <= demand for share, demand in zip(shares, demands, strict=True))


def test_offset_past_the_end_returns_an_empty_page(run_clusters_command):
    page = run_clusters_command("show", "noise", "--offset", 10**30)["page"]
    assert (page["returned"], page["has_more"], page["next_offset"]) == (0, False, None)


@pytest.mark.parametrize(
    "arguments",
    [
        *("show nothing", "show noise --top 0", "show noise --top 51", "show noise --offset -1"),
        *("rebuild --min-cluster-size 1", "rebuild --seed -1", "rebuild --selection-epsilon nan"),
        *(
            "rebuild --components 0",
            "rebuild --min-dist 2",
            "rebuild --min-samples 0",
            "rebuild --neighbors 1",
        ),
    ],
)
def test_invalid_arguments_name_a_remedy(cli, shared_clustered_archive, arguments):
    assert (
        "Give"
        in cli(
            "clusters", *arguments.split(), "--store", shared_clustered_archive.store.path, exit_code=2
        ).stderr
    )


def test_missing_extra_and_unknown_parameter_are_named_in_errors(archive, monkeypatch):
    monkeypatch.setattr(analysis, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"archaeology\[umap\]"):
        archive.clusters.rebuild(method="umap")
    with pytest.raises(TypeError, match="'size'"):
        archive.clusters.rebuild(size=3)


def test_terminal_output_has_no_control_characters(cli, archive, logs):
    archive.scan(write_session(logs, "escapes", make_prompt("kafka \x1b]0;title\x07 rebalance")))
    archive.clusters.rebuild()
    output = cli("clusters", "show", "noise", "--store", archive.store.path).stdout
    assert "rebalance" in output and "\x1b" not in output and "\x07" not in output


def test_reading_does_not_import_pandas_or_sklearn(clustered_archive):
    script = (
        "import sys, archaeology; clusters = archaeology.ArchaeologyIndex(sys.argv[1]).clusters;"
        "clusters.show(clusters.list().clusters[0].id); print({'pandas', 'sklearn'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, clustered_archive.store.path], text=True)
        == "set()\n"
    )


def test_list_with_members_returns_clusters_and_then_noise(clustered_archive):
    listing, groups = clustered_archive.clusters.list(), clustered_archive.clusters.list_with_members()
    assert [cluster for cluster, _ in groups] == [*listing.clusters, listing.noise]
    assert [len(members) for _, members in groups] == [cluster.size for cluster, _ in groups]
    assert len(groups) == 4


def test_list_with_members_omits_empty_noise(archive):
    assert archive.clusters.rebuild().noise.size == 0
    assert archive.clusters.list_with_members() == []


def test_rebuild_applies_and_documents_every_parameter(archive):
    parameters = ClusteringParameters(
        components=3, neighbors=4, min_dist=0.5, min_cluster_size=6, min_samples=7,
        selection_method="leaf", selection_epsilon=0.8, allow_single_cluster=True, seed=9,
    )  # fmt: skip
    arguments = {name: getattr(parameters, name) for name in parameters.__struct_fields__}
    assert archive.clusters.rebuild(**arguments).controls == parameters
    assert [name for name in arguments if f"{name}:" not in inspect.getdoc(archive.clusters.rebuild)] == []
