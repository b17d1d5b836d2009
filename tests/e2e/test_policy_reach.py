"""Whom a policy reaches when the pod's record is absent, or the policy itself cannot be read."""

import dataclasses

import pytest
from common import ECHO_PORT, Mesh, echoes, has_ended
from upgrades import NO_DEADLINE

from lab import Lab, apps
from lab.model import AUTHORIZATION_TYPE, Authorization, Match, RawResource, Resource

pytestmark = pytest.mark.one_engine

CHANGED = "connection closed due to policy change"

OF_CLIENT = Match(principals=["cluster.local/ns/default/sa/client"])
OF_SECOND = Match(principals=["cluster.local/ns/default/sa/second"])
AGAINST_CLIENT = {
    "global_deny": Authorization("no", "DENY", [OF_CLIENT], "istio-system", "GLOBAL"),
    "namespace_deny": Authorization("no", "DENY", [OF_CLIENT]),
    "namespace_allow": Authorization("only", "ALLOW", [OF_SECOND]),
}
each_policy = pytest.mark.parametrize("policy", AGAINST_CLIENT.values(), ids=list(AGAINST_CLIENT))


@each_policy
def test_a_policy_cuts_connections_while_the_pods_record_is_absent(
    mesh: Mesh, policy: Authorization
) -> None:
    denied, spared = mesh.connect(), mesh.a.pod("second").connect(mesh.server.at(ECHO_PORT))
    assert apps.round_trip(spared)
    mesh.lab.xds.remove(mesh.server.workload)
    assert apps.round_trip(denied)

    mesh.lab.xds.apply(policy)

    assert has_ended(denied)
    assert apps.round_trip(spared)


def test_the_policies_that_a_pods_last_record_named_still_apply(mesh: Mesh) -> None:
    selector = Authorization("no", "DENY", scope="WORKLOAD_SELECTOR")
    mesh.lab.xds.apply(selector)
    mesh.server.update(authorization_policies=[selector.key])
    connection = mesh.connect()
    mesh.lab.xds.remove(mesh.server.workload)

    mesh.lab.xds.apply(dataclasses.replace(selector, rules=[OF_CLIENT]))

    assert has_ended(connection)


@pytest.mark.culvert_only
@each_policy
def test_a_successor_authorizes_moved_connections_without_the_pods_record(
    lab: Lab, policy: Authorization
) -> None:
    mesh = Mesh(lab, NO_DEADLINE)
    denied, spared = mesh.connect(), mesh.a.pod("second").connect(mesh.server.at(ECHO_PORT))
    assert apps.round_trip(spared)
    old = mesh.b.proxy
    old.host.cut_link()  # It never hears of the policy.
    lab.xds.push(policy, remove=[mesh.server.workload])
    mesh.b.start_successor().wait_ready()

    mesh.b.retire(old)

    assert has_ended(denied)
    mesh.b.proxy.wait_access(error=CHANGED)
    assert apps.round_trip(spared)


def test_an_ipv4_mapped_prefix_matches_no_ipv4_client(mesh: Mesh) -> None:
    for prefix in ("::ffff:0:0/96", f"::ffff:{mesh.client.ipv4}/128"):
        mesh.lab.xds.apply(Authorization("only", "ALLOW", [Match(source_ips=[prefix])]))
        assert not mesh.works()
        mesh.lab.xds.apply(Authorization("only", "ALLOW", [Match(not_source_ips=[prefix])]))
        assert mesh.works()


def unreadable(key: str) -> list[RawResource]:
    namespace, name = key.split("/")
    denies_all = Authorization(name, "DENY", [[]], namespace).encode()
    unknown_scope = denies_all + b"\x18\x09"
    name_alone = denies_all[: 2 + len(name)]
    anothers = Authorization(name, "DENY", [[]], "another", "GLOBAL").encode()
    bodies = None, b"", b"\xff\xff\xff", denies_all[:-1], name_alone, anothers, unknown_scope
    return [RawResource(AUTHORIZATION_TYPE, key, body) for body in bodies]


@pytest.mark.culvert_only
@pytest.mark.parametrize(
    ("env", "root"),
    [
        ({"POD_NAMESPACE": "kube-system"}, "istio-system"),
        ({"POD_NAMESPACE": "mesh"}, "mesh"),
        ({"CULVERT_ROOT_NAMESPACE": "istio-config"}, "istio-config"),
    ],
    ids=["istiods", "the_proxys", "configured"],
)
def test_an_unreadable_policy_of_the_root_namespace_fails_closed_everywhere(
    lab: Lab, env: dict[str, str], root: str
) -> None:
    mesh = Mesh(lab, env)
    for policy in unreadable(f"{root}/broken"):
        assert all(reply.error for reply in lab.xds.offer(policy))
        assert not mesh.works(), policy
        lab.xds.remove(policy)
        assert mesh.works()


@pytest.mark.culvert_only
def test_a_tenants_unreadable_policy_reaches_only_its_namespace(mesh: Mesh) -> None:
    own = mesh.b.pod("own", namespace="tenant")
    own.serve(ECHO_PORT)
    for policy in unreadable("tenant/broken"):
        mesh.lab.xds.offer(policy)
        assert mesh.works(), policy
        assert not echoes(mesh.client, own.at(ECHO_PORT)), policy
        mesh.lab.xds.remove(policy)


@pytest.mark.culvert_only
@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_a_global_policy_shows_which_namespace_is_the_root(mesh: Mesh, order: int) -> None:
    harmless = Authorization("harmless", "DENY", [], "istio-config", "GLOBAL")
    policies: list[Resource] = [harmless, unreadable("istio-config/broken")[0]]
    first, second = policies[::order]
    mesh.lab.xds.offer(first)
    assert mesh.works()
    mesh.lab.xds.offer(second)
    assert not mesh.works()
