"""How the successor authorizes, logs and counts the connections that it takes over."""

import signal
import time

import flows
import pytest
from common import ECHO_PORT, Mesh
from paths import is_reset
from upgrades import NO_DEADLINE, Upgradable, flows_on, handed_over, handovers, wait_taken, way

from lab import Lab, apps, hbone
from lab.model import Authorization, Match
from lab.redirection import HBONE_PORT
from lab.volume import Volume

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

SOCKETS = "istio_tcp_sockets_open"
CHANGED = "connection closed due to policy change"


def test_a_connection_is_logged_once_with_its_whole_size_and_duration(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways, ["streaming"])
    opened = time.monotonic()
    predecessors = []
    moving = 0.0  # Neither process can time the release on its way from one to the other.
    for _ in range(2):
        with flows.under_way(held):
            predecessors.append(old := mesh.a.proxy)
            mesh.a.start_successor().wait_ready()
            signalled = time.monotonic()
            old.send_signal(signal.SIGTERM)
            wait_taken(mesh.a.proxy, len(held))
            moving += time.monotonic() - signalled
            assert old.wait_exit() == 0
    lived_ms = int(1000 * (time.monotonic() - opened - moving))

    flows.finish(held)

    last = mesh.a.proxy
    last.stop()
    assert [proxy.access_log() for proxy in predecessors] == [[], []]
    assert len(last.access_log()) == len(held)
    for flow, path in zip(held, mesh.ways, strict=True):
        own, theirs = (flow.up, flow.down) if path.client is mesh.pod else (flow.down, flow.up)
        (line,) = last.access_log(bytes_sent=own.sent, bytes_recv=theirs.sent)
        assert line["direction"] == ("outbound" if path.client is mesh.pod else "inbound")
        assert line["src.addr"].startswith(apps.authority(flow.address).rpartition(":")[0])
        assert "error" not in line
        assert int(line["duration"].removesuffix("ms")) >= lived_ms
    for client, server in ((mesh.pod, mesh.other), (mesh.other, mesh.pod)):
        assert last.access_log(
            src_identity=client.identity,
            src_workload=client.name,
            dst_identity=server.identity,
            dst_workload=server.name,
        )


def test_the_move_is_counted_and_later_traffic_keeps_its_labels(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways, ["idle"] * 5)
    sent = "istio_tcp_received_bytes_total"
    labels = [sample.labels for sample in mesh.a.proxy.wait_metric(sent, 2000).select(sent)]

    old, new = mesh.a.replace_proxy(), mesh.a.proxy

    assert handed_over(old) == len(held)
    new.wait_log(f"took over {len(held)} connections; declined: 0; lost: 0")
    assert (handovers(new, "in"), handovers(new, "out")) == ({"moved": len(held)}, {})
    scrape = new.metrics()
    assert scrape.total("culvert_handover_pause_seconds_count") == len(held)
    longest = scrape.total("culvert_handover_longest_pause_seconds")
    assert 0 < longest <= scrape.total("culvert_handover_pause_seconds_sum")
    assert scrape.total(SOCKETS, reporter="source") == len(held) / 2

    flows.finish(held)
    scrape = new.wait_metric("istio_tcp_connections_closed_total", len(held))
    # The old proxy has counted the first 100 bytes of each, and a sum over both must be right.
    assert [scrape.total(sent, **each) for each in labels] == [500] * len(mesh.ways)
    new.wait_for(lambda: not new.metrics().total(SOCKETS, reporter="source"), "no open socket")


def test_the_successor_authorizes_by_its_own_policies_at_once_and_from_then_on(lab: Lab) -> None:
    mesh = Mesh(lab, NO_DEADLINE)
    second, visitor = mesh.a.pod("second"), lab.host("visitor")
    of_client, of_second, plaintext = (
        way(caller.name, caller, mesh.server).flow() for caller in (mesh.client, second, visitor)
    )
    old = mesh.b.proxy
    old.host.cut_link()  # It never hears of the policy.
    lab.xds.push(Authorization("no", "DENY", [Match(principals=[mesh.client.principal])]))
    mesh.b.start_successor().wait_ready()
    of_client.check()

    mesh.b.retire(old)

    of_client.expect_reset()
    mesh.b.proxy.wait_access(error=CHANGED, src_identity=mesh.client.identity)
    flows.check([of_second, plaintext])
    lab.xds.push(Authorization("nor", "DENY", [Match(source_ips=[f"{visitor.ipv4}/32"])]))
    plaintext.expect_reset()
    of_second.finish()


def test_the_successor_applies_its_own_revocations_at_once_and_from_then_on(lab: Lab) -> None:
    node = lab.node("a", NO_DEADLINE)
    pod, caller = node.pod("pod"), lab.pod("caller")
    pod.serve(ECHO_PORT)
    good, bad, later, bad_server = (lab.authority.issue(caller.identity) for _ in range(4))
    kept, cut, cut_later = (
        hbone.dial(caller, pod.at(HBONE_PORT), each).connect(apps.authority(pod.at(ECHO_PORT)))
        for each in (good, bad, later)
    )
    hbone.HboneServer(caller, bad_server)
    outbound = pod.connect(caller.at(ECHO_PORT))
    assert all(map(apps.round_trip, (kept, cut, cut_later)))
    assert apps.round_trip(outbound)
    revoked = (bad.chain[0], bad_server.chain[0])
    volume = Volume(lab.directory / "crl", pem=lab.authority.revoke(*revoked))

    node.replace_proxy({"CRL_PATH": volume.path("pem")})

    assert is_reset(cut)
    assert is_reset(outbound)
    assert apps.round_trip(cut_later)
    volume.update(pem=lab.authority.revoke(*revoked, later.chain[0]))
    assert is_reset(cut_later)
    node.proxy.wait_metric("istio_tcp_connections_closed_total", 3, response_flags="CERT_REVOKED")
    assert apps.round_trip(kept)
