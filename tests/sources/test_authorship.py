"""`user` marks exactly the person's words, and automated runs say what they are."""

import pytest
from builders import build_claude_lines, make_command, make_prompt, make_reply

from archaeology.sources.discovery import find_default_locations

REFUSAL = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"


@pytest.fixture
def load_turns(load_log):
    return lambda *turns: load_log("a.jsonl", "".join(build_claude_lines("a", *turns)))


def get_texts(log, role):
    return [message.text for message in log.messages if message.role == role]


def make_slash_command(name, arguments):
    return make_prompt(f"<command-name>/{name}</command-name>\n<command-args>{arguments}</command-args>")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<task-notification>x</task-notification>\nA new kind of notice: /tmp/1", []),
        ("<task-notification>x</task-notification>\nSee /tmp/1\n\nAlso bump it", ["Also bump it"]),
        ('<hook_prompt hook_run_id="stop:0">Run the linter.</hook_prompt>', []),
        ("Make it green\n\n<deja-recall>\nEarlier: blue </deja-recall>", ["Make it green"]),
        ("<relevant-memories>\nblue\n</relevant-memories>\nMake it green", ["Make it green"]),
        ('Fix it\n<context ref="file:///a.md">\nbody\n</context>', ["Fix it"]),
        ("Continue from where you left off.", []),
        (
            "Implement the following plan:\n\n# Cache\n\nUser feedback on this plan: skip step 2",
            ["skip step 2"],
        ),
    ],
)
def test_injected_text_is_kept_but_is_not_the_users(load_turns, text, expected):
    log = load_turns(make_prompt(text), make_reply("Done."))
    assert get_texts(log, "user") == expected
    assert (
        text[-8:] in "\n".join(message.text for message in log.messages) or text[:8] in log.messages[0].text
    )


@pytest.mark.parametrize(
    "text",
    [
        "Why is this printed?\n```\n<deja-recall>\nx\n</deja-recall>\n```",
        "Parse this:\n<memory>512</memory>",
        "<project_context>\nA shop.\n</project_context>\nAdd a cart",
        "Continue from where you left off. Then commit.",
    ],
)
def test_markup_that_the_user_wrote_stays_theirs(load_turns, text):
    assert get_texts(load_turns(make_prompt(text)), "user") == [text]


@pytest.mark.parametrize("tag", ["teammate-message", "cross-session-message"])
def test_another_agents_message_has_the_agent_role(load_turns, tag):
    text = f'<{tag} from="reviewer">Drop the cache</{tag}>'
    assert get_texts(load_turns(make_prompt("Start"), make_prompt(text)), "agent") == [text]


@pytest.mark.parametrize(
    ("feedback", "expected"),
    [
        ("No Celery.", ["No Celery."]),
        ("No Celery.\n\nNote: The user's next message may contain a correction.", ["No Celery."]),
        ("The user wants to clarify these questions. Ask them.", []),
    ],
)
def test_text_typed_when_refusing_a_call_is_the_users(load_turns, feedback, expected):
    log = load_turns(make_command("pip install celery", REFUSAL + feedback, failed=True))
    assert get_texts(log, "user") == expected
    assert (log.messages[1].refused, "Celery" in log.messages[1].text) == (True, False)


@pytest.mark.parametrize(
    ("turns", "title"),
    [
        ([make_slash_command("model", "large"), make_prompt("Speed up the job")], "Speed up the job"),
        ([make_prompt("!git pull"), make_prompt("Speed up the job")], "Speed up the job"),
        ([make_slash_command("team:review", "the cart branch")], "review the cart branch"),
        ([make_prompt("/srv/shop/app.py crashes")], "/srv/shop/app.py crashes"),
        ([make_prompt("Implement the following plan:\n\n# Add a cache")], "Add a cache"),
    ],
)
def test_title_is_the_first_prompt_that_the_assistant_answered(load_turns, turns, title):
    session = load_turns(*turns, make_reply("Done."), make_prompt("Commit")).first_session
    assert (session.title, session.automation) == (title, None)


@pytest.mark.parametrize(
    ("prompt", "label"),
    [
        ("Warmup", "Warm-up"),
        ("Record this.\n<observed_from_primary_session>x</observed_from_primary_session>", "Observer"),
        ("Your task is to create a detailed summary of the conversation so far", "Summarizer"),
        ('<scheduled-task name="nightly">Check the queue</scheduled-task>', "Scheduled run"),
    ],
)
def test_automated_run_is_marked_and_has_no_user_message(load_turns, prompt, label):
    log = load_turns(make_prompt(prompt), make_reply('{"outcome": "ok"}'))
    assert log.first_session.automation == label
    assert log.first_session.title.startswith(label)
    assert get_texts(log, "user") == []


def test_session_that_a_person_continues_after_a_warm_up_is_not_automated(load_turns):
    log = load_turns(make_prompt("Warmup"), make_reply("Ready."), make_prompt("Fix the cart"))
    assert (log.first_session.automation, get_texts(log, "user")) == (None, ["Fix the cart"])


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("projects/-srv-shop/memory/MEMORY.md", "assistant"),
        ("projects/shop/memory/layout.md", "user"),
        ("knowledge/queue.md", "system"),
    ],
)
def test_note_has_the_role_of_its_author(load_log, name, role):
    assert [message.role for message in load_log(name, "The cart uses Redis.").messages] == [role]


def test_pi_session_directory_variable_is_a_default_location(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", str(tmp_path))
    assert find_default_locations() == [("pi", str(tmp_path))]
