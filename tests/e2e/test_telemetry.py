"""Metrics and the access log. What ztunnel also does is checked against both."""

import contextlib
import fcntl
import gzip
import http.client
import os
import re

import pytest
from common import ECHO_PORT, Mesh, echoes, is_refused, tunnel_to

from lab import Host, Lab, Pod, Proxy, apps, wait_until
from lab.ca import Issuance
from lab.hbone import HboneServer
from lab.model import Authorization, Locality, Match, Service, Workload
from lab.proxy import METRICS_PORT

pytestmark = pytest.mark.one_engine

OPENED = "istio_tcp_connections_opened_total"
CLOSED = "istio_tcp_connections_closed_total"
FAILED = "istio_tcp_connections_failed_total"
REFUSED = "culvert_connections_refused_total"
STRICT = "istio_converted_static_strict"  # What istiod makes of a strict PeerAuthentication.
REQUEST, REPLY = b"abc", b"hello"
AWKWARD = 'a"b\\c\nd\te\x1b[0m'

Fields = dict[str, object]


def party_labels(side: str, pod: Pod | None, *, principal: bool = True) -> dict[str, str]:
    names = "workload canonical_service canonical_revision workload_namespace principal app version"
    labels = dict.fromkeys([*names.split(), "cluster", "region", "zone"], "unknown")
    if pod:
        record = pod.workload
        labels |= {
            "workload": record.workload_name,
            "canonical_service": record.canonical_name,
            "canonical_revision": record.canonical_revision,
            "workload_namespace": record.namespace,
            "principal": pod.identity if principal else "unknown",
            "app": record.canonical_name,
            "version": record.canonical_revision,
            "cluster": record.cluster_id,
        }
        if record.locality:
            labels |= {"region": record.locality.region, "zone": record.locality.zone}
    return {f"{side}_{name}": value for name, value in labels.items()}


def other_labels(reporter: str, service: Service | None, security: str) -> dict[str, str]:
    return {
        "reporter": reporter,
        "destination_service": service.host if service else "unknown",
        "destination_service_namespace": service.namespace if service else "unknown",
        "destination_service_name": service.name if service else "unknown",
        "request_protocol": "tcp",
        "response_flags": "-",
        "connection_security_policy": security,
    }


def party_fields(side: str, pod: Pod, *, identity: bool = True) -> Fields:
    fields = {"workload": pod.name, "namespace": pod.workload.namespace, "cluster": "Kubernetes"}
    fields |= {"identity": pod.identity} if identity else {}
    return {f"{side}.{name}": value for name, value in fields.items()}


def exchange(client: Host, address: apps.Address, server: Host) -> None:
    """One connection, with REQUEST one way and REPLY the other."""
    with server.listen(ECHO_PORT) as listener, client.connect(address) as near:
        near.sendall(REQUEST)
        with server.accept(listener) as far:
            assert apps.read_exactly(far, len(REQUEST)) == REQUEST
            far.sendall(REPLY)
        assert apps.read_to_end(near) == REPLY


def assert_one_exchange(proxy: Proxy, labels: dict[str, str], fields: Fields) -> None:
    samples = proxy.wait_metric(CLOSED, 1).samples
    traffic = [s for s in samples if re.fullmatch("istio_tcp_.*_total", s.name)]
    assert {sample.name: (sample.labels, sample.value) for sample in traffic} == {
        OPENED: (labels, 1),
        CLOSED: (labels, 1),
        "istio_tcp_received_bytes_total": (labels, len(REQUEST)),
        "istio_tcp_sent_bytes_total": (labels, len(REPLY)),
    }
    assert len(traffic) == 4

    line = dict(proxy.wait_access())
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", line.pop("time"))
    assert re.fullmatch(r"\d+ms", line.pop("duration"))
    assert re.fullmatch(r"[\d.]+:\d+", line.pop("src.addr"))
    outbound = labels["reporter"] == "source"
    assert line == {
        "level": "info",
        "scope": "access",
        "message": "connection complete",
        "direction": "outbound" if outbound else "inbound",
        "bytes_sent": len(REQUEST if outbound else REPLY),
        "bytes_recv": len(REPLY if outbound else REQUEST),
        **fields,
    }


