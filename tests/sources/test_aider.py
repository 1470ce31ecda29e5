"""The fixtures follow a history that Aider 0.86 wrote. `··` stands for the two spaces that end its lines."""

import pytest


@pytest.fixture
def load_chat(load_log):
    def load_chat(text):
        header = (
            "\n# aider chat started at 2026-03-01 09:00:00\n\n> Main model: big with diff edit format··\n"
        )
        return load_log("shop/.aider.chat.history.md", (header + text).replace("··", "  ")).messages

    return load_chat


def format_block(path, old_text, new_text):
    return f"{path}\n```python\n<<<<<<< SEARCH\n{old_text}=======\n{new_text}>>>>>>> REPLACE\n```\n\n"


def select_kind(messages, kind):
    return [message for message in messages if message.kind == kind]


def test_blocks_give_one_patch_per_file_and_notices_give_their_results(load_chat):
    messages = load_chat(
        "\n#### raise it··\n\n<think>Both.</think>\nDone.\n\n"
        + format_block("net.py", "T = 1\n", "T = 2\n")
        + format_block("", "U = 1\n", "U = 2\n")
        + format_block("**new.py**", "", "X = 1\n")
        + format_block("ci.yml", "a\n", "b\n")
        + "> Skipping edits to ci.yml··\n> Applied edit to new.py··\n> Applied edit to net.py··\n"
        "> Commit a39bf13 feat: Change T··\n"
    )
    assert [message.text for message in select_kind(messages, "thinking")] == ["Both."]
    assert [(call.target, call.change, call.patch) for call in select_kind(messages, "tool_call")] == [
        ("net.py", "edit", "@@\n-T = 1\n+T = 2\n@@\n-U = 1\n+U = 2"),
        ("new.py", "create", "@@\n+X = 1"),
        ("ci.yml", "edit", "@@\n-a\n+b"),
        ("git commit -m 'feat: Change T'", None, None),
    ]
    assert [
        (result.target, result.refused, result.exit_code) for result in select_kind(messages, "tool_result")
    ] == [
        ("ci.yml", True, None),
        ("new.py", False, None),
        ("net.py", False, None),
        ("git commit -m 'feat: Change T'", False, 0),
    ]


@pytest.mark.parametrize(
    ("reply", "patch"),
    [
        ("```diff\n--- a/net.py\n+++ b/net.py\n@@ ... @@\n-T = 1\n+T = 2\n```", "@@ ... @@\n-T = 1\n+T = 2"),
        ("*** Begin Patch\n*** Update File: net.py\n@@\n-T = 1\n+T = 2\n*** End Patch", "@@\n-T = 1\n+T = 2"),
        ("net.py\n```python\nT = 2\n```", "@@\n+T = 2"),
        (
            "```python\nnet.py\n<<<<<<< SEARCH\nT = 1\n=======\nT = 2\n>>>>>>> REPLACE\n```",
            "@@\n-T = 1\n+T = 2",
        ),
    ],
)
def test_each_edit_format_gives_a_patch(load_chat, reply, patch):
    messages = load_chat(f"\n#### go··\n\n{reply}\n\n> Applied edit to net.py··\n")
    assert [(call.target, call.patch) for call in select_kind(messages, "tool_call")] == [("net.py", patch)]
    assert messages[-1].call_id == messages[-2].call_id


def test_a_multiline_error_is_a_result_of_the_edit_that_it_names(load_chat):
    messages = load_chat(
        "\n#### go··\n\n"
        + format_block("net.py", "NO\n", "T\n")
        + format_block("new.py", "X\n", "Y\n")
        + "> The LLM did not conform to the edit format.··\n> # 1 SEARCH/REPLACE block failed to match!\n\n"
        "## SearchReplaceNoExactMatch: This SEARCH block failed to exactly match lines in net.py\n"
        "<<<<<<< SEARCH\nNO\n=======\nT\n>>>>>>> REPLACE\n\n"
        "# The other 1 SEARCH/REPLACE block were applied successfully.\nDon't re-send them.··\n"
        "> Commit e1bbf32 feat: Y··\n\nSorry.\n"
    )
    assert [reply.text[:6] for reply in select_kind(messages, "reply")] == ["net.py", "Sorry."]
    assert [(result.target, result.is_error) for result in select_kind(messages, "tool_result")] == [
        ("net.py", True),
        ("new.py", False),
        ("git commit -m 'feat: Y'", False),
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Tokens: 5,244 sent, 1,604 received. Cost: $0.02 request.", (5244, 1604, 0, 0)),
        (
            "Tokens: 12k sent, 1.5k cache write, 10k cache hit, 7 received.\nCost: $0.02",
            (500, 7, 10_000, 1500),
        ),
        ("30 prompt tokens, 4 completion tokens, $0.01 cost", (30, 4, 0, 0)),
        ("ping: 5 sent, 5 received", (0, 0, 0, 0)),
    ],
)
def test_usage_lines(load_chat, line, expected):
    (reply,) = select_kind(load_chat(f"\n#### hi··\n\nHello.\n\n> {line}··\n"), "reply")
    assert (
        reply.input_tokens,
        reply.output_tokens,
        reply.cache_read_tokens,
        reply.cache_write_tokens,
    ) == expected
    assert reply.text == "Hello."


def test_commands_tests_and_lint_errors(load_chat):
    messages = load_chat(
        "\n#### go··\n\n```bash\nmake\nmake install\n```\n\n"
        "> # Fix any errors below, if possible.··\n> ## Running: flake8··\n> F821··\n"
        "> Attempt to fix lint errors? (Y)es/(N)o [Yes]: n··\n"
        "> make        ··\nmake install··\n> Run shell commands? (Y)es/(N)o [Yes]: n··\n"
        "\n#### /test true··\n\n#### /test false··\n> Added 1 line of output to the chat.··\n\nIt fails.\n\n"
        "\n#### /test old··\n> 1 failed··\n\nIt fails too.\n\n\n#### /run ls··\n> net.py··\n"
    )
    results = select_kind(messages, "tool_result")
    assert [(result.target, result.exit_code, result.is_error, result.refused) for result in results] == [
        ("flake8", None, True, False),
        ("make\nmake install", None, True, True),
        ("true", 0, False, False),
        ("false", None, True, False),
        ("old", None, True, False),
        ("ls", None, False, False),
    ]
    assert len(select_kind(messages, "reply")) == 3


def test_prompts_that_aider_wrote_are_not_the_users(load_chat):
    messages = load_chat(
        "\n#### /model mid··\n> Main model: mid with architect edit format··\n"
        "> Editor model: small with diff··\n"
        "\n#### go··\n\nSet T.\nThen U.\n\n\n#### Set T.··\n#### Then U.··\n\nEdited.\n\n"
        "\n#### /lint··\n\n#### # Fix any errors below, if possible.··\n\nFixed.\n"
    )
    assert [prompt.role for prompt in select_kind(messages, "prompt")] == ["user", "agent", "agent"]
    assert [reply.model for reply in select_kind(messages, "reply")] == ["mid", "small", "mid"]
