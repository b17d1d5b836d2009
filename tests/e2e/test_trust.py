"""A tunnel takes no new stream once its peer has expired or lost its root, and cuts none."""

import ssl
import time
from pathlib import Path

import pytest
from certificates import ISSUED, expiry, files_of, lagging_clock, standalone
from common import ECHO_PORT, ONE_WORKER, Mesh, echoes
from paths import NEVER
from traffic import Traffic
from upgrades import NO_DEADLINE

from lab import Lab, Pod, Proxy, apps, hbone
from lab.ca import Issuance
from lab.envoy import EnvoyWaypoint
from lab.model import spiffe_id
from lab.pki import Authority, Credentials
from lab.proxy import ADMIN_PORT
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel
from lab.volume import Volume

pytestmark = pytest.mark.one_engine

RETIRED = "culvert_tunnels_retired_total"
# Seconds. A certificate must last until a slow machine has made a tunnel with it.
BRIEF = 8


class UnresponsiveTunnel(Tunnel):
    """A tunnel that never answers a PING, and ignores GOAWAY."""

    def _start_session(self, max_streams: int) -> object:
        session = super()._start_session(max_streams)
        for kind in list(session._frame_dispatch_table):
            if kind.__name__ == "PingFrame":
                session._frame_dispatch_table[kind] = lambda _: ([], [])
        return session


class Caller:
    """An unresponsive peer with one stream open to the echo server of `server`."""

    def __init__(
        self, pod: Pod, server: Pod, credentials: Credentials, tls12: bool = False
    ) -> None:
        context = hbone.tls_context(credentials)
        if tls12:
            context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
        self._target = apps.authority(server.at(ECHO_PORT))
        self.tunnel = UnresponsiveTunnel(pod.connect(server.at(HBONE_PORT)), context)
        self.held = self.request()
        assert apps.round_trip(self.held)

    def request(self) -> Stream:
        return self.tunnel.connect(self._target)

    def is_shut_out(self, sent: Stream | None = None) -> bool:
        """Whether a new request, or one already sent, goes nowhere while the held one works."""
        stream = sent or self.request()
        # A request that is ignored has no answer to wait for, but the proxy's GOAWAY has said so.
        self.tunnel.wait_for(lambda: self.tunnel.goaways or stream.headers)
        assert apps.round_trip(self.held)
        assert apps.round_trip(self.held)
        return stream.headers.get(":status") != "200"


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.time(), 0))


def wait_in_use(proxy: Proxy, certificates: float) -> None:
    """Waits until the proxy has received that many certificates, and every worker has the last."""
    proxy.wait_metric(ISSUED, certificates)
    proxy.http(ADMIN_PORT, "/config_dump")  # Each worker answers after its earlier messages.