def test_a_tunnelled_connection_has_istios_series_and_fields_at_both_ends(lab: Lab) -> None:
    a, b = lab.node("a"), lab.node("b")
    client = a.pod("client", workload_name="w1", canonical_name="c1", locality=Locality("r", "z"))
    server = b.pod("server", workload_name="w2", canonical_name="c2", namespace="shop")
    service = lab.service("db", {80: ECHO_PORT}, server, namespace="shop")

    exchange(client, service.at(80), server)

    parties = party_labels("source", client) | party_labels("destination", server)
    fields = party_fields("src", client) | party_fields("dst", server)
    fields |= {
        "dst.addr": f"{server.ipv4}:15008",
        "dst.hbone_addr": f"{server.ipv4}:{ECHO_PORT}",
        "dst.service": service.host,
    }
    for node, reporter in ((a, "source"), (b, "destination")):
        labels = parties | other_labels(reporter, service, "mutual_tls")
        assert_one_exchange(node.proxy, labels, fields)


@pytest.mark.one_proxy
def test_a_connection_to_the_outside_has_istios_series_and_fields(lab: Lab) -> None:
    node = lab.node("a")
    client, outside = node.pod("client"), lab.host("outside")

    exchange(client, outside.at(ECHO_PORT), outside)

    labels = party_labels("source", client, principal=False) | party_labels("destination", None)
    fields = party_fields("src", client, identity=False)
    fields["dst.addr"] = f"{outside.ipv4}:{ECHO_PORT}"
    assert_one_exchange(node.proxy, labels | other_labels("source", None, "unknown"), fields)


@pytest.mark.one_proxy
def test_plaintext_from_the_outside_has_istios_series_and_fields(lab: Lab) -> None:
    node = lab.node("a")
    server = node.pod("server")

    exchange(lab.host("outside"), server.at(ECHO_PORT), server)

    labels = party_labels("source", None) | party_labels("destination", server)
    fields = party_fields("dst", server, identity=False)
    fields["dst.addr"] = f"{server.ipv4}:{ECHO_PORT}"
    assert_one_exchange(node.proxy, labels | other_labels("destination", None, "unknown"), fields)


def test_a_denial_is_flagged_at_both_ends(mesh: Mesh) -> None:
    mesh.lab.xds.apply(Authorization("no", "DENY", [Match(namespaces=["default"])]))

    assert not mesh.works()

    for proxy, flag, error in (
        (mesh.a.proxy, "CONNECT", "http status: 401 Unauthorized"),
        (mesh.b.proxy, "DENY", "policy rejection: explicitly denied by: default/no"),
    ):
        scrape = proxy.wait_metric(FAILED, 1, response_flags=flag)
        assert scrape.total(CLOSED, response_flags=flag) == scrape.total(CLOSED) == 1
        assert scrape.total(OPENED, response_flags="-") == 1
        assert proxy.wait_access(error=error)["level"] == "error"


@pytest.mark.one_proxy
def test_a_connection_with_no_route_is_a_warning_and_no_series(lab: Lab) -> None:
    node = lab.node("a")
    client, empty = node.pod("client"), lab.service("empty", {80: 80})

    assert not echoes(client, empty.at(80))

    line = node.proxy.wait_access(message="connection failed", level="warn")
    assert list(line)[4:] == ["src.addr", "dst.addr", "direction", "error"]
    assert not node.proxy.metrics().select(OPENED)


def test_the_families_of_istios_dashboard_are_there(lab: Lab) -> None:
    mesh = Mesh(lab, {"ISTIO_META_ISTIO_VERSION": "1.99.0"})
    with mesh.connect():
        lab.xds.restart()
        scrape = mesh.a.proxy.wait_metric("istio_xds_connection_terminations_total", 1)

    assert scrape.total("istio_build", component="ztunnel", tag="1.99.0") == 1
    assert scrape.total("istio_tcp_sockets_open", reporter="source") == 1
    url = "type.googleapis.com/istio.workload.Address"
    assert scrape.total("istio_xds_message_total", url=url) > 0
    assert scrape.total("istio_xds_message_bytes_total", url=url) > 0
    assert scrape.total("workload_manager_active_proxy_count") == 1
    assert scrape.total("workload_manager_proxies_started_total") == 1
    assert [s.value for s in scrape.select("workload_manager_pending_proxy_count")] == [0]
    assert 0 < scrape.total("process_open_fds") < scrape.total("process_max_fds")


@pytest.mark.one_proxy
def test_prometheus_gets_compressed_openmetrics(lab: Lab) -> None:
    proxy = lab.node("a").proxy
    proxy.wait_ready()
    headers = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}

    with contextlib.closing(http.client.HTTPConnection("proxy")) as connection:
        connection.sock = lab.host("prometheus").connect(proxy.host.at(METRICS_PORT))
        connection.request("GET", "/stats/prometheus", headers=headers)
        response = connection.getresponse()
        page = gzip.decompress(response.read()).decode()

    assert response.headers["content-type"].startswith("application/openmetrics-text")
    assert "# TYPE istio_xds_message counter\n" in page
    assert page.endswith("# EOF\n")


