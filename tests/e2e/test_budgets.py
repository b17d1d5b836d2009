"""A pod that takes too much is slowed, refused or reset, and its neighbours are not."""

import resource
import select
import socket
from collections.abc import Callable
from functools import partial

import pytest
from common import ECHO_PORT, ONE_WORKER, connected_pair, echoes, tunnel_to
from overload import LIMITS_REACHED, Site, overloading
from paths import NEVER, dials_into_reset
from resolver import resolve
from transfers import arrives_whole, fill

from lab import WAIT_TIMEOUT, Lab, Pod, apps, wait_until
from lab.proxy import ADMIN_PORT
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel

pytestmark = pytest.mark.culvert_only

MEMORY_BUDGET = 16 << 20
# With a window that cannot grow, no single connection moves a pod from one stage to the next.
LITTLE_MEMORY = {"CULVERT_MEMORY_BUDGET": "16Mi", "HTTP2_STREAM_WINDOW_SIZE": "131072"}
SMALL_BUFFER_BYTES = 16 * 1024
MEMORY_USED = "culvert_memory_budget_used_bytes"
SOCKET_MEMORY = "culvert_socket_memory_bytes"
DESCRIPTORS_USED = "culvert_descriptor_budget_used"


def gauge(site: Site, name: str) -> float:
    return site.proxy.metrics().total(name)


def test_a_pod_gets_most_of_the_descriptors_and_no_more(lab: Lab) -> None:
    with overloading(lab, open_files="256:1024") as site:
        assert resource.prlimit(site.proxy.pid, resource.RLIMIT_NOFILE) == (1024, 1024)
        outside = lab.host("outside")
        outside.serve(ECHO_PORT)
        early = site.target.connect(outside.at(ECHO_PORT))
        assert apps.round_trip(early)
        before, lines = gauge(site, DESCRIPTORS_USED), len(site.proxy.log())

        with outside.listen(9000):
            flood = [site.target.connect(outside.at(9000)) for _ in range(600)]
            assert dials_into_reset(site.target, outside.at(ECHO_PORT))

            assert 512 < len(site.proxy.descriptors()) < 800
            assert 250 < site.reached("descriptors") < 350
            refused = site.proxy.metrics().total(
                "culvert_connections_refused_total", reason="overloaded"
            )
            assert refused == site.reached("descriptors")
            site.proxy.wait_log("default/target", "descriptors")
            assert len(site.proxy.log()) < lines + 10
            assert apps.round_trip(early)
            site.check_neighbours()
            for connection in flood:
                apps.abort(connection)

        wait_until(lambda: gauge(site, DESCRIPTORS_USED) == before, "the descriptors to return")
        assert echoes(site.target, outside.at(ECHO_PORT))


def test_neighbours_are_served_while_a_pod_connects_and_sends_flat_out(lab: Lab) -> None:
    with overloading(lab, open_files="1024:1024") as site:
        outside = lab.host("outside")
        transfers = [connected_pair(site.target, outside, port) for port in range(9001, 9005)]

        with outside.listen(9000):
            noise = [
                apps.in_background(partial(arrives_whole, *pair, 16 << 20)) for pair in transfers
            ]
            flood = apps.in_background(
                lambda: [site.target.connect(outside.at(9000)) for _ in range(800)]
            )
            for _ in range(10):
                site.check_neighbours()

            assert all(each.result(WAIT_TIMEOUT) for each in noise)
            assert len(flood.result(WAIT_TIMEOUT)) == 800
            wait_until(lambda: site.reached("descriptors") > 400, "the excess to be refused")


# Not for UndefinedBehaviorSanitizer, which needs descriptors of its own.
@pytest.mark.slow
def test_with_no_descriptor_left_a_connection_waits_quietly_for_one(lab: Lab) -> None:
    with overloading(lab) as site:
        proxy, outside = site.proxy, lab.host("outside")
        outside.serve(ECHO_PORT)
        early = site.target.connect(outside.at(ECHO_PORT))
        assert apps.round_trip(early)
        limits = resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, (3, limits[1]))

        late = site.target.connect(outside.at(ECHO_PORT))

        proxy.wait_log("cannot accept connections for now")
        before = proxy.cpu_seconds()
        waiting = select.poll()
        waiting.register(late, select.POLLIN)
        assert not waiting.poll(1000)
        assert proxy.cpu_seconds() - before < 0.2
        assert proxy.output().count("cannot accept connections for now") == 1
        assert apps.round_trip(early)
        resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, limits)
        assert apps.round_trip(late)


def open_until_refused(tunnel: Tunnel, authority: str) -> list[Stream]:
    streams = [tunnel.connect(authority)]
    while streams[-1].status == 200:
        streams.append(tunnel.connect(authority))
    return streams


