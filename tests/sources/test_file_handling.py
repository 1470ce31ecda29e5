import json
import os
import random
from compression import zstd
from pathlib import Path

import pytest

from archaeology.sources.decoding import decode_text
from archaeology.sources.times import parse_time


def make_claude_line(text, key="u"):
    record = {"type": "user", "uuid": key, "sessionId": "s", "message": {"content": text}}
    return json.dumps(record, ensure_ascii=False) + "\n"


TWO_PROMPTS = make_claude_line("één\u2028line", "1") + make_claude_line("two", "2")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.JSONL", TWO_PROMPTS),
        ("a.txt", TWO_PROMPTS),
        ("no-suffix", TWO_PROMPTS),
        ("a.jsonl", TWO_PROMPTS.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", TWO_PROMPTS.encode("utf-16")),
        ("a.jsonl.zst", zstd.compress(TWO_PROMPTS.encode())),
        *(
            ("a.jsonl", invalid_line + "\n" + TWO_PROMPTS)
            for invalid_line in ("{", "[]", '{"cut":', "a title", "null", "[" * 9000)
        ),
        ("a.jsonl", TWO_PROMPTS + make_claude_line("half", "3")[:30]),
        ("a.jsonl", TWO_PROMPTS + TWO_PROMPTS),
        ("a.jsonl", TWO_PROMPTS.replace("\n", "\r")),
        ("a.jsonl", TWO_PROMPTS.replace("\n", ",\n")),
        ("a.jsonl", TWO_PROMPTS.replace("two", "\\u001b[31mtwo\\u001b[0m")),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_output_is_independent_of_encoding_layout_and_invalid_lines(load_log, name, content):
    log = load_log(name, content)
    assert (log.first_session.session_id, log.kinds_and_texts) == (
        "claude-code:s",
        [("prompt", "één\u2028line"), ("prompt", "two")],
    )


def test_surrogates_nuls_images_and_huge_lines(load_log):
    unusual_line = make_claude_line("@").replace(
        "@", r"a\ud83d b\u0000 \\ud83d \ud83d\ude00 data:image/png;base64," + "A" * 99
    )
    log = load_log("a.jsonl", unusual_line + make_claude_line("x" * 5_000_000 + " end", "2"))
    assert log.messages[0].text == "a\ufffd b \\ud83d 😀 data:image/png;base64,…"
    assert log.messages[1].text.endswith(" end")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("utf-16", "Grüße aus Köln"),
        ("utf-16-le", "The pool size stays at twenty."),
        ("cp1252", "Le café était fermé, donc la réunion a été déplacée à côté de l’hôtel."),
        ("latin-1", "El niño configuró la conexión, mañana."),
        ("cp1250", "Zażółć gęślą jaźń. Naprawiliśmy błąd połączenia z bazą danych."),
        ("utf-8", "✓ ✓ ✓ ✓"),
        ("cp1250", "Připojení k databázi selhalo"),
        ("cp1251", "Исправили ошибку подключения к базе данных."),
        ("gbk", "数据库连接池耗尽了,增加连接池大小后解决。"),
        ("shift_jis", "デプロイが失敗しました。環境変数を確認してください。"),
        ("shift_jis", "データベースの接続が切れたので、設定を見直して再起動しました。"),
    ],
)
def test_note_encoding_is_detected(load_log, encoding, text):
    assert load_log("a.txt", text.encode(encoding)).kinds_and_texts == [("note", text)]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.json", {"name": "a package"}, "no messages"),
        ("a.jsonl", "not json\n", "not valid JSON"),
        ("a.md", bytes(range(256)) * 9, "binary"),
        ("a.db", b"SQLite format 3\0" + b"x" * 999, "database"),
        ("a.jsonl.zst", b"\x28\xb5\x2f\xfdxxxxxxxxxxxx", "damaged"),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_a_skipped_file_has_a_reason(load_log, name, content, reason):
    assert reason in load_log(name, content).diagnostics.skipped


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", ""),
        ("a.meta.json", "{}"),
        ("a.py", "x = 1"),
        ("history.jsonl", [{"session_id": "s", "ts": 1, "text": "a prompt"}]),
    ],
)
def test_non_transcript_is_ignored_without_a_warning(load_log, name, content):
    log = load_log(name, content)
    assert (log.sessions, log.diagnostics.ignored, log.diagnostics.skipped) == ([], True, None)