@pytest.mark.one_proxy
def test_the_plain_format_has_istios_columns(lab: Lab) -> None:
    node = lab.node("a", {"LOG_FORMAT": None})
    client, outside = node.pod("client"), lab.host("outside")

    exchange(client, outside.at(ECHO_PORT), outside)

    assert re.fullmatch(
        r"\S+Z\tinfo\taccess\tconnection complete\t"
        rf'src.addr={client.ipv4}:\d+ src.workload="client" src.namespace="default" '
        rf'src.cluster="Kubernetes" dst.addr={outside.ipv4}:8080 direction="outbound" '
        r'bytes_sent=3 bytes_recv=5 duration="\d+ms"\n',
        node.proxy.wait_log("connection complete")["message"],
    )


@pytest.mark.culvert_only
@pytest.mark.parametrize("log_format", ["json", "plain"])
def test_awkward_names_stay_text(lab: Lab, log_format: str) -> None:
    node = lab.node("a", {"LOG_FORMAT": log_format})
    client, outside = node.pod(AWKWARD, service_account="client"), lab.host("outside")

    exchange(client, outside.at(ECHO_PORT), outside)

    node.proxy.wait_metric(CLOSED, 1, source_workload=r'a"b\c\nd\te\x1b[0m')
    line = node.proxy.wait_log("connection complete")
    if log_format == "json":
        assert line["src.workload"] == AWKWARD
    else:
        assert r'src.workload="a\"b\\c\nd\te\x1b[0m"' in line["message"]
    assert all(re.match(r'\{"level"|\d{4}-', text) for text in node.proxy.output().splitlines())
    assert "\x1b" not in node.proxy.output()


@pytest.mark.culvert_only
def test_a_peers_baggage_stays_text(lab: Lab) -> None:
    node = lab.node("a")
    server = node.pod("server")
    server.serve(ECHO_PORT)
    tunnel = tunnel_to(lab, server)
    lab.xds.remove(Workload("peer"))  # Baggage counts only for a source that is not known.
    claim = 'x"} 1 \\'

    stream = tunnel.connect(
        apps.authority(server.at(ECHO_PORT)), {"baggage": f"k8s.deployment.name={claim}"}
    )

    assert apps.round_trip(stream)
    assert node.proxy.metrics().total(OPENED, source_workload=claim) == 1


@pytest.mark.culvert_only
def test_a_stalled_standard_output_holds_up_nothing(lab: Lab) -> None:
    os.mkfifo(fifo := lab.directory / "log")
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        capacity = fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
        node = lab.node("a", wrapper=["sh", "-c", 'exec "$@" >"$0"', str(fifo)])
        client, outside = node.pod("client"), lab.host("outside")
        outside.serve(ECHO_PORT)
        count = capacity // 40  # Many times what the pipe holds.

        assert all(echoes(client, outside.at(ECHO_PORT)) for _ in range(count))
        node.proxy.wait_ready()

        log = bytearray()

        def caught_up() -> bool:
            log.extend(reader.read(capacity) or b"")
            return log.count(b"connection complete") == count

        wait_until(caught_up, "every access line")


