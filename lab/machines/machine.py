"""A Debian machine: systemd as process 1 of a container, on an overlay of a shared root.

Each boot has a new network namespace and a new /run, so only the disk outlives a reboot.
systemd-nspawn keeps the kernel's global settings read-only inside.
"""

import contextlib
import ipaddress
import subprocess
from collections.abc import Sequence
from pathlib import Path

from lab.control_group import ControlGroup
from lab.network import Host, Network
from lab.waiting import LabError, wait_until

# Seconds. A boot or an installation on a busy machine takes longer than the lab's usual wait.
COMMAND_TIMEOUT = 120.0

SHARED = Path("/mnt")  # Where every machine sees the folder that it shares with the lab.

_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}

# systemd-nspawn takes the control group of process 1 for the top.
_AS_PROCESS_1 = ("unshare", "--pid", "--fork", "--mount-proc")

# The mounts are in the namespace that the lab gives every process.
_BOOT = f"""
mount -t overlay -o "lowerdir=$1,upperdir=$0/disk,workdir=$0/work" overlay "$0/root"
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
exec systemd-nspawn --boot --directory="$0/root" --machine="$2" --bind="$3:{SHARED}" \\
  --network-namespace-path=/proc/self/ns/net --capability=CAP_NET_ADMIN \\
  --register=no --keep-unit --console=read-only \\
  --link-journal=no --resolv-conf=off --timezone=off --settings=no --suppress-sync=yes
"""

# These would change files, or look for a mirror, in the middle of a scenario.
_MASKED = ("timers.target", "console-getty.service", "e2scrub_reap.service")


class Machine:
    def __init__(
        self, network: Network, name: str, addresses: Sequence[str], root: Path, shared: Path
    ) -> None:
        self.name = name
        self.addresses = tuple(addresses)
        self._network = network
        self._directory = network.directory / name
        self._arguments = [str(each) for each in (self._directory, root, name, shared)]
        self._group: ControlGroup | None = None
        for folder in ("disk", "work", "root"):
            (self._directory / folder).mkdir(parents=True)
        self.provide("/etc/hostname", f"{name}\n")
        self.provide("/etc/hosts", f"127.0.0.1 localhost {name}\n")
        self.provide("/etc/machine-id", f"{name.encode().hex():0>32}\n")
        for unit in _MASKED:
            self.provide(f"/etc/systemd/system/{unit}", "")

    @property
    def ipv4(self) -> str:
        return self.addresses[0]

    def provide(self, path: str, text: str, mode: int = 0o644) -> None:
        """Puts a file on the disk. The machine must be off."""
        file = self._directory / "disk" / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)

    def enable(self, unit: str, target: str = "multi-user.target") -> None:
        """Has the unit start at boot. The machine must be off."""
        self.provide(f"/etc/systemd/system/{target}.d/{unit}.conf", f"[Unit]\nWants={unit}\n")

    def power_on(self) -> None:
        """Returns at once. The link is down and has no address, as on real hardware."""
        self._host = Host(self._network, self.name, self.addresses)
        mac = "02:00:" + ipaddress.IPv4Address(self.ipv4).packed.hex(":")
        self._network.outer.namespace.ip(
            f"link add {self._host.link} up master bridge0 type veth"
            f" peer name eth0 address {mac} netns {self._host.namespace.path}"
        )
        self._group = ControlGroup(f"{self._network.directory.name}-{self.name}")
        with (self._directory / "console").open("a") as console:
            self._container = self._host.spawn(
                [*self._group.entry_command, *_AS_PROCESS_1, "sh", "-ec", _BOOT, *self._arguments],
                stdout=console,
                stderr=console,
            )

    def wait_booted(self) -> None:
        """Returns when systemd has nothing left to start, whether or not a unit has failed."""

        def booted() -> bool:
            if self._container.poll() is not None:
                raise LabError(f"{self.name} did not boot:\n{self.console()}")
            with contextlib.suppress(FileNotFoundError, IndexError):
                state = self.run("systemctl is-system-running --wait", check=False).stdout
                return state in ("running\n", "degraded\n")
            return False

        wait_until(booted, f"{self.name} to boot", COMMAND_TIMEOUT)

    def reboot(self) -> None:
        self.run("systemctl reboot", check=False)  # The shutdown may end this command too.
        self._container.wait(COMMAND_TIMEOUT)
        self.power_off()
        self.power_on()
        self.wait_booted()

    def power_off(self) -> None:
        if self._group:
            self._group.remove()
            self._group = None
            self._network.outer.namespace.ip(f"link delete {self._host.link}")
            self._host.namespace.close()

    def spawn(self, script: str) -> "subprocess.Popen[str]":
        """Starts a shell script as root, which stops at its first failure."""
        assert self._group
        first = (self._group.path / "payload/init.scope/cgroup.procs").read_text().split()[0]
        # A shell does the fork. nsenter would stop when a shutdown stops its child, never reap it,
        # and so keep the machine from ending.
        fork = ["sh", "-c", 'bash -ec "$0"; exit', script]
        return subprocess.Popen(
            ["nsenter", "--all", "--no-fork", f"--target={first}", *fork],
            env=_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, script: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        process = self.spawn(script)
        output, errors = process.communicate(timeout=COMMAND_TIMEOUT)
        if check and process.returncode != 0:
            raise LabError(
                f"on {self.name}, `{script}` gave {process.returncode}:\n{output}{errors}"
            )
        return subprocess.CompletedProcess(script, process.returncode, output, errors)

    def succeeds(self, script: str) -> bool:
        return self.run(script, check=False).returncode == 0

    def console(self) -> str:
        return (self._directory / "console").read_text(errors="replace")
