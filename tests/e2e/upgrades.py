"""Meshes and readings that the scenarios of upgrades share."""

import functools
import itertools
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from common import ECHO_PORT, echoes
from fake_pods import HbonePod
from flows import STATES, Flow

from lab import Host, Lab, Node, Pod, Proxy, hbone
from lab.apps import Address
from lab.model import Gateway, NetworkAddress
from lab.proxy import Environment
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream

# Far beyond WAIT_TIMEOUT: a proxy that exits has handed over all that it had.
NO_DEADLINE = {"CONNECTION_TERMINATION_DEADLINE": "10m", "CULVERT_HANDOVER_TIMEOUT": "10m"}

HANDOVERS = "culvert_handover_connections_total"
PAIR_PORT = 9000

# So that a connection is blocked after a megabyte or so, and not after twenty.
_SMALL_BUFFERS = {f"net.ipv4.tcp_{kind}": "4096 65536 131072" for kind in ("rmem", "wmem")}
_REMOTE_VIP = "10.96.1.1"
# The kernel may give one port to connections with different servers. Redirection then rewrites the
# later one's, and the proxy knows it by an address that its client does not. These are below the
# kernel's own range.
_CLIENT_PORTS = itertools.cycle(range(20_000, 32_000))


@dataclass(frozen=True)
class Way:
    """A path from a client, by an address, to a server that echoes on ECHO_PORT."""

    name: str
    client: Host
    ip: str
    server: Host

    def works(self) -> bool:
        return echoes(self.client, (self.ip, ECHO_PORT))

    def pair(self) -> tuple[socket.socket, socket.socket]:
        near = self.client.open_socket(socket.AF_INET6 if ":" in self.ip else socket.AF_INET)
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        near.bind(("", next(_CLIENT_PORTS)))
        with self.server.listen(PAIR_PORT) as listener:
            near.connect((self.ip, PAIR_PORT))
            return near, self.server.accept(listener)

    def flow(self, state: str = "idle") -> Flow:
        return Flow(self.name, self.pair(), state)


def way(name: str, client: Host, server: Host, ip: str | None = None) -> Way:
    if not server.listens_on(ECHO_PORT):
        server.serve(ECHO_PORT)
    for host in (client, server):
        host.namespace.sysctl(_SMALL_BUFFERS)
    return Way(name, client, ip or server.ipv4, server)


def flows_on(ways: Sequence[Way], states: Sequence[str] = STATES) -> list[Flow]:
    return [each.flow(state) for each in ways for state in states]


def dials(ways: Sequence[Way]) -> dict[str, Callable[[], object]]:
    return {each.name: each.works for each in ways}


class Upgradable:
    """Node `a`, which is to be upgraded, and the four ways in and out of its pod."""

    def __init__(self, lab: Lab, env: Environment | None = None, sandboxed: bool = False) -> None:
        lab.env |= NO_DEADLINE
        self.a, self.b = (lab.node(name, env, sandboxed=sandboxed) for name in "ab")
        self.pod, self.other = self.a.pod("pod"), self.b.pod("other")
        self.outside = lab.host("outside")
        self.ways = [
            way("tunnelled out", self.pod, self.other),
            way("tunnelled in", self.other, self.pod, self.pod.ipv6),
            way("passthrough", self.pod, self.outside),
            way("plaintext", self.outside, self.pod),
        ]
        for node in (self.a, self.b):
            node.proxy.wait_ready()


def through_a_waypoint(lab: Lab, client: Pod, node: Node) -> Way:
    """A way through a waypoint to a new pod on `node`."""
    middle = lab.pod("waypoint")
    middle.namespace.sysctl(_SMALL_BUFFERS)
    hbone.Waypoint(middle, lab.authority.issue(middle.identity))
    return way("waypoint", client, node.pod("guarded", waypoint=Gateway(middle.ipv4)))


def through_a_gateway(lab: Lab, client: Pod, node: Node) -> Way:
    """Double HBONE to a new pod on `node`, whose proxy must have NETWORK=west."""

    def relay(stream: Stream) -> None:
        onward = gateway.pod.connect(remote.at(HBONE_PORT))
        onward.settimeout(None)
        hbone.relay(stream, onward)

    gateway = HbonePod(lab, "gateway", relay, network="west")
    gateway.pod.namespace.sysctl(_SMALL_BUFFERS)
    reference = Gateway(NetworkAddress(gateway.pod.ipv4, "west"))
    remote = node.pod("remote", network="west", network_gateway=reference, cluster_id="far")
    ports = {port: port for port in (ECHO_PORT, PAIR_PORT)}
    lab.service("far", ports, remote, addresses=[_REMOTE_VIP], subject_alt_names=[remote.identity])
    return way("double HBONE", client, remote, _REMOTE_VIP)


def handovers(proxy: Proxy, direction: str) -> dict[str, float]:
    """Its counts of connections by outcome, without those that are zero."""
    samples = proxy.metrics().select(HANDOVERS, direction=direction)
    return {sample.labels["outcome"]: sample.value for sample in samples if sample.value}


def wait_taken(proxy: Proxy, count: int) -> None:
    proxy.wait_metric(HANDOVERS, count, direction="in", outcome="moved")


def handed_over(proxy: Proxy) -> int:
    """How many connections a proxy that has exited says that it gave away."""
    return sum(map(int, re.findall(r"handed over (\d+) connections", proxy.output())))


def listeners(host: Host) -> set[str]:
    """The inode of each listening TCP socket and each UDP socket that the proxy has in a pod."""
    listed = host.run(["ss", "-Hltune", "sport >= :15000 and sport < :15100"]).stdout
    return set(re.findall(r"ino:(\d+)", listed))


def holds(proxy: Proxy, host: Host, client: Address) -> bool:
    """Whether the proxy has accepted, in `host`, the connection that comes from `client`."""
    listed = host.run(["ss", "-Htne", f"dport = :{client[1]}"]).stdout
    return any(f"socket:[{n}]" in proxy.descriptors() for n in re.findall(r"ino:(\d+)", listed))


def wait_accepted(proxy: Proxy, host: Host, connection: socket.socket) -> None:
    accepted = functools.partial(holds, proxy, host, connection.getsockname()[:2])
    proxy.wait_for(accepted, "a connection to be accepted")
