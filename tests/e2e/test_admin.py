"""The admin port, and the HTTP ports under strain."""

import contextlib
import gzip
import http.client
import json
import resource
import signal
from typing import Any

import pytest
from common import ECHO_PORT, Mesh, echoes

from lab import Lab, Proxy, apps, large_mesh, protos
from lab.model import Authorization, Match
from lab.proxy import ADMIN_PORT, METRICS_PORT

pytestmark = pytest.mark.one_engine


@pytest.fixture
def proxy(lab: Lab) -> Proxy:
    ready = lab.node("a").proxy
    ready.wait_ready()
    return ready


def admin_json(proxy: Proxy, path: str) -> Any:
    status, body = proxy.http(ADMIN_PORT, path)
    assert status == 200, body
    return json.loads(body)


def fetch_profile(proxy: Proxy, path: str) -> Any:
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = proxy.host.connect(("127.0.0.1", ADMIN_PORT))
        connection.request("GET", path)
        encoded = gzip.decompress(connection.getresponse().read())
    return protos.message("perftools.profiles.Profile").FromString(encoded)


@pytest.mark.one_proxy
def test_the_admin_port_is_for_loopback_alone(lab: Lab, proxy: Proxy) -> None:
    assert "config_dump" in proxy.http(ADMIN_PORT, "/")[1]
    assert proxy.http(ADMIN_PORT, "/nothing") == (404, "")
    proxy.host.connect(("::1", ADMIN_PORT)).close()
    with pytest.raises(ConnectionRefusedError):
        lab.host("outside").connect(proxy.host.at(ADMIN_PORT))


@pytest.mark.one_proxy
def test_the_proxy_configuration_moves_two_ports(lab: Lab) -> None:
    config = "proxyAdminPort: 16000\nstatsPort: 16020\nproxyMetadata: {}"
    proxy = lab.node("a", {"PROXY_CONFIG": config}).proxy
    proxy.wait_ready()

    assert proxy.http(16000, "/")[0] == proxy.http(16020, "/metrics")[0] == 200
    assert not proxy.host.listens_on(ADMIN_PORT)
    assert not proxy.host.listens_on(METRICS_PORT)


@pytest.mark.one_proxy
def test_the_log_level_changes_while_it_runs(lab: Lab, proxy: Proxy) -> None:
    client, outside = lab.nodes[0].pod("client"), lab.host("outside")
    outside.serve(ECHO_PORT)

    def post(query: str) -> tuple[int, str]:
        return proxy.http(ADMIN_PORT, f"/logging?{query}", "POST")

    assert post("level=access=debug,info")[1].endswith("access=debug,info\n")
    assert echoes(client, outside.at(ECHO_PORT))
    proxy.wait_access(message="connection opened", level="debug")

    status, body = post("level=loud")
    assert (status, body.splitlines()[0]) == (400, "Invalid level provided: loud")
    assert "access=debug" in post("level=")[1]
    assert "access" not in post("level=info&reset")[1]
    assert proxy.http(ADMIN_PORT, "/logging")[0] == 405


@pytest.mark.one_proxy
def test_a_post_to_quitquitquit_ends_it(proxy: Proxy) -> None:
    assert proxy.http(ADMIN_PORT, "/quitquitquit")[0] == 405
    assert proxy.http(ADMIN_PORT, "/quitquitquit", "POST") == (200, "shutdown now\n")
    assert proxy.wait_exit() == 0


@pytest.mark.culvert_only
def test_every_port_answers_while_it_drains_and_a_second_interrupt_ends_it(lab: Lab) -> None:
    mesh = Mesh(lab, {"CONNECTION_TERMINATION_DEADLINE": "1h"})
    proxy = mesh.a.proxy
    with mesh.connect() as held:
        proxy.send_signal(signal.SIGINT)

        proxy.wait_for(lambda: proxy.readiness() == "not ready, pending: shutdown\n", "the drain")
        assert proxy.metrics().total("istio_tcp_sockets_open", reporter="source") == 1
        assert admin_json(proxy, "/status")["openConnections"] == 1
        assert apps.round_trip(held)

        proxy.send_signal(signal.SIGINT)
        assert proxy.wait_exit() == 0


@pytest.mark.culvert_only
def test_a_signal_before_the_first_configuration_ends_it(lab: Lab) -> None:
    lab.xds.stop()
    proxy = lab.node("a", {"CONNECTION_TERMINATION_DEADLINE": "1h"}).proxy

    proxy.terminate()

    assert proxy.wait_exit() == 0


