"""One bridge in an outer namespace, and hosts plugged into it.

Every host takes every address to be on its link, so any address can be given to any host, nothing
is routed, and there is no way out.
"""

import contextlib
import errno
import http.client
import ipaddress
import itertools
import os
import select
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import IO

from lab import apps
from lab.apps import Address
from lab.linux import SEARCH_PATH, NetworkNamespace, PidNamespace
from lab.waiting import WAIT_TIMEOUT, LabError, wait_until

CONTROL_IPV4 = "10.0.0.1"
CONTROL_IPV6 = "fd00::1"
CONTROL_HOSTNAME = "istiod.istio-system.svc"

Command = Sequence[str | Path]
Output = IO[str] | int | None

_PROMPT_SECONDS = 1.0
_LISTENING = "0A"  # The state's number in /proc/net/tcp.
_NO_ADDRESS_PROBES = {"net.ipv6.conf.all.accept_dad": 0, "net.ipv6.conf.default.accept_dad": 0}

# Gives a process its host's view of /etc. unshare has already mounted a /proc that matches the
# lab's PID namespace, without which the sanitizers cannot find their own threads.
_LAUNCH = (
    'mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/resolv.conf" /etc/resolv.conf'
    ' && exec "$@"'
)


class Host:
    """A network namespace with addresses: the base of pods, and by itself a plain machine."""

    def __init__(self, network: "Network", name: str, addresses: Sequence[str]) -> None:
        self.name = name
        self.addresses = tuple(addresses)
        self.namespace = NetworkNamespace()
        self.namespace.sysctl(_NO_ADDRESS_PROBES)
        self._network = network
        self._servers: list[apps.Server] = []
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._sockets_lock = threading.Lock()  # Handlers may still dial while the lab closes.
        self.link = f"link{len(network.hosts)}"  # Its port on the bridge.
        network.hosts.append(self)

        # What this host's processes see as /etc/hosts and /etc/resolv.conf. Rewrite them at will.
        self.etc = network.directory / self.link
        self.etc.mkdir()
        (self.etc / "resolv.conf").write_text(f"nameserver {CONTROL_IPV4}\n")
        (self.etc / "hosts").write_text(
            "127.0.0.1 localhost\n::1 localhost\n"
            f"{CONTROL_IPV4} {CONTROL_HOSTNAME}\n{CONTROL_IPV6} {CONTROL_HOSTNAME}\n"
        )

    @property
    def ipv4(self) -> str:
        return next(address for address in self.addresses if ":" not in address)

    @property
    def ipv6(self) -> str:
        return next(address for address in self.addresses if ":" in address)

    def at(self, port: int, ipv6: bool = False) -> Address:
        return (self.ipv6 if ipv6 else self.ipv4), port

    def open_socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        """A socket inside this host. It has a timeout, and the lab closes it at the end."""
        with self.namespace.entered():
            made = socket.socket(family, kind, protocol)
        return self._track(made)

    def _track(self, made: socket.socket) -> socket.socket:
        made.settimeout(WAIT_TIMEOUT)
        with self._sockets_lock:
            self._sockets.add(made)
        return made

    def connect(self, address: Address) -> socket.socket:
        """Returns once the handshake is done. A reset that follows is left for the first read or
        write to report, however soon it comes; socket.connect would sometimes report it itself."""
        connection = self.open_socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            connection.connect(address)
        connection.settimeout(WAIT_TIMEOUT)
        outcome = select.poll()
        outcome.register(connection, select.POLLOUT)
        outcome.poll(WAIT_TIMEOUT * 1000)
        if not _was_established(connection):
            with connection:
                code = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or errno.ETIMEDOUT
            raise OSError(code, f"{os.strerror(code)}: {apps.authority(address)}")
        return connection

    def http(self, port: int, path: str, method: str = "GET") -> tuple[int, str]:
        """The status and body of a request to this host's own loopback address.

        A server may hang up on a client that is slow to ask. If this thread was, it asks again.
        """
        give_up = time.monotonic() + WAIT_TIMEOUT
        while True:
            with contextlib.closing(http.client.HTTPConnection("localhost", port)) as connection:
                dialled = time.monotonic()
                connection.sock = self.connect(("127.0.0.1", port))
                connection.request(method, path)
                asked = time.monotonic()
                try:
                    response = connection.getresponse()
                    return response.status, response.read().decode()
                except ConnectionError:
                    if asked - dialled < _PROMPT_SECONDS or asked > give_up:
                        raise

    def listen(self, port: int, ip: str = "::") -> socket.socket:
        """A listening socket; by default for both families."""
        listener = self.open_socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((ip, port))
        listener.listen(socket.SOMAXCONN)
        return listener

    def accept(self, listener: socket.socket) -> socket.socket:
        """The next connection, with a timeout, and closed by the lab at the end."""
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._track(connection)

    def serve(
        self, port: int, handler: Callable[[socket.socket], object] = apps.echo, ip: str = "::"
    ) -> apps.Server:
        self._servers.append(server := apps.Server(self.listen(port, ip), handler))
        return server

    def spawn(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        cpus: Collection[int] = (),
        stdout: Output = subprocess.PIPE,
        stderr: Output = subprocess.PIPE,
    ) -> "subprocess.Popen[str]":
        """Starts a program here, with PATH and `env` as its whole environment."""
        pinning = ["taskset", "--cpu-list", ",".join(map(str, cpus))] if cpus else []
        launcher: Command = ["unshare", "--mount-proc", "sh", "-c", _LAUNCH, self.etc, *pinning]

        def start() -> subprocess.Popen[str]:
            with self.namespace.entered():
                return subprocess.Popen(
                    [*launcher, *command],
                    env={"PATH": SEARCH_PATH, **(env or {})},
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    text=True,
                    start_new_session=True,  # Ctrl-C is for the lab, which then stops the rest.
                )

        return self._network.processes.spawn(start)

    def run(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cpus: Collection[int] = (),
        check: bool = True,
        timeout: float = WAIT_TIMEOUT,
    ) -> "subprocess.CompletedProcess[str]":
        """Runs a program here to its end and returns what it printed."""
        process = self.spawn(command, env=env, cpus=cpus)
        output, errors = process.communicate(timeout=timeout)
        if check and process.returncode != 0:
            raise LabError(f"{command[0]} exited with {process.returncode}: {output}{errors}")
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def sockets(self) -> set[str]:
        """Every TCP and UDP socket here, as it appears among a process's descriptors."""
        return {
            f"socket:[{row[9]}]" for row in self._socket_table("tcp") + self._socket_table("udp")
        }

    def listens_on(self, port: int) -> bool:
        rows = self._socket_table("tcp")
        return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTENING for row in rows)

    def _socket_table(self, protocol: str) -> list[list[str]]:
        with self.namespace.entered():
            files = [Path("/proc/thread-self/net", name) for name in (protocol, f"{protocol}6")]
            return [line.split() for file in files for line in file.read_text().splitlines()[1:]]

    def cut_link(self) -> None:
        """Drops everything to and from this host, and tells neither side."""
        self._network.outer.namespace.ip(f"link set {self.link} nomaster")

    def restore_link(self) -> None:
        self._network.outer.namespace.ip(f"link set {self.link} master bridge0")

    def close_sockets(self) -> None:
        for server in self._servers:
            server.close()
        with self._sockets_lock:
            still_open = list(self._sockets)
        for made in still_open:
            with made, contextlib.suppress(OSError):
                made.shutdown(socket.SHUT_RDWR)  # Wakes any thread that is blocked on it.


