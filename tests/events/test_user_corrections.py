import json

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, make_tool_call, write_session

from archaeology import ArchaeologyIndex
from archaeology.events.batch import create_batch_tables
from archaeology.events.correction_signals import SIGNALS, build_signal_query
from archaeology.events.user_corrections import INTERCEPT, WEIGHTS
from archaeology.store.sql import open_connection

REFUSAL = "The user doesn't want to proceed with this tool use. The tool use was rejected."
FEEDBACK_LABEL = " To tell you how to proceed, the user said:\n"
REQUEST = make_prompt("Add a retry to the upload client")
REPORT_TEXT = "The client retries three times."
REPORT = make_reply(REPORT_TEXT)
INTERRUPTION = make_prompt("[Request interrupted by user]")
EDIT = make_edit("/srv/code/shop/client.py", "send()", "retry(send)")
NEUTRAL_TEXT = "The limit belongs in the settings"
NEUTRAL_PROMPT = make_prompt(NEUTRAL_TEXT)
NEUTRAL_REPLY = make_reply("The work is complete.")


def build_index(directory, *steps):
    write_session(directory, "one", *steps)
    index = ArchaeologyIndex()
    index.scan(directory)
    return index


def get_last_candidate(index):
    """Return the signals of the last candidate, and the message that its `corrected_uri` cites."""
    snapshot = index.store.get_snapshot()
    with open_connection(index.store, snapshot) as connection:
        sessions = list(map(snapshot.get_session, snapshot.get_column("session_id")))
        create_batch_tables(connection, index.store, sessions)
        row = connection.sql(f"{build_signal_query()} order by seq").df().iloc[-1]
    corrected = index.messages.set_index("uri").loc[row["corrected_uri"]]
    return {name for name in SIGNALS if row[name]}, corrected


def test_every_signal_has_a_weight():
    assert WEIGHTS.keys() == SIGNALS.keys()


def test_a_row_cites_both_messages_and_its_signals_give_its_score(tmp_path):
    text = "No, I said exponential backoff"
    index = build_index(tmp_path, REQUEST, REPORT, make_prompt(text), make_reply("You're right."))
    [row] = index.sql("select *, ln(score / (1 - score)) as logit from user_corrections").itertuples()
    uris = index.messages.sort_values("seq")["uri"].tolist()
    assert (row.text, row.project, row.corrected_uri, row.uri) == (text, "shop", uris[1], uris[2])
    signals = row.signals.split(", ")
    assert set(signals) == {"opens_with_objection", "restates_intent", "negates", "reply_concedes"}
    assert row.logit == pytest.approx(INTERCEPT + sum(WEIGHTS[name] for name in signals))


def test_the_first_message_corrects_nothing(tmp_path):
    index = build_index(tmp_path, make_prompt("No, that's wrong, I said revert it"), make_reply("Sorry."))
    assert index.sql("from user_corrections").empty


# For each language, a correction and then a request.
MESSAGES = {
    "english": ("That’s not what I asked for, revert it", "Now add a test for the timeout"),
    "japanese": ("いや、違います。元に戻してください", "次に、GETとPUTの違いを説明してください"),
    "chinese": ("不对，我说的是上传接口，改回去", "接下来用 Redis 还是 Postgres？"),
    "korean": ("아니, 그게 아니라 업로드만 바꾸라고 했잖아", "좋아요, 그대로 진행해 주세요"),
    "portuguese": ("Nao, ta errado, eu pedi so o upload", "No arquivo de rotas, adicione um teste"),
    "spanish": ("No, eso está mal, te dije que solo la subida", "Ahora añade una prueba para la subida"),
    "french": ("Non, ce n'est pas ce que j'ai demandé", "Maintenant ajoute un test pour le client"),
    "german": ("Nein, das ist falsch, ich meinte den Upload", "Füge jetzt einen Test für den Client hinzu"),
    "italian": ("No, è sbagliato, ho chiesto solo il caricamento", "Adesso aggiungi un test per il client"),
    "russian": ("Нет, я же просил только загрузку, верни как было", "Теперь добавь тест для клиента"),
}


@pytest.mark.parametrize("language", MESSAGES)
def test_wording_separates_a_correction_from_a_request(tmp_path, language):
    correction, request = MESSAGES[language]
    steps = make_prompt(correction), NEUTRAL_REPLY, make_prompt(request), NEUTRAL_REPLY
    index = build_index(tmp_path, REQUEST, REPORT, *steps)
    assert index.sql("from user_corrections")["text"].tolist() == [correction]