@pytest.mark.skipif(os.name == "nt" or os.getuid() == 0, reason="needs file permissions")
def test_unreadable_file_is_marked_for_retry(write_file, read_log):
    path = write_file("a.md", "text")
    path.chmod(0)
    assert read_log(path).diagnostics.retry


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", make_claude_line("x" * 2000)),
        ("a.md", "x" * 2000),
        ("a.jsonl.zst", zstd.compress(TWO_PROMPTS.encode() * 9000)),
    ],
    ids=["line", "text", "zstd"],
)
def test_input_over_a_size_limit_is_rejected(load_log, monkeypatch, name, content):
    monkeypatch.setattr("archaeology.sources.io.MAX_RECORD_BYTES", 1000)
    assert "exceeds the limit" in load_log(name, content).diagnostics.skipped


@pytest.mark.parametrize(
    "value", [1772355600, 1772355600000, "1772355600", "2026-03-01 10:00+01:00", "2026-03-01T09:00"]
)
def test_parse_time_accepts_common_formats(value):
    assert parse_time(value) == 1772355600


@pytest.mark.parametrize(
    "value",
    [0, None, "", "09:00", "March 4", "1970-01-01T00:00:00Z", float("nan"), 10**400, [1]],
    ids=lambda value: repr(value)[:12],
)
def test_parse_time_rejects_invalid_and_implausible_values(value):
    assert parse_time(value) is None


@pytest.mark.parametrize("damage", ['"name" "b"', '"name": "b', '"name": ["b"', '"name": "b"}', '"name": b'])
def test_syntax_error_in_an_export_skips_one_conversation(load_log, damage):
    def make_chat(name):
        messages = [
            {"uuid": name + sender, "sender": sender, "text": name} for sender in ("human", "assistant")
        ]
        return {"uuid": name, "name": name, "chat_messages": messages}

    log = load_log(
        "conversations.json", json.dumps(list(map(make_chat, "abcd"))).replace('"name": "b"', damage)
    )
    assert [session.title for session in log.sessions] == ["a", "c", "d"]
    assert log.diagnostics.bad_lines


def test_nan_and_literal_tab_are_accepted(load_log):
    assert load_log("a.jsonl", '{"role": "user", "content": "a\tb", "cost": NaN}\n').kinds_and_texts == [
        ("prompt", "a\tb")
    ]


@pytest.mark.parametrize("text", ["✓ ✓ ✓ ✓", "ÀÁÂÃÄ"])
def test_short_utf8_text_is_not_misdetected(text):
    assert decode_text(text.encode()) == text


def compress_lines(line_count):
    """Return a zstd frame that spans several blocks, because its lines compress poorly."""
    generator = random.Random(0)
    lines = (make_claude_line(generator.randbytes(200).hex(), str(index)) for index in range(line_count))
    return zstd.compress("".join(lines).encode())


@pytest.mark.parametrize(
    ("damage", "reason"),
    [(lambda frame: frame[: len(frame) // 2], "truncated"), (lambda frame: frame + b"x" * 99, "corrupt")],
)
def test_damaged_zstd_stream_keeps_the_preceding_records(load_log, damage, reason):
    expected = load_log("intact.jsonl.zst", compress_lines(2000)).kinds_and_texts
    log = load_log("damaged.jsonl.zst", damage(compress_lines(2000)))
    assert f"the zstd stream is {reason}" in log.diagnostics.skipped
    assert len(log.kinds_and_texts) > 500
    assert log.kinds_and_texts == expected[: len(log.kinds_and_texts)]
    assert not log.diagnostics.retry


@pytest.mark.parametrize("end", [None, 100_000])
def test_zstd_file_is_closed_after_reading(write_file, read_log, monkeypatch, end):
    path = write_file("a.jsonl.zst", compress_lines(2000)[:end])
    files, open_path = [], Path.open

    def record_open(*args):
        files.append(open_path(*args))
        return files[-1]

    monkeypatch.setattr(Path, "open", record_open)
    assert read_log(path).sessions
    assert {file.closed for file in files} == {True}
