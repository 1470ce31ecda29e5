import json

import pytest


@pytest.fixture
def load_messages(load_log):
    def load_conversation(*messages):
        mapping = {
            f"n{index}": {"parent": f"n{index - 1}", "message": message}
            for index, message in enumerate(messages)
        }
        return load_log("conversations.json", [{"id": "c", "mapping": mapping}]).messages

    return load_conversation


def make_message(role, text, name=None, **fields):
    return {
        "author": {"role": role, "name": name},
        "content": {"content_type": "text", "parts": [text]},
        **fields,
    }


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ('entity\ue202["software", "Valkey", 0]', "Try Valkey."),
        ("url\ue202the manual\ue202turn0search1", "Try the manual."),
        ("cite\ue202turn0search1", "Try ."),
        ("entity\ue202[1", "Try ."),
    ],
)
def test_span_keeps_its_visible_words(load_messages, span, expected):
    assert load_messages(make_message("assistant", f"Try \ue200{span}\ue201."))[0].text == expected


def test_research_report_is_one_reply(load_messages):
    state = {"report_message": make_message("assistant", "Use biochar", id="r")}
    widgets = [
        make_message("tool", "", metadata={"chatgpt_sdk": {"widget_state": value}})
        for value in (json.dumps(state), state)
    ]
    assert [(message.kind, message.text) for message in load_messages(*widgets)] == [("reply", "Use biochar")]


def test_result_belongs_only_to_a_call_of_its_tool(load_messages):
    run = {"status": "cancelled", "start_time": 1772355600, "end_time": 1772355602}
    call, result, other_result = load_messages(
        make_message("assistant", "train()", recipient="python"),
        make_message("tool", "", "python", metadata={"aggregate_result": run}),
        make_message("tool", "A page", "file_search", id="f"),
    )
    assert (result.call_id, result.interrupted, result.duration_seconds) == (call.call_id, True, 2)
    assert (other_result.tool, other_result.call_id) == ("file_search", "f")