@pytest.mark.parametrize(
    "reply",
    [
        *("You're absolutely right, my mistake.", "おっしゃる通りです。失礼しました。", "你说得对，抱歉。"),
        *("맞습니다. 죄송합니다.", "Você tem razão, desculpe.", "Tienes toda la razón, perdón."),
        *("Tu as raison, désolé.", "Du hast recht, mein Fehler.", "Вы правы, извините."),
    ],
)
def test_a_concession_marks_a_message_without_objecting_words(tmp_path, reply):
    index = build_index(tmp_path, REQUEST, REPORT, NEUTRAL_PROMPT, make_reply(reply))
    assert index.sql("from user_corrections")["text"].tolist() == [NEUTRAL_TEXT]


@pytest.mark.parametrize(
    "paste",
    [
        "```\nwrong type, revert\n```",
        "TypeError: wrong type, still failing",
        "2026-03-01 12:00:00 worker is still failing",
        "    raise Wrong('do not call this')",
        "> No, that is wrong",
        "`git revert` https://example.com/?q=wrong",
    ],
)
def test_pasted_text_is_ignored_but_the_prose_after_it_is_not(tmp_path, paste):
    index = build_index(tmp_path / "paste", REQUEST, REPORT, make_prompt(f"{NEUTRAL_TEXT}\n{paste}"))
    assert get_last_candidate(index)[0] == set()
    prompt = make_prompt(f"Output:\n{f'{paste}\n' * 30}I meant the other client")
    assert (
        "restates_intent" in get_last_candidate(build_index(tmp_path / "prose", REQUEST, REPORT, prompt))[0]
    )


@pytest.mark.parametrize(
    "text",
    [
        "Applied. Claims are back to 4ms, thanks.",
        "The queue is back up",
        "Do not forget the changelog",
        "Retry the upload if it is still failing",
        "Review the diff for any missing tests or wrong types",
        "Não esqueça do changelog",
        "間違いないです、問題ありません",
        "不错，没有问题",
    ],
)
def test_an_idiom_or_hypothesis_is_not_a_correction(tmp_path, text):
    index = build_index(tmp_path, REQUEST, REPORT, make_prompt(text), NEUTRAL_REPLY)
    assert index.sql("from user_corrections").empty


@pytest.mark.parametrize(
    ("text", "expected_signal"),
    [
        ("The timeout is back", "reports_persistence"),
        ("It hangs even after a restart", "reports_persistence"),
        ("Continuo recebendo o timeout", "reports_persistence"),
        ("If you look at the log, it is still failing", "reports_persistence"),
        ("Keep the client. Don't wrap it", "prohibits"),
        ("The limit is per host, not per client", "substitutes"),
        ("That fixed it", "reports_success"),
        ("/review the client", "runs_command"),
        ("Tasks:\n1. Add a limit", "has_outline"),
        ("Where is the limit?", "asks_question"),
    ],
)
def test_wording_sets_its_signal(tmp_path, text, expected_signal):
    signals, _ = get_last_candidate(build_index(tmp_path, REQUEST, REPORT, make_prompt(text)))
    assert expected_signal in signals


@pytest.mark.parametrize(
    "text", ["/srv/code/shop has the settings", "Move the limit. The client does not own it. Is it used?"]
)
def test_a_path_is_not_a_command_and_only_the_first_sentence_negates_or_asks(tmp_path, text):
    assert get_last_candidate(build_index(tmp_path, REQUEST, REPORT, make_prompt(text)))[0] == set()


