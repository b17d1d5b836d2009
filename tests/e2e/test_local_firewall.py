"""A connect() that the pod's own kernel forbids is neither a denial nor a wrong identity."""

import errno
import socket

import pytest
from common import ECHO_PORT, Mesh, greeting, is_refused
from fake_pods import FIRST, greeting_pod, plain_pod
from paths import NEVER

from lab import Lab, Pod
from lab.apps import Address
from lab.redirection import HBONE_PORT, PROXY_MARK

pytestmark = pytest.mark.culvert_only

REFUSED = "culvert_connections_refused_total"


# For each error, the `ip` command that causes it. An nftables drop would only make connect() wait.
RULES = {
    errno.EACCES: "rule add to {} prohibit",
    errno.EPERM: "xfrm policy add dst {} dir out action block",
}


def forbid(pod: Pod, rule: str, address: Address, error: int) -> None:
    """Adds the rule, and shows that a connect() like the proxy's now fails with `error`."""
    pod.namespace.ip(rule)
    with pod.open_socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, PROXY_MARK)
        assert probe.connect_ex(address) == error


def test_a_tunnel_that_a_routing_rule_prohibits_counts_as_unreachable(mesh: Mesh) -> None:
    rule = f"rule add ipproto tcp dport {HBONE_PORT} prohibit"
    forbid(mesh.client, rule, mesh.server.at(HBONE_PORT), errno.EACCES)

    assert is_refused(mesh.client, mesh.server.at(ECHO_PORT), mesh.echo)

    counted = mesh.a.proxy.wait_metric(REFUSED, 1).select(REFUSED)
    by_reason = {each.labels["reason"]: each.value for each in counted if each.value}
    assert by_reason == {"unreachable": 1}
    mesh.a.proxy.wait_access(error="Permission denied")


@pytest.mark.parametrize("tunnelled", [True, False], ids=["tunnelled", "plaintext"])
@pytest.mark.parametrize("error", RULES, ids=errno.errorcode.get)
def test_a_connection_gets_past_an_endpoint_that_a_local_rule_forbids(
    lab: Lab, error: int, tunnelled: bool
) -> None:
    node = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": NEVER})
    client, spare = node.pod("client"), plain_pod(lab, "spare")
    if tunnelled:
        barred, port = greeting_pod(node.pod, "barred", capacity=FIRST), HBONE_PORT
    else:
        barred, port = plain_pod(lab, "barred", capacity=FIRST), ECHO_PORT
    service = lab.service("web", {80: ECHO_PORT}, barred, spare)
    forbid(client, RULES[error].format(barred.ipv4), barred.at(port), error)

    assert greeting(client, service.at(80)) == "spare"

    metrics = node.proxy.wait_metric("istio_tcp_connections_closed_total", 1)
    assert metrics.total("culvert_endpoint_retries_total") == 1
    assert metrics.total(REFUSED) == 0
    assert metrics.total("istio_tcp_connections_closed_total", response_flags="DENY") == 0
