"""xDS through restarts, outages, bad messages and very large meshes, and on demand."""

import contextlib

import pytest
from common import ECHO_PORT, Mesh, echoes, is_refused
from paths import drop, stop_dropping
from traffic import Traffic

from lab import Lab, apps, large_mesh
from lab.capture import Capture
from lab.model import ADDRESS_TYPE, Authorization, Match, Workload
from lab.network import CONTROL_HOSTNAME, CONTROL_IPV4
from lab.proxy import Proxy
from lab.redirection import HBONE_PORT

pytestmark = pytest.mark.one_engine

ON_DEMAND = {"XDS_ON_DEMAND": "true", "ISTIO_META_DNS_CAPTURE": "false"}


def workload_count(proxy: Proxy) -> float:
    return proxy.metrics().total("culvert_config_resources", kind="workload")


def wait_disconnected(proxy: Proxy) -> None:
    proxy.wait_for(lambda: not proxy.metrics().total("culvert_xds_connected"), "the loss of xDS")


def offered_versions(lab: Lab) -> int:
    """How many addresses the latest subscriber said that it held."""
    return len([s for s in lab.xds.subscriptions if s.type_url == ADDRESS_TYPE][-1].held_versions)


def test_a_restarted_proxy_passes_nothing_until_it_is_configured(mesh: Mesh) -> None:
    lab, secret = mesh.lab, b"confidential"
    outsider = lab.host("outsider")
    lab.xds.apply(Authorization("only", "ALLOW", [Match(principals=[mesh.client.principal])]))
    lab.xds.stop()
    for node in (mesh.a, mesh.b):
        node.proxy.kill()
        node.start_proxy()

    with Capture(lab.outer) as wire:
        for node in (mesh.a, mesh.b):
            node.proxy.wait_for(node.proxy.readiness, "an answer to the readiness probe")
            assert "state manager" in node.proxy.readiness()
        for client in (mesh.client, outsider):
            with contextlib.suppress(ConnectionError):
                assert not apps.round_trip(client.connect(mesh.server.at(ECHO_PORT)), secret)
        assert not mesh.echo.peers

        lab.xds.start()
        for node in (mesh.a, mesh.b):
            node.proxy.wait_ready()
        assert apps.round_trip(mesh.connect(), secret)
        assert is_refused(outsider, mesh.server.at(ECHO_PORT), mesh.echo)
    assert not wire.shows(secret)
    opened = [s for s in wire.between(mesh.client, mesh.server) if s.opens_connection]
    assert {segment.destination[1] for segment in opened} == {HBONE_PORT}


@pytest.mark.culvert_only
@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_traffic_outlasts_an_outage_and_deletions_apply_after_it(lab: Lab, silent: bool) -> None:
    mesh = Mesh(lab, {"CULVERT_CONTROL_PING_INTERVAL": "2s"})
    outsider, doomed = lab.host("outsider"), lab.pod("doomed")
    policy = Authorization("only", "ALLOW", [Match(principals=[mesh.client.principal])])
    lab.xds.apply(policy)
    for proxy in lab.proxies:
        proxy.wait_ready()

    with Traffic(mesh.client, mesh.server.at(ECHO_PORT)):
        if silent:
            drop(lab.outer, f"tcp dport {lab.xds.port}")
        else:
            lab.xds.stop()
        for proxy in lab.proxies:
            wait_disconnected(proxy)
            assert proxy.readiness() == "ready\n"
        if silent:
            lab.xds.stop()  # Forgets the dead streams.
            stop_dropping(lab.outer)
        lab.xds.remove(doomed.workload, policy)
        assert is_refused(outsider, mesh.server.at(ECHO_PORT), mesh.echo)
        lab.xds.start()
        lab.xds.wait_for_proxies(2)
    assert offered_versions(lab) == 3
    assert workload_count(mesh.a.proxy) == 2
    assert echoes(outsider, mesh.server.at(ECHO_PORT))


@pytest.mark.culvert_only
@pytest.mark.parametrize(
    ("workloads", "versions_fit"),
    [(10_000, True), pytest.param(100_000, False, marks=pytest.mark.slow)],
)
def test_a_large_mesh_survives_a_reconnect(lab: Lab, workloads: int, versions_fit: bool) -> None:
    lab.xds.ack_timeout *= 10
    services = workloads // 20
    node = lab.node("a")
    client, server = node.pod("client"), node.pod("server")
    server.serve(ECHO_PORT)

    with Traffic(client, server.at(ECHO_PORT)):
        lab.xds.load(large_mesh.generate(workloads, services, in_first=3000))
        assert workload_count(node.proxy) == workloads + 2
        lab.xds.stop()
        lab.xds.remove(large_mesh.workload(0, 0))
        lab.xds.start()
        lab.xds.wait_for_proxies(1)
        node.proxy.wait_for(lambda: workload_count(node.proxy) == workloads + 1, "the removal")
    assert offered_versions(lab) == (workloads + services + 2 if versions_fit else 0)