class Network:
    """The outer namespace, its bridge, and every process and host of one lab."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.hosts: list[Host] = []
        self.processes = PidNamespace(directory)
        self._numbers = itertools.count(2)
        self.outer = Host(self, "outer", [CONTROL_IPV4, CONTROL_IPV6])
        self.outer.namespace.ip(
            f"link add bridge0 address {_mac(CONTROL_IPV4)} type bridge mcast_snooping 0"
        )
        # Where the kernel passes bridged frames through netfilter, benchmarks would pay for it.
        with contextlib.suppress(FileNotFoundError):
            self.outer.namespace.sysctl(
                {f"net.bridge.bridge-nf-call-{table}": 0 for table in ("iptables", "ip6tables")}
            )
        _configure(self.outer, "bridge0")

    def allocate(self, ipv4_base: str, ipv6_base: str) -> tuple[str, str]:
        """An unused address of each family, counted up from the given ones."""
        number = next(self._numbers)
        return (
            str(ipaddress.IPv4Address(ipv4_base) + number),
            str(ipaddress.IPv6Address(ipv6_base) + number),
        )

    def plug_in(self, host: Host) -> None:
        """Returns once packets pass. One sent sooner would be lost, and cost a second's retry."""
        self.outer.namespace.ip(
            f"link add {host.link} up master bridge0 type veth"
            f" peer name eth0 address {_mac(host.addresses[0])} netns {host.namespace.path}"
        )
        _configure(host, "eth0")
        # The bridge has a carrier only once a port has, so it comes last.
        path = (host, "eth0"), (self.outer, host.link), (self.outer, "bridge0")
        wait_until(
            lambda: all(owner.namespace.is_running(device) for owner, device in path),
            f"the link of {host.name}",
        )

    def close(self) -> None:
        self.processes.close()
        for host in self.hosts:
            host.close_sockets()
            host.namespace.close()


def _was_established(connection: socket.socket) -> bool:
    """Whether the SYN was acknowledged, by tcp_info's tcpi_bytes_acked, which outlives a reset."""
    return any(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)[120:])


def _mac(address: str) -> str:
    """The MAC derives from the IP address, so ARP caches stay right when an address is reused."""
    return "02:00:" + ipaddress.ip_address(address).packed[-4:].hex(":")


def _configure(host: Host, device: str) -> None:
    default_routes = {"::/0" if ":" in address else "0.0.0.0/0" for address in host.addresses}
    host.namespace.ip(
        "link set lo up",
        f"link set {device} up",
        *(f"address add {ip} dev {device} {'nodad' if ':' in ip else ''}" for ip in host.addresses),
        *(f"route add {route} dev {device}" for route in default_routes),
    )
    wait_until(
        lambda: all(host.namespace.receives_at(ip) for ip in host.addresses if ":" in ip),
        f"the IPv6 addresses of {host.name}",
    )
