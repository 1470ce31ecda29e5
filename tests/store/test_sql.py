import json
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import pyarrow as pa
import pytest
from builders import make_prompt, write_session

from archaeology.errors import InputError, StoreError
from archaeology.store.sql import iter_rows


@pytest.fixture
def run_sql_command(cli, demo_archive):
    def run_statement(statement, *flags, exit_code=0):
        return cli("sql", statement, *flags, "--store", demo_archive.store.path, exit_code=exit_code)

    return run_statement


@pytest.mark.parametrize("is_populated", [False, True])
def test_views_have_the_documented_columns_and_utc_timestamps(archive, logs, is_populated):
    if is_populated:
        archive.scan(write_session(logs, "one", make_prompt("hello")))
    sessions, messages = archive.sessions, archive.messages
    assert {"session_id", "source", "path", "corpus", "project", "title", "ended_at", "host"} < set(sessions)
    assert {"session_id", "seq", "role", "speaker", "kind", "text"} < set(messages)
    assert str(sessions["started_at"].dt.tz) == str(messages["timestamp"].dt.tz) == "UTC"
    assert len(sessions) == len(messages) == is_populated


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sum(2)", 2),
        ("1.5", 1.5),
        ("{n: [1::hugeint]}", {"n": [1]}),
        ("'nan'::double", None),
        ("interval 3 day", "3 days"),
        ("'\\xFF'::blob", "\\xFF"),
        ("timestamptz '2026-03-01 12:00:00+01'", "2026-03-01T11:00:00Z"),
        ("date '2026-03-01'", "2026-03-01"),
        ("'walrus\u2028海象'", "walrus\u2028海象"),
    ],
)
def test_values_are_encoded_as_plain_json(run_sql_command, expression, expected):
    assert json.loads(run_sql_command(f"select {expression} as v", "--json").stdout) == [{"v": expected}]


def test_repeated_column_names_get_a_suffix(run_sql_command):
    assert json.loads(run_sql_command("select 1 a, 2 a, 3 a_1", "--json").stdout) == [
        {"a": 1, "a_2": 2, "a_1": 3}
    ]


@pytest.mark.parametrize("row_count", [0, 2500])
def test_json_output_contains_every_row(run_sql_command, row_count):
    assert json.loads(run_sql_command(f"from range({row_count})", "--json").stdout) == [
        {"range": n} for n in range(row_count)
    ]


def test_table_output_is_truncated_and_has_no_control_characters(run_sql_command):
    output = run_sql_command("select chr(27) || '[2J[bold]' as \"a\x07\" from range(201)").stdout
    assert output.count("[bold]") == 200
    assert "Rows: 201; the first 200" in output
    assert not {"\x1b", "\x07"} & set(output)


@pytest.mark.parametrize(
    "statement",
    ["", "selec 1", "from snapshot", "delete from sessions", "select 'infinity'::date", "select '\udcff'"],
)
def test_invalid_statement_is_an_argument_error(run_sql_command, statement):
    result = run_sql_command(statement, "--json", exit_code=2)
    assert (result.stdout, result.stderr[:6]) == ("", "Error:")


def test_local_files_can_be_written_and_read(archive, tmp_path):
    archive.sql(f"copy (select 7 as n) to '{tmp_path}/out.csv'")
    assert archive.sql_rows("from read_csv(?)", [f"{tmp_path}/out.csv"]) == [{"n": 7}]


def test_sql_cannot_access_the_network(archive):
    requested_paths = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    # Checked first: if this were enabled, the statements below would download an extension.
    assert archive.sql_rows("select current_setting('autoinstall_known_extensions') v") == [{"v": False}]
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        set_statements = ("set enable_external_access = true", "set autoinstall_known_extensions = true")
        for statement in (f"install httpfs from '{url}'", f"from '{url}/a.csv'", *set_statements):
            with pytest.raises(InputError):
                archive.sql(statement)
        server.shutdown()
    assert not requested_paths


