import json
from compression import zstd

import pytest

ARCHIVE_NAME = "a" * 64 + ".jsonl.zst"
ARCHIVE_PATH = f"agents/main/sessions/cold/{ARCHIVE_NAME}"


def make_entry(key, text, role="user", **fields):
    return {"type": "message", "id": key, "message": {"role": role, "content": text, **fields}}


def build_archive():
    entries = [make_entry("a", "kept"), make_entry("b", "undone")]
    records = [
        {"kind": "header", "sessionId": "s"},
        *(
            {"kind": "event", "row": {"seq": seq, "event_json": json.dumps(entry)}}
            for seq, entry in enumerate(entries)
        ),
        {"kind": "identity", "row": {"seq": 0, "event_id": "a"}},
        {"kind": "active", "row": {"event_seq": 0}},
    ]
    return zstd.compress("\n".join(map(json.dumps, records)).encode())


@pytest.fixture
def create_agent_database(create_database):
    def create_cold_session(chat_type="group", name=ARCHIVE_NAME):
        return create_database(
            "agents/main/agent/openclaw-agent.sqlite",
            session_windows=[{"session_id": "s", "session_key": "k", "chat_type": chat_type}],
            transcript_events=[{"session_id": "other", "seq": 0}],
            session_transcript_cold_archives=[{"session_id": "s", "storage": "file", "archive_name": name}],
        )

    return create_cold_session


@pytest.fixture
def load_session(write_file, load_log):
    def load_entries(session_key, *entries, **index_fields):
        index = {session_key: {"sessionId": "s", **index_fields}, "parent": {"sessionId": "p"}}
        write_file(".openclaw/sessions.json", index)
        return load_log(".openclaw/s.jsonl", [{"type": "session", "id": "s"}, *entries]).first_session

    return load_entries


def test_cold_archive_is_read_through_its_database(write_file, read_log, create_agent_database):
    archive_path = write_file(ARCHIVE_PATH, build_archive())
    log = read_log(create_agent_database())
    assert [(message.text, message.abandoned) for message in log.messages] == [
        ("kept", False),
        ("undone", True),
    ]
    assert (log.diagnostics.skipped, log.diagnostics.unknown_records) == (None, 0)
    assert (read_log(archive_path).diagnostics.ignored, read_log(archive_path).sessions) == (True, [])


def test_cold_direct_chat_is_excluded(write_file, read_log, create_agent_database):
    write_file(ARCHIVE_PATH, build_archive())
    log = read_log(create_agent_database("direct"))
    assert (log.sessions, log.diagnostics.direct_chats_left_out) == ([], 1)


def test_missing_cold_archive_is_reported_and_retried(read_log, create_agent_database):
    diagnostics = read_log(create_agent_database()).diagnostics
    assert f"{ARCHIVE_NAME} was not read: the file is missing" in diagnostics.skipped
    assert diagnostics.retry


def test_cold_archive_outside_its_directory_is_not_read(write_file, read_log, create_agent_database):
    write_file(ARCHIVE_PATH, build_archive())
    write_file(f"agents/main/sessions/{ARCHIVE_NAME}", build_archive())
    log = read_log(create_agent_database(name=f"../{ARCHIVE_NAME}"))
    assert (log.sessions, log.diagnostics.bad_lines) == ([], 1)


@pytest.mark.parametrize(
    ("session_key", "prompt", "title"),
    [
        ("agent:main:cron:1", "Check backups", "Scheduled run: Check backups"),
        ("unknown", "[cron:1 Backups] Check them", "Scheduled run: Backups"),
        ("agent:main:hook:1", "New mail", "Webhook: New mail"),
        ("unknown", "Read HEARTBEAT.md if it exists (workspace context).", "Heartbeat: Disk is full"),
    ],
)
def test_run_of_a_job_is_automated(load_session, session_key, prompt, title):
    session = load_session(session_key, make_entry("a", prompt), make_entry("b", "Disk is full", "assistant"))
    assert (session.title, session.automation) == (title, title.partition(":")[0])
    assert session.messages[0].role != "user"


def test_heartbeat_does_not_make_a_conversation_automated(load_session):
    prompt = "System: [2026-03-01 09:00:00 UTC] Exec completed\n\nDeploy it"
    session = load_session("unknown", make_entry("a", "[OpenClaw heartbeat poll]"), make_entry("b", prompt))
    assert [message.text for message in session.messages if message.role == "user"] == ["Deploy it"]
    assert session.automation is None


def test_subagent_is_prompted_by_an_agent_and_is_not_automated(load_session):
    session = load_session("agent:main:subagent:1", make_entry("a", "Research it"), spawnedBy="parent")
    assert (session.parent_id, session.automation, session.messages[0].role) == ("openclaw:p", None, "agent")


def test_group_history_is_kept_with_its_senders(load_session):
    history = json.dumps([{"sender": "Ann", "body": "Use Redis"}])
    text = f"Chat history since last reply (untrusted, for context):\n```json\n{history}\n```\n\nAgreed?"
    session = load_session("agent:main:slack:group:1", make_entry("a", text, senderName="Bo"))
    assert [(message.role, message.speaker, message.text) for message in session.messages] == [
        ("participant", "Ann", "Use Redis"),
        ("participant", "Bo", "Agreed?"),
    ]
