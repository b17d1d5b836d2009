"""A proxy in a real memory cgroup outlives a pod whose downloads would fill it many times over."""

import contextlib
import select
import socket
from collections.abc import Iterator

import pytest
from common import ECHO_PORT, connected_pair
from overload import LIMITS_REACHED
from transfers import arrives_whole

from lab import Host, Lab, apps
from lab.cgroup import MemoryCgroup, memory_cgroup

pytestmark = [pytest.mark.culvert_only, pytest.mark.slow]

DOWNLOADS = 2000
SLOW_READ_BYTES = 4096


class Downloads:
    """Every other one is read slowly, and the rest not at all. The proxy may reset any."""

    def __init__(self, client: Host, servers: list[Host]) -> None:
        self.readers: list[socket.socket] = []
        self.writers: dict[int, socket.socket] = {}
        self._writable = select.poll()
        for server in servers:
            with server.listen(9000) as listener:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 << 10)
                for _ in range(DOWNLOADS // len(servers)):
                    self.readers.append(client.connect(server.at(9000)))
                    writer = server.accept(listener)
                    self.writers[writer.fileno()] = writer
                    self._writable.register(writer, select.POLLOUT)
        for connection in (*self.readers, *self.writers.values()):
            connection.setblocking(False)

    def step(self) -> bool:
        """Returns whether any server could write."""
        ready = self._writable.poll(500)
        for descriptor, _ in ready:
            try:
                self.writers[descriptor].send(bytes(256 << 10))
            except ConnectionError:
                self._writable.unregister(descriptor)
                del self.writers[descriptor]
        return bool(ready)

    def read_slowly(self) -> None:
        for reader in self.readers[::2]:
            with contextlib.suppress(BlockingIOError, ConnectionError):
                assert not any(reader.recv(SLOW_READ_BYTES))


@pytest.fixture(params=[64, 128, 512], ids="{}MiB".format)
def cgroups(request: pytest.FixtureRequest) -> Iterator[tuple[MemoryCgroup, MemoryCgroup]]:
    with memory_cgroup(request.param) as first, memory_cgroup(request.param) as second:
        yield first, second


def test_slow_and_paused_downloads_and_an_upgrade_kill_no_proxy_and_harm_no_neighbour(
    cgroups: tuple[MemoryCgroup, MemoryCgroup], lab: Lab
) -> None:
    settings = {"CONNECTION_TERMINATION_DEADLINE": "2m"}
    node, far = lab.node("a", settings, wrapper=cgroups[0].wrapper), lab.node("b")
    hog, quiet, friend = node.pod("hog"), node.pod("quiet"), far.pod("friend")
    friend.serve(ECHO_PORT)
    held = quiet.connect(friend.at(ECHO_PORT))
    downloads = Downloads(hog, [far.pod("server"), lab.host("outside")])

    def run_until_stalled() -> None:
        for _ in range(3):
            downloads.read_slowly()
            for _ in range(1000):
                assert apps.round_trip(held)
                if not downloads.step():
                    break
        assert arrives_whole(*connected_pair(friend, quiet), 1 << 20)
        limits = node.proxy.metrics().select(LIMITS_REACHED)
        assert {sample.labels["pod_name"] for sample in limits} <= {"hog"}
        print({each.labels["limit"]: each.value for each in limits}, len(downloads.writers), "left")

    run_until_stalled()
    old = node.proxy
    node.start_proxy(settings, wrapper=cgroups[1].wrapper).wait_ready()
    old.terminate()
    downloads.read_slowly()
    downloads.step()
    node.retire(old)
    run_until_stalled()

    assert len(downloads.writers) > 100
    assert [cgroup.kills() for cgroup in cgroups] == [0, 0]
    print("peaks in MiB:", [round(cgroup.peak_mib()) for cgroup in cgroups])
