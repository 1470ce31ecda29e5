import json

import numpy as np
import pandas as pd
import pytest

from archaeology import InputError, StoreError
from archaeology.tuning.label_files import MAX_FILE_BYTES, read_label_file
from archaeology.tuning.labels import read_labels

EXPECTED_LABELS = [("why, though?", ("a.md",), "question"), ("#12 pool", ("b.md",), None)]
CSV = 'query,relevant,style\n"why, though?",a.md,question\n#12 pool,b.md,\n'
RECORDS = [
    {"query": "why, though?", "relevant": ["a.md"], "style": "question"},
    {"query": "#12 pool", "relevant": "b.md"},
]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


def to_tuples(labels):
    return [(label.query, label.relevant, label.style) for label in labels]


@pytest.fixture
def parse_content(tmp_path):
    def write_and_parse(content):
        (tmp_path / "labels").write_bytes(content if isinstance(content, bytes) else content.encode())
        return to_tuples(read_label_file(tmp_path / "labels"))

    return write_and_parse


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", "\t").replace("why\t", "why,").encode("utf-16"),
        "sep=;\nQuery list;;\n;;\n Query ;RELEVANT;Style\nwhy, though?;a.md;Question\n;;\n#12\xa0pool;b.md",
        ',style,relevant,query,notes\n0,question,a.md,"why, though?",sure\n1,,b.md,#12 pool,\n',
        CSV.replace("#12", "query,relevant,style\n#12"),
        f"```csv\n{CSV}```\n",
        f"\n~~~\n{JSONL}~~~",
        JSONL,
        "\ufeff# Mine\r\n\r\n" + JSONL.replace("query", "Query"),
        json.dumps(RECORDS, indent=2),
    ],
)
def test_format_and_encoding_variants_parse_identically(parse_content, content):
    assert parse_content(content) == EXPECTED_LABELS


def test_csv_allows_multiline_queries_and_several_relevant_columns(parse_content):
    content = 'query,relevant,relevant 2\n"Traceback:\n  no ""x""",a.md,b.md\n'
    assert parse_content(content) == [('Traceback:\n  no "x"', ("a.md", "b.md"), None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (JSONL + "{oops\n", "line 3 is not JSON"),
        (JSONL + "[1]\n", "line 3 is not an object"),
        (JSONL + '{"query": "x"}\n', "line 3 has no `relevant`"),
        (CSV + ",c.md,\n", "line 4 has no `query`"),
        (f"\n```csv\n{CSV},c.md,\n```\n", "line 6 has no `query`"),
        (CSV + "a, b, c.md, keywords\n", "line 4 has more cells"),
        (CSV + '"never closed,c.md,\nnext,d.md,\n', "line 4 is not CSV"),
        ("question,answer\nx,y\n", "header"),
        (b"PK\x03\x04\x14\x00", "Save the sheet as CSV"),
    ],
)
def test_invalid_file_error_names_line_and_cause(parse_content, content, cause):
    with pytest.raises(InputError, match=cause):
        parse_content(content)


def test_oversized_or_missing_file_is_rejected(parse_content, tmp_path):
    with pytest.raises(InputError, match="too large"):
        parse_content(bytes(MAX_FILE_BYTES + 1))
    with pytest.raises(StoreError, match="Check the path"):
        read_label_file(tmp_path / "absent.csv")


def test_dataframes_and_records_parse_like_files(archive):
    frame = pd.DataFrame([{**RECORDS[0], "relevant": np.array(["a.md"])}, {}, RECORDS[1]])
    assert (
        to_tuples(read_labels(archive.store, frame))
        == to_tuples(read_labels(archive.store, RECORDS))
        == EXPECTED_LABELS
    )
