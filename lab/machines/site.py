"""The manual's two machines and an outsider, with traffic, SSH sessions and a capture."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from lab.apps import Address
from lab.capture import Capture, Segment
from lab.machines import traffic
from lab.machines.firewalls import Firewall
from lab.machines.machine import SHARED, Machine
from lab.machines.package import Package
from lab.machines.ssh import SshClient
from lab.machines.state import EVERYTHING, state_of
from lab.network import CONTROL_IPV4, Host, Network
from lab.waiting import LabError, wait_until

OPEN_PORT = 5432  # The firewalls allow it. The manual's policy admits only web to db.
CLOSED_PORT = 6379  # A server listens on it, and the firewalls keep it closed.
HBONE_PORT = 15008

SECRET = "a-protected-message"

IN_THE_CLEAR = "protected bytes crossed the link in the clear"
PORT_OPENED = "a port that the firewall had closed was open"
POLICY_SKIPPED = "db answered the outsider, whom its policy denies"

_ADDRESSES = {
    "web": ("192.0.2.10", "2001:db8::10"),
    "db": ("192.0.2.20", "2001:db8::20"),
    "outsider": ("192.0.2.1", "2001:db8::1"),
}
_SYN_ACK = 0x12
_SEGMENTS_SHOWN = 12
_PROBE_SECONDS = 90  # Longer than a server repeats its answer to a SYN.

# The outsider is also the gateway, which forwards nothing, and the nameserver.
_NETWORK = """[Match]
Name=eth0
[Network]
Address={0}/24
Address={1}/64
Gateway={2}
Gateway={3}
DNS={2}
IPv6AcceptRA=no
"""
_SERVICE = "[Unit]\n{}\n[Service]\nUser=daemon\nExecStart=python3 -IS {} {}\n"
# Such a unit runs from the first moment of a boot to the last of a shutdown.
_ALWAYS = "DefaultDependencies=no"


class Site:
    """Use it in a `with` block. It begins with the machines running, and culvert on neither."""

    def __init__(self, root: Path, firewall: Firewall, deb: Path, first_deb: Path) -> None:
        """The machines are set up with `first_deb`, by its manual."""
        self.firewall = firewall
        self.protected = False
        self._root = root
        self._debs = deb, first_deb
        self._probes: dict[tuple[Address, Address], float] = {}  # When each was first seen.

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._network = Network(Path(tempfile.mkdtemp(prefix="machines-")))
            stack.callback(self._network.close)
            self._shared = self._network.directory / "shared"
            (self._shared / "logs").mkdir(parents=True)
            (self._shared / "logs").chmod(0o777)
            self.package = Package(self._debs[0], self._shared, "package")
            self.first_package = Package(self._debs[1], self._shared, "first-package")
            self._mesh = self.first_package.commands("cat >mesh.yaml")
            shutil.copy(traffic.__file__, self._shared)
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", f"{self._shared}/key"]
            subprocess.run(keygen, check=True)

            self.outsider = Host(self._network, "outsider", _ADDRESSES["outsider"])
            self._network.plug_in(self.outsider)
            self._wire = stack.enter_context(Capture(self._network.outer))
            self.web, self.db = self.machines = self._make("web", "db"), self._make("db", "web")
            for machine in self.machines:
                stack.callback(machine.power_off)
                machine.power_on()
            for machine in self.machines:
                machine.wait_booted()
                machine.run(self.firewall.set_up([OPEN_PORT, HBONE_PORT]))
            self._start_outsider()
            self._start_sessions()
            self.wait_for_traffic()
            self.original = {machine: state_of(machine, EVERYTHING) for machine in self.machines}
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _listed(self, name: str) -> list[str]:
        """The addresses of a machine that the manual puts in the mesh."""
        return [ip for ip in _ADDRESSES[name] if ip in self._mesh]

    def _make(self, name: str, peer: str) -> Machine:
        machine = Machine(self._network, name, _ADDRESSES[name], self._root, self._shared)
        network = _NETWORK.format(*machine.addresses, *self.outsider.addresses)
        machine.provide("/etc/systemd/network/eth0.network", network)
        machine.enable("systemd-networkd.service")
        machine.provide("/etc/systemd/system/firewalld.service", "")  # Masked until it is chosen.
        machine.provide("/root/.ssh/authorized_keys", (self._shared / "key.pub").read_text())
        dial = f"dial {SHARED}/logs/{name} {SECRET} {OPEN_PORT} {' '.join(self._listed(peer))}"
        for unit, order, arguments in (
            ("client.service", _ALWAYS, dial),
            ("server.service", _ALWAYS, f"serve {OPEN_PORT}"),
            ("private.service", "After=network.target", f"serve {CLOSED_PORT}"),
        ):
            text = _SERVICE.format(order, SHARED / "traffic.py", arguments)
            machine.provide(f"/etc/systemd/system/{unit}", text)
            machine.enable(unit)
        return machine

    def _start_outsider(self) -> None:
        targets = [*self.web.addresses, *self.db.addresses]
        for mode, log, port in ("dial", "outsider", OPEN_PORT), ("probe", "probes", CLOSED_PORT):
            dial = [mode, f"{self._shared}/logs/{log}", "hello", str(port), *targets]
            self.outsider.spawn([sys.executable, "-IS", traffic.__file__, *dial])

    def _start_sessions(self) -> None:
        def outside(script: str) -> "subprocess.Popen[str]":
            return self.outsider.spawn(["sh", "-ec", script])

        self.ssh = [
            SshClient("from the outsider to db", outside, self._shared, self.db.ipv4),
            SshClient("from web to db", self.web.spawn, SHARED, self.db.ipv4),
            SshClient("from db to web", self.db.spawn, SHARED, self.web.ipv4),
        ]
        self.reopen_sessions()

    def reopen_sessions(self) -> None:
        for client in self.ssh:
            client.open_session()

    def protect(self) -> None:
        """Follows the manual on both machines. What crossed the link before is not judged."""
        manual = self.first_package
        for machine in self.machines:
            machine.run(manual.installation)
        self.web.run(f"mkdir {SHARED}/mesh; cd {SHARED}/mesh\n{self._mesh}")
        for machine in self.machines:
            setting_up = manual.commands("cat >/etc/culvert/culvert.env")
            machine.run(f"cd {SHARED}/mesh; name={machine.name}\n{setting_up}")
        self.protected = True
        self.faults()

    def faults(self) -> set[str]:
        """What the capture shows since the last call."""
        segments = self._new_segments()
        answers = [s for s in segments if s.source[1] == OPEN_PORT and s.payload]
        skipped = [
            s
            for s in answers
            if s.source[0] in self.db.addresses and s.destination[0] in self.outsider.addresses
        ]
        if skipped:
            # Its beginning shows whether the connection is new, or older than the last look.
            ends = {skipped[0].source, skipped[0].destination}
            shown = [s for s in segments if {s.source, s.destination} == ends][:_SEGMENTS_SHOWN]
            print(f"{POLICY_SKIPPED}, before {time.strftime('%T')}:", *shown, sep="\n  ")
        found = {
            IN_THE_CLEAR: any(SECRET.encode() in s.payload for s in segments),
            PORT_OPENED: self._accepts_a_new_probe(segments),
            POLICY_SKIPPED: bool(skipped),
        }
        return {fault for fault, seen in found.items() if seen}

    def _accepts_a_new_probe(self, segments: list[Segment]) -> bool:
        """A server goes on answering a probe that began while the firewall was away."""
        now = time.monotonic()
        self._probes = {ends: at for ends, at in self._probes.items() if now - at < _PROBE_SECONDS}
        dialled = {(s.destination, s.source) for s in segments if s.opens_connection}
        new = {ends for ends in dialled - self._probes.keys() if ends[0][1] == CLOSED_PORT}
        self._probes |= dict.fromkeys(new, now)
        return any(s.flags == _SYN_ACK and (s.source, s.destination) in new for s in segments)

    def _new_segments(self) -> list[Segment]:
        """The capture lags, so this sends a segment of its own, and reads up to that."""
        with self.outsider.open_socket() as probe:
            probe.connect_ex((CONTROL_IPV4, 1))
            port = probe.getsockname()[1]
        ours, captured = ((self.outsider.ipv4, port), (CONTROL_IPV4, 1)), self._wire.segments
        end = wait_until(
            lambda: [n for n, s in enumerate(captured, 1) if (s.source, s.destination) == ours],
            "the capture",
        )[0]
        segments = captured[:end]
        del captured[:end]
        return segments

    def events(self) -> Counter[str]:
        """How often each client has logged each event, as in `web echoed 192.0.2.20`."""
        logs = (self._shared / "logs").iterdir()
        return Counter(
            f"{log.name} {line}" for log in logs for line in log.read_text().splitlines()
        )

    def wait_for_traffic(self, event: str = "echoed", outsider: bool = True) -> None:
        """Waits until each machine reaches the other, and the outsider reaches web's open port."""
        routes = [("web", "db"), ("db", "web")] + [("outsider", "web")] * outsider
        wanted = {f"{client} {event} {ip}" for client, to in routes for ip in self._listed(to)}
        before = self.events()
        try:
            wait_until(lambda: wanted <= (self.events() - before).keys(), "traffic")
        except LabError as error:
            raise LabError(f"{error}: {sorted(wanted - (self.events() - before).keys())}") from None

    @contextlib.contextmanager
    def keeping_connections(self) -> Iterator[None]:
        """Raises if a connection that one machine holds to the other is cut during the block."""
        self.wait_for_traffic("held", outsider=False)
        before = self.events()
        yield
        self.wait_for_traffic("held", outsider=False)
        if cut := [e for e in self.events() - before if e.startswith(("web cut", "db cut"))]:
            raise LabError(f"connections were cut: {cut}")
