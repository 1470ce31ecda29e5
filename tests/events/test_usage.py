import subprocess
import sys
from datetime import datetime
from importlib import metadata, reload
from itertools import product

import pytest
from builders import make_prompt, make_reply, write_session
from genai_prices import Usage, calc_price

from archaeology import ArchaeologyIndex
from archaeology.errors import InputError, StoreError
from archaeology.events import list_prices, usage
from archaeology.sources.models import TOKEN_FIELDS, Message, ModelCall, Session
from archaeology.store import ingest

MILLION = 1_000_000
SONNET = "claude-sonnet-4-5"  # Input costs $3, or $6 if the prompt has more than 200,000 tokens.


def make_call(model, *counts, time="2026-03-01T12:00:00Z", **fields):
    timestamp = time and datetime.fromisoformat(time).timestamp()
    fields |= dict(zip(TOKEN_FIELDS, counts, strict=False))
    return Message("assistant", "reply", f"{model} {counts} {time}", timestamp, model=model, **fields)


def fetch_costs(archive):
    return [row["cost_usd"] for row in archive.iter_sql_rows("from usage order by seq")]


@pytest.fixture
def archive_calls(archive, logs, monkeypatch):
    """A function that archives its messages as one session, and returns their costs."""

    def archive_calls(*messages, source="claude-code", **fields):
        session = Session(source=source, messages=list(messages), session_id=f"{source}:s", **fields)
        monkeypatch.setattr(ingest, "read_file", lambda *_: [session])
        write_session(logs, "s", make_prompt("Replaced by the messages."))
        archive.scan(logs)
        return fetch_costs(archive)

    return archive_calls


@pytest.fixture
def prices_path(archive):
    return archive.path / "prices.toml"


def test_costs_equal_those_of_calc_price(archive_calls):
    models = ("claude-opus-4-6", SONNET, "gpt-5.3-codex", "gemini-2.5-pro", "deepseek-chat", "kimi-k2.5")
    # Either side of DeepSeek's off-peak bounds, and of the day on which Opus lost its tier.
    times = [f"2025-06-01T{time}Z" for time in ("00:29:59", "00:30:00", "16:29:59", "16:30:00")]
    times += ["2026-03-12T23:59:59Z", "2026-03-13T00:00:00Z"]
    counts = [(9, 70, 0, 0, 0), *((tokens, 500, 150_000, 40_000, 30_000) for tokens in (10_000, 10_001))]
    cases = list(product(times, models, counts))
    expected = [
        calc_price(
            Usage(**dict(zip(TOKEN_FIELDS, (tokens[0] + tokens[2] + tokens[3], *tokens[1:]), strict=True))),
            model,
            genai_request_timestamp=datetime.fromisoformat(time),
        ).total_price
        for time, model, tokens in cases
    ]
    costs = archive_calls(*(make_call(model, *tokens, time=time) for time, model, tokens in cases))
    assert costs == pytest.approx(list(map(float, expected)), rel=1e-9)


def test_each_call_of_a_message_is_a_row_with_its_own_model_and_tier(archive_calls, archive):
    calls = [ModelCall(SONNET, 150_000), ModelCall(SONNET, 150_000), ModelCall("claude-haiku-4-5", 0, 1000)]
    archive_calls(make_call(SONNET), make_call(SONNET, 300_000, 1000, model_calls=calls))
    assert sorted(archive.usage[["model", "input_tokens", "cost_usd"]].to_numpy().tolist()) == [
        ["claude-haiku-4-5", 0, 0.005],
        *[[SONNET, 150_000, 0.45]] * 2,
    ]


@pytest.mark.parametrize(
    ("source", "call_count", "expected"),
    [
        *((source, 2, 3) for source in ("hermes", "copilot-cli", "copilot-chat")),
        *(("cline", 1, 3), ("cline", 2, 6), ("claude-code", 1, 6)),
    ],
)
def test_total_of_many_calls_has_no_long_context_tier(archive_calls, source, call_count, expected):
    calls = [make_call(SONNET, MILLION), make_call(SONNET, 1)]
    assert archive_calls(*calls[:call_count], source=source)[0] == expected


def test_call_without_a_time_is_priced_at_the_end_of_its_session(archive_calls):
    end = datetime.fromisoformat("2026-03-01T12:00:00Z").timestamp()
    assert archive_calls(make_call("claude-opus-4-6", MILLION, time=None), ended_at=end) == [10]


def test_provider_prefixes_resolve_and_unknown_models_are_null(archive_calls):
    output_rates = {
        "anthropic/claude-sonnet-4.5": 15,
        "copilot/claude-sonnet-4.5": 15,
        "github_copilot/gpt-4.1": 8,  # Copilot's own list has no price for it.
        "openrouter/anthropic/claude-sonnet-4": 15,
        "Claude-Opus-4-6[1m]": 25,
        "claude-sonnet-4-5@20250929": 15,
        "global.anthropic.claude-opus-4-6-v1[1m]": 25,
        "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0": 16.5,
        "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-haiku-4-5-20251001-v1:0": 5.5,
        "openrouter/deepseek/deepseek-r1:free": 0,
        **dict.fromkeys(("ollama/deepseek-r1", "deepseek-r1:8b", "kimi-k2.5-free", "whisper-1")),
        **dict.fromkeys(("copilot/auto", "sonnet", "model-x", "/", None)),
    }
    costs = archive_calls(*(make_call(model, 0, MILLION) for model in output_rates))
    assert dict(zip(output_rates, costs, strict=True)) == output_rates