@pytest.mark.culvert_only
def test_the_descriptor_limit_is_raised(lab: Lab) -> None:
    proxy = lab.node("a", wrapper=["prlimit", "--nofile=1024:4096"]).proxy
    proxy.wait_ready()

    assert resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE) == (4096, 4096)
    assert proxy.metrics().total("process_max_fds") == 4096


@pytest.mark.culvert_only
def test_a_cpu_profile_names_the_functions_that_carry_traffic(mesh: Mesh) -> None:
    with mesh.connect() as connection:
        taking = apps.in_background(
            lambda: fetch_profile(mesh.a.proxy, "/debug/pprof/profile?seconds=2&frequency=1000")
        )
        while not taking.done():
            assert apps.round_trip(connection, bytes(32 * 1024))

    profile = taking.result()
    names = [profile.string_table[function.name] for function in profile.function]
    assert any("culvert::io::" in name for name in names)
    located = {location.id for location in profile.location}
    assert all(set(sample.location_id) <= located for sample in profile.sample)


@pytest.mark.one_proxy
@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("profile?seconds=0", 400),
        ("profile?frequency=1001", 400),
        ("heap/profiling?activate=maybe", 400),
        ("heap", 500),
    ],
)
def test_a_profile_that_cannot_be_taken_is_refused(proxy: Proxy, path: str, status: int) -> None:
    assert proxy.http(ADMIN_PORT, f"/debug/pprof/{path}")[0] == status


@pytest.mark.smoke
@pytest.mark.culvert_only
def test_a_heap_profile_follows_activation_wherever_jemalloc_is_linked(
    lab: Lab, proxy: Proxy
) -> None:
    answer = proxy.http(ADMIN_PORT, "/debug/pprof/heap/profiling?activate=true")
    if b"libjemalloc.so" not in proxy.program.read_bytes():  # A build with sanitizers.
        assert answer[0] == 500
        return
    assert answer == (200, "heap profiling active: true\n")
    lab.xds.load(large_mesh.generate(20_000, 100))

    profile = fetch_profile(proxy, "/debug/pprof/heap")

    assert sum(sample.value[1] for sample in profile.sample) > 1_000_000
    assert any("culvert::" in text for text in profile.string_table)


def test_the_dump_has_istios_shape(lab: Lab) -> None:
    mesh = Mesh(lab, {"XDS_HEADER_TENANT": "blue"})
    service = lab.service("db", {80: ECHO_PORT}, mesh.server)
    lab.xds.apply(Authorization("no", "DENY", [Match(destination_ports=[81], namespaces=["a*"])]))
    client = mesh.client

    with client.connect(service.at(80)) as connection:
        assert apps.round_trip(connection)
        dump = admin_json(mesh.a.proxy, "/config_dump")
        source = apps.authority(connection.getsockname())

    assert dump["workloads"][0] == {
        "uid": client.workload.key,
        "name": "client",
        "namespace": "default",
        "workloadIps": list(client.addresses),
        "protocol": "HBONE",
        "status": "Healthy",
        "node": "a",
        "networkMode": "Standard",
        "trustDomain": "cluster.local",
        "serviceAccount": "client",
        "clusterId": "Kubernetes",
        "workloadName": "client",
        "workloadType": "deployment",
        "canonicalName": "client",
        "canonicalRevision": "v1",
        "capacity": 1,
    }
    key = mesh.server.workload.key
    endpoint = {"workloadUid": key, "port": {"80": ECHO_PORT}, "status": "Healthy"}
    assert [(s["vips"], s["endpoints"]) for s in dump["services"]] == [
        (service.aliases, {key: endpoint})
    ]
    assert [policy["rules"] for policy in dump["policies"]] == [
        [[[{"namespaces": [{"Prefix": "a"}], "destinationPorts": [81]}]]]
    ]
    assert [(c["identity"], c["state"]) for c in dump["certificates"]] == [
        (client.identity, "Available")
    ]
    outbound = {
        "src": source,
        "originalDst": apps.authority(service.at(80)),
        "actualDst": f"{mesh.server.ipv4}:15008",
        "protocol": "HBONE",
    }
    assert dump["workloadState"] == {
        client.uid: {
            "state": "Up",
            "info": {"name": "client", "namespace": "default", "serviceAccount": "client"},
            "connections": {"inbound": [], "outbound": [outbound]},
        }
    }
    config = {
        "adminAddr": {"Localhost": [True, ADMIN_PORT]},
        "statsAddr": {"SocketAddr": "[::]:15020"},
        "inboundAddr": "[::]:15008",
        "xdsAddress": f"https://{lab.xds.address}",
        "caRootCert": {"File": "./var/run/secrets/istio/root-cert.pem"},
        "localNode": "a",
        "proxyMode": "Shared",
        "packetMark": 1337,
        "numWorkerThreads": 2,
        "selfTerminationDeadline": {"secs": 4, "nanos": 0},
        "requireOriginalSource": None,
    }
    assert {name: dump["config"][name] for name in config} == config
    assert [name for name, _ in dump["config"]["xdsHeaders"]] == ["tenant"]


