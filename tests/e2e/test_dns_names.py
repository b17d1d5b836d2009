"""Which record owns a name, and its canonical name, as the C library finds it."""

import dns.reversename
import pytest
from common import ECHO_PORT, Mesh
from resolver import DEFAULT_RESOLVER, KUBELET_SEARCH, Resolver, resolve
from test_socks5 import CONNECT, ENABLED, SUCCEEDED, ask, reply

from lab import Lab, Pod, apps

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_proxy, pytest.mark.one_engine]

ENTRY, EXTERNAL = "240.240.0.1", "192.0.2.1"


def look_up(pod: Pod, name: str, ndots: int = 5, node_domain: str = "") -> tuple[str, str]:
    """The address and the canonical name that getaddrinfo gives."""
    (pod.etc / "resolv.conf").write_text(
        f"nameserver {DEFAULT_RESOLVER[0]}\n{KUBELET_SEARCH} {node_domain}\noptions ndots:{ndots}\n"
    )
    address, _, canonical = pod.run(["getent", "ahostsv4", name]).stdout.split()[:3]
    return address, canonical


def add_entry(lab: Lab, host: str, address: str = ENTRY) -> None:
    lab.service("entry", {80: 80}, namespace="other", hostname=host, addresses=[address])


def test_no_entry_hides_a_name_of_the_cluster(lab: Lab) -> None:
    pod = lab.node("a").pod("client")
    vip, _ = lab.service("web", {80: 80}, namespace="dev").at(80)
    member = lab.pod("db-0", namespace="dev")
    lab.service("db", {80: 80}, member, namespace="dev", addresses=[])
    zone = ("ext.dev.svc", "alias.db.dev.svc", "192-0-2-1.dev.pod")
    Resolver(lab.outer, {f"{name}.cluster.local": [EXTERNAL] for name in zone})
    for host in ("*.dev", "*.svc", "*.pod", "*.local", "*.dev.svc.cluster.local", "ext.dev"):
        add_entry(lab, host)
    add_entry(lab, "web.dev.default.svc.cluster.local")

    expected = dict.fromkeys(("web.dev", "web.dev.svc"), vip) | {"db-0.db.dev": member.ipv4}
    expected |= dict.fromkeys(("ext.dev", "alias.db.dev", *zone), EXTERNAL)
    expected |= dict.fromkeys(("go.dev", "printer.local", "new.dev.svc.cluster.local"), ENTRY)
    for ndots in (5, 1):
        assert {name: look_up(pod, name, ndots)[0] for name in expected} == expected


def test_no_entry_hides_a_name_of_the_cluster_through_the_nodes_search_domain(lab: Lab) -> None:
    pod, name = lab.node("a").pod("client"), "ext.dev.svc.cluster.local"
    Resolver(lab.outer, {name: [EXTERNAL]})
    for host in ("*.internal", f"{name}.node.internal"):
        add_entry(lab, host)
        assert look_up(pod, name, node_domain="node.internal")[0] == EXTERNAL
    assert resolve(pod, "db.internal") == [ENTRY]


def test_a_namespace_may_name_the_pods_of_anothers_headless_service_for_itself(lab: Lab) -> None:
    pod, member = lab.node("a").pod("client"), lab.pod("db-0", namespace="dev")
    lab.service("db", {80: 80}, member, namespace="dev", addresses=[])
    Resolver(lab.outer, {})
    for host in ("db-0.db.dev.svc.cluster.local", "db-3.db.dev.svc.cluster.local", "any.db.dev"):
        lab.service("own", {80: 80}, hostname=host, addresses=[ENTRY])
        assert resolve(pod, host) == [ENTRY]


def test_no_entry_hides_a_service_from_a_socks_client(lab: Lab) -> None:
    mesh = Mesh(lab, ENABLED)
    lab.service("web", {80: ECHO_PORT}, mesh.server)
    add_entry(lab, "*.default")
    name = b"web.default"
    connection, answer = ask(mesh.client, bytes([5, CONNECT, 0, 3, len(name), *name, 0, 80]))
    with connection:
        assert answer == reply(SUCCEEDED)
        assert apps.round_trip(connection)


def test_no_entry_names_another_namespaces_pod(lab: Lab) -> None:
    pod = lab.node("a").pod("client")
    Resolver(lab.outer, {})
    add_entry(lab, "mine.example", pod.ipv4)
    assert resolve(pod, dns.reversename.from_address(pod.ipv4).to_text(), "PTR") == ["NXDOMAIN"]


def test_the_canonical_name_is_the_one_that_the_search_would_end_at(lab: Lab) -> None:
    pod = lab.node("a").pod("client")
    Resolver(lab.outer, {})
    lab.service("kubernetes", {443: 443})
    lab.service("db", {80: 80}, lab.pod("db-0"), addresses=[])
    add_entry(lab, "*.wild.example")
    add_entry(lab, "api.example")

    expected = {name: name for name in ("a.wild.example", "api.example")}
    for name in ("kubernetes", "db-0.db"):
        for suffix in ("", ".default", ".default.svc", ".default.svc.cluster.local"):
            expected[name + suffix] = f"{name}.default.svc.cluster.local"
    for ndots in (5, 1):
        assert {name: look_up(pod, name, ndots)[1] for name in expected} == expected


def test_an_entrys_letter_case_is_ignored(lab: Lab) -> None:
    pod = lab.node("a").pod("client")
    add_entry(lab, "Mixed.Example")
    assert resolve(pod, "mixed.example") == [ENTRY]


def test_a_name_that_only_the_mesh_knows_exists_for_every_type(lab: Lab) -> None:
    pod = lab.node("a").pod("client")
    resolver = Resolver(lab.outer, {})
    add_entry(lab, "api.example")
    assert resolve(pod, "api.example", "HTTPS") == []
    assert resolve(pod, "gone.example", "HTTPS") == ["NXDOMAIN"]
    assert [heard.name for heard in resolver.heard] == ["api.example", "gone.example"]
