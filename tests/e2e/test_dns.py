"""The DNS proxy, behind the CNI's redirection."""

import dns.flags
import dns.message
import pytest
from common import both_families
from resolver import (
    DEFAULT_RESOLVER,
    KUBELET_SEARCH,
    MAX_MESSAGE_BYTES,
    PORT,
    Resolver,
    addresses_in,
    both_protocols,
    datagram_socket,
    exchange,
    query_for,
    resolve,
)

from lab import Lab, Pod
from lab.proxy import Environment
from lab.redirection import DNS_PORT

pytestmark = pytest.mark.one_proxy

PUBLIC, PRIVATE = "192.0.2.1", "192.0.2.2"
SIXTY = sorted(f"192.0.2.{number}" for number in range(100, 160))


class TwoResolvers:
    """A pod, the cluster's resolver, and a private one that disagrees with it."""

    def __init__(self, lab: Lab, env: Environment | None = None) -> None:
        self.node = lab.node("a", env)
        self.pod = self.node.pod("client")
        self.cluster = Resolver(lab.outer, {"www.example": [PUBLIC], "large.example": SIXTY})
        self.host = lab.host("private")
        self.private = Resolver(self.host, {"www.example": [PRIVATE]})


def is_truncated(reply: bytes) -> bool:
    return bool(int.from_bytes(reply[2:4]) & dns.flags.TC)


def test_each_pod_gets_its_own_namespaces_service(lab: Lab) -> None:
    node = lab.node("a")
    for namespace in ("red", "blue"):
        service = lab.service("web", {80: 80}, namespace=namespace)
        pod = node.pod(f"client-{namespace}", namespace=namespace)
        for server in (DEFAULT_RESOLVER, lab.outer.at(PORT, ipv6=True)):
            for tcp in (False, True):
                assert resolve(pod, "web", "A", server, tcp) == [service.at(80)[0]]
                assert resolve(pod, "web", "AAAA", server, tcp) == [service.at(80, ipv6=True)[0]]


@pytest.mark.smoke
def test_dig_and_the_c_library_work_unchanged(lab: Lab) -> None:
    pod = TwoResolvers(lab).pod
    vip, _ = lab.service("web", {80: 80}).at(80)
    (pod.etc / "resolv.conf").write_text(
        f"nameserver {DEFAULT_RESOLVER[0]}\n{KUBELET_SEARCH}\noptions ndots:5\n"
    )
    for protocol in ("+notcp", "+tcp"):
        printed = pod.run(["dig", "-r", "+short", protocol, "web", "www.example", "large.example"])
        local, outside, *large = (word for word in printed.stdout.split() if word[-1] != ".")
        assert (local, outside, sorted(large)) == (vip, PUBLIC, SIXTY)
    for name, address in (("web.default", vip), ("www.example", PUBLIC)):
        assert pod.run(["getent", "ahostsv4", name]).stdout.split()[0] == address


@pytest.mark.culvert_only
@both_protocols
@both_families
def test_an_unknown_name_goes_to_the_resolver_that_the_pod_addressed(
    lab: Lab, tcp: bool, ipv6: bool
) -> None:
    dns_lab = TwoResolvers(lab)
    pod, private = dns_lab.pod, dns_lab.host.at(PORT, ipv6)
    for _ in range(2):  # The second round is served from the cache.
        assert resolve(pod, "www.example", "A", private, tcp) == [PRIVATE]
        assert resolve(pod, "www.example", "A", lab.outer.at(PORT, ipv6), tcp) == [PUBLIC]
    [heard] = dns_lab.private.heard
    assert (heard.source, heard.tcp) == (pod.at(0, ipv6)[0], tcp)

    query = dns.message.make_query("Gone.Example", "TXT", want_dnssec=True).to_wire()
    reply = exchange(pod, query, private, tcp)
    heard = dns_lab.private.heard[-1]
    assert (heard.query[2:], reply) == (query[2:], query[:2] + heard.response[2:])


@pytest.mark.culvert_only
def test_one_socket_can_ask_two_resolvers_at_once(lab: Lab) -> None:
    dns_lab = TwoResolvers(lab)
    expected = {DEFAULT_RESOLVER: [PUBLIC], dns_lab.host.at(PORT): [PRIVATE]}
    with datagram_socket(dns_lab.pod, PUBLIC) as client:
        for server in expected:
            client.sendto(query_for("www.example"), server)
        replies = [client.recvfrom(MAX_MESSAGE_BYTES) for _ in expected]
    assert {server: addresses_in(reply) for reply, server in replies} == expected


@pytest.mark.culvert_only
@both_protocols
def test_no_other_resolver_stands_in_for_one_that_refuses(lab: Lab, tcp: bool) -> None:
    dns_lab = TwoResolvers(lab)
    nobody = lab.host("nobody").at(PORT)
    assert resolve(dns_lab.pod, "www.example", "A", nobody, tcp) == ["SERVFAIL"]
    assert not dns_lab.cluster.heard


def test_what_one_pod_is_told_never_reaches_another(lab: Lab) -> None:
    dns_lab = TwoResolvers(lab)
    other = dns_lab.node.pod("other")
    dns_lab.pod.namespace.nft(
        "table ip own { chain out { type nat hook output priority -50;"
        f" udp dport {PORT} dnat to {dns_lab.host.ipv4}; }}; }}"
    )
    assert resolve(dns_lab.pod, "www.example") == [PRIVATE]
    assert resolve(other, "www.example") == [PUBLIC]


@both_protocols
def test_switched_off_the_proxys_own_resolver_is_asked_from_the_pod(lab: Lab, tcp: bool) -> None:
    dns_lab = TwoResolvers(lab, {"CULVERT_DNS_POD_RESOLVER": "false"})
    assert resolve(dns_lab.pod, "www.example", "A", dns_lab.host.at(PORT), tcp) == [PUBLIC]
    assert [(h.source, h.tcp) for h in dns_lab.cluster.heard] == [(dns_lab.pod.ipv4, False)]
    assert not dns_lab.private.heard


