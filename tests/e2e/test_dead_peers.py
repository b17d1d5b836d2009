"""Peers that vanish are noticed; peers that are merely silent or slow are left alone."""

import functools
import socket
import time

import pytest
from common import ECHO_PORT, Mesh
from paths import BOTH_WAYS, NEVER, Path, check_each, every_path, is_reset, sockets
from transfers import SlowReader

from lab import WAIT_TIMEOUT, Host, Lab, apps, wait_until
from lab.redirection import HBONE_PORT

QUICK_KEEPALIVE = {"KEEPALIVE_TIME": "1s", "KEEPALIVE_INTERVAL": "1s", "KEEPALIVE_RETRIES": "2"}

# The kernel acknowledges however busy the machine is; a ping needs the far proxy to run.
PING_TIMEOUT_SECONDS = 3
QUICK_DETECTION = {
    "CULVERT_DEAD_PEER_TIMEOUT": "1s",
    "CULVERT_PING_INTERVAL": "200ms",
    "CULVERT_PING_TIMEOUT": f"{PING_TIMEOUT_SECONDS}s",
}

FORGET_SECONDS = 3


def forget_idle_flows(host: Host) -> None:
    """Puts a firewall before `host` that drops the packets of flows that have been idle."""
    flow = "ip saddr . tcp sport . tcp dport"
    host.namespace.nft(f"""
        table ip firewall {{
            set flows {{ typeof {flow}; flags dynamic, timeout; timeout {FORGET_SECONDS}s; }}
            chain arriving {{
                type filter hook prerouting priority -400;
                iifname "lo" accept
                tcp flags & syn == syn update @flows {{ {flow} }} accept
                {flow} @flows update @flows {{ {flow} }} accept
                meta l4proto tcp drop
            }}
        }}""")


@pytest.mark.one_proxy
def test_keepalive_frees_half_closed_connections_whose_client_vanished(lab: Lab) -> None:
    node = lab.node("a", QUICK_KEEPALIVE | {"CULVERT_DEAD_PEER_TIMEOUT": NEVER})
    server, visitor = node.pod("server"), lab.host("visitor")
    server.serve(ECHO_PORT, apps.greeter("bye"))
    clients = [visitor.connect(server.at(ECHO_PORT)) for _ in range(100)]
    assert all(apps.read_to_end(client) == b"bye" for client in clients)
    wait_until(lambda: not sockets(server, "state", "fin-wait-1"), "each FIN's acknowledgement")
    held = len(node.proxy.descriptors())

    visitor.cut_link()

    node.proxy.wait_metric("istio_tcp_connections_closed_total", len(clients))
    node.proxy.wait_for(
        lambda: len(node.proxy.descriptors()) <= held - 2 * len(clients), "both sockets to be freed"
    )


@pytest.mark.culvert_only
def test_keepalive_frees_a_connection_whose_client_half_closed_and_vanished(lab: Lab) -> None:
    node = lab.node("a", QUICK_KEEPALIVE | {"CULVERT_DEAD_PEER_TIMEOUT": NEVER})
    path = Path("plaintext", lab.host("visitor"), node.pod("server"), ECHO_PORT, [node.proxy])
    near, far = path.pair()
    near.shutdown(socket.SHUT_WR)
    assert far.recv(1) == b""

    path.client.cut_link()

    assert "timed out" in path.access_lines()[0]["error"]


def test_keepalive_holds_a_forgetful_firewall_open(lab: Lab) -> None:
    mesh = Mesh(lab, QUICK_KEEPALIVE | {"CULVERT_PING_INTERVAL": NEVER})
    paths = every_path(mesh)
    site, visitor = paths[1].server, paths[2].client
    for host in (mesh.client, mesh.server, site, visitor):
        forget_idle_flows(host)
    unproxied = Path("unproxied", visitor, site, 9004, [])
    control, *pairs = (path.pair() for path in (unproxied, *paths))

    time.sleep(FORGET_SECONDS + 0.5)

    assert str(unproxied.port) not in site.run(["nft", "list", "ruleset"]).stdout.split()

    def all_are_probed(pod: Host) -> bool:
        """All but the application's two. The dialling end of a tunnel probes for both ends."""
        open_sockets = sockets(pod, "state", "established", f"sport != :{HBONE_PORT}")
        return sum("keepalive" not in line for line in open_sockets) == 2

    for pod in (mesh.client, mesh.server):  # A timer is not shown at the moment that it fires.
        wait_until(functools.partial(all_are_probed, pod), f"keepalive timers in {pod.name}")
    for pair in pairs:
        for way in BOTH_WAYS:
            sender, receiver = pair[::way]
            sender.sendall(b"x")
            assert receiver.recv(1) == b"x"
    control[0].close()


@pytest.mark.one_proxy
def test_keepalive_can_be_switched_off(lab: Lab) -> None:
    pod = lab.node("a", {"KEEPALIVE_ENABLED": "false"}).pod("pod")
    site = lab.host("site")
    pairs = [Path("out", pod, site, 80, []).pair(), Path("in", site, pod, 80, []).pair()]

    open_sockets = sockets(pod, "state", "established")
    assert len(open_sockets) == 3 * len(pairs)
    assert not any("keepalive" in line for line in open_sockets)


@pytest.mark.culvert_only
def test_a_writer_learns_that_its_peer_has_died(lab: Lab) -> None:
    mesh = Mesh(lab, QUICK_DETECTION)
    paths = every_path(mesh)
    pairs = {path.name: path.pair() for path in paths}
    for near, far in pairs.values():
        far.sendall(b"x")
        assert near.recv(1) == b"x"

    for pod in (mesh.client, mesh.server):
        pod.cut_link()

    def check(path: Path) -> None:
        writer = pairs[path.name][0 if path.client is mesh.client else 1]
        with pytest.raises(ConnectionResetError):
            apps.send_checksummed(writer, 1 << 30)
        assert all(line["error"] for line in path.access_lines())

    check_each(paths, check)
    assert is_reset(pairs["tunnelled"][1])  # The silent end of a tunnel learns of it too.


def test_a_reader_that_stops_for_long_is_not_taken_for_dead(lab: Lab) -> None:
    def check(path: Path) -> None:
        transfers = []
        for way in BOTH_WAYS:
            writer, reader = path.pair()[::way]
            slow = SlowReader(reader)
            sent = apps.in_background(functools.partial(apps.send_checksummed, writer, 6 << 20))
            transfers.append((slow, sent))
        time.sleep(PING_TIMEOUT_SECONDS + 1)
        for slow, sent in transfers:
            assert apps.receive_checksummed(slow) == sent.result(WAIT_TIMEOUT)

    check_each(every_path(Mesh(lab, QUICK_DETECTION)), check)
