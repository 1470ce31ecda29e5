"""Segmentation, signals and rendering."""

import random
from itertools import pairwise

import numpy as np
import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session

from archaeology.artifacts.extractor import score_window
from archaeology.artifacts.passages import Window
from archaeology.artifacts.rendering import GAP_MARKER, MAX_EXTRACTION_LENGTH, render_extraction
from archaeology.artifacts.scoring import ANSWER, ANSWER_IF_ERROR, LISTING, load_shipped_model
from archaeology.sources.models import Message

PIECES = [
    *(
        "The fix is here. ",
        "Why? ",
        "設定を変更しました。",
        "\n",
        "\n\n",
        "## Cause\n",
        "- item:\n",
        "| a | b |\n",
    ),
    *(
        "```",
        "```sh\n",
        "\n```\n",
        "~~~\n",
        "`git push -f` ",
        "x" * 500,
        " ",
        "<b>&",
        "zebra ",
        "error: no ",
        "\t",
    ),
]


def generate_text(generator):
    return "".join(generator.choices(PIECES, k=generator.randint(1, 30))).strip() or "zebra"


def split_reply(text):
    window = Window("s", [Message("assistant", "reply", text, key="k")])
    return window, window.split_message(0)


def test_passages_are_ordered_verbatim_ranges_that_cover_every_word():
    generator = random.Random(0)
    for text in (generate_text(generator) for _ in range(300)):
        _, passages = split_reply(text)
        assert all(text[passage.start : passage.end] == passage.text for passage in passages)
        assert all(first.end <= second.start for first, second in pairwise(passages))
        if "```" not in text and "~~~" not in text:
            assert "".join("".join(passage.text for passage in passages).split()) == "".join(text.split())


def test_extractions_of_arbitrary_sessions_are_bounded(archive, logs):
    generator = random.Random(0)
    builders = [
        make_prompt,
        make_reply,
        lambda text: make_command(text, text, failed=generator.random() < 0.5),
        lambda text: make_edit("/srv/a.py", "zebra", text),
    ]
    for number in range(40):
        steps = [generator.choice(builders)(generate_text(generator)) for _ in range(generator.randint(1, 8))]
        write_session(logs, f"s{number}", *steps)
    archive.scan(logs)
    hits = archive.search("zebra fix error", top=40)
    assert len(hits) > 30 and len(archive.artifacts) > 5
    for hit in hits:
        assert 1 <= hit.extraction.count("archaeology://") <= 3
        assert len(hit.extraction) <= MAX_EXTRACTION_LENGTH or hit.artifacts[0].kind == "config"


def test_lead_in_and_heading_stay_with_what_follows():
    _, passages = split_reply(
        "## Cause\n\nThe pool was too small for the workers.\n\nTwo changes:\n- Raise it"
    )
    assert [passage.text for passage in passages] == [
        "## Cause\n\nThe pool was too small for the workers.",
        "Two changes:\n- Raise it",
    ]


@pytest.mark.parametrize(("gains", "gap_count"), [([1, 1, 0], 0), ([1, 0, 1], 1)])
def test_omitted_text_is_marked_as_a_gap(gains, gap_count):
    sentences = [
        f"This is sentence number {number}, which is long enough to stand alone." for number in range(3)
    ]
    window, passages = split_reply(" ".join(sentences))
    markdown = render_extraction(window, passages, np.array(gains, float), None)
    assert [sentence in markdown for sentence in sentences] == list(map(bool, gains))
    assert (markdown.count(GAP_MARKER), markdown.count("archaeology://")) == (gap_count, 1)


def test_shipped_weights_name_the_signals_which_range_from_0_to_1(demo_archive):
    weights = load_shipped_model().weights
    for hit in demo_archive.search("kafka rebalance"):
        scored = score_window(demo_archive.store.get_snapshot(), hit.match)
        assert scored.signals.values.min() >= 0 and scored.signals.values.max() <= 1 + 1e-9
        assert scored.probabilities.sum() == pytest.approx(1)
    episode = scored.get_episode(0)
    for scorer, names in {
        ANSWER: scored.signals.names,
        ANSWER_IF_ERROR: scored.signals.names,
        LISTING: scored.candidates.signals.names,
        "part:cause": episode.part_signals.names,
        "kind:fix": episode.kind_signals.names,
    }.items():
        assert weights[scorer].keys() <= set(names) and len(weights[scorer]) > len(names) / 2
