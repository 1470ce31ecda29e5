import json
from compression import zstd

import pytest

from archaeology import ArchaeologyIndex
from archaeology.sources.models import Message
from archaeology.sources.readers.codex_scripts import parse_script
from archaeology.store.identity import assign_keys
from archaeology.store.reconciliation import _inherit_keys

THREAD_ID, SECOND_ID, THIRD_ID = (f"01990000-000{number}-7000-8000-000000000000" for number in (1, 2, 3))
PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-y\n+z\n*** Delete File: b.py\n*** End Patch"
SCRIPT_HEADER = "Script completed\nWall time 0.1 seconds\nOutput:\n"


def make_record(record_type, **payload):
    return {"timestamp": "2026-03-01T09:00:00Z", "type": record_type, "payload": payload}


def make_event(event_type, **fields):
    return make_record("event_msg", type=event_type, **fields)


def make_message(role, *texts, **fields):
    content = [{"type": "input_text", "text": text} for text in texts]
    return make_record("response_item", type="message", role=role, content=content, **fields)


def make_call(call_id, name, arguments):
    return make_record("response_item", type="function_call", name=name, call_id=call_id, arguments=arguments)


def make_output(call_id, output):
    return make_record("response_item", type="function_call_output", call_id=call_id, output=output)


def make_token_event(total, **usage):
    return make_event("token_count", info={"total_token_usage": {"total": total}, "last_token_usage": usage})


def get_texts(log, role):
    return [message.text for message in log.messages if message.role == role]


def get_results(log):
    return [message for message in log.messages if message.kind == "tool_result"]


@pytest.fixture
def load_rollout(load_log):
    def load_rollout(*records, **header):
        name = f"sessions/2026/03/01/rollout-2026-03-01T09-00-00-{THREAD_ID}.jsonl"
        return load_log(name, [make_record("session_meta", id=THREAD_ID, **header), *records])

    return load_rollout


@pytest.fixture
def write_rollout(write_file):
    """Write a file of a paginated thread. `base` is the id of a rollout and its first undone ordinal."""

    def write_rollout(day, rollout_id, base, *prompts):
        header = make_record("session_meta", id=THREAD_ID, history_mode="paginated")
        if base:
            header["payload"]["history_base"] = {"thread_id": base[0], "end_ordinal_exclusive": base[1]}
        records = [header, *(make_message("user", prompt) for prompt in prompts)]
        for ordinal, record in enumerate(records, base[1] if base else 0):
            record |= {"ordinal": ordinal, "timestamp": f"2026-03-{day}T09:00:0{ordinal}Z"}
        suffix = f"_{rollout_id}" if rollout_id else ""
        name = f"sessions/2026/03/{day}/rollout-2026-03-{day}T09-00-00-{THREAD_ID}{suffix}.jsonl"
        return write_file(name, records)

    return write_rollout


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_revert_gives_one_session_whichever_file_arrives_first(write_rollout, tmp_path, order):
    rollouts = [("01", None, None, "pick", "Kafka"), ("02", SECOND_ID, (THREAD_ID, 2), "Redis")]
    index = ArchaeologyIndex(tmp_path / "store")
    for position in order:
        write_rollout(*rollouts[position])
        index.scan(tmp_path / "sessions")
    assert len(index.sessions) == 1
    assert index.messages[["text", "abandoned"]].to_numpy().tolist() == [
        ["pick", False],
        ["Kafka", True],
        ["Redis", False],
    ]


@pytest.mark.parametrize(
    ("base", "expected"),
    [((SECOND_ID, 5), "abde"), ((SECOND_ID, 4), "abe"), ((THREAD_ID, 2), "ae"), (None, "e")],
)
def test_second_revert_retains_only_its_ancestors(write_rollout, read_log, base, expected):
    paths = [
        write_rollout("01", None, None, "a", "b", "c"),
        write_rollout("02", SECOND_ID, (THREAD_ID, 3), "d"),
        write_rollout("03", THIRD_ID, base, "e"),
    ]
    for path in paths:
        messages = read_log(path).messages
        assert [message.text for message in messages] == list("abcde")
        assert "".join(message.text for message in messages if not message.abandoned) == expected


def test_revert_without_a_later_message_abandons_archived_messages(write_rollout, tmp_path):
    index = ArchaeologyIndex(tmp_path / "store")
    for rollout in [("01", None, None, "pick", "Kafka"), ("02", SECOND_ID, (THREAD_ID, 2))]:
        write_rollout(*rollout)
        index.scan(tmp_path / "sessions")
    assert index.messages["abandoned"].tolist() == [False, True]


