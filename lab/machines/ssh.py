"""SSH sessions that stay open, and in which the server keeps speaking, as `journalctl -f` does."""

import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from lab.waiting import WAIT_TIMEOUT, wait_until

Spawn = Callable[[str], "subprocess.Popen[str]"]

_OPTIONS = (
    "-F none -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    " -o LogLevel=ERROR -o ConnectTimeout=10 -o KexAlgorithms=curve25519-sha256"
)
_CHATTER = "while sleep 0.2; do echo; done"


class SshClient:
    """Logs in to one address. `shared` is the folder with the key, as the client sees it."""

    def __init__(self, name: str, spawn: Spawn, shared: Path, ip: str) -> None:
        self.name = name
        self._spawn = spawn
        self._ssh = f"exec ssh {_OPTIONS} -i {shared}/key root@{ip}"
        self._control = f"-S {shared}/{name.replace(' ', '-')}.socket"
        self._session: subprocess.Popen[str] | None = None

    def open_session(self) -> None:
        self.close_session()
        self._session = self._spawn(
            f"rm -f {self._control.removeprefix('-S ')}\n"
            f"{self._ssh} -M {self._control} {shlex.quote(_CHATTER)} >/dev/null"
        )
        wait_until(self.session_answers, f"the SSH session {self.name}")

    def session_answers(self) -> bool:
        """Runs a command over the session's own connection. ProxyCommand rules out a new one."""
        return self._succeeds(f"{self._ssh} {self._control} -o ProxyCommand=false true")

    def can_log_in(self) -> bool:
        return self._succeeds(f"{self._ssh} true")

    def close_session(self) -> None:
        if self._session:
            self._succeeds(f"{self._ssh} {self._control} -O exit")
            self._session.kill()
            self._session.wait()

    def _succeeds(self, script: str) -> bool:
        process = self._spawn(
            f"timeout {WAIT_TIMEOUT / 2} sh -c {shlex.quote(script)} >/dev/null 2>&1"
        )
        process.communicate()
        return process.returncode == 0
