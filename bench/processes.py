"""What the kernel knows about a process: CPU time, memory and threads."""

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and system time of all their threads."""
    # The kernel's encoding of a process's CPU clock, as clock_getcpuclockid makes it.
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)


def memory_mib(pid: int, field: str) -> float:
    """A line of /proc/PID/status, such as RssAnon or VmHWM."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def thread_seconds(pid: int) -> dict[int, float]:
    """CPU time by thread id."""
    seconds = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            seconds[int(task.name)] = int((task / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def busiest_threads(pid: int, before: Mapping[int, float]) -> list[tuple[float, int]]:
    """The CPU time and id of each thread since `before`, the busiest first."""
    used = ((seconds - before.get(tid, 0), tid) for tid, seconds in thread_seconds(pid).items())
    return sorted(used, reverse=True)


def pin(thread_id: int, cpu: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.sched_setaffinity(thread_id, {cpu})
