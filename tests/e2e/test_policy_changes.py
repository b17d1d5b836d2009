"""Dry-run policies, and policies that arrive while connections are open."""

import dataclasses
import socket

import pytest
from common import ECHO_PORT, Mesh, echoes, has_ended
from paths import is_reset

from lab import Lab, apps
from lab.model import Authorization, Match

CHANGED = "connection closed due to policy change"


@pytest.mark.one_engine
def test_dry_run_policies_are_logged_and_change_nothing(lab: Lab) -> None:
    mesh = Mesh(lab, {"AUTHZ_POLICY_INFO_LOGGING": "true"})
    the_client, nobody = Match(principals=[mesh.client.principal]), Match(namespaces=["none"])
    for policy, message in (
        (Authorization("trial", "DENY", [the_client], dry_run=True), "deny policy match"),
        (Authorization("trial", "ALLOW", [nobody], dry_run=True), "no allow policies match"),
        (Authorization("trial", "ALLOW", [the_client], dry_run=True), "allow policy match"),
    ):
        lab.xds.apply(policy)
        assert mesh.works()
        mesh.b.proxy.wait_log(f"dry-run: {message}")

    lab.xds.apply(Authorization("enforced", "ALLOW", [nobody]))
    assert not mesh.works()  # The dry run that matches admits nobody.


class Callers:
    """Open connections to the server: from two identities, and in plaintext."""

    def __init__(self, mesh: Mesh) -> None:
        self.second = mesh.a.pod("second", namespace="other")
        target = mesh.server.at(ECHO_PORT)
        self.of_client = [mesh.client.connect(target) for _ in range(3)]
        self.of_second = [self.second.connect(target) for _ in range(3)]
        self.plaintext = [mesh.lab.host("visitor").connect(target)]
        assert all_work(self.of_client + self.of_second + self.plaintext)


def all_work(connections: list[socket.socket]) -> bool:
    return all(map(apps.round_trip, connections))


def test_a_new_policy_closes_the_connections_that_it_denies_and_no_others(mesh: Mesh) -> None:
    lab, callers = mesh.lab, Callers(mesh)
    mesh.server.serve(9000)
    same_tunnel = [mesh.client.connect(mesh.server.at(9000))]
    assert all_work(same_tunnel)
    deny = Authorization(
        "no", "DENY", [Match(namespaces=["default"], destination_ports=[ECHO_PORT])]
    )

    harmless = Authorization("harmless", "DENY", [Match(namespaces=["none"])])
    for _ in range(2):
        lab.xds.apply(harmless, dataclasses.replace(deny, dry_run=True), mesh.server.workload)
    assert all_work(callers.of_client)

    lab.xds.apply(deny)
    assert all(map(has_ended, callers.of_client))
    assert all_work(callers.of_second + callers.plaintext + same_tunnel)
    mesh.b.proxy.wait_access(error=CHANGED, src_identity=mesh.client.identity)
    mesh.b.proxy.wait_metric("istio_tcp_connections_closed_total", 3, response_flags="DENY")

    lab.xds.apply(Authorization("strict", "DENY", [Match(not_principals=["*"])]))
    assert all(map(has_ended, callers.plaintext))
    assert all_work(callers.of_second + same_tunnel)


def test_removing_an_allow_policy_closes_what_only_it_admitted(mesh: Mesh) -> None:
    for_client = Authorization("client", "ALLOW", [Match(namespaces=["default"])])
    mesh.lab.xds.apply(
        for_client, Authorization("rest", "ALLOW", [Match(not_namespaces=["default"])])
    )
    callers = Callers(mesh)

    mesh.lab.xds.remove(for_client)

    assert all(map(has_ended, callers.of_client))
    assert all_work(callers.of_second + callers.plaintext)


@pytest.mark.culvert_only
@pytest.mark.parametrize("policy_first", [True, False], ids=["policy_first", "workload_first"])
def test_attaching_a_policy_to_a_pod_resets_what_it_denies(lab: Lab, policy_first: bool) -> None:
    mesh = Mesh(lab, {"ZTUNNEL_WORKER_THREADS": "3"})
    callers = Callers(mesh)
    deny = Authorization(
        "no", "DENY", [Match(principals=[mesh.client.principal])], scope="WORKLOAD_SELECTOR"
    )
    attached = dataclasses.replace(mesh.server.workload, authorization_policies=[deny.key])

    lab.xds.apply(deny if policy_first else attached)
    assert all_work(callers.of_client)
    lab.xds.apply(attached if policy_first else deny)

    assert all(map(is_reset, callers.of_client))
    assert all_work(callers.of_second + callers.plaintext)
    assert echoes(callers.second, mesh.server.at(ECHO_PORT))
    mesh.b.proxy.wait_access(error=CHANGED)
