"""The settings that change which TLS a tunnel may use."""

import ssl

import pytest
from common import ECHO_PORT, echoes, tunnel_to
from partial_writes import update_keys
from transfers import arrives_whole

from lab import Lab, Pod, apps, hbone, wait_until
from lab.redirection import HBONE_PORT

pytestmark = pytest.mark.one_proxy


def tls12_only(lab: Lab, pod: Pod, *, server: bool = False) -> ssl.SSLContext:
    """Like an Envoy under Istio's FIPS 140-2 policy."""
    context = hbone.tls_context(lab.authority.issue(pod.identity), server=server)
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
    return context


def test_tls_1_2_is_refused_by_default(lab: Lab) -> None:
    pod, old = lab.node("a").pod("pod"), lab.pod("old")
    server = hbone.HboneServer(old, tls12_only(lab, old, server=True))

    assert not echoes(pod, old.at(ECHO_PORT))
    wait_until(lambda: server.failures, "a failed handshake")
    with pytest.raises((ssl.SSLError, ConnectionResetError)):
        hbone.dial(old, pod.at(HBONE_PORT), tls12_only(lab, old))


def test_tls_1_2_carries_traffic_both_ways_once_enabled(lab: Lab) -> None:
    pod, old = lab.node("a", {"TLS12_ENABLED": "true"}).pod("pod"), lab.pod("old")
    pod.serve(ECHO_PORT)
    server = hbone.HboneServer(old, tls12_only(lab, old, server=True))

    outbound = pod.connect(old.at(ECHO_PORT))
    assert arrives_whole(outbound, outbound, 2 << 20)
    assert server.tunnels[0].peer_identity == pod.identity

    tunnel = hbone.dial(old, pod.at(HBONE_PORT), tls12_only(lab, old))
    inbound = tunnel.connect(apps.authority(pod.at(ECHO_PORT)))
    assert inbound.status == 200
    assert arrives_whole(inbound, inbound, 2 << 20)
    assert (tunnel.tls.version(), tunnel.peer_identity) == ("TLSv1.2", pod.identity)

    modern = hbone.dial(old, pod.at(HBONE_PORT), lab.authority.issue(old.identity))
    assert modern.tls.version() == "TLSv1.3"


@pytest.mark.culvert_only
@pytest.mark.one_engine
def test_a_flood_of_key_updates_ends_the_tunnel_though_data_comes_between(lab: Lab) -> None:
    node = lab.node("a")
    server = node.pod("server")
    server.serve(ECHO_PORT)
    tunnel = tunnel_to(lab, server)
    stream = tunnel.connect(apps.authority(server.at(ECHO_PORT)))

    def send_updates(count: int) -> None:
        with tunnel.changed:
            for _ in range(count):
                update_keys(tunnel)
                stream.sendall(b"x")
        tunnel.ping()

    assert stream.status == 200
    send_updates(90)
    with pytest.raises(ConnectionResetError):
        send_updates(1000)
    node.proxy.wait_metric("culvert_limits_reached_total", 1, limit="key_updates")


@pytest.mark.culvert_only
@pytest.mark.one_engine
def test_the_post_quantum_policy_starts_only_where_openssl_has_ml_kem(lab: Lab) -> None:
    proxy = lab.node("a", {"COMPLIANCE_POLICY": "pqc"}).proxy

    if ssl.OPENSSL_VERSION_INFO >= (3, 5):  # Python and the proxy both use the system's.
        # The lab's control plane has no ML-KEM, and the proxy settles for nothing less.
        assert "state manager" in proxy.wait_for(proxy.readiness, "an answer to the probe")
    else:
        assert proxy.wait_exit() != 0
        assert all(word in proxy.output() for word in ("pqc", "OpenSSL", "MLKEM"))
