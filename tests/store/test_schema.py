"""The explicit schemas match the structs, and no string column escapes masking."""

import json

import pyarrow as pa
import pytest
from archives import find_word_occurrences
from builders import make_edit, make_prompt, make_tool_call, write_session

from archaeology.sources.models import Message, ModelCall
from archaeology.store.models import SessionMetadata, StoredSession
from archaeology.store.schema import CATALOG_SCHEMA, MESSAGE_SCHEMA, to_messages, to_table
from archaeology.store.secrets import mask_session

SECRET = "zq7xk2vw9r"


def test_schemas_have_the_fields_of_their_structs():
    assert tuple(MESSAGE_SCHEMA.names) == Message.__struct_fields__
    assert tuple(CATALOG_SCHEMA.names) == SessionMetadata.__struct_fields__


def test_every_type_of_field_survives_a_round_trip():
    calls = [ModelCall("large", 1, 2, 3, 4, 4), ModelCall(None, 5)]
    messages = [
        Message("tool", "tool_result", "é", 1772355600.25, exit_code=0, duration_seconds=1.5, refused=True),
        Message("assistant", "reply", "", input_tokens=6, model_calls=calls),
        Message("tool", "tool_result", "x", exit_code=-9, duration_seconds=0.0),
    ]
    table = to_table(messages, MESSAGE_SCHEMA)
    table.validate(full=True)
    assert to_messages(table) == messages


def test_only_the_declared_columns_keep_a_secret():
    text = f"PASSWORD={SECRET}"

    def build_values(schema):
        values_by_type = {pa.string(): text, pa.list_(pa.string()): [text]}
        return {field.name: values_by_type[field.type] for field in schema if field.type in values_by_type}

    def find_unmasked_fields(struct):
        return {name for name in struct.__struct_fields__ if SECRET in str(getattr(struct, name))}

    message = Message(**build_values(MESSAGE_SCHEMA), model_calls=[ModelCall(text)])
    metadata = SessionMetadata(**build_values(CATALOG_SCHEMA))
    assert mask_session(StoredSession(metadata, [message]))
    assert find_unmasked_fields(message) == {"role", "kind", "key", "action", "change"}
    assert find_unmasked_fields(metadata) == {
        *("session_id", "parent_id", "forked_from", "copied_from", "aliases", "source", "opening", "part"),
        *("host", "corpus", "corpora", "path", "paths"),
    }


@pytest.mark.parametrize(
    "call",
    [
        make_tool_call("Bash", {"command": f'export DB_PASSWORD="{SECRET}"\nmake', "description": "Build"}),
        make_tool_call("Bash", {"command": f"cat > a.yml <<E\npassword: |\n  {SECRET}\nE"}),
        make_tool_call("browser_type", {"element": "Password field", "ref": "e4", "text": SECRET}),
        make_tool_call("login", {"account": {"user": "sam", "password": SECRET}, "retries": 2}),
        make_edit("pod.yml", "- name: DB_PASSWORD\n  value: old", f"- name: DB_PASSWORD\n  value: {SECRET}"),
    ],
)
def test_secret_is_masked_in_every_rendering_of_a_call(archive, logs, call):
    write_session(logs, "one", make_prompt("Set it up"), call)
    archive.scan(logs)
    assert find_word_occurrences(archive, SECRET) == []
    (row,) = archive.sql_rows("select text, arguments from messages where kind = 'tool_call'")
    assert "[masked]" in row["text"]
    assert json.loads(row["arguments"]).keys() <= call[0][1][0]["input"].keys()


def test_secret_in_a_file_name_is_masked_and_the_files_stay_distinct(archive, logs):
    tokens = ["ghp_" + body * 3 for body in ("zq7xk2vw9rab", "m4np8tjd3ycf")]
    for token, text in zip(tokens, ("First note.", "Second note."), strict=True):
        (logs / f"rotate {token}.md").write_text(text)
    assert archive.scan(logs).added == 2
    assert [find_word_occurrences(archive, token) for token in tokens] == [[], []]
    (logs / f"rotate {tokens[0]}.md").write_text("Edited note.")
    archive.scan()
    assert sorted(archive.messages["text"]) == ["Edited note.", "Second note."]
