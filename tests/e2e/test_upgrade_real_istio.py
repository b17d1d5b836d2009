"""Rolling updates under Istio's own istiod and CNI agent, with the stock chart's settings."""

from pathlib import Path

import flows
import pytest
from upgrades import dials, flows_on, handed_over, listeners, way

from lab import Lab, istio, wait_until

pytestmark = pytest.mark.needs(*istio.PROGRAMS)


def test_rollouts_and_an_aborted_one_lose_no_connection(lab: Lab, peers: dict[str, Path]) -> None:
    cluster = istio.Cluster(lab, peers)
    a, b = cluster.node("a"), cluster.node("b")
    namespace, outside = cluster.ambient_namespace("apps"), lab.host("outside")
    client, server = a.pod(namespace, "client"), b.pod(namespace, "server")
    ways = [
        way("tunnelled", client, server),
        way("passthrough", client, outside),
        way("plaintext", outside, server),
    ]
    held, first_listeners = flows_on(ways), listeners(client)

    with flows.dialling(dials(ways)):
        for node in (a, b, a, b):
            with flows.under_way(held):
                assert handed_over(node.replace_proxy()) >= 2 * len(flows.STATES)

        remaining, a.proxy = a.proxy, a.start_proxy(a.proxy.program)
        a.proxy.wait_ready()
        late = a.pod(namespace, "late")  # The agent tells only the newest proxy.
        assert late.namespace.name not in remaining.descriptors()
        from_late = way("from the late pod", late, server)
        doomed = from_late.flow()
        with flows.under_way([*held, doomed]):
            a.proxy.stop()
        a.proxy = remaining
        assert from_late.works()

    assert listeners(client) == first_listeners
    a.remove(late)
    doomed.expect_reset()
    wait_until(lambda: late.namespace.name not in remaining.descriptors(), "the pod to be let go")
    flows.finish(held)
    assert cluster.rejections() == 0
