"""A pod that calls many peers in turn keeps one tunnel to each, for as long as that is of use."""

import pytest
from common import ECHO_PORT, Mesh, echoes
from fake_pods import HbonePod
from overload import Site
from paths import NO_PINGS

from lab import Lab, apps, hbone, wait_until
from lab.apps import Address
from lab.model import Workload

pytestmark = pytest.mark.culvert_only

OPENED, RETIRED = "culvert_tunnels_opened_total", "culvert_tunnels_retired_total"


def many_targets(lab: Lab, count: int) -> list[Address]:
    """Workloads of one identity, for all of which one HBONE server answers."""
    host = HbonePod(lab, "targets", hbone.echo).pod
    addresses = [f"100.64.{number // 250}.{number % 250 + 1}" for number in range(count)]
    host.namespace.ip(*(f"address add {address} dev eth0" for address in addresses))
    lab.xds.apply(*(Workload(ip, addresses=[ip], service_account="targets") for ip in addresses))
    return [(address, ECHO_PORT) for address in addresses]


def test_a_scraper_gets_one_tunnel_to_each_target_whatever_the_workers(lab: Lab) -> None:
    node = lab.node("a", {"ZTUNNEL_WORKER_THREADS": "8"})
    scraper, targets = node.pod("scraper"), many_targets(lab, 60)

    for _ in range(4):
        assert all(echoes(scraper, target) for target in targets)

    # A worker that is busy with a handshake may pass a connection on.
    assert node.proxy.metrics().total(OPENED) < 1.2 * len(targets)


def test_idle_tunnels_make_way_before_any_connection_is_refused(lab: Lab) -> None:
    site = Site(lab, {}, open_files="256:256")
    targets = many_targets(lab, 200)

    assert all(echoes(site.target, target) for target in targets)

    assert site.reached("descriptors") == 0
    assert site.proxy.metrics().total(RETIRED, reason="budget") > 50
    site.check_neighbours()


def test_tunnels_to_a_pod_that_has_left_close_once_they_are_idle(lab: Lab) -> None:
    mesh = Mesh(lab, NO_PINGS)
    staying = mesh.b.pod("staying")
    staying.serve(ECHO_PORT)
    assert echoes(mesh.client, staying.at(ECHO_PORT))
    connection = mesh.connect()

    lab.xds.remove(mesh.server.workload)

    mesh.a.proxy.wait_metric(RETIRED, 1, reason="peer_left")
    assert apps.round_trip(connection)
    connection.close()
    wait_until(lambda: mesh.a.proxy.metrics().total("culvert_tunnels_open") == 1, "it to close")
