"""Endpoints that are dead although the control plane still lists them."""

import socket

import pytest
from common import ECHO_PORT, Mesh, echoes, greeting
from fake_pods import FIRST, HbonePod, answers, greeting_pod, plain_pod
from paths import NEVER, dials_into_reset, drop

from lab import Lab, apps, wait_until
from lab.capture import Capture
from lab.model import Authorization, Gateway, LoadBalancing, Locality, Match, NamespacedHostname
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream

pytestmark = pytest.mark.culvert_only

# So that a slow handshake is never the reason for trying another endpoint.
NO_CONNECT_TIMEOUT = {"CULVERT_CONNECT_TIMEOUT": NEVER}


def unavailable(stream: Stream) -> None:
    stream.respond(503)


def test_connections_get_past_an_endpoint_that_refuses_and_one_that_is_silent(lab: Lab) -> None:
    mesh = Mesh(lab, {"CULVERT_CONNECT_TIMEOUT": "9s", "CULVERT_ENDPOINT_AVOID_TIME": NEVER})
    refusing = mesh.b.pod("refusing", capacity=FIRST)
    silent = lab.pod("silent", capacity=FIRST)
    drop(silent, "meta l4proto tcp")
    service = lab.service("web", {80: ECHO_PORT}, mesh.server, refusing, silent)
    assert mesh.works()  # Certificates and the good tunnel are now out of the timeout's way.

    with Capture(lab.outer) as wire, mesh.client.connect(service.at(80)) as connection:
        connection.sendall(b"written before any endpoint answered")
        connection.shutdown(socket.SHUT_WR)
        assert apps.read_to_end(connection) == b"written before any endpoint answered"
    assert wire.between(mesh.client, silent)
    assert wire.between(mesh.client, refusing)

    revived = refusing.serve(ECHO_PORT)
    assert all(echoes(mesh.client, service.at(80)) for _ in range(10))
    assert revived.peers == []  # Avoided, for all its capacity.


def test_a_failed_endpoint_is_tried_again_later(lab: Lab) -> None:
    client = lab.node("a", {"CULVERT_ENDPOINT_AVOID_TIME": "200ms"}).pod("client")
    flaky = lab.pod("flaky", tunnel_protocol="NONE", capacity=FIRST)
    service = lab.service("web", {80: ECHO_PORT}, flaky, plain_pod(lab, "steady"))
    assert greeting(client, service.at(80)) == "steady"

    flaky.serve(ECHO_PORT, apps.greeter("flaky"))
    wait_until(lambda: greeting(client, service.at(80)) == "flaky", "the endpoint's return")


def test_a_failed_endpoint_is_still_used_when_no_other_is_left(lab: Lab) -> None:
    client = lab.node("a", {"CULVERT_ENDPOINT_AVOID_TIME": NEVER}).pod("client")
    only = lab.pod("only", tunnel_protocol="NONE")
    service = lab.service("web", {80: ECHO_PORT}, only)
    assert dials_into_reset(client, service.at(80))

    only.serve(ECHO_PORT, apps.greeter("only"))
    assert greeting(client, service.at(80)) == "only"


def test_three_endpoints_are_tried_and_none_gets_a_byte(lab: Lab) -> None:
    client = lab.node("a", NO_CONNECT_TIMEOUT).pod("client")
    dead = [HbonePod(lab, f"dead{number}", unavailable) for number in range(5)]
    service = lab.service("web", {80: ECHO_PORT}, *(each.pod for each in dead))

    assert not echoes(client, service.at(80))
    assert sorted(len(each.server.streams) for each in dead) == [0, 0, 1, 1, 1]
    assert not any(stream.unread for each in dead for stream in each.server.streams)


def test_all_attempts_share_one_connect_timeout(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": "900ms"})
    client = node.pod("client")
    # One never answers the SYN, one the TLS hello, and one the CONNECT.
    silent, mute = lab.pod("silent"), lab.pod("mute")
    drop(silent, "meta l4proto tcp")
    listener = mute.listen(HBONE_PORT)
    undecided = HbonePod(lab, "undecided", lambda _: None)
    service = lab.service("web", {80: ECHO_PORT}, silent, mute, undecided.pod)

    with listener:
        assert dials_into_reset(client, service.at(80))
    assert "timed out" in node.proxy.wait_access(dst_service=service.host)["error"]


def test_a_policy_denial_is_not_retried(lab: Lab) -> None:
    mesh = Mesh(lab, NO_CONNECT_TIMEOUT)
    policy = Authorization(
        "no", "DENY", [Match(principals=[mesh.client.principal])], scope="WORKLOAD_SELECTOR"
    )
    mesh.lab.xds.apply(policy)
    strict = greeting_pod(mesh.b.pod, "strict", capacity=FIRST, authorization_policies=[policy.key])
    service = mesh.lab.service("web", {80: ECHO_PORT}, strict, mesh.server)

    # Twice, for a denial is no reason to avoid an endpoint either.
    assert dials_into_reset(mesh.client, service.at(80))
    assert dials_into_reset(mesh.client, service.at(80))
    assert mesh.echo.peers == []


def test_a_connection_that_has_reached_an_endpoint_is_not_retried(lab: Lab) -> None:
    client = lab.node("a", NO_CONNECT_TIMEOUT).pod("client")

    def crash(stream: Stream) -> None:
        stream.respond()
        stream.recv(1)
        stream.reset()

    crashing, spare = HbonePod(lab, "crashing", crash, capacity=FIRST), HbonePod(lab, "spare")
    service = lab.service("web", {80: ECHO_PORT}, crashing.pod, spare.pod)

    assert not echoes(client, service.at(80))
    assert (len(crashing.authorities), spare.authorities) == (1, [])


def test_a_retry_may_leave_the_zone_or_take_another_waypoint_replica(lab: Lab) -> None:
    near = Locality("north", "1")
    client = lab.node("a").pod("client", locality=near)
    dead, far = lab.pod("dead", locality=near), HbonePod(lab, "far")
    ports = {80: ECHO_PORT, HBONE_PORT: HBONE_PORT}
    failover, strict = (
        lab.service(name, ports, dead, far.pod, load_balancing=balancing)
        for name, balancing in (
            ("failover", LoadBalancing(["REGION"], "FAILOVER")),
            ("strict", LoadBalancing(["REGION"], "STRICT")),
        )
    )
    waypoint = Gateway(NamespacedHostname("default", failover.host))
    guarded = lab.service("guarded", ports, waypoint=waypoint)

    assert answers(client, guarded.at(80), 2).keys() == {"far"}
    assert answers(client, failover.at(80), 2).keys() == {"far"}
    assert dials_into_reset(client, strict.at(80))


def test_retry_can_be_switched_off(lab: Lab) -> None:
    client = lab.node("a", {"CULVERT_ENDPOINT_RETRY": "false"}).pod("client")
    dead, spare = HbonePod(lab, "dead", unavailable, capacity=FIRST), HbonePod(lab, "spare")
    service = lab.service("web", {80: ECHO_PORT}, dead.pod, spare.pod)

    assert dials_into_reset(client, service.at(80))
    assert dials_into_reset(client, service.at(80))
    assert (len(dead.authorities), spare.authorities) == (2, [])