class Bundles:
    """Has the lab's CA change its signer and its roots, and the proxies ask for them."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._volume = Volume(lab.directory / "roots", pem=lab.authority.root)
        self.env = {"CA_ROOT_CA": self._volume.path("pem")}

    def move_to(self, signer: Authority, roots: str, *proxies: Proxy) -> None:
        issued = [(proxy, proxy.metrics().total(ISSUED)) for proxy in proxies]
        self._lab.ca.default = Issuance(authority=signer, roots=roots)
        self._volume.update(pem=self._lab.authority.root + roots)
        for proxy, count in issued:
            wait_in_use(proxy, count + 1)


@pytest.mark.culvert_only
def test_expiry_anywhere_on_a_clients_path_ends_its_new_streams(lab: Lab) -> None:
    node = lab.node("a", {"TLS12_ENABLED": "true"})
    server, peer = node.pod("server"), lab.pod("peer")
    server.serve(ECHO_PORT)
    lasting = Caller(peer, server, lab.authority.issue(peer.identity))
    leaf = lab.authority.issue(peer.identity, lifetime=BRIEF)
    under_ca = Authority("brief", lab.authority, lifetime=BRIEF).issue(peer.identity)
    end = time.time() + BRIEF
    callers = [Caller(peer, server, *how) for how in ((leaf,), (under_ca,), (leaf, True))]

    sleep_until(end)

    assert all(caller.is_shut_out() for caller in callers)
    assert lasting.request().status == 200
    node.proxy.wait_metric(RETIRED, 3, direction="inbound", reason="peer_certificate")
    node.proxy.wait_log("retiring the tunnel of default/server from", peer.identity)


@pytest.mark.culvert_only
def test_a_jump_of_the_wall_clock_past_a_clients_expiry_ends_its_new_streams(lab: Lab) -> None:
    faked, lag = lagging_clock(lab)
    node = lab.node("a", faked)
    server, peer = node.pod("server"), lab.pod("peer")
    server.serve(ECHO_PORT)
    caller = Caller(peer, server, lab.authority.issue(peer.identity, lifetime=-1))

    lag.unlink()

    assert caller.is_shut_out()


@pytest.mark.culvert_only
def test_a_root_that_leaves_takes_its_clients_and_servers_with_it(lab: Lab) -> None:
    ours, leaving, renewed = lab.authority, Authority("leaving"), Authority("renewed")
    bundles = Bundles(lab)
    lab.ca.default = Issuance(roots=ours.root + leaving.root + renewed.root)
    node = lab.node("a", bundles.env | ONE_WORKER)
    pod, peer = node.pod("pod"), lab.pod("peer")
    pod.serve(ECHO_PORT)
    gone, kept = (ca.issue(peer.identity, roots=ours.root) for ca in (leaving, renewed))
    gone_caller, kept_caller = Caller(peer, pod, gone), Caller(peer, pod, kept)
    far = hbone.HboneServer(peer, gone)
    dialled = pod.connect(peer.at(ECHO_PORT))
    assert apps.round_trip(dialled)

    bundles.move_to(ours, ours.root + Authority("renewed", twin=renewed).root, node.proxy)

    assert gone_caller.is_shut_out()
    assert kept_caller.request().status == 200
    assert not echoes(pod, peer.at(ECHO_PORT))
    assert len(far.streams) == 1
    assert apps.round_trip(dialled)
    for direction in ("inbound", "outbound"):
        node.proxy.wait_metric(RETIRED, 1, direction=direction, reason="root_removed")


@pytest.mark.culvert_only
def test_a_root_that_leaves_the_file_of_roots_does_too(lab: Lab) -> None:
    leaving = Authority("leaving")
    machine, peer = lab.pod("machine", publish=False), lab.pod("peer", publish=False)
    files = files_of(lab.authority.issue(machine.identity))
    volume = Volume(lab.directory / "files", **files | {"roots": files["roots"] + leaving.root})
    proxy = standalone(lab, machine, volume, machine, peer)
    machine.serve(ECHO_PORT)
    caller = Caller(peer, machine, leaving.issue(peer.identity, roots=lab.authority.root))

    volume.update(**files)
    wait_in_use(proxy, 2)

    assert caller.is_shut_out()


@pytest.mark.culvert_only
def test_a_dialler_leaves_an_expired_server_and_moves_off_before_its_own_expiry(lab: Lab) -> None:
    bundles = Bundles(lab)
    node = lab.node("a", bundles.env | ONE_WORKER)
    brief, lasting = lab.pod("brief"), lab.pod("lasting")
    lab.ca.default = Issuance(lifetime=2 * BRIEF)
    pod = node.pod("pod")
    end = expiry(node.proxy, pod)
    lab.ca.default = Issuance(refuse=True)  # Both tunnels must be dialled with this certificate.
    expiring = hbone.HboneServer(brief, lab.authority.issue(brief.identity, lifetime=BRIEF))
    staying = hbone.HboneServer(lasting, lab.authority.issue(lasting.identity))
    held = [pod.connect(peer.at(ECHO_PORT)) for peer in (brief, lasting)]
    assert all(map(apps.round_trip, held))
    # Left to its timer, the renewal could come as little as 2 s before the tunnel retires.
    bundles.move_to(lab.authority, lab.authority.root, node.proxy)

    with Traffic(pod, lasting.at(ECHO_PORT)):
        sleep_until(end)

    assert not echoes(pod, brief.at(ECHO_PORT))
    assert len(expiring.streams) == 1
    assert len(staying.tunnels) == 2
    assert all(map(apps.round_trip, held))
    for reason in ("peer_certificate", "own_certificate"):
        node.proxy.wait_metric(RETIRED, 1, direction="outbound", reason=reason)


@pytest.mark.culvert_only
def test_a_successor_verifies_dates_and_roots(lab: Lab) -> None:
    ours, leaving = lab.authority, Authority("leaving")
    lab.ca.default = Issuance(roots=ours.root + leaving.root)
    node = lab.node("a", NO_DEADLINE | ONE_WORKER)
    pod, peer = node.pod("pod"), lab.pod("peer")
    pod.serve(ECHO_PORT)
    rootless = leaving.issue(peer.identity, roots=ours.root)
    far = hbone.HboneServer(peer, rootless)
    dialled = pod.connect(peer.at(ECHO_PORT))
    assert apps.round_trip(dialled)
    brief = ours.issue(peer.identity, lifetime=BRIEF)
    end = time.time() + BRIEF
    good, *bad = (Caller(peer, pod, each) for each in (ours.issue(peer.identity), brief, rootless))

    lab.ca.default = Issuance()
    node.replace_proxy()
    sleep_until(end)

    assert all(caller.is_shut_out() for caller in bad)
    assert good.request().status == 200
    assert not echoes(pod, peer.at(ECHO_PORT))
    assert len(far.streams) == 1
    assert apps.round_trip(dialled)


@pytest.mark.culvert_only
def test_a_successor_with_no_certificate_yet_holds_requests_until_it_can_verify_the_peer(
    lab: Lab,
) -> None:
    ours, leaving = lab.authority, Authority("leaving")
    lab.ca.default = Issuance(roots=ours.root + leaving.root)
    # With no name for its node, a proxy asks for a certificate only when a connection needs one.
    node = lab.node("a", NO_DEADLINE)
    server, peer = node.pod("server"), lab.pod("peer")
    server.serve(ECHO_PORT)
    good, bad = (
        Caller(peer, server, ca.issue(peer.identity, roots=ours.root)) for ca in (ours, leaving)
    )
    lab.ca.default = Issuance(delay=1)
    node.replace_proxy({"NODE_NAME": None, "CULVERT_WORKLOAD_WAIT": NEVER})
    assert node.proxy.metrics().total(ISSUED) == 0

    admitted, refused = good.request(), bad.request()

    assert bad.is_shut_out(refused)
    assert admitted.status == 200


def test_renewal_under_traffic_loses_no_connection(lab: Lab) -> None:
    """The clients' first certificates and the servers' expire while their tunnels are in use."""
    lab.ca.default = Issuance(lifetime=12, backdate=0)
    mesh = Mesh(lab, ONE_WORKER)
    assert mesh.works()
    end = time.time() + 12

    with Traffic(mesh.client, mesh.server.at(ECHO_PORT)):
        sleep_until(end + 1)


@pytest.mark.culvert_only
def test_an_orderly_rotation_moves_traffic_off_pooled_tunnels_with_no_loss(lab: Lab) -> None:
    old, new, bundles = lab.authority, Authority("new root"), Bundles(lab)
    mesh = Mesh(lab, bundles.env | ONE_WORKER)

    with Traffic(mesh.client, mesh.server.at(ECHO_PORT)):
        bundles.move_to(old, old.root + new.root, *lab.proxies)
        bundles.move_to(new, new.root + old.root, *lab.proxies)
        bundles.move_to(new, new.root, *lab.proxies)

    assert sum(proxy.metrics().total(RETIRED, reason="root_removed") for proxy in lab.proxies) > 0
    assert mesh.b.proxy.metrics().total("culvert_tunnels_opened_total") == 2


@pytest.mark.needs("ztunnel")
def test_ztunnel_as_the_client_loses_nothing_to_a_rotation(
    lab: Lab, peers: dict[str, Path]
) -> None:
    old, new, bundles = lab.authority, Authority("new root"), Bundles(lab)
    identity = spiffe_id("default", "client")

    def issue(signer: Authority, roots: str) -> None:
        """ztunnel renews halfway through a certificate's life, which here is in 2 s."""
        lab.ca.overrides[identity] = Issuance(signer, roots, lifetime=600, backdate=596)

    issue(old, old.root)
    client = lab.node("a", program=peers["ztunnel"]).pod("client")
    node = lab.node("b", bundles.env)
    server = node.pod("server")
    server.serve(ECHO_PORT)

    with Traffic(client, server.at(ECHO_PORT)):
        for step in ((old, old.root + new.root), (new, new.root + old.root), (new, new.root)):
            issue(*step)
            lab.ca.wait_for_requests(identity, len(lab.ca.requests_for(identity)) + 2)
            bundles.move_to(*step, node.proxy)

    node.proxy.wait_metric(RETIRED, 1, reason="root_removed")


@pytest.mark.envoy
def test_envoy_as_the_client_loses_nothing_to_renewal_or_rotation(lab: Lab, envoy: Path) -> None:
    old, new, bundles = lab.authority, Authority("new root"), Bundles(lab)
    both = old.root + new.root
    lab.ca.default = Issuance(roots=both)
    mesh = Mesh(lab, bundles.env)
    waypoint = EnvoyWaypoint(lab, envoy, roots=both)
    mesh.server.update(waypoint=waypoint.gateway)
    waypoint.present(old.issue(waypoint.pod.identity, lifetime=BRIEF))
    end = time.time() + BRIEF

    with Traffic(mesh.client, mesh.server.at(ECHO_PORT)):
        waypoint.present(old.issue(waypoint.pod.identity))
        sleep_until(end)
        waypoint.present(new.issue(waypoint.pod.identity))
        bundles.move_to(new, new.root + old.root, *lab.proxies)
        bundles.move_to(new, new.root, *lab.proxies)

    for reason in ("peer_certificate", "root_removed"):
        mesh.b.proxy.wait_metric(RETIRED, 1, direction="inbound", reason=reason)
