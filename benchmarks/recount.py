"""Recount the messages and tokens of random real logs, and compare them with a store built from each.

    python benchmarks/recount.py SESSIONS... [--format claude-code|codex] [--count 20] [--seed 0]

The recount uses only `json`, and shares no code with the readers. The exit code is 1 if a count differs.
"""

import argparse
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from archaeology import ArchaeologyIndex

TOKEN_COLUMNS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
)
# A call that edits several files is one message for each, so calls and results are counted by id.
STORE_QUERY = f"""
    select count(*) filter (role = 'user') as user_prompt,
        count(*) filter (kind = 'reply') as reply,
        count(*) filter (kind = 'thinking') as thinking,
        count(*) filter (kind = 'summary') as summary,
        count(distinct (session_id, call_id)) filter (kind = 'tool_call') as tool_call,
        count(distinct (session_id, call_id)) filter (kind = 'tool_result') as tool_result,
        {", ".join(f"coalesce(sum({column}), 0) as {column}" for column in TOKEN_COLUMNS)}
    from messages"""
HARNESS_ELEMENT = re.compile(r"<(?!command-|bash-input)([a-zA-Z]+[-_][\w-]+)[^>]*>.*?</\1>", re.DOTALL)
HARNESS_OPENING = re.compile(
    r"\[Request interrupted|Tool loaded\.$|Implement the following plan:|Operation stopped by hook:"
    r'|# AGENTS\.md|This session is being continued|</?image|\{"task_id"|<\w+-notification>'
)


def iter_records(path: Path) -> Iterator[dict]:
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                if isinstance(record := json.loads(line), dict):
                    yield record


def detect_format(path: Path) -> str | None:
    first_record = next(iter_records(path), {})
    if first_record.get("type") == "session_meta":
        return "codex"
    return "claude-code" if first_record.keys() & {"sessionId", "leafUuid", "snapshot"} else None


def get_blocks(content: str | list | None) -> list[dict]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def get_texts(content: str | list | None) -> list[str]:
    return [text for block in get_blocks(content) if (text := (block.get("text") or "").strip())]


def strip_harness_elements(text: str) -> str:
    return HARNESS_ELEMENT.sub("", text).strip()


def is_typed_text(text: str) -> bool:
    """Return whether a person wrote part of `text`. A slash command counts only if it has arguments."""
    if HARNESS_OPENING.match(text):
        return False
    text = strip_harness_elements(text)
    if text.startswith("<command-"):
        return bool(re.search(r"<command-args>\s*(?!</command-args>)\S", text))
    return bool(text)


def count_claude_prompts(records: list[dict]) -> int:
    count, queued_texts = 0, []
    timer_ids = {record["uuid"] for record in records if record.get("subtype") == "scheduled_task_fire"}
    for record in records:
        turn = record.get("attachment") or record
        content = turn.get("prompt") or record.get("message", {}).get("content")
        if record["type"] == "queue-operation":
            text = "\n".join(get_texts(record.get("content")))
            if (
                record["operation"] == "enqueue"
                and is_typed_text(text)
                and not re.match(r"/[\w:-]+( |\n|$)", text)
            ):
                queued_texts.append(strip_harness_elements(text))
            elif record["operation"] == "popAll" and text in queued_texts:
                queued_texts.remove(text)
        elif record.get("subtype") == "local_command":
            count += is_typed_text(record["content"])
        elif record["type"] == "user" or turn["type"] == "queued_command":
            for text in get_texts(content):
                with suppress(ValueError):
                    queued_texts.remove(strip_harness_elements(text))
                is_flagged = any(turn.get(flag) for flag in ("isMeta", "isSidechain", "isCompactSummary"))
                is_human = turn.get("origin", {}).get("kind", "human") == "human"
                count += (
                    is_human
                    and not is_flagged
                    and record.get("parentUuid") not in timer_ids
                    and is_typed_text(text)
                )
                count += "planContent" in record and "User feedback on this plan:" in text
            result = record.get("toolUseResult")
            count += isinstance(result, dict) and bool(result.get("answers"))
            count += isinstance(result, str) and bool(
                re.search(r"the user said:\n(?!The user wants)", result)
            )
    return count + len(queued_texts)


