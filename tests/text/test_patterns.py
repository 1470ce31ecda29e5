import pytest

from archaeology.text.patterns import (
    FAILURE,
    MEDIUM_SUCCESS,
    STRONG_SUCCESS,
    WEAK_SUCCESS,
    find_outcome_markers,
    get_line_span,
)


def find_marker_weights(text):
    return [marker.weight for marker in find_outcome_markers([text])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the error went away", STRONG_SUCCESS),
        ("That fixed it, can you commit?", STRONG_SUCCESS),
        ("All tests pass.", STRONG_SUCCESS),
        ("It hasn’t crashed since.", STRONG_SUCCESS),
        ("The leak is fixed.", MEDIUM_SUCCESS),
        ("Seems to work.", WEAK_SUCCESS),
        ("The leak is not fixed.", FAILURE),
        ("It isn’t resolved.", FAILURE),
        ("Still broken.", FAILURE),
        ("That didn't help.", FAILURE),
        ("It stopped working.", FAILURE),
    ],
)
def test_an_outcome_phrase_has_its_weight(text, expected):
    assert find_marker_weights(text) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "Is it fixed?",
        "Is it still broken on staging?",
        "I hope that fixed it.",
        "It should be fixed by this.",
        "Change the working directory.",
        "The name is prefixed.",
    ],
)
def test_questions_hypotheticals_and_other_senses_are_not_outcomes(text):
    assert find_marker_weights(text) == []


def test_markers_identify_their_text_and_ignore_adjacent_texts():
    markers = find_outcome_markers(["连接池 is not", "fixed", "", "why?", "no luck"])
    assert list(markers) == [(1, "fixed", MEDIUM_SUCCESS), (4, "no luck", FAILURE)]


def test_a_line_span_is_narrowed_around_the_offset():
    assert get_line_span("ab\ncde\nf", 4) == (3, 6)
    assert get_line_span("x" * 1000, 500, max_length=100) == (450, 550)
