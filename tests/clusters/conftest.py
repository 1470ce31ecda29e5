import random
import shutil

import pytest
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex

TOPICS = {
    "kafka": "consumer rebalance partition offset broker lag heartbeat coordinator poll assignor",
    "postgres": "connection pool exhausted transaction idle backend database vacuum query replica",
    "flexbox": "layout grid overflow margin responsive breakpoint stylesheet sidebar padding viewport",
}
NONSENSE_WORDS = [
    first + second for first in ("zor", "quil", "brim", "plo", "vash") for second in "abdgkmnoprtuxz"
]


@pytest.fixture(scope="session")
def write_topic_sessions():
    """A function that writes `count` sessions named after each topic. Topics differ only in vocabulary."""

    def write_sessions(directory, count, topics=TOPICS, suffix=""):
        rng = random.Random(0)
        for topic, vocabulary in topics.items():
            for number in range(count):
                words = [topic, *rng.sample(vocabulary.split(), 6), *rng.sample(NONSENSE_WORDS, 2)]
                steps = make_prompt(", ".join(words) + suffix), make_reply("I will look into it.")
                write_session(directory, f"{topic}-{number}", *steps, day=f"2026-03-{number % 28 + 1:02}")
        return directory

    return write_sessions


@pytest.fixture(scope="session")
def shared_clustered_archive(tmp_path_factory, write_topic_sessions):
    """A clustered store with three topics of 60 long requests, and two outliers. Tests must not change it."""
    directory = tmp_path_factory.mktemp("clustered")
    write_topic_sessions(directory / "logs", 60, suffix=" … é" * 700)
    for number, request in enumerate(("Translate my wedding speech", "Sourdough starter smells of acetone")):
        write_session(directory / "logs", f"outlier-{number}", make_prompt(request))
    archive = ArchaeologyIndex(directory / "store")
    archive.scan(directory / "logs")
    archive.clusters.rebuild()
    return archive


@pytest.fixture
def clustered_archive(shared_clustered_archive, tmp_path):
    """A copy of `shared_clustered_archive`."""
    return ArchaeologyIndex(shutil.copytree(shared_clustered_archive.store.path, tmp_path / "clustered"))