def test_call_without_a_model_gets_the_only_model_of_its_session(archive_calls):
    assert archive_calls(make_call(None, 0, MILLION), make_call(SONNET, 0, MILLION)) == [15, 15]


def test_history_that_a_fork_copied_counts_once(archive, logs):
    history = (make_prompt("Rename the cart."), make_reply("Renamed."))
    write_session(logs, "a", *history)
    write_session(logs, "b", *history, make_prompt("And the basket."), make_reply("Done."), history="a")
    archive.scan(logs)
    assert archive.usage["output_tokens"].tolist() == [5, 5]


def test_prices_are_imported_only_for_a_build(archive_calls, archive, prices_path):
    archive_calls(make_call(SONNET, 1000))
    prices_path.write_text("[other]\ninput = 1\noutput = 1")
    script = (
        "import sys, archaeology; print(archaeology.ArchaeologyIndex(sys.argv[1]).usage.cost_usd[0], "
        "'genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, archive.path], text=True) == "0.003 False\n"


def test_new_version_of_the_price_list_refreshes_costs(archive_calls, archive, monkeypatch):
    assert archive_calls(make_call("model-x", 0, MILLION)) == [None]
    sonnet = list_prices._find_model(SONNET)
    monkeypatch.setattr(list_prices, "_find_model", lambda _: sonnet)
    assert fetch_costs(archive) == [None]
    monkeypatch.setattr(usage, "TABLE", usage.TABLE)  # Restores it after the reload.
    monkeypatch.setattr(metadata, "version", lambda _: "99")
    reload(usage)
    assert fetch_costs(archive) == [15]


def test_own_prices_apply_at_the_next_query(archive_calls, archive, prices_path):
    models = (SONNET, "Local/A_b", "local/aXb", "it's[1m]", "gpt-5.3-codex", None)
    list_costs = archive_calls(*(make_call(model, 0, MILLION) for model in models))
    rates = {"local/*": 0, "local/a_b": 2, "it's[1m]": 3, SONNET: 4.5, "claude-*": 9}
    prices_path.write_text("".join(f'["{name}"]\ninput = 1\noutput = {rates[name]}\n' for name in rates))
    assert fetch_costs(archive) == [4.5, 2, 0, 3, 14, None]
    prices_path.unlink()
    assert fetch_costs(archive) == list_costs == [15, None, None, None, 14, None]


@pytest.mark.parametrize(
    ("model", "rates", "expected"),
    [
        (SONNET, "", [0.1, 1.25, 2]),
        (SONNET, "cache_read = 0\ncache_write = 5", [0, 5, 8]),
        ("model-x", "", [1, 1, 1]),
        ("model-x", "cache_write_1h = 7", [1, 1, 7]),
    ],
)
def test_omitted_cache_rate_keeps_its_list_ratio(archive_calls, prices_path, model, rates, expected):
    prices_path.write_text(f"[{model}]\ninput = 1\noutput = 1\n{rates}", encoding="utf-8-sig")
    cache_counts = ((MILLION, 0, 0), (0, MILLION, 0), (0, MILLION, MILLION))
    costs = archive_calls(*(make_call(model, 0, 0, *counts) for counts in cache_counts))
    assert costs == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"[a]\ninput = 1,5", "line 2"),
        (b"# caf\xe9", "UTF-8"),
        (b"[gpt-5.3]\ninput = 1\noutput = 1", "quoted name"),
        (b"a = 1", "Each model is a table"),
        (b"[a]\ninput = 1", "missing required field `output`"),
        (b"[a]\ninput = 1\noutput = 1\ncache = 1", "unknown field `cache`"),
        *(
            (b"[a]\noutput = 1\ninput = " + rate, "input")
            for rate in (b"-1", b"nan", b"inf", b"true", b'"$3"')
        ),
    ],
)
def test_invalid_prices_file_is_named_in_the_error(archive, prices_path, content, expected_message):
    prices_path.write_bytes(content)
    with pytest.raises(InputError, match=rf"prices\.toml.*{expected_message}"):
        fetch_costs(archive)
    assert archive.tool_calls.empty


def test_unreadable_prices_file_is_a_store_error(archive, prices_path):
    prices_path.mkdir()
    with pytest.raises(StoreError, match=r"Cannot read .*prices\.toml"):
        fetch_costs(archive)


def test_save_copies_prices_and_merge_and_forget_leave_them(archive_calls, archive, prices_path, tmp_path):
    prices_path.write_text("[model-x]\ninput = 2\noutput = 0")
    archive_calls(make_call("model-x", MILLION))
    archive.save(tmp_path / "copy")
    assert fetch_costs(ArchaeologyIndex(tmp_path / "copy")) == [2]
    (merged := ArchaeologyIndex()).merge(archive.path)
    assert fetch_costs(merged) == [None]
    archive.forget(sessions="claude-code:s")
    assert (fetch_costs(archive), prices_path.exists()) == ([], True)
