import matplotlib.pyplot as plt
from builders import make_command, make_prompt, write_session

from archaeology.clusters import plots, trends


def test_project_trends_count_tokens_failures_and_empty_months(archive, logs):
    write_session(
        logs,
        "a",
        make_prompt("Build it"),
        make_command("make", "no rule", failed=True),
        make_command("ls"),
        day="2026-01-05",
    )
    write_session(logs, "b", make_prompt("Think about it"), day="2026-03-05")
    archive.scan(logs)
    shop = trends.by_project(archive.sql).loc["shop"]
    assert shop[["sessions", "input_tokens", "output_tokens", "failure_rate"]].tolist() == [2, 20, 10, 0.5]
    assert trends.activity_by_month(archive.sql).loc["shop"].tolist() == [1, 0, 1]


def test_monthly_topic_counts_sum_to_cluster_sizes(clustered_archive):
    counts = trends.topics_by_month(clustered_archive.clusters.members)
    expected = {cluster.label: cluster.size for cluster in clustered_archive.clusters.list().clusters}
    assert len(expected) == 3
    assert counts.sum(axis=1).to_dict() == expected


def test_map_legend_lists_each_cluster(clustered_archive):
    assert len(plots.plot_map(clustered_archive.clusters.members).get_legend().get_texts()) == 3
    plt.close("all")


def test_empty_archive_draws_empty_figures(archive):
    assert plots.plot_map(archive.clusters.members).get_legend() is None
    assert not plots.plot_months(trends.topics_by_month(archive.clusters.members), "passages").images
    assert not plots.plot_projects(trends.by_project(archive.sql)).axes[0].patches
    plt.close("all")