def test_rerendered_results_keep_their_keys():
    def make_results(*texts_by_time):
        messages = [Message("tool", "tool_result", text, time, call_id="c") for time, text in texts_by_time]
        assign_keys(messages, is_note=False)
        return messages

    archived = make_results((1, ""), (2, '{"output": "a\\nb"}'), (3, ""))
    incoming = make_results((2, "a\nb"), (3, ""))
    _inherit_keys(archived, incoming, is_reparsed=True)
    assert [message.key for message in incoming] == [message.key for message in archived[1:]]


def test_revert_finds_a_compressed_and_archived_base(write_rollout, write_file, read_log):
    base = write_rollout("01", None, None, "a", "b")
    write_file(f"archived_sessions/{base.name}.zst", zstd.compress(base.read_bytes()))
    base.unlink()
    messages = read_log(write_rollout("02", SECOND_ID, (THREAD_ID, 2), "c")).messages
    assert [(message.text, message.abandoned) for message in messages] == [("a", 0), ("b", 1), ("c", 0)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("tools.exec_command({cmd:'echo \\'a\\''})", ["echo 'a'"]),
        ('tools.exec_command({workdir: "/w", "cmd": "a\\n\\x62\\ud83d\\ude00"})', ["a\nb😀"]),
        ("tools.exec_command({cmd: `gh pr view ${n}`})", ["gh pr view ${n}"]),
        ("tools.exec_command({cmd: String.raw`rg \\d`})", ["rg \\d"]),
        ("const cmd = 'make ' + \"lint\"\nawait tools.exec_command({cmd})", ["make lint"]),
        ("// don't tools.exec_command({cmd:'a'})\ntools.exec_command({cmd:'b'})", ["b"]),
        ("text(\"tools.exec_command({cmd:'a'})\")", []),
        ("tools.exec_command({cmd: ['a', 'b'].join(' ')})", []),
        ("tools.exec_command({cmd: 'a' +", []),
    ],
)
def test_script_commands_are_read_in_any_quoting(source, expected):
    assert parse_script(source).commands == expected


def test_script_is_kept_if_its_commands_do_not_represent_it():
    source = "await tools.exec_command({cmd:'ls'}); await tools.view_image({path:'a.png'})"
    assert parse_script(source).calls == [("exec", {"cmd": "ls", "script": source})]


def test_nested_events_give_a_script_its_status_and_diffs(load_rollout):
    changes = {
        "/w/a.py": {"type": "update", "unified_diff": "@@ -7 +7 @@\n-y\n+z\n"},
        "/w/b.py": {"type": "delete", "content": "old\n"},
    }
    command = {"type": "CommandExecution", "id": "exec-2", "command": ["sh", "-c", "pytest"], "exit_code": 1}
    log = load_rollout(
        make_call(
            "1", "exec", f"await tools.apply_patch(`{PATCH}`); await tools.exec_command({{cmd:'pytest'}})"
        ),
        make_event("patch_apply_end", call_id="exec-1", success=True, changes=changes),
        make_event("item_completed", item=command),
        make_output("1", [SCRIPT_HEADER, "1 failed"]),
    )
    assert [(message.target, message.change, message.patch) for message in log.messages[:2]] == [
        ("a.py", "edit", "@@ -7 +7 @@\n-y\n+z"),
        ("b.py", "delete", "@@\n-old"),
    ]
    assert [(result.target, result.exit_code, result.is_error) for result in get_results(log)] == [
        ("pytest", 1, True)
    ]


def test_computed_patch_is_read_from_its_event(load_rollout):
    log = load_rollout(
        make_call("1", "exec", "await tools.apply_patch(lines.join('\\n'))"),
        make_event("patch_apply_end", call_id="exec-1", changes={"/w/a": {"type": "add", "content": "x\n"}}),
    )
    assert [(message.target, message.change, message.patch) for message in log.messages[1:]] == [
        ("/w/a", "create", "@@\n+x")
    ]


def test_output_of_waits_and_polls_belongs_to_the_script_command(load_rollout):
    def make_command_output(**fields):
        return [SCRIPT_HEADER, json.dumps({"wall_time_seconds": 1, **fields})]

    log = load_rollout(
        make_call("1", "exec", "text(await tools.exec_command({cmd:'make'}))"),
        make_output("1", "Script running with cell ID 4\nWall time 9 seconds\nOutput:\n"),
        make_call("2", "wait", '{"cell_id": "4"}'),
        make_output("2", make_command_output(session_id=7, output="building")),
        make_call("3", "exec", "text(await tools.write_stdin({session_id: 7, chars: ''}))"),
        make_output("3", make_command_output(exit_code=2, output="a\nb")),
    )
    assert [(result.target, result.exit_code, result.output.strip()) for result in get_results(log)] == [
        ("make", None, "building"),
        ("make", 2, "a\nb"),
    ]