@pytest.mark.culvert_only
def test_a_reconnect_works_when_the_names_alone_exceed_the_servers_limit(lab: Lab) -> None:
    node = lab.node("a")
    node.proxy.wait_ready()
    workloads = [Workload(f"w{number}", uid=f"{number:05000}") for number in range(900)]
    lab.xds.apply(*workloads)
    lab.xds.stop()
    lab.xds.remove(workloads[0])
    lab.xds.start()
    lab.xds.wait_for_proxies(1)

    assert offered_versions(lab) == 0
    node.proxy.wait_for(lambda: workload_count(node.proxy) == len(workloads) - 1, "the removal")


@pytest.mark.culvert_only
@pytest.mark.parametrize(
    ("byte", "size", "cause"),
    [(b"\xff", 100, "is malformed"), (b"\0", 210 << 20, "larger than the limit of 209715200")],
    ids=["malformed", "oversized"],
)
def test_a_bad_response_is_refused_and_the_last_state_keeps_serving(
    lab: Lab, byte: bytes, size: int, cause: str
) -> None:
    node = lab.node("a")
    client, server = node.pod("client"), node.pod("server")
    echo = server.serve(ECHO_PORT)

    with Traffic(client, server.at(ECHO_PORT)):
        lab.xds.send_raw(byte * size)
        # A sanitizer build on a busy machine is slow to read 200 MiB.
        node.proxy.wait_log("xDS stream ended", cause, timeout=180)
        node.proxy.wait_metric("culvert_xds_connected", 1)
    lab.xds.apply(Authorization("nobody", "ALLOW"))
    assert is_refused(client, server.at(ECHO_PORT), echo)


@pytest.mark.culvert_only
def test_a_new_deny_policy_with_a_fault_still_denies(mesh: Mesh) -> None:
    faulty = Authorization("no", "DENY", [Match(destination_ports=[70_000])])
    for reply in mesh.lab.xds.offer(faulty):
        assert "port 70000 is out of range" in (reply.error or "")
    assert is_refused(mesh.client, mesh.server.at(ECHO_PORT), mesh.echo)


@pytest.mark.culvert_only
def test_a_rotated_token_is_used_by_the_next_calls(lab: Lab) -> None:
    node = lab.node("a")
    node.proxy.wait_ready()
    lab.xds.token = lab.ca.token = "rotated"
    (node.proxy.directory / "var/run/secrets/tokens/istio-token").write_text("rotated\n")
    lab.xds.restart()
    lab.xds.wait_for_proxies(1)

    [request] = lab.ca.wait_for_requests(node.pod("client").identity)
    assert request.headers["authorization"] == "Bearer rotated"
    assert "rotated" not in node.proxy.output()


@pytest.mark.culvert_only
def test_a_server_is_accepted_only_under_a_configured_name(lab: Lab) -> None:
    by_address = {"XDS_ADDRESS": f"{CONTROL_IPV4}:{lab.xds.port}"}
    refusing = lab.node("a", by_address)
    accepting = lab.node("b", by_address | {"ALT_XDS_HOSTNAME": CONTROL_HOSTNAME})

    accepting.proxy.wait_ready()
    refusing.proxy.wait_log("hostname mismatch")
    assert "state manager" in refusing.proxy.readiness()


@pytest.mark.culvert_only
def test_on_demand_a_proxy_holds_only_what_it_uses(lab: Lab) -> None:
    mesh = Mesh(lab, ON_DEMAND)
    lab.pod("unused")
    site = lab.host("site")
    site.serve(ECHO_PORT)
    service = lab.service("web", {80: ECHO_PORT}, mesh.server)
    lab.xds.apply(Authorization("only", "ALLOW", [Match(principals=[mesh.client.principal])]))
    assert workload_count(mesh.a.proxy) == 1

    assert mesh.works()
    assert echoes(mesh.client, service.at(80))
    assert echoes(mesh.client, site.at(ECHO_PORT))
    assert {f"/{mesh.server.ipv4}", f"/{service.at(80)[0]}", f"/{site.ipv4}"} <= {*lab.xds.demands}
    assert workload_count(mesh.a.proxy) == 2

    lab.xds.stop()
    lab.xds.remove(mesh.server.workload)
    lab.xds.start()
    mesh.a.proxy.wait_for(lambda: workload_count(mesh.a.proxy) == 1, "the removal")


@pytest.mark.culvert_only
def test_on_demand_silence_never_passes_for_outside_the_mesh(lab: Lab) -> None:
    mesh = Mesh(lab, ON_DEMAND | {"CULVERT_CONNECT_TIMEOUT": "6s", "CULVERT_WORKLOAD_WAIT": "6s"})
    lab.xds.answers_demands = False
    assert is_refused(mesh.client, mesh.server.at(ECHO_PORT), mesh.echo)

    lab.xds.answers_demands = True
    mesh.a.proxy.wait_for(mesh.works, "the next lookup")
