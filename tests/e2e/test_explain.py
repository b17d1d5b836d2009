"""What /explain says, compared with what then happens to a real connection."""

import json
from typing import Any, Literal
from urllib.parse import urlencode

import pytest
from common import ECHO_PORT, Mesh, echoes, is_refused

from lab.apps import Address
from lab.model import Authorization, Gateway, Match
from lab.proxy import ADMIN_PORT

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]


def ask(mesh: Mesh, source: str, target: str) -> tuple[int, str]:
    mesh.a.proxy.wait_ready()
    return mesh.a.proxy.http(ADMIN_PORT, "/explain?" + urlencode({"from": source, "to": target}))


def explain(mesh: Mesh, source: str, target: Address) -> dict[str, Any]:
    ip, port = target
    status, body = ask(mesh, source, f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}")
    assert status == 200, body
    return dict(json.loads(body))


def test_a_service_is_explained_by_its_endpoints_and_their_identities(mesh: Mesh) -> None:
    service = mesh.lab.service("web", {80: ECHO_PORT}, mesh.server)
    assert echoes(mesh.client, service.at(80))
    for source, ipv6 in (("default/client", False), (mesh.client.ipv6, True)):
        answer = explain(mesh, source, service.at(80, ipv6))
        assert (answer["route"], answer["service"]) == ("hbone", service.host)
        assert [endpoint["workload"] for endpoint in answer["endpoints"]] == ["default/server"]
        assert answer["expectedIdentities"] == [mesh.server.identity]
        assert answer["authorization"]["verdict"] == "allowed"


@pytest.mark.parametrize("action", ["DENY", "ALLOW"])
def test_a_denial_has_the_reason_that_the_log_gives(
    mesh: Mesh, action: Literal["DENY", "ALLOW"]
) -> None:
    rules = [Match(destination_ports=[1])]
    if action == "DENY":
        rules.append(Match(principals=[mesh.client.principal]))
    assert mesh.works()
    mesh.lab.xds.apply(Authorization("guard", action, rules))
    decision = explain(mesh, "default/client", mesh.server.at(ECHO_PORT))["authorization"]
    assert decision["verdict"] == "denied"
    assert [(it["policy"], it["rule"]) for it in decision["policies"]] == [
        ("default/guard", 1 if action == "DENY" else None)
    ]
    assert not mesh.works()
    mesh.b.proxy.wait_access(error=decision["reason"])


def test_an_unknown_source_is_a_plaintext_outsider(mesh: Mesh) -> None:
    outsider = mesh.lab.host("outsider")
    target = mesh.server.at(ECHO_PORT)
    assert explain(mesh, outsider.ipv4, target)["authorization"]["verdict"] == "allowed"
    assert echoes(outsider, target)

    mesh.lab.xds.apply(Authorization("strict", "DENY", [Match(not_principals=["*"])]))
    answer = explain(mesh, outsider.ipv4, target)
    assert (answer["route"], answer["authorization"]["verdict"]) == ("plaintext", "denied")
    assert is_refused(outsider, target, mesh.echo)
    mesh.b.proxy.wait_access(error=answer["authorization"]["reason"])


def test_routes_that_are_not_a_direct_tunnel_are_named(mesh: Mesh) -> None:
    outside = mesh.lab.host("outside").at(443)
    waypoint = mesh.lab.pod("waypoint")
    guarded = mesh.lab.service("guarded", {80: 80}, waypoint=Gateway(waypoint.ipv4))
    empty = mesh.lab.service("empty", {80: 80})
    assert not echoes(mesh.client, empty.at(80))

    assert explain(mesh, "default/client", outside)["route"] == "passthrough"
    answer = explain(mesh, "default/client", guarded.at(80))
    assert (answer["route"], answer["expectedIdentities"]) == ("waypoint", [waypoint.identity])
    answer = explain(mesh, "default/client", empty.at(80))
    assert answer["route"] == "none"
    mesh.a.proxy.wait_access(error=answer["reason"])


def test_a_bad_question_is_quoted_in_a_400(mesh: Mesh) -> None:
    good = f"{mesh.server.ipv4}:80"
    for source, target, quoted in (
        ("default/nobody", good, "default/nobody"),
        ("10.244.0.999", good, "10.244.0.999"),
        (mesh.client.ipv4, "server:http", "server:http"),
        (mesh.client.ipv4, "", 'to=""'),
    ):
        status, body = ask(mesh, source, target)
        assert status == 400
        assert quoted in body