REFUSED = {"after_interruption", "after_refusal"}
# The steps after the request, the signals of the last message, and the tool or text that it corrects.
STRUCTURES = {
    "reply": ([REPORT, NEUTRAL_PROMPT], set(), REPORT_TEXT),
    "refusal": (
        [make_command("rm -r build", REFUSAL, True), INTERRUPTION, NEUTRAL_PROMPT],
        REFUSED,
        "rm -r build",
    ),
    "feedback": (
        [make_command("rm -r build", REFUSAL + FEEDBACK_LABEL + NEUTRAL_TEXT, True)],
        {*REFUSED, "refusal_feedback"},
        "rm -r build",
    ),
    "plan": (
        [
            make_tool_call(
                "ExitPlanMode", {"plan": "Wrap send."}, REFUSAL + FEEDBACK_LABEL + NEUTRAL_TEXT, True
            )
        ],
        {*REFUSED, "refusal_feedback", "rejected_plan"},
        "Wrap send.",
    ),
    "refusal_before_other_calls": (
        [make_command("rm -r build", REFUSAL, True), make_command("ls"), REPORT, NEUTRAL_PROMPT],
        set(),
        REPORT_TEXT,
    ),
    "interruption": (
        [REPORT, INTERRUPTION, NEUTRAL_PROMPT],
        {"after_interruption"},
        REPORT_TEXT,
    ),
    "timeout": (
        [make_command("make", "Command timed out after 2m", True), REPORT, NEUTRAL_PROMPT],
        set(),
        REPORT_TEXT,
    ),
    "hook": (
        [make_command("make", "PreToolUse:Bash hook error: blocked", True), REPORT, NEUTRAL_PROMPT],
        set(),
        REPORT_TEXT,
    ),
    "queued": ([make_command("make deploy"), NEUTRAL_PROMPT], {"queued"}, "make deploy"),
    "question": ([make_reply("Where is the limit?"), NEUTRAL_PROMPT], {"answers_question"}, "Where is"),
    "edited_again": ([EDIT, REPORT, NEUTRAL_PROMPT, EDIT], {"after_edit", "edited_again"}, "client.py"),
    "edited_another_file": (
        [EDIT, REPORT, NEUTRAL_PROMPT, make_edit("/srv/code/shop/settings.py", "a", "b")],
        {"after_edit"},
        REPORT_TEXT,
    ),
    "reverted": (
        [EDIT, REPORT, NEUTRAL_PROMPT, make_command("git checkout -- client.py")],
        {"after_edit", "reverted"},
        "client.py",
    ),
    "switched_branch": (
        [EDIT, REPORT, NEUTRAL_PROMPT, make_command("git checkout main && git restore --staged .")],
        {"after_edit"},
        REPORT_TEXT,
    ),
    "repeated": ([REPORT, make_prompt("The upload client needs a retry")], {"repeats_request"}, "retries"),
    "reasoning_request": (
        [
            REPORT,
            NEUTRAL_PROMPT,
            [("assistant", [{"type": "thinking", "thinking": "The user wants a cap."}])],
        ],
        {"reasoning_sees_request"},
        REPORT_TEXT,
    ),
    "reasoning": (
        [REPORT, NEUTRAL_PROMPT, [("assistant", [{"type": "thinking", "thinking": "The user is right."}])]],
        {"reasoning_concedes"},
        REPORT_TEXT,
    ),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_structure_gives_the_signals_and_the_corrected_message(tmp_path, name):
    steps, expected_signals, expected_text = STRUCTURES[name]
    signals, corrected = get_last_candidate(build_index(tmp_path, REQUEST, *steps))
    assert signals == expected_signals
    assert corrected["role"] == "assistant"
    assert expected_text in corrected["text"]


@pytest.mark.parametrize(
    ("name", "row_count"), [("feedback", 1), ("plan", 1), ("reverted", 1), ("queued", 0)]
)
def test_a_recorded_rejection_needs_no_objecting_words(tmp_path, name, row_count):
    index = build_index(tmp_path, REQUEST, *STRUCTURES[name][0])
    assert index.sql("from user_corrections")["text"].tolist() == [NEUTRAL_TEXT] * row_count


def test_a_prompt_after_a_rewind_corrects_the_abandoned_reply(tmp_path):
    steps = REQUEST, NEUTRAL_REPLY, make_prompt("Cap it"), REPORT, NEUTRAL_PROMPT, NEUTRAL_REPLY
    path = write_session(tmp_path, "one", *steps)
    records = [json.loads(line) for line in path.read_text().splitlines()]
    records[4]["parentUuid"] = records[1]["uuid"]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    index = ArchaeologyIndex()
    index.scan(tmp_path)
    signals, corrected = get_last_candidate(index)
    assert (signals, corrected["text"]) == ({"rewound"}, REPORT_TEXT)


def test_a_chat_without_tools_or_times_has_corrections(tmp_path):
    texts = "Capital of Australia?", "Sydney.", "No, that's wrong", "Sorry, it is Canberra."
    lines = (
        json.dumps({"role": role, "content": text}) + "\n"
        for role, text in zip(("user", "assistant") * 2, texts, strict=True)
    )
    (tmp_path / "chat.jsonl").write_text("".join(lines))
    index = ArchaeologyIndex()
    index.scan(tmp_path)
    rows = index.sql("select c.text, m.text from user_corrections c join messages m on m.uri = corrected_uri")
    assert rows.to_numpy().tolist() == [["No, that's wrong", "Sydney."]]
