"""Score the `errors` table on labelled failures: `python benchmarks/errors.py STORE LABELS`.

Each label has `file`, `command` and `head` (the starts of the command and of its result) and `line`
(fragments of the line that states the error, of which any is right; none if no line does). The signals in
`events/error_lines.py` were developed on the projects of half A. Half B is held out.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from archaeology import ArchaeologyIndex

QUERY = """
select message, command, paths, text from errors join sessions using (session_id) join messages using (uri)
where command is not null
"""


def read_labels(path):
    """Return the labels in `path`, each with the `half` that its project is assigned to."""
    labels = [json.loads(line) for line in path.read_text().splitlines()]
    counts = Counter(Path(label["file"]).parts[0] for label in labels)
    projects = sorted(counts, key=lambda project: (-counts[project], project))
    return [label | {"half": "ABBA"[projects.index(Path(label["file"]).parts[0]) % 4]} for label in labels]


def find_row(rows, label):
    """Return the row for `label`. Of several runs with the same start, prefer one with the labelled line."""
    head = label["head"].strip()
    if head.startswith("Output: "):  # Gemini's reader removes this label and the status lines.
        head = head.removeprefix("Output: ").partition("\n")[0].removeprefix("(empty)")
    candidates = [
        row
        for row in rows
        if row["command"].startswith(label["command"])
        and head in row["text"]
        and any(path.endswith(label["file"]) for path in row["paths"])
    ]
    return max(candidates, key=lambda row: any(part in row["text"] for part in label["line"]), default=None)


def is_correct(row, label):
    if row is None or not (row["message"] and label["line"]):
        return row is not None and not (row["message"] or label["line"])
    return any(part in row["message"] for part in label["line"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("labels", type=Path)
    parser.add_argument("--halves", default="AB", choices=["A", "B", "AB"])
    arguments = parser.parse_args()
    rows, labels = ArchaeologyIndex.load(arguments.store).sql_rows(QUERY), read_labels(arguments.labels)
    for half in arguments.halves:
        pairs = [(find_row(rows, label), label) for label in labels if label["half"] == half]
        stated = [is_correct(row, label) for row, label in pairs if label["line"]]
        unstated = [is_correct(row, label) for row, label in pairs if not label["line"]]
        print(
            f"{half}: right line {sum(stated)} of {len(stated)}; null for {sum(unstated)} of {len(unstated)}"
            f" without one; {sum(row is None for row, _ in pairs)} labels have no row"
        )


if __name__ == "__main__":
    main()
