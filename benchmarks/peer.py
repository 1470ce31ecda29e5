"""Running agentsview to compare. It sends telemetry by default, so it gets an empty home and no network."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import httpx
from timing import Measurement, measure_median_seconds, measure_process

PORT = 18080
NETWORK_ISOLATION_COMMAND = ("unshare", "--net", "--map-root-user")


class Agentsview:
    """The agentsview `executable`, which indexes `logs_directory` and keeps its state in `work_directory`."""

    def __init__(self, executable: Path, logs_directory: Path, work_directory: Path) -> None:
        self.executable, self.data_directory = executable, work_directory / "state"
        (work_directory / "home").mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(work_directory / "home"),
            "DO_NOT_TRACK": "1",
            "AGENTSVIEW_TELEMETRY_ENABLED": "0",
            "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
            "CLAUDE_PROJECTS_DIR": str(logs_directory),
            "AGENTSVIEW_DATA_DIR": str(self.data_directory),
        }

    def measure_sync(self) -> Measurement:
        env = {**self.env, "AGENTSVIEW_NO_DAEMON": "1"}
        return measure_process(*NETWORK_ISOLATION_COMMAND, self.executable, "sync", env=env)

    def measure_cold_sync(self) -> Measurement:
        shutil.rmtree(self.data_directory, ignore_errors=True)
        return self.measure_sync()

    def measure_search_seconds(self, queries: Sequence[str]) -> float:
        """Return the median time of `queries` as OR queries over HTTP, from inside the server's namespace."""
        command = [*NETWORK_ISOLATION_COMMAND, sys.executable, __file__, self.executable]
        return float(subprocess.check_output(command, input=json.dumps(queries), env=self.env, text=True))


def _time_searches(executable: str, queries: Sequence[str]) -> float:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    arguments = f"serve --host 127.0.0.1 --port {PORT} --no-browser --no-update-check --no-sync".split()
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{PORT}", timeout=60, transport=httpx.HTTPTransport(retries=8)
    )

    def send_query(query: str) -> None:
        or_query = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
        parameters = {"q": or_query, "sort": "relevance", "limit": 10}
        client.get("/api/v1/search", params=parameters).raise_for_status()

    command = [executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            send_query("warm up")
            time.sleep(2)
            return measure_median_seconds(send_query, queries)
        finally:
            server.terminate()


if __name__ == "__main__":
    print(_time_searches(sys.argv[1], json.load(sys.stdin)))
