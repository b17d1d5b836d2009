"""Refusals for what a connection lacks, or for what changes while it is being set up."""

import socket

import pytest
from common import ECHO_PORT, has_ended, is_refused, tunnel_to
from paths import NEVER, SOCKS5_PORT, drop, sockets, stop_dropping
from resolver import DEFAULT_RESOLVER, Resolver, addresses_in, exchange, query_for

from lab import Host, Lab, Node, Pod, apps, hbone
from lab.ca import Issuance
from lab.model import Authorization
from lab.proxy import ADMIN_PORT
from lab.redirection import HBONE_PORT

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_proxy, pytest.mark.one_engine]

REFUSED = "culvert_connections_refused_total"


def gets_a_tunnel(lab: Lab, caller: Pod, server: Pod) -> bool:
    try:
        hbone.dial(caller, server.at(HBONE_PORT), lab.authority.issue(caller.identity)).close()
    except TimeoutError:
        raise
    except OSError:
        return False
    return True


def assert_cut_off(lab: Lab, node: Node, pod: Pod, cause: str) -> None:
    """For want of a certificate, the pod takes no tunnel and makes none."""
    peer = lab.pod("peer")
    server = hbone.HboneServer(peer, lab.authority.issue(peer.identity))

    def refused_for_the_cause() -> bool:
        assert not gets_a_tunnel(lab, peer, pod)
        assert has_ended(pod.connect(peer.at(ECHO_PORT)))
        return bool(node.proxy.access_log(error=cause))

    node.proxy.wait_for(refused_for_the_cause, cause)
    for direction in ("inbound", "outbound"):
        node.proxy.wait_metric(REFUSED, 1, reason="no_certificate", direction=direction)
    assert not server.tunnels
    assert not server.failures


def test_a_pod_that_the_ca_refuses_has_no_tunnels(lab: Lab) -> None:
    lab.ca.default = Issuance(refuse=True)
    node = lab.node("a")

    assert_cut_off(lab, node, node.pod("pod"), "the lab's CA refuses this identity")


def test_the_wait_for_a_certificate_is_bounded(lab: Lab) -> None:
    drop(lab.outer, f"tcp dport {lab.ca.port}")
    node = lab.node("a", {"CULVERT_WORKLOAD_WAIT": "200ms"})

    assert_cut_off(lab, node, node.pod("pod"), "timed out waiting for the certificate")


def test_a_pod_whose_record_makes_no_identity_has_no_tunnels(lab: Lab) -> None:
    node = lab.node("a")

    assert_cut_off(lab, node, node.pod("pod", trust_domain="not/a/domain"), "has no identity")


def test_nothing_reaches_a_pod_that_the_control_plane_has_not_described(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_WORKLOAD_WAIT": "200ms"})
    pod = lab.pod("pod", publish=False, node=node.name)
    node.enrol(pod)
    echo = pod.serve(ECHO_PORT)

    assert is_refused(lab.host("outsider"), pod.at(ECHO_PORT), echo)
    assert not gets_a_tunnel(lab, lab.pod("peer"), pod)

    node.proxy.wait_metric(REFUSED, 2, reason="no_workload", direction="inbound")


def test_an_application_that_never_answers_ends_its_callers_wait(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": "1s"})
    server, outsider = node.pod("server"), lab.host("outsider")
    server.serve(ECHO_PORT)
    drop(server, f"iif lo tcp dport {ECHO_PORT}")

    assert has_ended(outsider.connect(server.at(ECHO_PORT)))

    node.proxy.wait_access(error="the application did not answer in time")


def test_a_policy_that_arrives_while_the_application_is_dialled_still_applies(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": NEVER})
    server = node.pod("server")
    server.serve(ECHO_PORT)
    drop(server, f"iif lo tcp dport {ECHO_PORT}")
    stream = tunnel_to(lab, server).connect(apps.authority(server.at(ECHO_PORT)))
    node.proxy.wait_for(lambda: sockets(server, "state", "syn-sent"), "the dial")

    lab.xds.apply(Authorization("nobody", "ALLOW"))
    # The workers answer this page, so each has the policy before the dial can end.
    node.proxy.http(ADMIN_PORT, "/config_dump")
    stop_dropping(server)

    assert stream.status == 401


def test_a_destination_that_leaves_the_mesh_meanwhile_gets_no_plaintext(lab: Lab) -> None:
    drop(lab.outer, f"tcp dport {lab.ca.port}")
    node = lab.node("a", {"CULVERT_WORKLOAD_WAIT": NEVER})
    client, server = node.pod("client"), lab.pod("server")
    echo = server.serve(ECHO_PORT)
    connection = client.connect(server.at(ECHO_PORT))
    # The admin page is answered by the workers, so they have routed the connection by then.
    node.proxy.wait_metric("istio_tcp_sockets_open", 1, reporter="source")
    node.proxy.http(ADMIN_PORT, "/config_dump")

    lab.xds.remove(server.workload)
    stop_dropping(lab.outer)

    assert has_ended(connection)
    assert echo.peers == []
    # On a slow machine, the call to the CA may give up first.
    error = node.proxy.wait_access(error="")["error"]
    assert "has left the mesh" in error or "identity error" in error


def socks_reply_code(pod: Host, name: bytes) -> int:
    with pod.connect(("127.0.0.1", SOCKS5_PORT)) as connection:
        connection.sendall(b"\x05\x01\x00" + b"\x05\x01\x00\x03%c%b\x00\x50" % (len(name), name))
        return apps.read_exactly(connection, 4)[3]


@pytest.mark.parametrize(
    ("dns", "code", "cause"),
    [("false", 8, "a name needs the DNS proxy"), ("true", 4, "cannot resolve nowhere.example")],
)
def test_socks5_refuses_a_name_that_it_cannot_resolve(
    lab: Lab, dns: str, code: int, cause: str
) -> None:
    Resolver(lab.outer, {})
    node = lab.node("a", {"UNSTABLE_ENABLE_SOCKS5": "true", "ISTIO_META_DNS_CAPTURE": dns})

    assert socks_reply_code(node.pod("client"), b"nowhere.example") == code
    node.proxy.wait_access(error=cause)


def test_a_resolvers_answer_to_another_query_is_not_passed_on(lab: Lab) -> None:
    def answer_something_else(connection: socket.socket) -> None:
        query = apps.read_exactly(connection, int.from_bytes(apps.read_exactly(connection, 2)))
        other = query[:2] + b"\x81\x80" + query_for("other.example")[4:]
        connection.sendall(len(other).to_bytes(2) + other)

    lab.outer.serve(DEFAULT_RESOLVER[1], answer_something_else)
    client = lab.node("a").pod("client")

    assert addresses_in(exchange(client, query_for("asked.example"), tcp=True)) == ["SERVFAIL"]
