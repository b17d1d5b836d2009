"""A long-running program of the cluster's, with its log in a file."""

import contextlib
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from lab.network import Command, Host
from lab.waiting import WAIT_TIMEOUT, LabError, wait_until

T = TypeVar("T")

_START_SECONDS = 4 * WAIT_TIMEOUT  # These are large programs.
_LOG_TAIL_CHARACTERS = 4000


class Daemon:
    def __init__(
        self, host: Host, directory: Path, command: Command, env: Mapping[str, str] | None = None
    ) -> None:
        self._host = host
        self._directory = directory
        self._command = command
        self._env = env
        directory.mkdir(exist_ok=True)
        self._process = self._spawn()

    def restart(self) -> None:
        self.stop()
        self.start()

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait(_START_SECONDS)

    def start(self) -> None:
        self._process = self._spawn()

    def wait_for(self, probe: Callable[[], T | None], what: str) -> T:
        """wait_until, where a refused connection means not yet, and an error shows the log."""

        def checked() -> T | None:
            if self._process.poll() is not None:
                raise LabError(f"{self._directory.name} exited before {what}")
            with contextlib.suppress(ConnectionError):
                return probe()
            return None

        try:
            return wait_until(checked, what, _START_SECONDS)
        except LabError as error:
            raise LabError(f"{error}:\n{self.output()[-_LOG_TAIL_CHARACTERS:]}") from None

    def wait_ready(self, port: int, path: str) -> None:
        self.wait_for(lambda: self._host.http(port, path)[0] == 200, f"{path} on port {port}")

    def output(self) -> str:
        return (self._directory / "log").read_text(errors="replace")

    def _spawn(self) -> "subprocess.Popen[str]":
        with (self._directory / "log").open("a") as log:
            return self._host.spawn(
                self._command, env=self._env, cwd=self._directory, stdout=log, stderr=log
            )