def recount_claude_code(records: list[dict]) -> Counter[str]:
    counts = Counter(user_prompt=count_claude_prompts(records))
    usage_by_response: dict[str, dict] = {}
    turns = {}
    for index, record in enumerate(records):
        counts["summary"] += record.get("subtype") == "away_summary" or bool(record.get("isCompactSummary"))
        queued_text = "".join(get_texts(record.get("attachment", {}).get("prompt")))
        counts["summary"] += queued_text.startswith("This session is being continued")
        turn = record["data"].get("message") if record["type"] == "progress" else record
        if isinstance(turn, dict) and turn["type"] in ("user", "assistant"):
            turns[turn.get("uuid", index)] = turn
    for turn_id, turn in turns.items():
        message, result = turn["message"], turn.get("toolUseResult")
        blocks = get_blocks(message["content"])
        counts["tool_call"] += sum(block["type"].endswith("tool_use") for block in blocks)
        counts["tool_result"] += sum(block["type"].endswith("tool_result") for block in blocks)
        counts["thinking"] += sum(bool(block.get("thinking", "").strip()) for block in blocks)
        if turn["type"] == "assistant" and message.get("model") != "<synthetic>":
            counts["reply"] += len(get_texts(blocks))
            versions = (message.get("usage", {}), usage_by_response.get(message["id"], {}))
            usage_by_response[message["id"]] = max(versions, key=lambda usage: usage.get("output_tokens", -1))
        if isinstance(result, dict) and "agentId" in result and "usage" in result:  # A subagent's last call.
            counts["reply"] += len(get_texts(result["content"]))
            usage_by_response[turn_id] = result["usage"]
    for usage in usage_by_response.values():
        for call in [usage, *(call for call in usage.get("iterations") or () if call["type"] != "message")]:
            counts["input_tokens"] += call.get("input_tokens", 0)
            counts["output_tokens"] += call.get("output_tokens", 0)
            counts["cache_read_tokens"] += call.get("cache_read_input_tokens") or 0
            counts["cache_write_tokens"] += call.get("cache_creation_input_tokens") or 0
            counts["cache_write_1h_tokens"] += call.get("cache_creation", {}).get(
                "ephemeral_1h_input_tokens", 0
            )
    return counts


def recount_codex(records: list[dict]) -> Counter[str]:
    counts: Counter[str] = Counter()
    is_subagent = isinstance(records[0]["payload"].get("source"), dict)
    previous_total, poll_ids, is_replay = None, set(), False
    for record in records:
        item = record.get("payload") or {}
        item_type = item.get("type") or ""
        if item_type == "task_started" and "forked_from_id" in records[0]["payload"]:
            is_replay = item["turn_id"] < records[0]["payload"]["id"]  # UUIDv7 sorts by time.
        if record["type"] == "compacted":
            counts["summary"] += bool(item.get("message", "").strip())
        elif record["type"] == "response_item":
            # Output that is polled from a running command belongs to the call that started it.
            is_poll = item.get("name") == "write_stdin"
            if is_poll or re.findall(r"tools\.(\w+)\(", str(item.get("input"))) == ["write_stdin"]:
                poll_ids.add(item["call_id"])
            is_silent = is_poll and not json.loads(item["arguments"]).get("chars")
            counts["tool_call"] += item_type.endswith("_call") and not is_silent
            counts["tool_result"] += item_type.endswith("_output") and item["call_id"] not in poll_ids
            if item_type == "reasoning":
                counts["thinking"] += bool(get_texts(item.get("summary")) or get_texts(item.get("content")))
            elif item.get("role") == "assistant":
                counts["reply"] += len(get_texts(item["content"]))
            elif item.get("role") == "user" and not is_subagent:
                counts["user_prompt"] += sum(map(is_typed_text, get_texts(item["content"])))
        elif (
            item_type == "token_count"
            and item["info"]
            and item["info"]["total_token_usage"] != previous_total
        ):
            previous_total, usage = item["info"]["total_token_usage"], item["info"]["last_token_usage"]
            if is_replay:  # A fork repeats the usage of its parent, in which it is counted.
                continue
            counts["input_tokens"] += usage["input_tokens"] - usage["cached_input_tokens"]
            counts["output_tokens"] += usage["output_tokens"]
            counts["cache_read_tokens"] += usage["cached_input_tokens"]
    return counts


RECOUNT_FUNCTIONS = {"claude-code": recount_claude_code, "codex": recount_codex}


def count_stored(path: Path) -> dict[str, int]:
    """Return the counts in a store of `path` alone, in which no other log can own part of its history."""
    index = ArchaeologyIndex()
    index.scan(path)
    return {name: int(value) for name, value in index.sql(STORE_QUERY).iloc[0].items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", metavar="SESSIONS", nargs="+", type=Path)
    parser.add_argument("--format", choices=RECOUNT_FUNCTIONS, help="default: both")
    parser.add_argument("--count", type=int, default=20, help="the number of logs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    formats = [arguments.format] if arguments.format else list(RECOUNT_FUNCTIONS)
    paths = sorted(path for directory in arguments.directories for path in directory.rglob("*.jsonl"))
    logs = [(path, log_format) for path in paths if (log_format := detect_format(path)) in formats]
    if not logs:
        parser.error(f"SESSIONS has no log of the formats {formats}")
    sample = random.Random(arguments.seed).sample(logs, min(arguments.count, len(logs)))
    totals: Counter[str] = Counter()
    mismatch_count = 0
    for path, log_format in sample:
        expected = RECOUNT_FUNCTIONS[log_format](list(iter_records(path)))
        totals += expected
        differences = [
            f"{name}: {count} stored, {expected[name]} recounted"
            for name, count in count_stored(path).items()
            if count != expected[name]
        ]
        if differences:
            mismatch_count += 1
            print(path, *differences, sep="\n  ")
    print(f"{len(sample) - mismatch_count} of {len(sample)} logs match. Recounted: {dict(totals)}")
    return 1 if mismatch_count else 0


if __name__ == "__main__":
    sys.exit(main())
