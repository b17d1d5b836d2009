"""What the far end of a tunnel sees of a replacement: nothing, wherever in the protocol it was."""

import contextlib
import queue
import random
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import flows
import pytest
from common import ECHO_PORT, ONE_WORKER, echoes
from fake_pods import HbonePod
from h2.settings import SettingCodes
from partial_writes import RECORD_HEADER_BYTES, RECORD_OVERHEAD_BYTES, Valve, update_keys
from paths import NEVER, NO_PINGS, is_reset
from upgrades import NO_DEADLINE, PAIR_PORT, Upgradable, flows_on

from lab import WAIT_TIMEOUT, Lab, Pod, apps, hbone
from lab.capture import Capture
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel

pytestmark = pytest.mark.culvert_only

DATA = random.Random(0).randbytes(10_000)
FRAME_HEADER_BYTES = 9
FIN_SYN_OR_RST = 0x07


@dataclass(frozen=True)
class Link:
    """One connection on a tunnel of its own: the peer's end, and the application's."""

    pod: Pod
    valve: Valve
    stream: Stream
    app: socket.socket

    @property
    def tunnel(self) -> Tunnel:
        return self.stream.tunnel

    def check(self) -> None:
        for sender, receiver in ((self.stream, self.app), (self.app, self.stream)):
            sender.sendall(DATA)
            assert apps.read_exactly(receiver, len(DATA)) == DATA

    def send_in_part(self, make: Callable[[Any], object], plaintext: int, beyond: int = 0) -> None:
        """Of the frames that `make` queues, lets the first `plaintext` bytes through, in records
        of their own, and then `beyond` bytes of the next record."""
        for _ in range(2):  # The first may draw a frame that needs our answer.
            self.tunnel.ping()
        with self.tunnel.changed:
            frames = self.tunnel.act(lambda session: (make(session), session.data_to_send())[1])
            first, rest = frames[:plaintext], frames[plaintext:]
            records = -(-len(first) // 16384)
            self.valve.close_after(len(first) + records * RECORD_OVERHEAD_BYTES + beyond)
            for part in filter(None, (first, rest)):
                self.tunnel.send_raw(part)
        assert self.valve.wait_closed(WAIT_TIMEOUT)


def inbound(lab: Lab, pod: Pod, peer: Pod) -> Callable[[], Link]:
    context = hbone.tls_context(lab.authority.issue(peer.identity))

    def link() -> Link:
        valve = Valve(peer.connect(pod.at(HBONE_PORT)))
        with pod.listen(PAIR_PORT) as listener:
            stream = Tunnel(valve, context).connect(apps.authority(pod.at(PAIR_PORT)))
            return Link(pod, valve, stream, pod.accept(listener))

    return link


def outbound(lab: Lab, pod: Pod, peer: Pod) -> Callable[[], Link]:
    context = hbone.tls_context(lab.authority.issue(peer.identity), server=True)
    listener = peer.listen(HBONE_PORT)

    def link() -> Link:
        streams: queue.SimpleQueue[Stream] = queue.SimpleQueue()
        app = pod.connect(peer.at(PAIR_PORT))
        valve = Valve(peer.accept(listener))
        Tunnel(valve, context, streams.put)
        (stream := streams.get(timeout=WAIT_TIMEOUT)).respond()
        return Link(pod, valve, stream, app)

    return link


# Each state is a block, within which the proxy is replaced.
State = Callable[[Link], contextlib.AbstractContextManager[None]]


def amid_data(plaintext: int, beyond: int = 0) -> State:
    @contextlib.contextmanager
    def state(link: Link) -> Iterator[None]:
        link.send_in_part(lambda h: h.send_data(link.stream.id, DATA), plaintext, beyond)
        yield
        link.valve.open()
        assert apps.read_exactly(link.app, len(DATA)) == DATA

    return state


def amid_headers(plaintext: int, padding: int = 0) -> State:
    @contextlib.contextmanager
    def state(link: Link) -> Iterator[None]:
        target = apps.authority(link.pod.at(ECHO_PORT))
        fields = [(":method", "CONNECT"), (":authority", target), ("x-pad", "~" * padding)]
        stream = link.tunnel.streams[link.stream.id + 2] = Stream(link.tunnel, link.stream.id + 2)
        link.send_in_part(lambda h: h.send_headers(stream.id, fields), plaintext)
        yield
        link.valve.open()
        assert stream.status == 200
        assert apps.round_trip(stream)

    return state


@contextlib.contextmanager
def with_a_negative_window(link: Link) -> Iterator[None]:
    def set_initial_window(size: int) -> None:
        link.tunnel.act(lambda h: h.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: size}))
        link.tunnel.ping()

    link.app.sendall(DATA)
    link.tunnel.wait_for(lambda: len(link.stream.unread) == len(DATA))
    set_initial_window(1000)
    link.app.sendall(DATA)
    yield
    set_initial_window(2000)  # Still below zero. A byte too many would end the tunnel.
    assert len(link.stream.unread) == len(DATA)
    set_initial_window(1 << 20)
    assert apps.read_exactly(link.stream, 2 * len(DATA)) == 2 * DATA


@contextlib.contextmanager
def between_key_updates(link: Link) -> Iterator[None]:
    for _ in range(2):
        update_keys(link.tunnel)
        link.check()
    yield
    link.check()
    update_keys(link.tunnel)