@both_protocols
def test_a_query_to_the_proxy_itself_goes_to_its_own_resolver(lab: Lab, tcp: bool) -> None:
    pod = TwoResolvers(lab).pod
    assert resolve(pod, "www.example", "A", ("127.0.0.1", DNS_PORT), tcp) == [PUBLIC]
    assert resolve(pod, "gone.example", "A", ("::1", DNS_PORT), tcp) == ["NXDOMAIN"]


@pytest.mark.culvert_only
@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
def test_a_listener_on_every_address_serves_redirected_ipv4(lab: Lab, wildcard: str) -> None:
    dns_lab = TwoResolvers(lab, {"ISTIO_META_DNS_PROXY_ADDR": f"{wildcard}:{DNS_PORT}"})
    for tcp in (False, True):
        assert resolve(dns_lab.pod, "www.example", "A", dns_lab.host.at(PORT), tcp) == [PRIVATE]
        assert resolve(dns_lab.pod, "www.example", "A", ("127.0.0.1", DNS_PORT), tcp) == [PUBLIC]


@pytest.mark.culvert_only
@pytest.mark.parametrize(
    ("pod_resolver", "truncates"),
    [("true", True), ("true", False), ("false", True)],
    ids=["addressed", "addressed-careless", "own"],
)
def test_no_datagram_exceeds_what_the_client_can_take(
    lab: Lab, pod_resolver: str, truncates: bool
) -> None:
    pod = lab.node("a", {"CULVERT_DNS_POD_RESOLVER": pod_resolver}).pod("client")
    Resolver(lab.outer, {"large.example": SIXTY}, truncates)

    plain = exchange(pod, query_for("large.example"))
    assert len(plain) <= 512
    assert is_truncated(plain)
    assert set(addresses_in(plain)) < set(SIXTY)

    extended = exchange(pod, query_for("large.example", edns_bytes=1232))
    assert len(extended) <= 1232
    assert not is_truncated(extended)
    assert addresses_in(extended) == SIXTY

    assert resolve(pod, "large.example", tcp=True) == SIXTY


def pod_without_ipv6(lab: Lab, name: str) -> Pod:
    ipv4, _ = lab.network.allocate("10.244.0.0", "fd00:244::")
    return lab.pod(name, node="a", addresses=[ipv4])


@pytest.mark.parametrize(
    "lacks", ["ipv6", pytest.param("loopback", marks=pytest.mark.culvert_only)]
)
def test_a_pod_without_ipv6_has_dns_beside_one_with_it(lab: Lab, lacks: str) -> None:
    dns_lab = TwoResolvers(lab)
    vip, _ = lab.service("web", {80: 80}).at(80)
    pod = pod_without_ipv6(lab, "plain")
    if lacks == "ipv6":
        pod.namespace.sysctl({"net.ipv6.conf.all.disable_ipv6": 1})
    else:
        pod.namespace.ip("address del ::1/128 dev lo")
    dns_lab.node.enrol(pod)
    for tcp in (False, True):
        assert resolve(pod, "web", tcp=tcp) == [vip]
        assert resolve(pod, "www.example", tcp=tcp) == [PUBLIC]
        assert resolve(dns_lab.pod, "web", "A", lab.outer.at(PORT, ipv6=True), tcp) == [vip]
    dns_lab.node.proxy.wait_ready()


@pytest.mark.culvert_only
def test_a_dedicated_proxy_serves_its_machine(lab: Lab) -> None:
    machine, host = lab.pod("machine"), lab.host("private")
    vip, _ = lab.service("web", {80: 80}).at(80)
    Resolver(host, {"www.example": [PRIVATE]})
    lab.dedicated_proxy(machine)
    for tcp in (False, True):
        assert resolve(machine, "web", tcp=tcp) == [vip]
        assert resolve(machine, "www.example", "A", host.at(PORT), tcp) == [PRIVATE]


@both_protocols
def test_malformed_queries_get_the_protocols_errors(lab: Lab, tcp: bool) -> None:
    pod = TwoResolvers(lab).pod
    query = query_for("www.example")
    reply = exchange(pod, query[:-1], tcp=tcp)
    assert (reply[:2], addresses_in(reply)) == (query[:2], ["FORMERR"])
    assert resolve(pod, "www.example", tcp=tcp) == [PUBLIC]


def test_queries_are_counted_and_logged(lab: Lab) -> None:
    dns_lab = TwoResolvers(lab, {"RUST_LOG": "info,dns=debug"})
    lab.service("web", {80: 80})
    resolve(dns_lab.pod, "web")
    resolve(dns_lab.pod, "www.example", tcp=True)

    proxy = dns_lab.node.proxy
    metrics = proxy.wait_metric("istio_dns_upstream_request_duration_seconds_count", 1)
    labels = {
        "request_query_type": "a",
        "source_canonical_service": "client",
        "source_canonical_revision": "v1",
    }
    for protocol, forwards in (("udp", 0), ("tcp", 1)):
        labels["request_protocol"] = protocol
        assert metrics.total("istio_dns_requests_total", **labels) == 1
        assert metrics.total("istio_dns_upstream_requests_total", **labels) == forwards
    assert metrics.total("istio_dns_upstream_failures_total") == 0

    expected = {"scope": "dns", "src.workload": "client", "src.namespace": "default", "query": "A"}
    expected["domain"] = "www.example."
    line = proxy.wait_log("www.example.", "forwarded")
    assert expected.items() <= line.items()
    assert line["endpoints"] == 1
