"""The real istiod, serving from an intermediate CA that an operator has plugged in."""

from collections.abc import Callable
from pathlib import Path

import pytest
from common import ECHO_PORT, echoes

from lab import Lab, istio
from lab.istio import Cluster
from lab.pki import Authority

pytestmark = [pytest.mark.needs(*istio.PROGRAMS), pytest.mark.one_proxy]

# What root-cert.pem holds, given the CA that signs.
BUNDLES: dict[str, Callable[[Authority], str]] = {
    "the_intermediate_alone": lambda ca: ca.certificate,
    "namesakes_of_its_root": lambda ca: (
        Authority("Root CA").root + ca.root + Authority("Root CA").root
    ),
}


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_mesh_under_a_plugged_in_ca_works(lab: Lab, peers: dict[str, Path], bundle: str) -> None:
    ca = Authority("Intermediate CA", Authority("Root CA"), names_issuer=False)
    roots = BUNDLES[bundle](ca)
    cacerts = {
        "ca-cert.pem": ca.certificate,
        "ca-key.pem": ca.key,
        "cert-chain.pem": ca.certificate,
        "root-cert.pem": roots,
    }
    cluster = Cluster(lab, peers, cacerts)
    assert cluster.root.strip() == roots.strip()

    node, namespace = cluster.node("a"), cluster.ambient_namespace("apps")
    client, server = node.pod(namespace, "client"), node.pod(namespace, "server")
    server.serve(ECHO_PORT)

    assert echoes(client, server.at(ECHO_PORT))
    node.proxy.wait_access(direction="inbound", src_identity=client.identity)