def test_process_that_was_never_polled_gets_its_result_from_its_event(load_rollout):
    duration = {"secs": 12, "nanos": 500_000_000}
    log = load_rollout(
        make_call("1", "exec_command", '{"cmd": "make"}'),
        make_output("1", "Process running with session ID 7\nOutput:\n"),
        make_event("exec_command_end", call_id="1", exit_code=0, duration=duration, aggregated_output="ok"),
        make_event("task_complete"),
    )
    assert [(result.text, result.exit_code, result.duration_seconds) for result in get_results(log)] == [
        ("ok", 0, 12.5)
    ]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("exec command rejected by user", (True, True, False)),
        ('exec_command failed for `rm a`: CreateProcess { message: "Rejected(\\"no', (True, True, False)),
        ("Wall time: 3 seconds\naborted by user", (True, False, True)),
        ("Exit code: 124\nWall time: 1 seconds\nOutput:\ncommand timed out after 9 ms", (True, False, True)),
        ("failed to parse function arguments: missing field", (True, False, False)),
        ("Exit code: 0\nWall time: 1 seconds\nOutput:\nrejected by user", (False, False, False)),
    ],
)
def test_refusals_and_interruptions_are_typed(load_rollout, output, expected):
    (result,) = get_results(load_rollout(make_call("1", "shell", '{"cmd": "a"}'), make_output("1", output)))
    assert (result.is_error, result.refused, result.interrupted) == expected


def test_user_item_without_an_event_is_context(load_rollout):
    log = load_rollout(
        make_event("task_started"),
        make_message("user", "Rename it"),
        make_event("user_message", message="Rename it"),
        make_message("assistant", "Renamed"),
        make_message("user", "A hook says that the linter fails"),
        make_message("assistant", "Fixed"),
        make_event("item_completed", item={"type": "UserMessage", "content": [{"text": "Event first"}]}),
        make_message("user", "Event first"),
        make_message("user", "Its event is not written yet"),
    )
    assert get_texts(log, "user") == ["Rename it", "Event first", "Its event is not written yet"]
    assert get_texts(log, "system") == ["A hook says that the linter fails"]


def test_content_kinds_name_the_author_of_each_block(load_rollout):
    metadata = {"content_item_kinds": ["hooks.prompt", "user.heartbeat", "user.text"]}
    log = load_rollout(
        make_message("user", "a", "b", "c", internal_chat_message_metadata_passthrough=metadata)
    )
    assert get_texts(log, "user") == ["c"]


def test_answers_are_the_words_of_the_user_but_not_turns(load_rollout):
    answers = {"answers": {"queue": {"answers": ["Redis", "user_note: it is installed"]}}}
    tag = "send_user_message_question_reply"
    log = load_rollout(
        make_message("user", f'<{tag}>[{{"question": "Port?", "answer": "6379"}}]</{tag}>'),
        make_message("user", "Pick a queue", "for the shop"),
        make_call("1", "request_user_input", "{}"),
        make_output("1", json.dumps(answers)),
        make_event("thread_rolled_back", num_turns=1),
    )
    assert get_texts(log, "user") == ["6379", "Pick a queue", "for the shop", "Redis\nit is installed"]
    assert get_texts(log, "tool") == [""]
    assert [message.text for message in log.messages if not message.abandoned] == ["6379"]


def test_agent_messages_and_speech_are_read(load_rollout):
    log = load_rollout(
        make_record("inter_agent_communication", author="/a", content="See parser.rs"),
        make_record("security_risk_score"),
        make_record("realtime_item", type="realtime_session_started"),
        make_record("realtime_item", type="transcript_segment", role="user", text="Ship it"),
    )
    assert [(message.role, message.text) for message in log.messages] == [
        ("agent", "See parser.rs"),
        ("user", "Ship it"),
    ]
    assert log.diagnostics.unknown_records == 0


def test_usage_is_counted_once_across_both_layouts_with_compaction(load_rollout):
    usage = {"input_tokens": 1000, "cached_input_tokens": 100, "cache_write_input_tokens": 800}
    log = load_rollout(
        make_record("turn_context", model="gpt"),
        make_message("assistant", "Done"),
        make_token_event(1, input_tokens=7),
        make_record("token_usage_record", response_id="a", usage=usage),
        make_token_event(2, **usage),
        make_token_event(1, input_tokens=7),
        make_record("token_usage_record", response_id="compaction", usage={"input_tokens": 50}),
        make_record("compacted", message=""),
    )
    assert [
        (call.model, call.input_tokens, call.cache_read_tokens, call.cache_write_tokens)
        for call in log.messages[0].model_calls
    ] == [("gpt", 7, 0, 0), ("gpt", 100, 100, 800), ("gpt", 50, 0, 0)]