def test_one_caller_leaves_some_of_a_pods_budget_to_the_others(lab: Lab) -> None:
    with overloading(lab, open_files="320:320") as site, site.target.listen(9000):
        outside = lab.host("outside")
        outside.serve(ECHO_PORT)

        open_until_refused(tunnel_to(lab, site.target), apps.authority(site.target.at(9000)))

        other = tunnel_to(lab, site.target, "other")
        assert other.connect(apps.authority(site.target.at(ECHO_PORT))).status == 200
        assert echoes(outside, site.target.at(ECHO_PORT))
        assert echoes(site.target, outside.at(ECHO_PORT))
        assert site.reached("descriptors") == 1


def test_a_pod_that_is_out_of_descriptors_refuses_on_every_path(lab: Lab) -> None:
    with overloading(lab, open_files="320:320") as site, site.target.listen(9000):
        authority, visitor = apps.authority(site.target.at(9000)), lab.host("visitor")
        tunnels = [tunnel_to(lab, site.target, name) for name in ("first", "second")]

        streams = [stream for tunnel in tunnels for stream in open_until_refused(tunnel, authority)]

        assert len(streams) > 128
        assert streams[-1].status == 503
        assert streams[-1].headers["proxy-status"] == "culvert;error=connection_limit_reached"
        assert dials_into_reset(visitor, site.target.at(ECHO_PORT))
        assert dials_into_reset(visitor, site.target.at(HBONE_PORT))
        assert resolve(site.target, "www.example") == ["SERVFAIL"]
        assert site.reached("descriptors") == 5
        site.check_neighbours()


def test_unfinished_handshakes_cannot_use_up_a_pods_budget(lab: Lab) -> None:
    # Few enough that the budget is reached first, with room for the sockets that are still closing.
    with overloading(lab, {"CULVERT_CONNECT_TIMEOUT": NEVER}, open_files="640:640") as site:
        stranger, outside = lab.host("stranger"), lab.host("outside")
        outside.serve(ECHO_PORT)

        flood = [stranger.connect(site.target.at(HBONE_PORT)) for _ in range(700)]

        tunnel = tunnel_to(lab, site.target)
        assert tunnel.connect(apps.authority(site.target.at(ECHO_PORT))).status == 200
        assert echoes(site.target, outside.at(ECHO_PORT))
        assert site.reached("handshakes") > len(flood) - 450
        assert site.reached("descriptors") == 0


class StalledConnections:
    """Connections from another node, which `pod` never reads."""

    def __init__(self, site: Site, sender: Pod, pod: Pod, count: int) -> None:
        self.sender = sender
        self._probe = sender.connect(pod.at(ECHO_PORT))
        self._site = site
        with pod.listen(9000) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_BUFFER_BYTES)
            self.pairs = [
                (sender.connect(pod.at(9000)), pod.accept(listener)) for _ in range(count)
            ]
        self._writers = select.poll()
        self._stalled: dict[int, socket.socket] = {}

    def stall_until(self, condition: Callable[[], object]) -> None:
        """Fills a few more at a time. The proxy must stay within its budget throughout."""
        for first in range(len(self._stalled), len(self.pairs), 4):
            for writer, _ in self.pairs[first : first + 4]:
                writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SMALL_BUFFER_BYTES)
                self._stalled[writer.fileno()] = writer
                self._writers.register(writer, select.POLLOUT)
            self._pour()
            assert gauge(self._site, MEMORY_USED) <= MEMORY_BUDGET
            if condition():
                return
        pytest.fail("every connection is stalled, to no effect")

    def _pour(self) -> None:
        """Writes until both proxies have answered twice and still no writer has room."""
        for _ in range(10_000):
            assert apps.round_trip(self._probe) and apps.round_trip(self._probe)
            if not (ready := self._writers.poll(0)):
                return
            for descriptor, _ in ready:
                try:
                    self._stalled[descriptor].send(bytes(apps.CHUNK_BYTES))
                except ConnectionError:
                    self._writers.unregister(descriptor)
        pytest.fail("nothing pushes back")


