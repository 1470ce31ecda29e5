import pytest


@pytest.fixture
def load_request(load_log):
    def load_request(*response, **fields):
        request = {"modelId": "a", "message": {"text": "Go"}, "response": list(response), **fields}
        return load_log("c.json", {"sessionId": "c", "requests": [request]})

    return load_request


def make_invocation(tool, **fields):
    return {"kind": "toolInvocationSerialized", "toolId": tool, **fields}


METADATA = {"result": {"metadata": {"promptTokens": 70, "outputTokens": 2}}}
MODEL_TOTAL = {"model": "b", "inputTokens": 90, "cachedTokens": 30, "outputTokens": 8}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (METADATA, ("a", 70, 2)),
        (METADATA | {"promptTokens": 4000, "completionTokens": 900}, ("a", 4000, 900)),
        ({"promptTokens": 40, "modelTotals": [MODEL_TOTAL]}, ("b", 60, 8)),
    ],
)
def test_most_complete_token_counts_are_used(load_request, fields, expected):
    reply = load_request({"value": "Done"}, **fields).messages[-1]
    (call,) = reply.model_calls or [reply]
    assert (call.model, call.input_tokens, call.output_tokens) == expected


@pytest.mark.parametrize("fields", [{"isSystemInitiated": True}, {"confirmation": "Continue"}])
def test_generated_request_is_context(load_request, fields):
    assert load_request({"value": "Done"}, **fields).kinds_and_texts == [("context", "Go"), ("reply", "Done")]


def test_undone_request_is_abandoned(load_request):
    assert load_request(shouldBeRemovedOnSend={"requestId": "r"}).messages[0].abandoned
    assert not load_request(shouldBeRemovedOnSend={"afterUndoStop": "s"}).messages[0].abandoned


def test_results_have_typed_statuses(load_request):
    terminal = {"command": "make", "terminalCommandState": {"exitCode": 0, "duration": 1500}}
    log = load_request(
        make_invocation("run_in_terminal", toolSpecificData=terminal, isConfirmed={"type": 4}),
        make_invocation("copilot_replaceString", isConfirmed={"type": 5}),
    )
    assert [(result.exit_code, result.duration_seconds, result.refused) for result in log.messages[2::2]] == [
        (0, 1.5, False),
        (None, None, True),
    ]


def test_first_edit_of_a_created_file_is_a_creation(load_request):
    edit = {"kind": "textEditGroup", "uri": {"path": "/w/a b.py"}, "edits": [[{"text": "x"}]]}
    creation = make_invocation("copilot_createFile", invocationMessage="Creating [](file:///w/a%20b.py)")
    assert [message.change for message in load_request(creation, edit, edit).messages[1:]] == [
        "create",
        "edit",
    ]


def test_answers_are_the_words_of_the_user(load_request):
    answers = {"q": {"selectedValues": ["Redis"], "freeformValue": "or SQS"}}
    log = load_request({"kind": "questionCarousel", "questions": [{"title": "Queue?"}], "data": answers})
    assert [(message.role, message.text) for message in log.messages[1:]] == [
        ("assistant", "Queue?"),
        ("user", "Redis\nor SQS"),
    ]
