"""One proxy replaces another, and no connection notices."""

import itertools
import re
import signal
import threading
from pathlib import Path

import flows
import pytest
from common import ECHO_PORT, ONE_WORKER
from fake_pods import HbonePod
from paths import NEVER, drop, is_reset, stop_dropping
from resolver import resolve
from upgrades import (
    NO_DEADLINE,
    Upgradable,
    dials,
    flows_on,
    handed_over,
    handovers,
    listeners,
    through_a_gateway,
    through_a_waypoint,
    wait_accepted,
    wait_taken,
    way,
)

from lab import Host, Lab, Proxy, apps, container, hbone, wait_until
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel

pytestmark = pytest.mark.culvert_only

ENGINES = ("epoll", "io_uring")


def overhead(proxy: Proxy, hosts: list[Host]) -> int:
    """Its descriptors, less one for each socket that is alive in a pod, and the workers' pipes,
    which are opened on first use."""
    held = [target for target in proxy.descriptors() if not target.startswith("pipe:")]
    return len(held) - len(set(held) & set().union(*(host.sockets() for host in hosts)))


def is_confined(proxy: Proxy) -> bool:
    process = Path(f"/proc/{proxy.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    with pytest.raises(OSError, match="Read-only"):
        (process / "root/etc/new").touch()
    allowed = sum(1 << bit for bit in container.CAPABILITIES.values())
    return status["NSpid"].split()[-1] == "1" and int(status["CapPrm"], 16) == allowed


def replace_again_and_again(lab: Lab, changes: list[dict[str, str]]) -> None:
    """Replaces the proxies of three nodes in turn: once for each set of changed settings, and then
    each once with its first settings."""
    west = lab.node("west", {"NETWORK": "west", **NO_DEADLINE}, sandboxed=True)
    mesh = Upgradable(lab, sandboxed=True)
    pod, nodes = mesh.pod, (mesh.a, mesh.b, west)
    ways = [*mesh.ways, through_a_waypoint(lab, pod, mesh.b), through_a_gateway(lab, pod, west)]
    vip, _ = lab.service("named", {80: 80}).at(80)
    pods = [pod, mesh.other, ways[-2].server, ways[-1].server]
    held = flows_on(ways)
    first_listeners = [listeners(each) for each in pods]
    first_overhead = [overhead(node.proxy, pods) for node in nodes]
    new_work = dials(ways) | {"DNS": lambda: resolve(pod, "named") == [vip]}

    with flows.dialling(new_work):
        for env, node in zip([*changes, {}, {}, {}], itertools.cycle(nodes)):
            with flows.under_way(held):
                old = node.replace_proxy(env)
            assert handed_over(old) >= len(flows.STATES)
            assert handovers(node.proxy, "in").keys() == {"moved"}

    flows.finish(held)
    assert all(first_listeners)
    assert [listeners(each) for each in pods] == first_listeners
    for node, first in zip(nodes, first_overhead, strict=True):
        assert is_confined(node.proxy)
        wait_until(lambda: overhead(node.proxy, pods) <= first, "level descriptors")  # noqa: B023
    # A link goes with its namespace, which nothing that was handed over may keep alive.
    gone = {proxy.host.link for proxy in lab.proxies if not proxy.running}
    assert len(gone) == len(changes) + len(nodes)

    def links() -> list[str]:
        return re.findall(r"^(\w+)@", lab.outer.run(["ip", "-brief", "link"]).stdout, re.MULTILINE)

    assert pod.link in links()
    wait_until(lambda: gone.isdisjoint(links()), "the namespaces to go")


def test_every_kind_of_connection_survives_replacements_of_every_proxy(lab: Lab) -> None:
    replace_again_and_again(lab, [{"ZTUNNEL_WORKER_THREADS": count} for count in "31"])


@pytest.mark.slow
@pytest.mark.one_engine
def test_a_hundred_replacements_in_a_row_lose_nothing(lab: Lab) -> None:
    settings = zip(range(100), itertools.cycle(ENGINES), itertools.cycle("12341"))
    replace_again_and_again(
        lab,
        [
            {"CULVERT_IO_ENGINE": engine, "ZTUNNEL_WORKER_THREADS": workers}
            for _, engine, workers in settings
        ],
    )


@pytest.mark.smoke
@pytest.mark.one_engine
def test_connections_move_between_engines_in_both_directions(lab: Lab) -> None:
    mesh = Upgradable(lab, {"CULVERT_IO_ENGINE": "io_uring"})
    held = flows_on(mesh.ways)

    for engine in ENGINES:
        with flows.under_way(held):
            mesh.a.replace_proxy({"CULVERT_IO_ENGINE": engine})
        assert mesh.a.proxy.metrics().total("culvert_io_engine", engine=engine) == 1
        assert handovers(mesh.a.proxy, "in") == {"moved": len(held)}

    flows.finish(held)


def test_a_thousand_connections_outlive_their_proxy_while_new_ones_arrive(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways, ["streaming"] * 3 + ["idle"] * 247)

    with flows.dialling(dials(mesh.ways)), flows.under_way(held):
        old = mesh.a.replace_proxy()

    assert handed_over(old) >= len(held) == 1000
    flows.finish(held)


def test_connections_that_are_queued_or_half_open_at_the_signal_are_served(lab: Lab) -> None:
    mesh = Upgradable(lab)
    old, new = mesh.a.proxy, mesh.a.start_successor()
    new.wait_ready()
    drop(mesh.pod, f"ip saddr {mesh.outside.ipv4} tcp dport {ECHO_PORT} tcp flags & syn == 0")
    half_open = mesh.outside.connect(mesh.pod.at(ECHO_PORT))
    for proxy in (old, new):
        proxy.send_signal(signal.SIGSTOP)
    out, _, passthrough, _ = mesh.ways
    queued = [mesh.pod.connect((each.ip, ECHO_PORT)) for each in (out, passthrough) * 20]
    queued += [mesh.outside.connect(mesh.pod.at(ECHO_PORT, ipv6=True)) for _ in range(20)]

    old.signal_main_thread(signal.SIGTERM)
    for proxy in (new, old):
        proxy.send_signal(signal.SIGCONT)

    assert old.wait_exit() == 0
    stop_dropping(mesh.pod)
    assert all(map(apps.round_trip, [*queued, half_open]))


def test_what_is_still_being_set_up_finishes_and_then_moves(lab: Lab) -> None:
    node = lab.node("a", {**NO_DEADLINE, "CULVERT_CONNECT_TIMEOUT": NEVER})
    pod, caller, go_on = node.pod("pod"), lab.pod("caller"), threading.Event()

    def answer_late(stream: Stream) -> None:
        go_on.wait()
        hbone.echo(stream)

    slow = HbonePod(lab, "slow", answer_late)
    settled = way("plaintext", lab.host("outside"), pod).flow()
    unanswered = pod.connect(slow.pod.at(ECHO_PORT))
    slow.server.wait_stream()
    before_tls = caller.connect(pod.at(HBONE_PORT))
    old = node.proxy
    wait_accepted(old, pod, before_tls)
    node.start_successor().wait_ready()

    old.send_signal(signal.SIGTERM)
    wait_taken(node.proxy, 1)
    settled.check()
    go_on.set()
    tunnel = Tunnel(before_tls, hbone.tls_context(lab.authority.issue(caller.identity)))
    stream = tunnel.connect(apps.authority(pod.at(ECHO_PORT)))

    assert stream.status == 200
    assert old.wait_exit() == 0
    assert apps.round_trip(stream)
    assert apps.round_trip(unanswered)
    assert (tunnel.goaways, len(slow.server.streams)) == ([], 1)


@pytest.mark.one_engine
def test_a_set_up_that_never_finishes_is_cut_so_that_its_tunnel_can_move(lab: Lab) -> None:
    settings = {"CONNECTION_TERMINATION_DEADLINE": "12s", "CULVERT_CONNECT_TIMEOUT": NEVER}
    node = lab.node("a", {**NO_DEADLINE, **ONE_WORKER, **settings})
    pod = node.pod("pod")

    def answer_only_echo(stream: Stream) -> None:
        if stream.headers[":authority"].endswith(f":{ECHO_PORT}"):
            hbone.echo(stream)

    peer = HbonePod(lab, "peer", answer_only_echo)
    settled = pod.connect(peer.pod.at(ECHO_PORT))
    assert apps.round_trip(settled)
    unanswered = pod.connect(peer.pod.at(9))
    wait_until(lambda: len(peer.server.streams) == 2, "the second request")

    old = node.replace_proxy()

    assert (handed_over(old), len(peer.server.tunnels)) == (1, 1)
    assert is_reset(unanswered)
    assert "not set up in time for an upgrade" in old.output()
    assert apps.round_trip(settled)
