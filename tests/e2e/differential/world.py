"""One proxy with its pods, and one host that answers at every other address of the plan."""

import contextlib
import functools
import socket
import ssl
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from resolver import Resolver, resolve

from differential import plan
from differential.history import Event, Record, Removal, is_pod, only, standing
from differential.plan import Call, Dial, Probe
from lab import Lab, apps, hbone
from lab.model import Workload, spiffe_id
from lab.proxy import Environment
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel

REFUSED, SERVED = "refused", "served"

_SETTINGS = {
    "NETWORK": plan.NETWORK,
    "RUST_LOG": "warn",
    "ZTUNNEL_WORKER_THREADS": "1",
    # Each connection must show the proxy's first choice, and owe nothing to an earlier mesh.
    "CULVERT_ENDPOINT_RETRY": "false",
    "CULVERT_POLICY_WAIT": "1ms",
}


class World:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._held: dict[str, Record] = {}
        self._identities: dict[str, str] = {}
        self._accepted: list[tuple[str, str, Tunnel]] = []  # With its address and its identity.
        self._dialled: dict[tuple[str, str], Tunnel] = {}
        self._context = functools.cache(self._make_context)
        node = lab.node(plan.NODE, _SETTINGS)
        Resolver(lab.outer, plan.ZONE)
        self._pods = {}
        for record in plan.LOCAL_PODS:
            fields = {key: value for key, value in vars(record).items() if key != "name"}
            self._pods[record.name] = node.pod(record.name, **fields)
        for port in plan.PORTS:
            self._pods[plan.SERVER.name].serve(port, apps.greeter(SERVED))
        self._elsewhere = lab.host("elsewhere", plan.ALL_IPS)
        for port in (*plan.PORTS, *plan.TARGET_PORTS):
            self._elsewhere.serve(port, _report_plaintext)
        self._elsewhere.serve(HBONE_PORT, self._accept_tunnel)
        node.proxy.wait_ready()

    def populate(self, history: Sequence[Event]) -> None:
        """Decides who really is at each address, and so which certificate answers there."""

        def realness(workload: Workload) -> tuple[bool, ...]:
            is_entry = "/networking.istio.io/" in workload.key
            meshed = workload.tunnel_protocol == "HBONE"
            return is_pod(workload), not is_entry, workload.status == "HEALTHY", meshed

        workloads = sorted(only(Workload, standing(history)), key=realness)
        self._identities = {ip: w.identity for w in workloads for ip in w.addresses}
        for accepted in self._accepted.copy():
            ip, identity, tunnel = accepted
            if identity != self._identity_at(ip):
                self._accepted.remove(accepted)
                with contextlib.suppress(ConnectionError):
                    tunnel.go_away()
                    tunnel.ping()

    def load(self, history: Iterable[Event]) -> None:
        """Replaces whatever the proxy holds."""
        self._lab.xds.apply(*plan.LOCAL_PODS, remove=list(self._held.values()))
        self._held.clear()
        self.send(history)

    def send(self, events: Iterable[Event]) -> None:
        """Sends the events in as few responses as keep their order."""
        local = {pod.key for pod in plan.LOCAL_PODS}
        batch: dict[str, Record] = {}
        for event in events:
            if isinstance(event, Removal) or event.key in batch:
                self._lab.xds.apply(*batch.values())
                batch.clear()
            if isinstance(event, Removal):
                self._lab.xds.remove(event.record)
                continue
            batch[event.key] = event
            if event.key not in local:
                self._held[event.key] = event
        self._lab.xds.apply(*batch.values())

    def observe(self, probe: Probe) -> str:
        """Where one connection lands and in what form, or the answer to one query."""
        if isinstance(probe, Call):
            return self._call(probe)
        client = self._pods[plan.CLIENTS[probe.namespace].name]
        if not isinstance(probe, Dial):
            return " ".join(resolve(client, probe.name, probe.kind))
        with client.connect((probe.ip, probe.port)) as connection:
            return _greeting(connection)

    def _call(self, call: Call) -> str:
        target = self._pods[plan.SERVER.name].at(call.port, ipv6=":" in call.source_ip)
        if call.identity is None:
            with self._connect_from(call.source_ip, target) as connection:
                return _greeting(connection)
        if (tunnel := self._dialled.get((call.identity, call.source_ip))) is None:
            transport = self._connect_from(call.source_ip, (target[0], HBONE_PORT))
            tunnel = Tunnel(transport, self._context(call.identity, server=False))
            self._dialled[call.identity, call.source_ip] = tunnel
        with contextlib.closing(tunnel.connect(apps.authority(target))) as stream:
            return _greeting(stream) if stream.status == 200 else f"{REFUSED} {stream.status}"

    def _connect_from(self, source_ip: str, target: apps.Address) -> socket.socket:
        family = socket.AF_INET6 if ":" in source_ip else socket.AF_INET
        connection = self._elsewhere.open_socket(family)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.bind((source_ip, 0))
        with contextlib.suppress(ConnectionResetError):  # A refusal may be as quick as that.
            connection.connect(target)
        return connection

    def _identity_at(self, ip: str) -> str:
        return self._identities.get(ip, spiffe_id("nobody", "nobody"))

    def _make_context(self, identity: str, server: bool) -> ssl.SSLContext:
        return hbone.tls_context(self._lab.authority.issue(identity), server=server)

    def _accept_tunnel(self, connection: socket.socket) -> None:
        ip, _ = _local_address(connection)
        identity = self._identity_at(ip)
        tunnel = Tunnel(
            connection,
            self._context(identity, server=True),
            functools.partial(self._answer, ip),
            on_open=lambda opened: self._accepted.append((ip, identity, opened)),
        )
        _run_to_end(tunnel)

    def _answer(self, ip: str, stream: Stream) -> None:
        stream.respond()
        if ip != plan.GATEWAY_IP or not stream.headers[":authority"][0].isalpha():
            _report_request(f"tunnel to {ip}", stream)
            return

        def answer_inner(inner: Stream) -> None:
            inner.respond()
            _report_request(f"tunnel in a tunnel to {ip}", inner)

        with contextlib.closing(stream):
            _run_to_end(Tunnel(stream, self._context(plan.FAR_IDENTITY, server=True), answer_inner))


@contextlib.contextmanager
def world_of(program: Path | str, env: Environment | None = None) -> Iterator[World]:
    with Lab(program, env=env) as lab:
        yield World(lab)


def _run_to_end(tunnel: Tunnel) -> None:
    tunnel.wait_for(lambda: tunnel.closed, timeout=None)
    tunnel.close()


def _local_address(connection: socket.socket) -> apps.Address:
    ip, port = connection.getsockname()[:2]
    return ip.removeprefix("::ffff:"), port


def _report_plaintext(connection: socket.socket) -> None:
    connection.sendall(f"plaintext to {apps.authority(_local_address(connection))}".encode())


def _report_request(way: str, stream: Stream) -> None:
    stream.sendall(f"{way} for {stream.headers[':authority']}".encode())
    stream.shutdown()


def _greeting(channel: apps.Channel) -> str:
    try:
        return apps.read_to_end(channel).decode() or REFUSED
    except ConnectionError:
        return REFUSED
