"""Timing function calls and whole processes."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

EXECUTABLE = Path(sys.executable).with_name("archaeology")


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float


def measure_process(*command: object, env: Mapping[str, str] | None = None) -> Measurement:
    """Run `command` under GNU time, because a direct child would inherit this process's peak memory."""
    start_time = time.perf_counter()
    arguments = ["time", "-f", "\n%M", *map(str, command)]
    result = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env, text=True)
    seconds = time.perf_counter() - start_time
    if result.returncode:
        raise RuntimeError(f"{command} exited with {result.returncode}:\n{result.stderr}")
    return Measurement(seconds, int(result.stderr.split()[-1]) / 1000)


def summarize_measurements(measurements: Sequence[Measurement]) -> Measurement:
    """Return the median time and the maximum peak memory of `measurements`."""
    seconds, peaks_mb = zip(*measurements, strict=True)
    return Measurement(median(seconds), max(peaks_mb))


def time_calls[T](function: Callable[[T], object], arguments: Iterable[T]) -> list[float]:
    """Return the seconds that `function` takes for each of `arguments`."""
    durations = []
    for argument in arguments:
        start_time = time.perf_counter()
        function(argument)
        durations.append(time.perf_counter() - start_time)
    return durations


def measure_median_seconds[T](function: Callable[[T], object], arguments: Iterable[T]) -> float:
    return median(time_calls(function, arguments))


def get_directory_size_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6
