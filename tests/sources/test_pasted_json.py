"""JSON documents that were pasted or annotated by hand."""

import json

import pytest

MESSAGES = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]


@pytest.mark.parametrize("document", [MESSAGES, {"messages": MESSAGES}])
@pytest.mark.parametrize("template", ["```json\n{}\n```\n", "// Café chat\r\n\r\n// Saved by hand\r\n{}"])
def test_code_fence_or_comments_may_precede_a_document(load_log, document, template):
    log = load_log("chat.json", template.format(json.dumps(document, indent=2)))
    assert log.kinds_and_texts == [("prompt", "Why?"), ("reply", "Because.")]
