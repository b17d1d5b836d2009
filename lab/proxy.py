"""A running proxy, seen only as an operator sees it: logs, HTTP ports, signals and exit code."""

import contextlib
import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from lab import linux, sandbox
from lab.metrics import Metrics
from lab.network import Host
from lab.waiting import WAIT_TIMEOUT, LabError, wait_until

T = TypeVar("T")

ADMIN_PORT = 15000
METRICS_PORT = 15020
READINESS_PORT = 15021

LogLine = dict[str, Any]
Environment = Mapping[str, str | None]  # None unsets a variable.

_HANDOVER_SOCKET = r"culvert-[0-9a-f]{16}\.sock"
SANITIZER_REPORT = re.compile(r"\w+Sanitizer|runtime error:")
_INHERITED = ("ASAN_OPTIONS", "LSAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Launch:
    """How to start a proxy."""

    program: Path
    env: Environment = field(default_factory=dict)
    cpus: Collection[int] = ()
    wrapper: Sequence[str] = ()  # A command that ends by executing its arguments.
    sandboxed: bool = False  # See lab.sandbox.


class Proxy:
    def __init__(self, host: Host, launch: Launch, directory: Path) -> None:
        self.host = host
        self.program = launch.program
        self.directory = directory  # Its working directory.
        self._lines: list[LogLine] = []
        self._parsed_bytes = 0
        self._log_lock = threading.Lock()  # Scenarios read the log from several threads.
        self._signalled = False
        self._exit_was_expected = False
        inherited = {name: os.environ.get(name) for name in _INHERITED}
        settings = {**inherited, **launch.env}
        self.environment = {name: value for name, value in settings.items() if value is not None}
        command = [*launch.wrapper, str(launch.program), "proxy", "ztunnel"]
        # Files, not pipes: a benchmark must not pay for a reader.
        with (directory / "stdout").open("w") as out, (directory / "stderr").open("w") as err:
            self._process = host.spawn(
                sandbox.around(command) if launch.sandboxed else command,
                env=self.environment,
                cwd=directory,
                cpus=launch.cpus,
                stdout=out,
                stderr=err,
            )
        self.pid = self._process.pid
        if launch.sandboxed:
            self.pid = self.wait_for(
                lambda: sandbox.sandboxed_pid(self._process.pid), "its sandbox"
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def cpu_seconds(self) -> float:
        """User and system time of all its threads so far, to the nanosecond."""
        # The kernel's encoding of a process's CPU clock, as clock_getcpuclockid makes it.
        return time.clock_gettime((~self.pid << 3) | 2)

    def descriptors(self) -> list[str]:
        """What each open descriptor refers to, such as `socket:[123]` or `net:[456]`."""
        targets = []
        for entry in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(str(entry.readlink()))
        return targets

    def handover_socket(self) -> str | None:
        """The file name of the socket on which it awaits other proxies, if it has one."""
        own = self.descriptors()
        table = Path(f"/proc/{self.pid}/net/unix").read_text()
        # The table has the name that it was bound to, which it lost once it was listening.
        bound = re.findall(rf"(\d+) \S*/({_HANDOVER_SOCKET})\.new$", table, re.MULTILINE)
        return next((name for inode, name in bound if f"socket:[{inode}]" in own), None)

    def wait_for(
        self, probe: Callable[[], T | None], what: str, timeout: float = WAIT_TIMEOUT
    ) -> T:
        """wait_until, giving up at once if the proxy exits."""

        def checked() -> T | None:
            running = self.running
            if not (value := probe()) and not running:
                raise LabError(f"{self.host.name} exited before {what}:\n{self.output()[-4000:]}")
            return value

        return wait_until(checked, f"{what} from {self.host.name}", timeout)

    def http(self, port: int, path: str, method: str = "GET") -> tuple[int, str]:
        """The status and body of a request made from inside the proxy's own namespace."""
        return self.host.http(port, path, method)

    def readiness(self) -> str:
        """The readiness probe's answer; empty while nothing listens."""
        try:
            return self.http(READINESS_PORT, "/healthz/ready")[1]
        except ConnectionError:
            return ""

    def wait_ready(self) -> None:
        self.wait_for(lambda: self.readiness() == "ready\n", "readiness")

    def metrics(self) -> Metrics:
        return Metrics(self.http(METRICS_PORT, "/metrics")[1])

    def wait_metric(self, name: str, value: float, /, **labels: str) -> Metrics:
        """The first scrape in which the samples with these labels add up to at least `value`."""

        def reached() -> Metrics | None:
            scrape = self.metrics()
            return scrape if scrape.total(name, **labels) >= value else None

        return self.wait_for(reached, f"{name}{labels} to reach {value}")

    def output(self) -> str:
        """Everything that it has printed: standard output, then standard error."""
        return self._read("stdout") + self._read("stderr")

    def log(self) -> list[LogLine]:
        """Its JSON log so far. Any other line becomes a `message` alone."""
        with self._log_lock, (self.directory / "stdout").open("rb") as file:
            file.seek(self._parsed_bytes)
            for line in file:
                if line.endswith(b"\n"):
                    self._parsed_bytes += len(line)
                    is_json = line.startswith(b"{")
                    self._lines.append(json.loads(line) if is_json else {"message": line.decode()})
            return list(self._lines)

    def wait_log(self, *texts: str, timeout: float = WAIT_TIMEOUT) -> LogLine:
        """The first line whose values hold every one of `texts`."""

        def holds_all(line: LogLine) -> bool:
            values = " ".join(map(str, line.values()))
            return all(text in values for text in texts)

        return self.wait_for(
            lambda: next(filter(holds_all, self.log()), None), f"a log of {texts}", timeout
        )

    def access_log(self, error: str | None = None, **fields: object) -> list[LogLine]:
        """Access lines with these fields, whose `error`, if given, holds that text.

        `src_addr=` selects by `src.addr`, and so on.
        """
        wanted = {re.sub(r"^(src|dst)_", r"\1.", name): value for name, value in fields.items()}
        return [
            line
            for line in self.log()
            if line.get("scope") == "access"
            and wanted.items() <= line.items()
            and (error is None or ("error" in line and error in line["error"]))
        ]

    def wait_access(self, error: str | None = None, **fields: object) -> LogLine:
        """The first line that access_log would return."""
        what = f"an access line with {fields} and error {error!r}"
        return self.wait_for(lambda: self.access_log(error, **fields), what)[0]

    def send_signal(self, number: signal.Signals) -> None:
        self._signalled |= number not in (signal.SIGSTOP, signal.SIGCONT)
        if self.running:
            with contextlib.suppress(ProcessLookupError):  # A sandbox outlasts its process.
                os.kill(self.pid, number)

    def signal_main_thread(self, number: signal.Signals) -> None:
        """Any thread of a stopped process may take a signal that is sent to the process, and
        ThreadSanitizer never runs a handler on one of gRPC's."""
        self._signalled = True
        linux.signal_main_thread(self.pid, number)

    def terminate(self) -> None:
        """Sends SIGTERM, unless it has had a signal, once it is far enough along to handle one."""
        if not self._signalled:
            with contextlib.suppress(LabError, TimeoutError):
                self.wait_for(self.readiness, "an answer to the readiness probe")
            self.send_signal(signal.SIGTERM)

    def wait_exit(self, timeout: float = WAIT_TIMEOUT) -> int:
        """Returns the exit code. The caller must check it, for stop() no longer will."""
        code = self._process.wait(timeout)
        self._exit_was_expected = True
        return code

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait_exit()

    def stop(self) -> None:
        """Ends it with SIGTERM. Raises unless it exits cleanly, with no sanitizer report."""
        self.terminate()
        try:
            code = self._process.wait(WAIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.kill()
            raise LabError(f"{self.host.name} ignored SIGTERM") from None
        errors = self._read("stderr")
        if SANITIZER_REPORT.search(errors) or (code != 0 and not self._exit_was_expected):
            raise LabError(f"{self.host.name} exited with {code}:\n{errors}")

    def _read(self, stream: str) -> str:
        return (self.directory / stream).read_text(errors="replace")