@pytest.mark.culvert_only
def test_no_token_key_or_header_value_is_shown(lab: Lab) -> None:
    secrets = {"AUTH_TOKEN": lab.xds.token, "CA_HEADER_KEY": "hunter2", "XDS_HEADER_KEY": "hunter3"}
    mesh = Mesh(lab, {**secrets, "RUST_LOG": "trace"})
    assert mesh.works()
    proxy = mesh.a.proxy

    pages = [proxy.http(ADMIN_PORT, path)[1] for path in ("/config_dump", "/status")]
    proxy.terminate()
    proxy.wait_exit()

    for text in (*pages, proxy.output()):
        assert not any(secret in text for secret in (*secrets.values(), "PRIVATE KEY"))


@pytest.mark.culvert_only
def test_a_large_dump_waits_for_its_reader_and_holds_up_nothing(lab: Lab, proxy: Proxy) -> None:
    lab.xds.load(large_mesh.generate(3000, 30))
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = proxy.host.connect(("127.0.0.1", ADMIN_PORT))
        connection.request("GET", "/config_dump")
        response = connection.getresponse()

        lab.xds.remove(large_mesh.service(0))
        assert proxy.readiness() == "ready\n"

        dump = json.load(response)
    assert (len(dump["workloads"]), len(dump["services"])) == (3000, 30)


@pytest.mark.culvert_only
def test_an_explanation_gives_the_reason_that_the_denial_logs(mesh: Mesh) -> None:
    mesh.lab.xds.apply(Authorization("only", "ALLOW", [Match(namespaces=["other"])]))
    proxy, to = mesh.b.proxy, apps.authority(mesh.server.at(ECHO_PORT))

    answer = admin_json(proxy, f"/explain?from=default%2Fclient&to={to}")

    assert not mesh.works()
    assert answer["authorization"]["reason"] in proxy.wait_access(error="policy")["error"]
    status, body = proxy.http(ADMIN_PORT, "/explain?from=default/client&to=%3Cb%3E")
    assert (status, "<b>" in body) == (400, True)
    assert proxy.http(ADMIN_PORT, "/explain")[0] == 400


@pytest.mark.culvert_only
def test_the_probe_is_answered_with_no_descriptor_left(lab: Lab, proxy: Proxy) -> None:
    client, outside = lab.nodes[0].pod("client"), lab.host("outside")
    outside.serve(ECHO_PORT)
    assert echoes(client, outside.at(ECHO_PORT))
    # UBSan needs a descriptor to check a type that is new to it, so let it meet them all first.
    proxy.wait_access()
    proxy.wait_metric("culvert_certificates_issued_total", 1)
    client.update(authorization_policies=["default/absent"])
    proxy.wait_log("default/absent")  # From the review that follows an update by a second.
    proxy.wait_metric("istio_tcp_connections_closed_total", 1)
    proxy.host.connect(("127.0.0.1", METRICS_PORT)).close()
    assert admin_json(proxy, "/status")["openConnections"] == 0
    limits = resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, (len(proxy.descriptors()) + 20, limits[1]))

    with contextlib.ExitStack() as stack:
        for _ in range(40):  # Takes what is left, for as long as a request's head may take.
            stack.enter_context(proxy.host.connect(("127.0.0.1", METRICS_PORT)))
        assert [proxy.readiness() for _ in range(3)] == ["ready\n"] * 3

    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, limits)
    assert proxy.metrics().total("process_open_fds") > 0
    assert echoes(client, outside.at(ECHO_PORT))
