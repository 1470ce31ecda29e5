"""Clustering results, checked against synthetic topics."""

import numpy as np
import pytest
from builders import make_prompt, write_session
from scipy.spatial.distance import cdist

from archaeology.clusters import grouping
from archaeology.clusters.duplicates import group_duplicates
from archaeology.clusters.passages import Passage
from archaeology.clusters.terms import extract_terms, iter_words_and_boundaries

EXPECTED_TOPICS = [["flexbox"], ["kafka"], ["postgres"]]


def get_topics_by_cluster(archive):
    """Return, for each cluster in `archive`, the synthetic topics of its members."""
    members = archive.clusters.members.query("cluster_id != 'noise'")
    topics = members["session_id"].str.extract(r":(.+)-")[0]
    return sorted(sorted(set(group)) for _, group in topics.groupby(members["cluster_id"]))


def group_texts(*texts):
    passages = [
        Passage("request", text, text, f"uri-{index}", "session", "session", None, index)
        for index, text in enumerate(texts)
    ]
    return group_duplicates(passages)


def test_synthetic_topics_are_clustered_and_labelled(clustered_archive):
    listing = clustered_archive.clusters.list()
    assert get_topics_by_cluster(clustered_archive) == EXPECTED_TOPICS
    assert sorted([cluster.label.split(",")[0]] for cluster in listing.clusters) == EXPECTED_TOPICS
    assert all(cluster.size >= 55 and cluster.projects == ["shop"] for cluster in listing.clusters)
    assert any("Sourdough" in member.text for member in clustered_archive.clusters.show("noise").members)


def test_clusters_are_separated_on_the_map(clustered_archive):
    members = clustered_archive.clusters.members.query("cluster_id != 'noise'")
    distances = cdist(members[["x", "y"]], members[["x", "y"]]) + 9 * np.eye(len(members))
    ids = members["cluster_id"].to_numpy()
    assert distances[ids[:, None] != ids].min() > 2 * distances.min(axis=1).max()


@pytest.mark.parametrize("count", [4, 12])
def test_small_archives_are_clustered(archive, logs, write_topic_sessions, count):
    archive.scan(write_topic_sessions(logs, count))
    archive.clusters.rebuild()
    assert get_topics_by_cluster(archive) == EXPECTED_TOPICS


def test_unsampled_passages_are_assigned_to_their_topic(clustered_archive, monkeypatch):
    monkeypatch.setattr(grouping, "MAX_SAMPLE_SIZE", 60)
    assert sum(cluster.size for cluster in clustered_archive.clusters.rebuild().clusters) > 160
    assert get_topics_by_cluster(clustered_archive) == EXPECTED_TOPICS


def test_chinese_and_japanese_are_clustered_and_labelled(archive, logs):
    subjects = {
        "数据库连接": "超时 耗尽 泄漏 配置 上限 等待 释放 监控",
        "レイアウト": "崩れる 余白 画面 横幅 サイドバー ボタン 表示 スクロール",
    }
    for subject, details in subjects.items():
        words = details.split()
        for offset in range(8):
            text = f"{subject}，" + "、".join((words + words)[offset : offset + 4]) + "。"
            write_session(logs, f"{len(details)}-{offset}", make_prompt(text))
    archive.scan(logs)
    assert {cluster.terms[0] for cluster in archive.clusters.rebuild().clusters} == set(subjects)


def test_rebuild_is_deterministic_for_a_seed(demo):
    first, members = demo.clusters.rebuild(seed=7), demo.clusters.members
    assert demo.clusters.rebuild(seed=7).clusters == first.clusters != []
    assert demo.clusters.members.equals(members)


def test_demo_labels_name_its_recurring_topics(demo):
    labels = " ".join(cluster.label.lower() for cluster in demo.clusters.rebuild().clusters)
    assert sum(word in labels for word in ("kafka", "pool", "flaky", "token", "docker", "queue")) >= 4


@pytest.mark.parametrize(
    "parameters",
    [
        {"selection_method": "leaf", "selection_epsilon": 0.5},
        {"components": 500, "neighbors": 200, "min_dist": 1, "min_samples": np.int64(10)},
        {"components": 3, "min_dist": 0, "min_cluster_size": 40},
    ],
)
def test_non_default_parameters_find_the_synthetic_topics(clustered_archive, parameters):
    clustered_archive.clusters.rebuild(**parameters)
    assert get_topics_by_cluster(clustered_archive) == EXPECTED_TOPICS


def test_min_cluster_size_above_every_topic_leaves_only_noise(clustered_archive):
    listing = clustered_archive.clusters.rebuild(min_cluster_size=1000)
    assert (listing.clusters, listing.noise.size) == ([], len(clustered_archive.clusters.members))


def test_allow_single_cluster_keeps_the_only_topic(archive, logs, write_topic_sessions):
    archive.scan(
        write_topic_sessions(
            logs, 20, {"redis": "eviction memory shard sentinel keyspace ttl latency snapshot aof"}
        )
    )
    assert len(archive.clusters.rebuild(allow_single_cluster=True).clusters) == 1


@pytest.mark.parametrize("requests", [[], ["ok"], ["kafka lag"], ["kafka lag", "kafka broker"] * 4])
def test_too_little_text_gives_an_empty_analysis(archive, logs, requests):
    write_session(logs, "only", *map(make_prompt, requests))
    archive.scan(logs)
    listing = archive.clusters.rebuild()
    assert (listing.status, listing.clusters) == ("ready", [])
    assert archive.clusters.show("noise").page.total == len(set(requests) - {"ok"})


def test_passages_that_differ_in_numbers_paths_or_one_word_are_duplicates():
    request = "Deploy build {} from /srv/{}/app.py onto staging, warm caches, notify sales and tag release {}"
    groups = group_texts(
        request.format(1, "a", ""), request.format(22, "b", ""), request.format(3, "c", "kiwi"), "Deploy docs"
    )
    assert [len(group.passages) for group in groups] == [3, 1]


def test_template_lines_are_excluded_from_topic_text():
    bodies = [" ".join(stem + ending for ending in "bdgkmp") for stem in ("zor", "qui", "bri", "plo", "vas")]
    assert [
        group.topic_text
        for group in group_texts(*(f"Obey the house style guide.\n{body}" for body in bodies))
    ] == bodies


def test_urls_directories_and_hashes_are_not_terms():
    assert extract_terms("See https://example.com/kafka, /srv/shop/billing.py at 3e9a1f7") == ["bill"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("请检查数据库", ["检查", "查数", "数据", "据库"]),
        ("サイドバーが崩れる", ["サイドバー"]),
        ("데이터베이스 연결 Kafka를", ["데이터베이스", "연결", "kafka"]),
        ("_pool_size hit 200 after 30ms on s3", ["poolsize", "hit", "s3"]),
    ],
)
def test_terms_are_extracted_from_each_script(text, expected):
    assert extract_terms(text) == expected


def test_punctuation_and_numbers_are_phrase_boundaries():
    words = iter_words_and_boundaries("**read-only** `pool`, 20 workers")
    assert list(words) == ["read", "only", "pool", ",", "", "workers"]
