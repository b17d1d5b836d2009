"""Connections aimed at the proxy itself."""

import pytest
from common import Mesh, echoes, tunnel_to
from paths import SOCKS5_PORT

from lab import Lab, apps
from lab.model import Workload
from lab.proxy import METRICS_PORT
from lab.redirection import HBONE_PORT, OUTBOUND_PORT, PLAINTEXT_PORT

OWN_PORTS = (OUTBOUND_PORT, PLAINTEXT_PORT, HBONE_PORT, SOCKS5_PORT)
NOT_TLS = b"neither TLS nor SOCKS"


def test_the_proxys_own_ports_lead_nowhere(lab: Lab) -> None:
    mesh = Mesh(lab, {"UNSTABLE_ENABLE_SOCKS5": "true"})
    client, server, visitor = mesh.client, mesh.server, lab.host("visitor")
    tunnel = tunnel_to(lab, server)

    for port in OWN_PORTS:
        assert tunnel.connect(apps.authority(server.at(port))).status == 503
        for caller in (client, visitor):
            with caller.connect(server.at(port)) as connection:
                assert not apps.round_trip(connection, NOT_TLS)
    for port in (OUTBOUND_PORT, PLAINTEXT_PORT):
        for ip in ("127.0.0.1", "::1", *client.addresses):
            assert not echoes(client, (ip, port))

    for node in (mesh.a, mesh.b):
        node.proxy.wait_access(error="attempted recursive call to ourselves")
        # A loop would have left thousands.
        assert len(node.proxy.access_log()) < 50
    assert mesh.works()


@pytest.mark.one_proxy
def test_metrics_are_served_over_hbone(lab: Lab) -> None:
    node = lab.node("a")
    client, own = node.pod("client"), node.proxy.host
    record = Workload(
        own.name,
        "istio-system",
        own.addresses,
        service_account="ztunnel",
        workload_name="ztunnel",
        node=node.name,
    )
    lab.xds.apply(record)

    page = client.run(["curl", "-fsS", f"http://{own.ipv4}:{METRICS_PORT}/metrics"]).stdout

    assert "# TYPE" in page
    node.proxy.wait_metric(
        "istio_tcp_connections_opened_total",
        1,
        reporter="destination",
        destination_workload="ztunnel",
        destination_principal=record.identity,
        source_principal=client.identity,
        connection_security_policy="mutual_tls",
    )
