"""Services whose endpoints are on another network, behind a gateway."""

import dataclasses
import socket

import pytest
from common import ECHO_PORT, ONE_WORKER, echoes, greeting
from fake_pods import HbonePod, plain_pod
from paths import NO_PINGS, is_reset

from lab import WAIT_TIMEOUT, Lab, apps, hbone
from lab.model import Gateway, LoadBalancing, NamespacedHostname, NetworkAddress, Workload
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream

VIP = "10.96.1.1"
PAIR_PORT = 9000


class TwoNetworks:
    """A client in the east, and in the west a gateway and the one endpoint of a Service."""

    def __init__(self, lab: Lab) -> None:
        self.east = lab.node("east", ONE_WORKER | {"NETWORK": "east"})
        self.west = lab.node("west", {"NETWORK": "west"})
        self.client = self.east.pod("client", network="east")
        self.gateway = HbonePod(lab, "gateway", self._relay, network="west", hostname="gate.west")
        self.reference = Gateway(NetworkAddress(self.gateway.pod.ipv4, "west"))
        self.server = self.west.pod(
            "server", network="west", network_gateway=self.reference, cluster_id="far"
        )
        self.behind_gateway = self.server
        self.service = lab.service(
            "web",
            {80: ECHO_PORT, PAIR_PORT: PAIR_PORT},
            self.server,
            addresses=[NetworkAddress(VIP, "east")],
            subject_alt_names=[self.server.identity],
        )

    def pair(self) -> tuple[socket.socket, socket.socket]:
        with self.server.listen(PAIR_PORT) as listener:
            return self.client.connect((VIP, PAIR_PORT)), self.server.accept(listener)

    def _relay(self, stream: Stream) -> None:
        hbone.relay(stream, self.gateway.pod.connect(self.behind_gateway.at(HBONE_PORT)))


@pytest.fixture
def networks(lab: Lab) -> TwoNetworks:
    lab.env |= NO_PINGS
    return TwoNetworks(lab)


def test_a_remote_endpoint_is_reached_by_a_tunnel_in_a_tunnel(networks: TwoNetworks) -> None:
    client, server, gateway = networks.client, networks.server, networks.gateway
    server.serve(ECHO_PORT)

    assert all(echoes(client, (VIP, 80)) for _ in range(3))
    assert len(gateway.server.tunnels) == 1  # The outer tunnel is shared, the inner ones are not.
    server.update(network_gateway=Gateway(NamespacedHostname("default", "gate.west")))
    assert echoes(client, (VIP, 80))

    assert gateway.authorities == [f"{networks.service.host}:80"] * 4
    assert not {"x-forwarded-network", "x-istio-source"} & gateway.server.streams[0].headers.keys()
    sent = networks.east.proxy.wait_access(direction="outbound")
    assert (sent["dst.identity"], sent["dst.workload"]) == (server.identity, "server")
    assert networks.west.proxy.wait_access(direction="inbound")["src.identity"] == client.identity


def test_a_named_target_port_is_resolved_on_the_other_network(lab: Lab) -> None:
    client = lab.node("east", {"NETWORK": "east"}).pod("client", network="east")
    backend = HbonePod(lab, "backend", publish=False)

    def relay(stream: Stream) -> None:
        hbone.relay(stream, gateway.pod.connect(backend.pod.at(HBONE_PORT)))

    gateway = HbonePod(lab, "gateway", relay, network="west")
    vip, names = NetworkAddress(VIP, "east"), [backend.pod.identity]
    service = lab.service("web", {80: 0}, addresses=[vip], subject_alt_names=names)
    reference = Gateway(NetworkAddress(gateway.pod.ipv4, "west"))
    stand_in = Workload("all", uid="west/all", network="west", network_gateway=reference)
    lab.xds.apply(stand_in.joining(service))

    assert greeting(client, (VIP, 80)) == "backend"
    assert backend.authorities == [f"{service.host}:80"]


def test_a_remote_waypoint_is_reached_through_the_gateway(lab: Lab, networks: TwoNetworks) -> None:
    waypoint = HbonePod(lab, "waypoint", network="west", network_gateway=networks.reference)
    networks.behind_gateway = waypoint.pod
    front = lab.service(
        "front",
        {HBONE_PORT: HBONE_PORT},
        waypoint.pod,
        addresses=[NetworkAddress("10.96.1.2", "east")],
        subject_alt_names=[waypoint.pod.identity],
    )
    reference = Gateway(NamespacedHostname("default", front.host))
    lab.xds.apply(dataclasses.replace(networks.service, waypoint=reference))

    assert greeting(networks.client, (VIP, 80)) == "waypoint"
    assert networks.gateway.authorities == waypoint.authorities == [f"{networks.service.host}:80"]
    assert waypoint.server.streams[0].headers["x-forwarded-network"] == "east"
    assert waypoint.server.tunnels[0].peer_identity == networks.client.identity


def test_the_far_end_must_have_one_of_the_services_names(lab: Lab, networks: TwoNetworks) -> None:
    echo = networks.server.serve(ECHO_PORT)
    for names in ([networks.gateway.pod.identity], []):
        lab.xds.apply(dataclasses.replace(networks.service, subject_alt_names=names))
        assert not echoes(networks.client, (VIP, 80))
    assert echo.peers == []


def test_a_service_fails_over_to_the_other_network(lab: Lab, networks: TwoNetworks) -> None:
    networks.server.serve(ECHO_PORT, apps.greeter("remote"))
    lab.xds.apply(
        dataclasses.replace(networks.service, load_balancing=LoadBalancing(["NETWORK"], "FAILOVER"))
    )
    local = plain_pod(lab, "local", network="east")
    local.join(networks.service)

    assert {greeting(networks.client, (VIP, 80)) for _ in range(10)} == {"local"}
    local.update(status="UNHEALTHY")
    assert greeting(networks.client, (VIP, 80)) == "remote"


@pytest.mark.culvert_only
def test_an_upload_outlasts_a_remote_server_that_half_closed_first(networks: TwoNetworks) -> None:
    near, far = networks.pair()
    far.shutdown(socket.SHUT_WR)
    assert near.recv(1) == b""

    # The client's end of stream ends both directions while much of the upload is still queued.
    sent = apps.in_background(lambda: apps.send_checksummed(near, 16 << 20))
    assert apps.receive_checksummed(far) == sent.result(WAIT_TIMEOUT)


@pytest.mark.culvert_only
def test_resets_cross_both_tunnels(networks: TwoNetworks) -> None:
    for order in (1, -1):
        aborter, other = networks.pair()[::order]
        aborter.sendall(b"x")
        assert other.recv(1) == b"x"
        apps.abort(aborter)
        assert is_reset(other)

    near, far = networks.pair()
    far.sendall(b"x")
    assert near.recv(1) == b"x"
    networks.gateway.server.streams[-1].reset()  # The outer stream, under a healthy inner one.
    assert is_reset(near)
    assert is_reset(far)  # The gateway has hung up on the inner tunnel.
