"""A peer with the wrong credentials gets no byte through, and the log says what was wrong."""

import dataclasses
import re
from collections.abc import Callable

import pytest
from common import ECHO_PORT, Mesh, is_refused, tunnel_to
from cryptography import x509

from lab import Lab, Proxy, apps, hbone
from lab.ca import Issuance
from lab.model import spiffe_id
from lab.network import CONTROL_HOSTNAME
from lab.pki import Authority, Credentials
from lab.redirection import HBONE_PORT

Forgery = Callable[[Authority, str], Credentials]

IMPOSTOR = spiffe_id("default", "impostor")
FOREIGNER = spiffe_id("default", "peer", trust_domain="foreign.example")

# How to make each from the mesh's root and the right identity, and a pattern for the logged cause.
FORGERIES: dict[str, tuple[Forgery, str]] = {
    "wrong_root": (lambda ca, me: Authority("another").issue(me, roots=ca.root), "issuer"),
    "namesake_root": (lambda ca, me: Authority().issue(me, roots=ca.root), "issuer|signature"),
    "issuer_is_no_ca": (
        lambda ca, me: Authority("workload", ca, is_ca=False).issue(me),
        "invalid CA|UsedAsCa",
    ),
    "expired": (lambda ca, me: ca.issue(me, lifetime=-60), "expired"),
    "none": (lambda ca, me: dataclasses.replace(ca.issue(me), chain=[]), "no.*certificate"),
    "other_trust_domain": (lambda ca, _: ca.issue(FOREIGNER), "foreign.example"),
    "no_identity": (lambda ca, _: ca.issue("peer.example"), "identit|trust.?domain"),
    "other_identity": (lambda ca, _: ca.issue(IMPOSTOR), "sa/impostor"),
}


def wait_cause(proxy: Proxy, direction: str, pattern: str) -> None:
    line = proxy.wait_access("", direction=direction)
    assert re.search(pattern, line["error"], re.IGNORECASE)


@pytest.mark.one_proxy
@pytest.mark.parametrize("fault", [name for name in FORGERIES if name != "other_identity"])
def test_a_bad_client_is_refused(lab: Lab, fault: str) -> None:
    node = lab.node("a")
    server, peer = node.pod("server"), lab.pod("peer")
    echo, authority = server.serve(ECHO_PORT), apps.authority(server.at(ECHO_PORT))
    forge, cause = FORGERIES[fault]

    def request() -> int:
        tunnel = hbone.dial(peer, server.at(HBONE_PORT), forge(lab.authority, peer.identity))
        return tunnel.connect(authority).status

    with pytest.raises(ConnectionError):
        request()

    wait_cause(node.proxy, "inbound", cause)
    assert not echo.peers
    assert tunnel_to(lab, server, "honest").connect(authority).status == 200


@pytest.mark.one_proxy
@pytest.mark.parametrize("fault", [name for name in FORGERIES if name != "none"])
def test_a_bad_server_is_refused(lab: Lab, fault: str) -> None:
    node = lab.node("a")
    client, peer = node.pod("client"), lab.pod("peer")
    forge, cause = FORGERIES[fault]
    server = hbone.HboneServer(peer, forge(lab.authority, peer.identity))
    in_clear = peer.serve(ECHO_PORT)

    assert is_refused(client, peer.at(ECHO_PORT), in_clear)

    wait_cause(node.proxy, "outbound", cause)
    assert not server.tunnels


def requiring_a_policy(root: Authority) -> Authority:
    constraint = x509.PolicyConstraints(require_explicit_policy=0, inhibit_policy_mapping=None)
    # OpenSSL 3.0.19 leaks the constraints of a CA that lists no policy.
    listed = x509.CertificatePolicies(
        [x509.PolicyInformation(x509.ObjectIdentifier("1.2.3"), None)]
    )
    return Authority("strict", root, extensions=[constraint, listed])


BREACHES: dict[str, tuple[Forgery, str]] = {
    "query": (lambda ca, me: ca.issue(f"{me}?x"), "no SPIFFE identity"),
    "escape": (lambda ca, me: ca.issue(f"{me}%2f"), "no SPIFFE identity"),
    "two_uris": (lambda ca, me: ca.issue(me, IMPOSTOR), "more than one URI SAN"),
    "no_policy": (lambda ca, me: requiring_a_policy(ca).issue(me), "certificate policy"),
}


@pytest.mark.culvert_only
@pytest.mark.one_engine
@pytest.mark.parametrize("fault", BREACHES)
def test_a_client_whose_certificate_breaks_a_specification_is_refused(lab: Lab, fault: str) -> None:
    node = lab.node("a")
    server, peer = node.pod("server"), lab.pod("peer")
    echo, authority = server.serve(ECHO_PORT), apps.authority(server.at(ECHO_PORT))
    forge, cause = BREACHES[fault]
    credentials = forge(lab.authority, peer.identity)

    with pytest.raises(ConnectionError):
        assert hbone.dial(peer, server.at(HBONE_PORT), credentials).connect(authority).status != 200

    wait_cause(node.proxy, "inbound", cause)
    assert not echo.peers


def test_proxies_with_different_roots_do_not_talk(mesh: Mesh) -> None:
    mesh.lab.ca.overrides[spiffe_id("default", "stranger")] = Issuance(
        authority=Authority("another")
    )
    stranger = mesh.a.pod("stranger")

    assert is_refused(stranger, mesh.server.at(ECHO_PORT), mesh.echo)
    wait_cause(mesh.a.proxy, "outbound", "issuer")


def test_intermediates_are_presented_and_followed(lab: Lab) -> None:
    for name in ("client", "server"):
        signer = Authority(f"{name}'s issuer", Authority(f"{name}'s region", lab.authority))
        lab.ca.overrides[spiffe_id("default", name)] = Issuance(authority=signer)

    assert Mesh(lab).works()


def sign_everything_with(lab: Lab, signer: Authority, roots: str) -> dict[str, str]:
    """The control plane's certificates and the workloads'. Returns the proxies' settings."""
    lab.ca.default = Issuance(authority=signer, roots=roots)
    for server in (lab.xds, lab.ca):
        server.credentials = signer.issue(CONTROL_HOSTNAME)
        server.restart()
    (path := lab.directory / "bundle.pem").write_text(roots)
    return {"XDS_ROOT_CA": str(path), "CA_ROOT_CA": str(path)}


@pytest.mark.one_engine
def test_the_right_root_is_found_between_namesakes(lab: Lab) -> None:
    signer = Authority("issuer", lab.authority, names_issuer=False)
    roots = Authority().root + lab.authority.root + Authority().root

    assert Mesh(lab, sign_everything_with(lab, signer, roots)).works()


@pytest.mark.one_engine
def test_an_intermediate_may_be_the_only_root(lab: Lab) -> None:
    signer = Authority("issuer", lab.authority)

    assert Mesh(lab, sign_everything_with(lab, signer, signer.certificate)).works()