class TestTableLoaders:
    @pytest.fixture
    def load_artifacts(self):
        return Mock(return_value=pa.table({"kind": ["fix", "fix", "config"]}))

    @pytest.fixture
    def fetch_rows(self, archive, load_artifacts, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

        def run_statement(statement, parameters=None):
            load_once = cache(load_artifacts)
            loaders = {"artifacts": lambda connection: connection.register("artifacts", load_once())}
            return list(iter_rows(archive.store, statement, parameters, loaders))

        return run_statement

    @pytest.mark.parametrize(
        "statement",
        [
            "select count(*) n from artifacts",
            "SELECT count(*) n FROM ARTIFACTS",
            'select count(*) n from main."Artifacts"',
            "select count(*) n from query_table('artifacts')",
            "with kinds as (from artifacts) select count(*) n from kinds",
            "select count(*) n from artifacts left join sessions on kind = title",
            "select 'é;'; create view kinds as from artifacts; select count(*) n from kinds; -- end",
            "from artifacts; select count(*) n from artifacts",
            "begin; select count(*) n from artifacts",
            "begin; create table kinds as from artifacts; commit; select count(*) n from kinds",
            "from range(1000000); select count(*) n from artifacts",
            "begin; from artifacts; rollback; select count(*) n from artifacts",
            "select count n from (summarize artifacts)",
            "copy artifacts to 'out.csv'; select count(*) n from 'out.csv'",
            "select fix + config as n from (pivot artifacts on kind using count(*))",
        ],
    )
    def test_referenced_table_is_loaded_once(self, fetch_rows, load_artifacts, statement):
        assert fetch_rows(statement) == [{"n": 3}]
        assert load_artifacts.call_count == 1

    def test_describe_summarize_and_pivot_load_the_table(self, fetch_rows):
        for keyword in ("describe", "summarize"):
            assert [row["column_name"] for row in fetch_rows(f"{keyword} artifacts")] == ["kind"]
        assert fetch_rows("pivot artifacts on kind using count(*)") == [{"config": 1, "fix": 2}]

    @pytest.mark.parametrize(("placeholder", "parameters"), [("?", ["fix"]), ("$kind", {"kind": "fix"})])
    def test_parameters_are_bound_to_the_last_statement(self, fetch_rows, placeholder, parameters):
        statement = f"select 1; select count(*) n from artifacts where kind = {placeholder}"
        assert fetch_rows(statement, parameters) == [{"n": 2}]

    def test_preceding_statements_are_not_repeated(self, fetch_rows, tmp_path):
        statement = """
            copy (select 1 a, 2 b) to 'out' (format csv, partition_by a, append);
            create table numbers as select 1; insert into numbers values (2);
            select count(*) n from numbers, artifacts
        """
        assert fetch_rows(statement) == [{"n": 6}]
        assert len(list((tmp_path / "out").rglob("*.csv"))) == 1

    @pytest.mark.parametrize(
        "statement",
        [
            "show tables",
            "select 'é'; SHOW /* all */ ALL TABLES;",
            "describe",
            "from (show tables)",
            "pragma show_tables",
            'select table_name from "information_schema".tables',
            "select view_name from duckdb_views()",
            "select table_name from duckdb_columns",
            "select name from sqlite_master",
            "select relname from pg_catalog.pg_class",
        ],
    )
    def test_catalog_listing_includes_the_table(self, fetch_rows, statement):
        assert "artifacts" in [value for row in fetch_rows(statement) for value in row.values()]

    @pytest.mark.parametrize(
        "statement",
        [
            "select 'artifacts'",
            "select 1 as artifacts, 2 as tables order by 1 desc",
            "from messages where text like '%tables%' or text in ('information_schema', 'show tables')",
            "from sessions artifacts",
            "with artifacts as (select 1) from artifacts",
            "select 1 -- from artifacts; show tables",
            "describe sessions",
        ],
    )
    def test_unreferenced_table_is_not_loaded(self, fetch_rows, load_artifacts, statement):
        fetch_rows(statement)
        load_artifacts.assert_not_called()

    @pytest.mark.parametrize(
        ("statement", "load_count"), [("from artifact", 0), ("from missing.artifacts", 1)]
    )
    def test_unknown_table_is_an_input_error(self, fetch_rows, load_artifacts, statement, load_count):
        with pytest.raises(InputError, match="does not exist"):
            fetch_rows(statement)
        assert load_artifacts.call_count <= load_count

    def test_loader_error_is_propagated(self, fetch_rows, load_artifacts):
        load_artifacts.side_effect = StoreError("extraction failed")
        with pytest.raises(StoreError, match="extraction failed"):
            fetch_rows("from artifacts")
