import pytest


def make_response(response_id, **fields):
    return {
        "id": response_id,
        "conversation_id": "c",
        "prompt": "hi",
        "response": "yes",
        "model": "m",
    } | fields


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 60}}, (40, 60, 0, 0)),
        ({"input_tokens_details": {"cached_tokens": 60}}, (40, 60, 0, 0)),
        ({"cachedContentTokenCount": 60}, (40, 60, 0, 0)),
        (
            {
                "cache_read_input_tokens": 60,
                "cache_creation_input_tokens": 9,
                "cache_creation": {"ephemeral_1h_input_tokens": 4},
            },
            (100, 60, 9, 4),
        ),
    ],
)
def test_input_tokens_exclude_the_cache(read_log, create_database, details, expected):
    responses = [make_response("a", input_tokens=100, token_details=details)]
    reply = read_log(create_database("logs.db", responses=responses)).messages[-1]
    counts = (
        reply.input_tokens,
        reply.cache_read_tokens,
        reply.cache_write_tokens,
        reply.cache_write_1h_tokens,
    )
    assert counts == expected


def test_results_without_ids_are_paired_by_name_and_a_cancelled_call_is_refused(read_log, create_database):
    path = create_database(
        "logs.db",
        responses=[make_response("a"), make_response("b", prompt="")],
        tool_calls=[{"response_id": "a", "name": name, "arguments": {}} for name in ("now", "erase")],
        tool_results=[
            {"response_id": "b", "name": "now", "output": "noon"},
            {
                "response_id": "b",
                "name": "erase",
                "output": "Cancelled: no",
                "exception": "CancelToolCall: no",
            },
        ],
    )
    results = [message for message in read_log(path).messages if message.role == "tool"]
    assert [(result.tool, result.refused) for result in results] == [("now", False), ("erase", True)]


def test_each_distinct_system_prompt_is_kept_once(read_log, create_database):
    path = create_database(
        "logs.db",
        responses=[
            make_response(key, system=text)
            for key, text in zip("abc", ("Brief", "Brief", "Long"), strict=True)
        ],
        system_fragments=[{"response_id": "a", "fragment_id": 1}],
        fragments=[{"id": 1, "content": "Style guide"}],
    )
    texts = [text for kind, text in read_log(path).kinds_and_texts if kind == "context"]
    assert texts == ["Style guide", "Brief", "Long"]
