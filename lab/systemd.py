"""A real systemd that runs our units in one host.

It is a user's manager, which leaves the machine's settings alone, with a /run of its own and in a
control group that is made for it. It needs real root.
"""

import contextlib
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from lab.apps import in_background
from lab.cluster import Lab
from lab.control_group import ControlGroup
from lab.network import Host
from lab.proxy import READINESS_PORT
from lab.waiting import WAIT_TIMEOUT, LabError, wait_until

_MAX_ENTRY_BYTES = 1 << 16

_ENTER = """set -e
mount --bind "$0" /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /usr/local/bin
cp "$1" /usr/local/bin/culvert
for device in /dev/console /dev/kmsg; do [ ! -e $device ] || mount --bind /dev/null $device; done
exec "$2" --user --unit=basic.target --log-target=journal"""

# All that is changed in the units: where the settings are, and where the output goes.
_DROP_IN = """[Service]
EnvironmentFile=
Environment=CULVERT_ENV_FILE=/run/culvert.env
WorkingDirectory=/
StandardOutput=append:/run/log
StandardError=inherit
"""


class ServiceManager:
    """Use it in a `with` block. `settings` stand for /etc/culvert/culvert.env."""

    def __init__(
        self, lab: Lab, host: Host, program: Path, units: Path, settings: Mapping[str, str]
    ) -> None:
        self._host = host
        self._run = lab.directory / f"run-{host.link}"
        self._group_name = lab.directory.name
        self._command = ["sh", "-c", _ENTER, str(self._run), str(lab.programs[0]), str(program)]
        files = {
            "units/basic.target": "[Unit]\n",
            "units/service.d/lab.conf": _DROP_IN,
            "secrets/istio/root-cert.pem": lab.authority.root,
            "secrets/tokens/istio-token": lab.xds.token,
            **{f"units/{unit.name}": unit.read_text() for unit in units.iterdir()},
        }
        for name, text in files.items():
            (self._run / name).parent.mkdir(parents=True, exist_ok=True)
            (self._run / name).write_text(text)
        (self._run / "systemd/system").mkdir(parents=True)  # The sign of a machine with systemd.
        self.configure(settings)
        (self._run / "systemd/journal").mkdir()
        journal = host.open_socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        journal.settimeout(None)
        journal.bind(str(self._run / "systemd/journal/socket"))
        in_background(lambda: self._copy_to_log(journal))

    def __enter__(self) -> Self:
        self._group = ControlGroup(self._group_name)
        with (self._run / "log").open("a") as log:
            self._process = self._host.spawn(
                [*self._group.entry_command, *self._command],
                env={"XDG_RUNTIME_DIR": "/run", "SYSTEMD_UNIT_PATH": "/run/units", "HOME": "/run"},
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(lambda: self.control("start", "basic.target", check=False), "systemd")
        except LabError as error:
            self.__exit__(LabError, error)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        if error:
            error.add_note(self.output()[-4000:])
        self._group.remove()
        self._process.wait(WAIT_TIMEOUT)

    def configure(self, settings: Mapping[str, str]) -> None:
        lines = (f"{name}={value}\n" for name, value in settings.items())
        (self._run / "culvert.env").write_text("".join(lines))

    def control(self, *arguments: str, check: bool = True) -> bool:
        """Runs systemctl, and returns whether it succeeded."""
        return self._host.run(self._systemctl(*arguments), check=check).returncode == 0

    def show(self, name: str) -> str:
        """A property of culvert.service."""
        return self._host.run(self._systemctl("show", "-P", name, "culvert")).stdout.strip()

    def wait_ready(self) -> None:
        def ready() -> bool:
            with contextlib.suppress(ConnectionError):
                return self._host.http(READINESS_PORT, "/healthz/ready")[0] == 200
            return False

        wait_until(ready, "the unit's proxy")

    def output(self) -> str:
        """What systemd and the units have printed."""
        return (self._run / "log").read_text(errors="replace")

    def _copy_to_log(self, journal: socket.socket) -> None:
        while entry := journal.recv(_MAX_ENTRY_BYTES):
            with (self._run / "log").open("ab") as log:
                log.writelines(re.findall(rb"^MESSAGE=(.*\n)", entry, re.MULTILINE))

    def _systemctl(self, *arguments: str) -> list[str]:
        script = 'mount --bind "$0" /run; XDG_RUNTIME_DIR=/run exec systemctl --user "$@"'
        return ["sh", "-ec", script, str(self._run), *arguments]