@contextlib.contextmanager
def owing_a_key_update(link: Link) -> Iterator[None]:
    update_keys(link.tunnel)
    link.stream.sendall(b"x")  # Too little to draw any answer.
    assert link.app.recv(1) == b"x"
    yield


@contextlib.contextmanager
def amid_a_key_update(link: Link) -> Iterator[None]:
    link.tunnel.ping()
    update_keys(link.tunnel)
    link.valve.close_after(RECORD_HEADER_BYTES + 3)
    link.stream.sendall(b"x")
    assert link.valve.wait_closed(WAIT_TIMEOUT)
    yield
    link.valve.open()
    assert link.app.recv(1) == b"x"


@contextlib.contextmanager
def after_the_peers_goaway(link: Link) -> Iterator[None]:
    link.tunnel.go_away()
    link.tunnel.ping()
    yield


@contextlib.contextmanager
def with_late_data_for_a_reset_stream(link: Link) -> Iterator[None]:
    with link.pod.listen(PAIR_PORT) as listener:
        doomed = link.tunnel.connect(apps.authority(link.pod.at(PAIR_PORT)))
        app = link.pod.accept(listener)
    assert doomed.status == 200
    link.send_in_part(lambda h: h.send_data(doomed.id, DATA), 0, 1)
    apps.abort(app)
    assert is_reset(doomed)
    yield
    link.valve.open()


EITHER_ROLE: dict[str, State] = {
    "amid a record's header": amid_data(0, 3),
    "amid a record's body": amid_data(0, 5000),
    "amid a frame's header": amid_data(4),
    "amid DATA": amid_data(3000),
    "amid DATA and a record": amid_data(3000, 100),
    "with a negative window": with_a_negative_window,
    "between key updates": between_key_updates,
    "owing a key update": owing_a_key_update,
    "amid a key update": amid_a_key_update,
}
AS_SERVER: dict[str, State] = {
    "amid HEADERS": amid_headers(FRAME_HEADER_BYTES + 5),
    "before CONTINUATION": amid_headers(FRAME_HEADER_BYTES + 16384, padding=12_000),
    "amid CONTINUATION": amid_headers(2 * FRAME_HEADER_BYTES + 16384 + 100, padding=12_000),
    "with late data for a reset stream": with_late_data_for_a_reset_stream,
}
AS_CLIENT: dict[str, State] = {"after the peer's GOAWAY": after_the_peers_goaway}


@contextlib.contextmanager
def noticing_nothing(name: str, state: State, link: Link) -> Iterator[None]:
    try:
        link.check()
        with state(link):
            yield
        link.check()
        assert state is after_the_peers_goaway or link.tunnel.goaways == []
    except Exception as error:
        if not hasattr(error, "__notes__"):
            error.add_note(f"{name}, or while all were waiting; {link.tunnel.error!r}")
        raise


def test_tunnels_move_from_any_point_in_their_protocols(lab: Lab) -> None:
    own_tunnels = {"POOL_MAX_STREAMS_PER_CONNECTION": "1"}
    node = lab.node("a", {**NO_DEADLINE, **NO_PINGS, **own_tunnels})
    pod, peer = node.pod("pod"), lab.pod("peer")
    pod.serve(ECHO_PORT)

    with contextlib.ExitStack() as stack:
        for role, states in ((inbound, AS_SERVER), (outbound, AS_CLIENT)):
            link = role(lab, pod, peer)
            for name, state in (EITHER_ROLE | states).items():
                stack.enter_context(noticing_nothing(f"{role.__name__}, {name}", state, link()))
        # The second time, the state is one that was itself restored.
        for _ in range(2):
            node.replace_proxy()


def test_idle_and_busy_tunnels_go_on_taking_new_connections(lab: Lab) -> None:
    node = lab.node("a", {**NO_DEADLINE, **ONE_WORKER, "POOL_UNUSED_RELEASE_TIMEOUT": NEVER})
    pod = node.pod("pod")
    pod.serve(ECHO_PORT)
    idle, busy = (HbonePod(lab, name, hbone.echo) for name in ("idle", "busy"))
    held = pod.connect(busy.pod.at(ECHO_PORT))
    assert apps.round_trip(held)
    assert echoes(pod, idle.pod.at(ECHO_PORT))
    unused = hbone.dial(idle.pod, pod.at(HBONE_PORT), lab.authority.issue(idle.pod.identity))
    unused.ping()

    node.replace_proxy()

    assert apps.round_trip(held)
    assert apps.round_trip(unused.connect(apps.authority(pod.at(ECHO_PORT))))
    assert unused.goaways == []
    for peer in (idle, busy):
        assert echoes(pod, peer.pod.at(ECHO_PORT))
        assert [tunnel.goaways for tunnel in peer.server.tunnels] == [[]]


@pytest.mark.one_engine
def test_no_connection_opens_or_closes_on_the_wire(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways, ["idle"])

    with Capture(lab.outer) as wire:
        mesh.a.replace_proxy()
        flows.check(held)

    for far_end in (mesh.other, mesh.outside):
        segments = wire.between(mesh.pod, far_end)
        assert segments
        assert [segment for segment in segments if segment.flags & FIN_SYN_OR_RST] == []
