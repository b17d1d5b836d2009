"""What cannot be handed over drains, and what is lost ends in a reset."""

import signal
import ssl

import flows
import pytest
from common import ECHO_PORT, Mesh, tunnel_to
from upgrades import (
    HANDOVERS,
    NO_DEADLINE,
    Upgradable,
    dials,
    flows_on,
    handed_over,
    handovers,
    listeners,
    wait_taken,
    way,
)

from lab import Lab, apps, hbone, wait_until
from lab.model import Workload
from lab.redirection import HBONE_PORT

pytestmark = pytest.mark.culvert_only

OFF = {"CULVERT_HANDOVER": "off"}
# Not `end_queued`: whether the end had passed the proxy is not known.
LOSABLE = ("idle", "blocked", "client_ended", "server_ended")


def test_with_no_successor_the_deadline_resets_what_is_left(lab: Lab) -> None:
    mesh = Upgradable(lab, {"CONNECTION_TERMINATION_DEADLINE": "300ms"})
    held = flows_on(mesh.ways, LOSABLE)
    flows.block(held)

    mesh.a.retire(mesh.a.proxy)

    for flow in held:
        flow.expect_reset()


def test_a_killed_proxy_leaves_resets_and_never_a_clean_end(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways, LOSABLE)
    mesh.a.replace_proxy()
    held += flows_on(mesh.ways, LOSABLE)
    flows.block(held)
    stale = mesh.a.directory / str(mesh.a.proxy.handover_socket())

    mesh.a.proxy.kill()

    for flow in held:
        flow.expect_reset()
    assert stale.exists()
    mesh.a.start_successor().wait_ready()
    assert not stale.exists()
    assert all(each.works() for each in mesh.ways)


def test_a_drain_serves_what_is_queued_before_it_closes_its_listeners(lab: Lab) -> None:
    mesh = Upgradable(lab)
    proxy = mesh.a.proxy
    proxy.send_signal(signal.SIGSTOP)
    ways = [each for each in mesh.ways if each.name != "tunnelled in"]
    queued = [each.client.connect((each.ip, ECHO_PORT)) for each in ways * 50]

    proxy.send_signal(signal.SIGTERM)
    proxy.send_signal(signal.SIGCONT)

    wait_until(lambda: not mesh.pod.listens_on(HBONE_PORT), "the listeners to close")
    for connection in queued:
        with connection:
            assert apps.round_trip(connection)
    assert proxy.wait_exit() == 0


def test_a_successor_that_comes_during_the_drain_still_gets_the_connections(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held, old = flows_on(mesh.ways), mesh.a.proxy
    tunnel = tunnel_to(lab, mesh.pod)
    stream = tunnel.connect(apps.authority(mesh.pod.at(ECHO_PORT)))
    assert apps.round_trip(stream)

    with flows.under_way(held):
        old.send_signal(signal.SIGTERM)
        tunnel.wait_for(lambda: tunnel.goaways)
        wait_until(lambda: not mesh.pod.listens_on(HBONE_PORT), "the listeners to close")
        assert not list(mesh.a.directory.glob("culvert-*"))
        mesh.a.start_successor().wait_ready()
        assert old.wait_exit() == 0

    assert apps.round_trip(stream)
    assert all(each.works() for each in mesh.ways)
    flows.finish(held)
    stream.close()
    tunnel.wait_closed()  # The successor remembers the GOAWAY.


@pytest.mark.parametrize("switched_off", ["old", "new"])
def test_with_handover_off_the_predecessor_drains_and_no_new_connection_fails(
    lab: Lab, switched_off: str
) -> None:
    mesh = Upgradable(lab, OFF if switched_off == "old" else {})
    held, old = flows_on(mesh.ways, ["streaming"]), mesh.a.proxy
    first_listeners = listeners(mesh.pod)

    with flows.dialling(dials(mesh.ways)):
        new = mesh.a.start_successor(OFF if switched_off == "new" else {"CULVERT_HANDOVER": None})
        new.wait_ready()
        assert not {"old": old, "new": new}[switched_off].handover_socket()
        with flows.under_way(held):
            old.send_signal(signal.SIGTERM)
            wait_until(lambda: not listeners(mesh.pod) & first_listeners, "the listeners to close")
        assert old.running
        flows.finish(held)
        assert old.wait_exit() == 0

    assert (handed_over(old), handovers(new, "in")) == (0, {})


def test_tls_1_2_and_the_proxys_own_pod_are_declined_and_drain(lab: Lab) -> None:
    mesh = Mesh(lab, {**NO_DEADLINE, "TLS12_ENABLED": "true"})
    old, own, caller = mesh.b.proxy, mesh.b.proxy.host, lab.pod("caller")
    lab.xds.apply(
        Workload(own.name, "istio-system", own.addresses, service_account="ztunnel", node="b")
    )
    to_own_pod = way("own pod", mesh.client, own).flow()
    context = hbone.tls_context(lab.authority.issue(caller.identity))
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
    tunnel = hbone.dial(caller, mesh.server.at(HBONE_PORT), context)
    stream = tunnel.connect(apps.authority(mesh.server.at(ECHO_PORT)))
    assert apps.round_trip(stream)
    ordinary = way("tunnelled", mesh.client, mesh.server)
    moved = ordinary.flow()
    new = mesh.b.start_successor()
    new.wait_ready()

    old.send_signal(signal.SIGTERM)

    old.wait_log("handed over 1 connections", "declined: 2")
    old.wait_metric(HANDOVERS, 2, direction="out", outcome="declined")
    assert handovers(old, "out") == {"moved": 1, "declined": 2}
    wait_taken(new, 1)
    tunnel.wait_for(lambda: tunnel.goaways)
    # The old proxy is still there, but accepts no more.
    visitor = way("plaintext", lab.host("visitor"), mesh.server)
    assert all(visitor.works() for _ in range(30))
    new.wait_metric("istio_tcp_connections_opened_total", 30, connection_security_policy="unknown")
    assert apps.round_trip(stream)
    stream.close()
    to_own_pod.finish()
    assert old.wait_exit() == 0
    moved.finish()