def test_subagent_does_not_count_the_usage_of_inherited_turns(load_rollout):
    log = load_rollout(
        make_event("task_started", turn_id="01980000-0000-7000-8000-000000000000"),
        make_message("assistant", "The parent's reply"),
        make_token_event(1, output_tokens=90),
        make_event("task_started", turn_id=SECOND_ID),
        make_message("assistant", "Its own reply"),
        make_token_event(2, output_tokens=5),
        parent_thread_id="p",
        forked_from_id="p",
        agent_path="/root/spec_review",
    )
    assert [message.output_tokens for message in log.messages] == [0, 5]
    assert (log.first_session.automation, log.first_session.title) == (None, "spec review")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ({"source": {"subagent": {"other": "guardian"}}}, "Auto-review: It only reads."),
        ({"source": {"internal": "memory_consolidation"}}, "Memory consolidation: Check it"),
        ({"thread_source": "automation"}, "Scheduled run: Check it"),
        ({"source": {"subagent": "review"}}, "Check it"),
    ],
)
def test_automated_runs_are_labelled(load_rollout, header, expected):
    verdict = make_message("assistant", '{"outcome": "allow", "rationale": "It only reads."}')
    log = load_rollout(make_message("user", "Check it"), verdict, **header)
    assert (log.first_session.title, get_texts(log, "user")) == (expected, [])


def test_repository_url_is_recorded(load_rollout):
    log = load_rollout(make_message("user", "Hi"), git={"repository_url": "git@example.com:a/shop.git"})
    assert log.first_session.repository_url == "git@example.com:a/shop.git"


def test_import_restores_the_original_messages_without_usage(load_rollout, write_file, read_log):
    entry = {"imported_thread_id": THREAD_ID, "source_path": "C:\\Users\\a\\.claude\\projects\\p\\s.jsonl"}
    ledger = write_file("external_agent_session_imports.json", {"records": [entry]})
    call, result = "external_agent_tool_call", "external_agent_tool_result"
    log = load_rollout(
        make_event("task_started", turn_id="external-import-turn-1", started_at=1_700_000_000),
        make_message("user", "Fix it"),
        make_message("assistant", f"OK\n\n[{call}: Bash]\ndescription: Test\ncommand: cd a\nmake\n[/{call}]"),
        make_message("assistant", "[external tool call: Read]\nfile: /w/a.py"),
        make_message("assistant", f"[{result}: error]\nExit code 2\nboom\n[/{result}]"),
        make_event("agent_message", message="<EXTERNAL SESSION IMPORTED>"),
        make_token_event(1, output_tokens=90),
        make_event("task_started", turn_id=SECOND_ID),
        make_message("assistant", "New"),
        make_token_event(2, output_tokens=5),
    )
    assert log.kinds_and_texts == [
        ("prompt", "Fix it"),
        ("reply", "OK"),
        ("tool_call", "cd a\nmake"),
        ("tool_call", "file_path: /w/a.py"),
        ("tool_result", "Exit code 2\nboom"),
        ("reply", "New"),
    ]
    assert (log.messages[4].target, log.messages[0].timestamp) == ("cd a\nmake", 1_700_000_000)
    assert log.messages[-1].timestamp > 1_700_000_000
    assert sum(message.output_tokens for message in log.messages) == 5
    assert log.first_session.forked_from == "claude-code:s"
    assert read_log(ledger).diagnostics.ignored


def test_change_to_the_import_list_reads_the_thread_again(load_rollout, write_file, tmp_path):
    load_rollout(make_message("user", "Fix it"))
    index = ArchaeologyIndex(tmp_path / "store")
    index.scan(tmp_path / "sessions")
    entry = {"imported_thread_id": THREAD_ID, "source_path": "/a/.cursor/agent-transcripts/c.jsonl"}
    write_file("external_agent_session_imports.json", {"records": [entry]})
    index.scan(tmp_path / "sessions")
    assert index.sessions["forked_from"].tolist() == ["cursor:c"]


def test_tool_search_has_the_names_that_it_found_as_its_result(load_rollout):
    tools = [{"name": "github", "tools": [{"name": "create_issue"}]}, {"name": "deploy"}]
    log = load_rollout(
        make_record("response_item", type="tool_search_call", call_id="1", arguments={"query": "issue"}),
        make_record("response_item", type="tool_search_output", call_id="1", tools=tools),
    )
    assert [(result.tool, result.text) for result in get_results(log)] == [
        ("tool_search", "create_issue\ndeploy")
    ]