def test_a_pod_that_holds_too_much_memory_is_slowed_then_refused_then_reset(lab: Lab) -> None:
    with overloading(lab, LITTLE_MEMORY) as site:
        outside = lab.host("outside")
        outside.serve(ECHO_PORT)
        before = gauge(site, MEMORY_USED)
        stalled = StalledConnections(
            site, lab.node("b", ONE_WORKER).pod("sender"), site.target, 160
        )

        stalled.stall_until(lambda: site.reached("memory_slowed"))
        stalled.stall_until(lambda: gauge(site, MEMORY_USED) > 0.55 * MEMORY_BUDGET)
        for client, server in ((site.target, outside), (site.target, stalled.sender)):
            near, far = connected_pair(client, server)
            with near, far:
                assert arrives_whole(near, far, 2 << 20)
                assert arrives_whole(far, near, 2 << 20)
        assert (site.reached("memory"), site.reached("memory_cut")) == (0, 0)

        stalled.stall_until(lambda: not echoes(stalled.sender, site.target.at(ECHO_PORT)))
        assert site.reached("memory") == 1
        site.check_neighbours()

        stalled.stall_until(lambda: site.reached("memory_cut") > 10)
        site.proxy.wait_access(error="over its memory budget")
        site.check_neighbours()

        for pair in stalled.pairs:
            for end in pair:
                apps.abort(end)
        # What is left is the idle tunnels.
        wait_until(lambda: gauge(site, MEMORY_USED) < before + (400 << 10), "the memory to return")
        assert echoes(site.target, outside.at(ECHO_PORT))


def test_the_largest_holder_is_reset_to_make_room_on_any_worker_even_if_it_has_stopped_growing(
    lab: Lab,
) -> None:
    site = Site(lab, {**LITTLE_MEMORY, "ZTUNNEL_WORKER_THREADS": "2"}, None)
    sender, grower = lab.node("b", ONE_WORKER).pod("sender"), site.node.pod("grower")
    grower.serve(ECHO_PORT)
    large, small = (
        StalledConnections(site, sender, site.target, 160),
        StalledConnections(site, sender, grower, 60),
    )
    large.stall_until(lambda: gauge(site, MEMORY_USED) > 0.78 * MEMORY_BUDGET)
    before = site.reached("memory_cut")

    def room_was_made() -> bool:
        # This page waits for every worker, so the grower cannot outrun one that was asked to cut.
        assert site.proxy.http(ADMIN_PORT, "/status")[0] == 200
        return site.reached("memory_cut") > before

    small.stall_until(room_was_made)

    cuts = site.proxy.metrics().select(LIMITS_REACHED, limit="memory_cut")
    assert [sample.labels["pod_name"] for sample in cuts] == ["target"]


def test_what_the_kernel_holds_for_paused_downloads_is_charged(lab: Lab) -> None:
    with overloading(lab) as site:
        outside = lab.host("outside")
        before = gauge(site, MEMORY_USED)
        pairs = [connected_pair(site.target, outside) for _ in range(10)]
        for near, far in pairs:
            sent = apps.in_background(partial(far.sendall, bytes(8 << 20)))
            apps.read_exactly(near, 8 << 20)
            sent.result(WAIT_TIMEOUT)

        fill(*(far for _, far in pairs))

        listing = site.target.run(["ss", "-Htn", "dst", outside.ipv4]).stdout
        unread = sum(int(line.split()[1]) for line in listing.splitlines() if "ESTAB" in line)
        in_proxy = unread - sum(apps.unread(near) for near, _ in pairs)
        assert in_proxy > 1 << 20
        wait_until(lambda: gauge(site, SOCKET_MEMORY) >= in_proxy, "the sockets to be measured")
        assert gauge(site, MEMORY_USED) - before >= in_proxy


def test_paused_downloads_get_small_socket_buffers_and_are_not_cut_for_large_ones(lab: Lab) -> None:
    with overloading(lab, {"CULVERT_MEMORY_BUDGET": "40Mi"}) as site:
        outside = lab.host("outside")
        pairs = [connected_pair(site.target, outside) for _ in range(20)]
        for near, far in pairs:
            sent = apps.in_background(partial(far.sendall, bytes(4 << 20)))
            apps.read_exactly(near, 4 << 20)
            sent.result(WAIT_TIMEOUT)

        written = fill(*(far for _, far in pairs))

        wait_until(lambda: gauge(site, SOCKET_MEMORY) > 2 << 20, "the sockets to be measured")
        for near, far in pairs:
            apps.read_exactly(near, written[far])
        assert site.reached("memory_cut") == 0


def test_a_removed_pod_gives_back_all_that_it_held(lab: Lab) -> None:
    with overloading(lab) as site:

        def used() -> list[float]:
            return [gauge(site, name) for name in (MEMORY_USED, DESCRIPTORS_USED)]

        before = used()
        pod, outside = site.node.pod("departing"), lab.host("outside")
        pairs = [connected_pair(*hosts) for hosts in ((pod, outside), (outside, pod), (pod, pod))]

        def queues_are_charged() -> bool:
            # A proxy that is held up blocks the writers too, with no more than the kernel can hold.
            fill(*(near for near, _ in pairs))
            return used()[0] > before[0] + (100 << 10)

        wait_until(queues_are_charged, "the queues to be charged")

        site.node.remove(pod)

        wait_until(
            lambda: used()[0] <= before[0] and used()[1] == before[1], "the books to balance"
        )
