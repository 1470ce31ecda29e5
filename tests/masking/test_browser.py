"""Text that is typed into a field which only an earlier snapshot labels."""

import pytest
from builders import make_command, make_prompt, make_reply, make_tool_call, write_session

from archaeology import ArchaeologyIndex

DEVTOOLS_SNAPSHOT = make_tool_call(
    "mcp__chrome-devtools__take_snapshot",
    {},
    'uid=2_3 textbox "Email"\nuid=2_4 textbox "Password" required\nuid=2_5 link "Forgot password"',
)
PLAYWRIGHT_TREE = '- textbox "Email" [ref=e3]\n- textbox "Passwort *" [ref=e4]'
CHROME_SNAPSHOT = make_tool_call(
    "mcp__claude-in-chrome__read_page", {}, 'textbox [ref_3] type="email"\ntextbox [ref_4] type="password"'
)


def make_fill(uid, value):
    return make_tool_call("mcp__chrome-devtools__fill", {"uid": uid, "value": value}, "Filled")


def make_computer_call(**arguments):
    return make_tool_call("mcp__claude-in-chrome__computer", arguments)


# Each takes the number of the element (3 is the email field, 4 the password field) and the typed text.
SCENARIOS = {
    "fill": lambda number, value: [DEVTOOLS_SNAPSHOT, make_fill(f"2_{number}", value)],
    "fill_form": lambda number, value: [
        DEVTOOLS_SNAPSHOT,
        make_tool_call(
            "mcp__chrome-devtools__fill_form", {"elements": [{"uid": f"2_{number}", "value": value}]}
        ),
    ],
    "playwright": lambda number, value: [
        make_tool_call("mcp__playwright__browser_snapshot", {}, PLAYWRIGHT_TREE),
        make_tool_call(
            "mcp__playwright__browser_type",
            {"ref": f"e{number}", "text": value},
            f"await page.locator('#field').fill('{value}');",
        ),
    ],
    "command": lambda number, value: [
        make_command("agent-browser snapshot -i", PLAYWRIGHT_TREE),
        make_command(f"agent-browser fill @e{number} '{value}' && agent-browser press Enter"),
    ],
    "focus": lambda number, value: [
        CHROME_SNAPSHOT,
        make_computer_call(action="left_click", ref=f"ref_{number}"),
        make_computer_call(action="type", text=value),
    ],
    "index": lambda number, value: [
        make_tool_call("browser_get_state", {}, "[3]<input type=email />\n[4]<input type=password />"),
        make_tool_call("browser_type", {"index": number, "text": value}),
    ],
}


def index_steps(directory, *steps):
    """Return every stored value of a session with `steps`, as one string."""
    write_session(directory, "one", make_prompt("Open the site"), *steps)
    index = ArchaeologyIndex()
    index.scan(directory)
    return str(index.sql_rows("select * from messages"))


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("password", ["Copper42Finch", "swordfish", 'swordfish "9" é'])
def test_text_typed_into_a_password_field_is_masked(tmp_path, scenario, password):
    stored = index_steps(tmp_path, *SCENARIOS[scenario](4, password))
    assert password.split()[0] not in stored
    assert "[masked]" in stored


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_text_typed_into_another_field_is_unchanged(tmp_path, scenario):
    assert "[masked]" not in index_steps(tmp_path, *SCENARIOS[scenario](3, "Copper42Finch"))


def test_a_later_snapshot_replaces_the_label_of_a_reference(tmp_path):
    next_page = make_tool_call("mcp__chrome-devtools__take_snapshot", {}, 'uid=2_4 textbox "Search"')
    assert "[masked]" not in index_steps(
        tmp_path, DEVTOOLS_SNAPSHOT, next_page, make_fill("2_4", "Item42Blue")
    )


@pytest.mark.parametrize(("password", "is_propagated"), [("Copper42Finch", True), ("2024", False)])
def test_only_a_distinctive_password_is_masked_in_other_messages(tmp_path, password, is_propagated):
    steps = [DEVTOOLS_SNAPSHOT, make_fill("2_4", password), make_reply(f"The page shows {password} now.")]
    assert ("The page shows [masked] now." in index_steps(tmp_path, *steps)) is is_propagated
