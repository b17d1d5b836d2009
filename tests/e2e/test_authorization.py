"""Policies, as the destination's proxy enforces them on new connections."""

import dataclasses

import pytest
from common import ECHO_PORT, Mesh, both_families, echoes, is_refused

from lab import Host, Lab
from lab.model import Authorization, Match

NONE_ALLOWED = "policy rejection: allow policies exist, but none allowed"


class Callers:
    """A server with three callers: two identities in different namespaces, and plaintext."""

    def __init__(self, lab: Lab) -> None:
        self.mesh = mesh = Mesh(lab)
        self.hosts: dict[str, Host] = {
            "client": mesh.client,
            "guest": mesh.a.pod("guest", namespace="visitors"),
            "plaintext": lab.host("plaintext"),
        }

    def admitted_under(self, *policies: Authorization, ipv6: bool = False) -> set[str]:
        mesh = self.mesh
        mesh.lab.xds.apply(*policies)
        target, heard = mesh.server.at(ECHO_PORT, ipv6), len(mesh.echo.peers)
        admitted = {name for name, host in self.hosts.items() if echoes(host, target)}
        assert len(mesh.echo.peers) == heard + len(admitted)
        mesh.lab.xds.remove(*policies)
        return admitted


EVERYONE = {"client", "guest", "plaintext"}


@pytest.fixture
def callers(lab: Lab) -> Callers:
    return Callers(lab)


@pytest.mark.smoke
def test_a_deny_policy_passes_no_byte_and_both_proxies_say_why(mesh: Mesh) -> None:
    assert mesh.works()
    mesh.b.proxy.wait_access()  # That connection is over, so the policy cannot cut it.
    policy = Authorization("no", "DENY", [Match(principals=[mesh.client.principal])])
    mesh.lab.xds.apply(policy)

    assert is_refused(mesh.client, mesh.server.at(ECHO_PORT), mesh.echo)

    line = mesh.b.proxy.wait_access("policy rejection: explicitly denied by: default/no")
    assert line["src.identity"] == mesh.client.identity
    assert (line["bytes_sent"], line["bytes_recv"]) == (0, 0)
    mesh.a.proxy.wait_access("http status: 401")
    mesh.b.proxy.wait_metric("istio_tcp_connections_failed_total", 1, response_flags="DENY")
    mesh.lab.xds.remove(policy)
    assert mesh.works()


def test_missing_every_allow_policy_passes_no_byte_and_is_logged(mesh: Mesh) -> None:
    mesh.lab.xds.apply(Authorization("others", "ALLOW", [Match(namespaces=["elsewhere"])]))

    assert is_refused(mesh.client, mesh.server.at(ECHO_PORT), mesh.echo)
    mesh.b.proxy.wait_access(NONE_ALLOWED, src_identity=mesh.client.identity)


def test_strict_mutual_tls_refuses_plaintext_and_logs_it(mesh: Mesh) -> None:
    outside = mesh.lab.host("outside")
    mesh.lab.xds.apply(Authorization("strict", "DENY", [Match(not_principals=["*"])]))

    assert is_refused(outside, mesh.server.at(ECHO_PORT), mesh.echo)
    mesh.b.proxy.wait_access("explicitly denied by: default/strict")
    assert mesh.works()


@pytest.mark.one_engine
@both_families
def test_each_field_and_its_negation_pick_the_right_callers(callers: Callers, ipv6: bool) -> None:
    client, server = callers.mesh.client, callers.mesh.server
    cases: list[tuple[str, list[object], set[str]]] = [
        ("principals", [client.principal], {"client"}),
        ("principals", [client.identity], set()),
        ("principals", ["cluster.local/ns/visitors/*"], {"guest"}),
        ("principals", ["*/sa/client", "*/sa/guest"], {"client", "guest"}),
        ("principals", ["*"], {"client", "guest"}),
        ("namespaces", ["visitors"], {"guest"}),
        ("namespaces", ["Visitors"], set()),
        ("service_accounts", ["default/client"], {"client"}),
        ("service_accounts", ["default/guest"], set()),
        ("source_ips", [client.at(0, ipv6)[0]], {"client"}),
        ("source_ips", [client.at(0, not ipv6)[0]], set()),
        ("source_ips", ["198.18.0.0/16", "2001:db8::/64"], {"plaintext"}),
        ("destination_ips", [server.at(0, ipv6)[0]], EVERYONE),
        ("destination_ports", [ECHO_PORT], EVERYONE),
        ("destination_ports", [15006, 15008], set()),
    ]
    for name, values, hit in cases:
        for field, expected in ((name, hit), (f"not_{name}", EVERYONE - hit)):
            match = dataclasses.replace(Match(), **{field: values})  # type: ignore[arg-type]
            policy = Authorization("only", "ALLOW", [match])
            assert callers.admitted_under(policy, ipv6=ipv6) == expected, match


@pytest.mark.one_engine
def test_rules_clauses_and_policies_combine_as_istio_defines(callers: Callers) -> None:
    client, guest = Match(namespaces=["default"]), Match(namespaces=["visitors"])
    any_identity = Match(principals=["*"])

    def allow(*rules: Match | list[list[Match]], name: str = "allow") -> Authorization:
        return Authorization(name, "ALLOW", rules)

    admitted = callers.admitted_under
    assert admitted() == EVERYONE
    assert admitted(allow()) == set()
    assert admitted(allow([])) == EVERYONE
    assert admitted(allow([[]])) == EVERYONE
    assert admitted(allow(Match())) == set()
    assert admitted(allow(client, guest)) == {"client", "guest"}
    assert admitted(allow([[client, guest]])) == {"client", "guest"}
    assert admitted(allow([[any_identity], [guest]])) == {"guest"}
    assert admitted(allow(client), allow(guest, name="second")) == {"client", "guest"}
    assert admitted(Authorization("deny", "DENY")) == EVERYONE
    assert admitted(allow(any_identity), Authorization("deny", "DENY", [guest])) == {"client"}


@pytest.mark.one_engine
def test_a_policy_applies_only_within_its_scope(callers: Callers) -> None:
    deny_all = Authorization("deny", "DENY", [[]])
    elsewhere = dataclasses.replace(deny_all, namespace="visitors")
    selective = dataclasses.replace(deny_all, scope="WORKLOAD_SELECTOR")

    assert callers.admitted_under(deny_all) == set()
    assert callers.admitted_under(elsewhere) == EVERYONE
    assert callers.admitted_under(dataclasses.replace(elsewhere, scope="GLOBAL")) == set()
    assert callers.admitted_under(selective) == EVERYONE
    callers.mesh.server.update(authorization_policies=[selective.key])
    assert callers.admitted_under(selective) == set()
