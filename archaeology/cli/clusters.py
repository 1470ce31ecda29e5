"""The `clusters` commands: `rebuild`, `list` and `show`."""

import textwrap
from pathlib import Path
from typing import Any

import click

from archaeology import MAX_MEMBERS_PER_PAGE, NOISE_ID, SORT_ORDERS, Cluster, ClusterListing, Member
from archaeology.cli.options import json_option, open_archive, store_option
from archaeology.cli.output import (
    join_details,
    print_json,
    print_styled,
    print_text,
    show_progress,
    style_text,
)

MAX_SHOWN_PROJECTS = 3


def _print_cluster(cluster: Cluster) -> None:
    print_styled(style_text(f"{cluster.id}  {cluster.label}", bold=True))
    if cluster.title != cluster.label:
        print_text(f"  “{cluster.title}”")
    omitted_count = len(cluster.projects) - MAX_SHOWN_PROJECTS
    projects = ", ".join(cluster.projects[:MAX_SHOWN_PROJECTS])
    details = (
        f"size {cluster.size:,}",
        cluster.format_sessions(),
        cluster.format_resolution(),
        None if cluster.id == NOISE_ID else f"probability {cluster.mean_probability:.2f}",
        cluster.first_date and cluster.last_date and f"{cluster.first_date[:10]} to {cluster.last_date[:10]}",
        f"{projects} and {omitted_count} more" if omitted_count > 0 else projects,
    )
    print_styled(style_text(f"  {join_details(details)}", fg="cyan"))


def _print_listing(listing: ClusterListing) -> None:
    for cluster in listing.clusters:
        _print_cluster(cluster)
        print_text("")
    if listing.noise:
        print_text(f"Clusters: {len(listing.clusters):,}. Passages in `noise`: {listing.noise.size:,}.")
        print_text(f"Analysed at {listing.analyzed_at}. Open one with `archaeology clusters show ID`.")
    if listing.notice:
        print_text(listing.notice)


def _print_member(member: Member, is_noise: bool) -> None:
    details = (
        f"#{member.representative_rank}",
        member.kind,
        member.source_date[:10],
        member.project,
        f"outlier score {member.outlier_score:.2f}" if is_noise else f"probability {member.probability:.2f}",
        "resolved" if member.resolved else None,
        f"seen {member.repeats:,} times" if member.repeats > 1 else None,
    )
    print_styled(style_text(f"\n{join_details(details)}", fg="yellow"))
    print_text(textwrap.indent(member.text, "  "))
    for uri in member.citations:
        print_styled(style_text(f"  {uri}", dim=True))


@click.group("clusters")
def manage_clusters() -> None:
    """Find and browse recurring problems and decisions."""


@manage_clusters.command("rebuild")
@click.option("--method", type=click.Choice(["svd", "umap"]), help="How to reduce the vectors. Default: svd.")
@click.option("--components", type=int, help="Dimensions to reduce to.")
@click.option("--neighbors", type=int, help="Size of a passage's neighbourhood.")
@click.option("--min-dist", type=float, help="Spacing, from 0 to 1. Default: 0.1.")
@click.option("--min-cluster-size", type=int, help="Minimum number of passages in a cluster.")
@click.option("--min-samples", type=int, help="Higher values leave more passages as noise.")
@click.option(
    "--selection-method",
    type=click.Choice(["eom", "leaf"]),
    help="leaf gives smaller clusters. Default: eom.",
)
@click.option("--selection-epsilon", type=float, help="Merge clusters closer than this.")
@click.option("--allow-single-cluster", is_flag=True, help="Allow all passages to form one cluster.")
@click.option("--seed", type=int, help="The same seed gives the same result. Default: 0.")
@store_option
@json_option
def rebuild_clusters(store_path: Path | None, as_json: bool, **parameters: Any) -> None:
    """Analyse the archive, and replace the saved clusters.

    A parameter without a stated default is chosen from the size of the archive.
    """
    with show_progress("Clustering") as progress:
        listing = open_archive(store_path).clusters.rebuild(progress=progress, **parameters)
    (print_json if as_json else _print_listing)(listing)


@manage_clusters.command("list")
@store_option
@json_option
def list_clusters(store_path: Path | None, as_json: bool) -> None:
    """List the saved clusters, largest first."""
    (print_json if as_json else _print_listing)(open_archive(store_path).clusters.list())


@manage_clusters.command("show")
@click.argument("cluster_id", metavar="ID")
@click.option(
    "-n", "--top", default=20, show_default=True, help=f"Members to show, 1 to {MAX_MEMBERS_PER_PAGE}."
)
@click.option("--offset", default=0, help="Members to skip.")
@click.option(
    "--sort",
    type=click.Choice(SORT_ORDERS),
    default=SORT_ORDERS[0],
    show_default=True,
    help="The score is the probability, or for noise the outlier score.",
)
@store_option
@json_option
def show_cluster(
    cluster_id: str, top: int, offset: int, sort: str, store_path: Path | None, as_json: bool
) -> None:
    """Show the members of a cluster, or of `noise`."""
    result = open_archive(store_path).clusters.show(cluster_id, top, offset, sort)
    if as_json:
        print_json(result)
        return
    if result.cluster:
        _print_cluster(result.cluster)
        for member in result.members:
            _print_member(member, result.cluster.id == NOISE_ID)
        hint = f" Continue with --offset {result.page.next_offset}." if result.page.has_more else ""
        print_text(f"\nShown: {result.page.returned} of {result.page.total:,}.{hint}")
    if result.notice:
        print_text(result.notice)