@pytest.mark.culvert_only
def test_the_series_of_departed_workloads_expire_and_one_in_use_stays(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_METRICS_TTL": "2s"})
    client, lasting = node.pod("client"), lab.pod("lasting", tunnel_protocol="NONE")
    lasting.serve(ECHO_PORT)
    held = client.connect(lasting.at(ECHO_PORT))
    assert apps.round_trip(held)
    fleeting = lab.pod("fleeting", tunnel_protocol="NONE")
    fleeting.serve(ECHO_PORT)

    for name in (f"job-{number}" for number in range(20)):
        fleeting.update(workload_name=name)
        with client.connect(fleeting.at(ECHO_PORT)) as job:  # While in use, it cannot expire.
            assert apps.round_trip(job)
            node.proxy.wait_metric(OPENED, 1, destination_workload=name)
    lab.xds.remove(fleeting.workload)

    node.proxy.wait_for(
        lambda: "job-" not in node.proxy.http(METRICS_PORT, "/metrics")[1], "expiry"
    )
    assert node.proxy.metrics().total(OPENED, destination_workload="lasting") == 1


@pytest.mark.culvert_only
@pytest.mark.slow
def test_memory_levels_off_under_twenty_thousand_short_lived_workloads(lab: Lab) -> None:
    small_quarantine = "quarantine_size_mb=1"  # Freed memory that AddressSanitizer holds on to.
    node = lab.node("a", {"CULVERT_METRICS_TTL": "1s", "ASAN_OPTIONS": small_quarantine})
    client, host = node.pod("client"), lab.host("jobs")
    host.namespace.ip("route add local 10.200.0.0/16 dev lo")
    client.namespace.ip(f"route add 10.200.0.0/16 via {host.ipv4} dev eth0 onlink")
    host.serve(ECHO_PORT)

    def resident_after_round(first: int) -> float:
        jobs = [
            Workload(
                f"job-{n}",
                addresses=[f"10.200.{n // 250}.{n % 250 + 1}"],
                workload_name=f"job-{n}",
                tunnel_protocol="NONE",
            )
            for n in range(first, first + 2000)
        ]
        lab.xds.apply(*jobs)
        assert all(echoes(client, (job.addresses[0], ECHO_PORT)) for job in jobs)
        lab.xds.remove(*jobs)
        node.proxy.wait_for(lambda: not node.proxy.metrics().select(OPENED), "expiry")
        return node.proxy.metrics().total("process_resident_memory_bytes")

    resident = [resident_after_round(first) for first in range(0, 20_000, 2000)]

    print("resident MiB after each round:", [round(size / 2**20, 1) for size in resident])
    # Keeping the series would cost a kilobyte each.
    assert resident[-1] < max(resident[:3]) + 5 * 2**20


@pytest.mark.culvert_only
@pytest.mark.parametrize(
    ("policy", "meshed", "reason"),
    [
        (Authorization("rule", "DENY", [Match(namespaces=["default"])]), True, "policy_deny"),
        (Authorization("rule", "ALLOW", [Match(namespaces=["other"])]), True, "policy_no_allow"),
        (
            Authorization(STRICT, "DENY", [Match(not_principals=["*"])]),
            False,
            "plaintext_to_strict",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_denial_has_its_own_reason_and_names_the_policy(
    mesh: Mesh, policy: Authorization, meshed: bool, reason: str
) -> None:
    mesh.lab.xds.apply(policy)
    client = mesh.client if meshed else mesh.lab.host("outside")

    assert is_refused(client, mesh.server.at(ECHO_PORT), mesh.echo)

    assert mesh.b.proxy.wait_metric(REFUSED, 1, reason=reason).total(REFUSED) == 1
    line = mesh.b.proxy.wait_access(error=policy.key)
    assert line.get("src.identity") == (mesh.client.identity if meshed else None)


@pytest.mark.culvert_only
def test_a_wrong_peer_identity_has_its_own_reason_and_names_both(lab: Lab) -> None:
    client = (node := lab.node("a")).pod("client")
    server = lab.pod("server")
    impostor = "spiffe://cluster.local/ns/default/sa/impostor"

    with contextlib.closing(HboneServer(server, lab.authority.issue(impostor))):
        assert not echoes(client, server.at(ECHO_PORT))

    assert node.proxy.wait_metric(REFUSED, 1, reason="peer_identity").total(REFUSED) == 1
    assert server.identity in node.proxy.wait_access(error=impostor)["error"]


@pytest.mark.culvert_only
def test_trouble_shows_while_traffic_still_works(lab: Lab) -> None:
    lab.ca.default = Issuance(lifetime=30)
    mesh = Mesh(lab)
    assert mesh.works()
    proxy = mesh.a.proxy
    healthy = proxy.metrics()
    assert healthy.total("culvert_xds_connected") == 1
    assert healthy.total("culvert_config_age_seconds") == 0

    lab.ca.stop()
    lab.xds.stop()

    scrape = proxy.wait_metric("culvert_certificate_failures_total", 1)
    assert mesh.works()
    assert [sample.value for sample in scrape.select("culvert_xds_connected")] == [0]
    assert scrape.total("culvert_config_age_seconds") > 0
    expiry = scrape.total(
        "culvert_certificate_expiry_timestamp_seconds", identity=mesh.client.identity
    )
    assert expiry > scrape.total("process_start_time_seconds")


@pytest.mark.culvert_only
def test_routine_closes_and_reconnects_log_no_error(mesh: Mesh) -> None:
    assert mesh.works()
    apps.abort(mesh.connect())
    mesh.lab.xds.restart()
    mesh.lab.xds.wait_for_proxies(2)
    mesh.a.agent.restart()

    for proxy in mesh.lab.proxies:
        proxy.terminate()
        assert proxy.wait_exit() == 0
        assert [line for line in proxy.log() if line["level"] == "error"] == []
