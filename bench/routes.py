"""The contenders: each a way from a client to a server, in a lab of its own."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench.plan import BARE, CULVERT, DIRECT, EPOLL, HAPROXY, PEER, MissingProgramError, Plan
from lab import Host, Lab, LabError, Node, Pod, wait_until
from lab.apps import Address, authority
from lab.linux import SEARCH_PATH
from lab.long_link import move_behind, proc_net
from lab.model import Authorization, Match
from lab.network import Command

SERVER_PORT = 8080
_ENTRY = ("127.0.0.1", 8081)
_EXIT_PORT = 8082

# Thousands of connections a second would soon use up the ports, and slow each later round.
_NO_TIME_WAIT = {"net.ipv4.tcp_max_tw_buckets": 0}

# Every inbound connection is authorized: pods by their identity, plain hosts by their address.
_POLICY = Authorization(
    "bench", "ALLOW", [Match(source_ips=["198.18.0.0/16"]), Match(namespaces=["default"])]
)


@dataclass(frozen=True)
class Route:
    lab: Lab
    client: Host
    server: Host  # Whatever serves here listens on SERVER_PORT.
    address: Address  # What the client dials.
    pids: Sequence[int]  # The processes whose CPU time is the cost.


def find_program(name: str) -> str | None:
    return shutil.which(name, path=SEARCH_PATH)


def require(program: str) -> str:
    if (path := find_program(program)) is None:
        raise MissingProgramError(program)
    return path


def start_listener(
    host: Host, command: Command, port: int, cpu: int, env: Mapping[str, str] | None = None
) -> int:
    """Starts a program, waits until it listens, and returns its pid."""
    process = host.spawn(command, cpus=[cpu], env=env, stdout=subprocess.DEVNULL, stderr=None)

    def listening() -> bool:
        if process.poll() is not None:
            raise LabError(f"{command[0]} exited with {process.returncode}")
        return host.listens_on(port)

    wait_until(listening, f"{command[0]} to listen")
    return process.pid


@contextlib.contextmanager
def open_lab(plan: Plan, contender: str, env: Mapping[str, str] | None = None) -> Iterator[Lab]:
    """A lab whose nodes run the contender's proxy, with one worker unless `env` says otherwise."""
    peer = plan.peer if contender == PEER else None
    settings = {"ZTUNNEL_WORKER_THREADS": "1", **({} if peer else plan.env), **(env or {})}
    if contender == EPOLL:
        settings["CULVERT_IO_ENGINE"] = "epoll"
    with Lab(peer or plan.proxy, env=settings) as lab:
        lab.xds.apply(_POLICY)
        yield lab


def between(lab: Lab, client: Host, server: Host) -> Route:
    """A route through whatever proxies the lab has."""
    for host in (client, server):
        host.namespace.sysctl(_NO_TIME_WAIT)
    for proxy in lab.proxies:
        proxy.wait_ready()
    return Route(lab, client, server, server.at(SERVER_PORT), [p.pid for p in lab.proxies])


def pinned_node(plan: Plan, lab: Lab, name: str) -> Node:
    return lab.node(name, cpus=[plan.proxy_cpu])


def two_pods(lab: Lab, cpus: Sequence[int]) -> tuple[Pod, Pod]:
    """A client and a server, on two nodes."""
    first, second = lab.node("a", cpus=cpus), lab.node("b", cpus=cpus)
    return first.pod("client"), second.pod("server")


def pod_to_pod(plan: Plan, lab: Lab, contender: str) -> Route:
    if contender in (CULVERT, EPOLL, PEER):
        return between(lab, *two_pods(lab, [plan.proxy_cpu]))
    client, server = lab.host("client"), lab.host("server")
    direct = between(lab, client, server)
    if contender == DIRECT:
        return direct
    pids = []
    for host, listen, to, end in (
        (server, server.at(_EXIT_PORT), server.at(SERVER_PORT), "exit"),
        (client, _ENTRY, server.at(_EXIT_PORT), "entry"),
    ):
        if contender == HAPROXY:
            command = _haproxy(lab, authority(listen), authority(to), end)
        else:
            mode = f"tunnel-{end}" if contender == BARE else "relay"
            command = [plan.load, mode, f"--listen={authority(listen)}", f"--to={authority(to)}"]
        env = plan.env if contender == BARE else None
        pids.append(start_listener(host, command, listen[1], plan.proxy_cpu, env))
    return Route(lab, client, server, _ENTRY, pids)


def connections_dialled(host: Host) -> int:
    """The kernel's count, which includes the proxy's own connections from that namespace."""
    rows = [line.split() for line in proc_net(host, "snmp").splitlines() if line[:4] == "Tcp:"]
    return int(rows[1][rows[0].index("ActiveOpens")])


def over_long_link(round_trip_milliseconds: int, plan: Plan, lab: Lab, contender: str) -> Route:
    route = pod_to_pod(plan, lab, contender)
    each_way = f"--microseconds={round_trip_milliseconds * 500}"
    line: Command = [plan.load, "delay", "--device=near", "--device=far", each_way]
    move_behind(lab, route.server, line, [plan.load_cpu])
    return route


def _haproxy(lab: Lab, listen: str, to: str, end: str) -> Command:
    """Mutual TLS for each connection, with the suite and group of the mesh and no resumption."""
    credentials = lab.authority.issue(f"{end}.test")
    own, roots, config, openssl = (
        lab.directory / f"{end}.{x}" for x in ("pem", "ca", "cfg", "cnf")
    )
    own.write_text(credentials.key + "".join(credentials.chain))
    roots.write_text(credentials.roots)
    # HAProxy 2.6 cannot set a client's groups itself, and the system's choice may be dearer.
    openssl.write_text(
        "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nGroups = X25519\n"
    )
    tls = (
        f"ssl crt {own} ca-file {roots} verify required ssl-min-ver TLSv1.3"
        " ciphersuites TLS_AES_256_GCM_SHA384 no-tls-tickets"
    )
    config.write_text(
        "global\n nbthread 1\n maxconn 1000\n tune.ssl.cachesize 0\n"
        "listen hop\n mode tcp\n timeout connect 30s\n timeout client 1h\n timeout server 1h\n"
        f" bind {listen} {tls if end == 'exit' else ''}\n"
        f" server next {to} {tls if end == 'entry' else ''}\n"
    )
    return ["env", f"OPENSSL_CONF={openssl}", require("haproxy"), "-db", "-f", config]
