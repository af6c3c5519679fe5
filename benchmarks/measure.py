"""Time and peak memory of a command, with all its child processes."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, Thread

import psutil


@dataclass(frozen=True)
class Measure:
    seconds: float
    gibibytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gibibytes:.2f} GiB"


def measure(command: Sequence[object]) -> Measure:
    """Run a command to its end. Memory is the resident set, summed over its processes."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)
        ended, peaks = Event(), [0]
        watcher = Thread(target=_watch, args=(process, ended, peaks))
        watcher.start()
        _, status = os.waitpid(process.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        watcher.join()
        output.seek(0)
        if status:
            raise SystemExit(f"{command[0]} failed:\n{output.read()[-3000:]}")
        return Measure(seconds, max(peaks) / 2**30, output.read())


def _watch(process: psutil.Process, ended: Event, peaks: list[int]) -> None:
    while not ended.wait(0.1):
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peaks.append(sum(member.memory_info().rss for member in family))
