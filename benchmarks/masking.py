"""Time masking, and list what it masks in a directory of sessions so that false positives can be read.

    python benchmarks/masking.py SESSIONS [--show]

`--show` prints the masked values themselves: use it only on logs whose secrets you may see.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from archaeology.masking import mask_all
from archaeology.masking.scanner import find_secrets
from archaeology.sources.models import ReadDiagnostics, ReadOptions
from archaeology.sources.reading import read_file

BATCH_SIZE = 5000
FIRST_CALL_PROGRAM = """
import bisect, re, sys, time, typing  # Every command has loaded these already.
start = time.process_time()
from archaeology.masking import mask
mask(sys.argv[1])
print(time.process_time() - start)
"""
QUERIES = ["why did the kafka token refresh fail", "error TS2345: src/app.ts", "password=hunter2"]
# Each repeats a trigger, or the start of a secret, without end.
ADVERSARIAL_UNITS = [
    *("token=", 'password="', "password=a.", "://a:b", "mysql -", "cookie:a=b; ", "eyJaaaaaaaa-", "bearer "),
    *("authorization:", "sk-a-a-a-", "PRIVATE KEY-----\\n", "-----END PRIVATE KEY-----", "curl -u a:"),
    *("secret generic a=b ", "$ pwgen ", "login(a, ", "TokenAToken1", "://a:", "password is:\n"),
    *("password ", "name: password\n", "user,password\n", "stringData:\n ", "password: |\n", "|password"),
]


def read_message_texts(directory: Path) -> list[str]:
    files = (str(path) for path in sorted(directory.rglob("*")) if path.is_file())
    sessions = (session for file in files for session in read_file(file, ReadOptions(), ReadDiagnostics()))
    return [message.text for session in sessions for message in session.messages]


def measure_cpu_seconds(texts: list[str]) -> float:
    start = time.process_time()
    for first in range(0, len(texts), BATCH_SIZE):
        mask_all(texts[first : first + BATCH_SIZE])
    return time.process_time() - start


def report_speed(texts: list[str]) -> None:
    cold, *warm = (measure_cpu_seconds(texts) for _ in range(3))
    print(f"{len(texts):,} messages, {sum(map(len, texts)) / 1e6:.1f} MB")
    print(f"{cold:.2f} s of CPU with compilation, {min(warm):.2f} s without")
    for query in QUERIES:
        command = [sys.executable, "-c", FIRST_CALL_PROGRAM, query]
        seconds = min(float(subprocess.check_output(command)) for _ in range(5))
        print(f"Importing and masking {query!r}: {seconds * 1000:.1f} ms")
    for unit in ADVERSARIAL_UNITS:
        small, large = (measure_cpu_seconds([unit * (size // len(unit))]) for size in (25_000, 100_000))
        print(f"{unit!r:30} repeated: {small:.2f} s for 25 kB, {large:.2f} s for 100 kB")


def report_findings(texts: list[str], show: bool) -> None:
    encoded = [text.encode(errors="replace") for text in texts]
    findings = find_secrets(encoded)
    counts: Counter[bytes] = Counter()
    contexts = {}
    for index, text_findings in findings.items():
        previous_end = 0
        for start, end, rule_name in sorted(text_findings):
            if start >= previous_end:
                counts[value := encoded[index][start:end]] += 1
                contexts[value] = f"{rule_name:20} {encoded[index][max(start - 40, 0) : start]!r}"
            previous_end = max(previous_end, end)
    print(f"Masked {counts.total()} values ({len(counts)} distinct) in {len(findings)} messages")
    for value, count in counts.most_common() if show else []:
        print(f"{count:4} {contexts[value]} {value[:40]!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sessions", type=Path)
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    corpus = read_message_texts(arguments.sessions)
    report_speed(corpus)
    report_findings(corpus, arguments.show)
