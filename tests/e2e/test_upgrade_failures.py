"""A proxy dies or falls silent at each step of the exchange."""

import signal
import time
from collections.abc import Callable

import flows
import pytest
from flows import Flow
from upgrades import Upgradable, flows_on, handovers, listeners

from lab import Lab, Proxy, wait_until
from lab.apps import Address
from lab.handover_interceptor import PREDECESSOR, SUCCESSOR, HandoverInterceptor, unmapped

pytestmark = pytest.mark.culvert_only

# The victim dies while this message is on its way, and the message never arrives.
STEPS = [
    (PREDECESSOR, "hello"),
    (SUCCESSOR, "hello"),
    (PREDECESSOR, "pods"),
    (SUCCESSOR, "pods_taken"),
    (PREDECESSOR, "offer"),
    (SUCCESSOR, "verdict"),
    (PREDECESSOR, "release"),
    (SUCCESSOR, "adopted"),
    (PREDECESSOR, "done"),
]


class Interrupted:
    """A handover that the death of `victim` ends at `step`."""

    def __init__(self, mesh: Upgradable, step: tuple[str, str], victim: str) -> None:
        self.flows = flows_on(mesh.ways, ["idle", "idle", "blocked", "client_ended"])
        self.released: list[Flow] = []  # Those for which the predecessor has sent a Release.
        self.adopted: list[Flow] = []  # Those whose Release has arrived too.
        self.predecessor, self.successor = mesh.a.proxy, mesh.a.start_successor()
        self._pod = mesh.pod
        self.successor.wait_ready()
        flows.block(self.flows)
        with HandoverInterceptor(mesh.a, self.successor) as interceptor:
            self.predecessor.send_signal(signal.SIGTERM)
            self._relay_until(interceptor, step)
            (self.predecessor if victim == PREDECESSOR else self.successor).kill()

    def _relay_until(self, interceptor: HandoverInterceptor, step: tuple[str, str]) -> None:
        groups: list[list[Flow]] = []
        for item in interceptor.messages():
            if item.kind == "offer":
                groups = [self._among(item.ends(p)) for p in item.message.offer.parcels]
            elif item.kind == "release":
                for group, goes in zip(groups, item.message.release.released, strict=True):
                    self.released += group if goes else []
            # A batch may hold nothing but idle tunnels.
            if (item.sender, item.kind) == step and (self.released or step not in STEPS[-3:]):
                return
            self.adopted = list(self.released)

    def _among(self, ends: set[tuple[Address, Address]]) -> list[Flow]:
        def is_there(flow: Flow) -> bool:
            if flow.address[0] in self._pod.addresses:  # Redirected: the two see different servers.
                return any(remote == flow.address for _, remote in ends)
            return (unmapped(flow.far.getpeername()), unmapped(flow.far.getsockname())) in ends

        return list(filter(is_there, self.flows))


def at_each_step(check: Callable[[tuple[str, str]], None]) -> None:
    for step in STEPS:
        try:
            check(step)
        except Exception as error:
            error.add_note(f"at the {step[0]}'s {step[1]}")
            raise


@pytest.mark.one_engine
def test_a_killed_predecessor_loses_only_what_it_had_not_released(lab: Lab) -> None:
    mesh = Upgradable(lab)
    first_listeners = listeners(mesh.pod)

    def check(step: tuple[str, str]) -> None:
        handover = Interrupted(mesh, step, PREDECESSOR)
        assert bool(handover.adopted) == (step in STEPS[-2:])
        assert step != STEPS[-1] or len(handover.adopted) == len(handover.flows)
        for flow in handover.flows:
            (flow.finish if flow in handover.adopted else flow.expect_reset)()
        assert all(each.works() for each in mesh.ways)
        # It knows how many there were only once it has had the predecessor's pods.
        lost = len(handover.flows) - len(handover.adopted) if step in STEPS[3:] else 0
        counts = {"moved": len(handover.adopted), "lost": lost}
        expected = {outcome: count for outcome, count in counts.items() if count}
        wait_until(lambda: handovers(handover.successor, "in") == expected, f"counts of {expected}")

    at_each_step(check)
    assert listeners(mesh.pod) == first_listeners


def test_a_killed_successor_loses_only_what_it_had_been_given(lab: Lab) -> None:
    mesh = Upgradable(lab)

    def check(step: tuple[str, str]) -> None:
        handover = Interrupted(mesh, step, SUCCESSOR)
        assert bool(handover.released) == (step in STEPS[-3:])
        kept = [flow for flow in handover.flows if flow not in handover.released]
        for flow in handover.released:
            flow.expect_reset()
        flows.check(kept)
        mesh.a.start_successor().wait_ready()
        assert handover.predecessor.wait_exit() == 0
        flows.finish(kept)
        assert all(each.works() for each in mesh.ways)

    at_each_step(check)


def leaving(mesh: Upgradable) -> tuple[Proxy, HandoverInterceptor]:
    old, new = mesh.a.proxy, mesh.a.start_successor()
    new.wait_ready()
    return old, HandoverInterceptor(mesh.a, new)


def test_a_late_verdict_finds_the_connections_thawed_and_they_move_at_the_next_try(
    lab: Lab,
) -> None:
    mesh = Upgradable(lab, {"CULVERT_HANDOVER_TIMEOUT": None})
    held = flows_on(mesh.ways)
    old, interceptor = leaving(mesh)

    with interceptor:
        flows.block(held)
        old.send_signal(signal.SIGTERM)
        interceptor.until("verdict")
        flows.check(held)  # Moves bytes on each, so the state that was offered is now stale.
        with flows.under_way(held):
            interceptor.until("done")
            interceptor.deliver()

    assert old.wait_exit() == 0
    assert handovers(mesh.a.proxy, "in")["moved"] == len(held)
    flows.finish(held)


def test_a_tunnel_that_encrypts_a_record_after_its_offer_is_not_released(lab: Lab) -> None:
    """The successor would encrypt another record under the same nonce."""
    ping_seconds = 2
    mesh = Upgradable(lab, {"CULVERT_PING_INTERVAL": f"{ping_seconds}s"})
    held = flows_on(mesh.ways[:2], ["idle"])
    old, interceptor = leaving(mesh)

    with interceptor:
        old.send_signal(signal.SIGTERM)
        interceptor.until("pods_taken")
        # A tunnel that froze while it awaited the answer to one ping would encrypt no other.
        flows.check(held)
        interceptor.until("verdict")
        time.sleep(2 * ping_seconds)  # Nothing shows that a ping is waiting in a frozen tunnel.
        assert not any(interceptor.until("release").message.release.released)
        interceptor.until("done")
        interceptor.deliver()

    assert old.wait_exit() == 0
    assert handovers(mesh.a.proxy, "in") == {"moved": len(held)}
    flows.finish(held)


@pytest.mark.one_engine
def test_a_pod_that_is_deleted_during_the_handover_does_not_come_back(lab: Lab) -> None:
    mesh = Upgradable(lab)
    old, interceptor = leaving(mesh)

    with interceptor:
        old.send_signal(signal.SIGTERM)
        assert len(interceptor.until("pods").message.pods.pods) == 1
        mesh.a.agent.delete(mesh.pod.uid)
        interceptor.until("pods_taken")

    assert old.wait_exit() == 0
    wait_until(lambda: not listeners(mesh.pod), "the listeners to close")
    name = mesh.pod.namespace.name
    wait_until(lambda: name not in mesh.a.proxy.descriptors(), "the pod to be let go")
