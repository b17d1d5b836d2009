"""Certificates through outages, clock jumps, new roots and revocation, and from files."""

import time

import pytest
from certificates import EXPIRY, FAILURES, ISSUED, expiry, files_of, lagging_clock, standalone
from common import ECHO_PORT, Mesh, echoes, has_ended, is_refused
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from traffic import FRESH_TUNNELS, Traffic

from lab import Lab, LabError, Pod, apps, hbone, protos
from lab.ca import Issuance
from lab.capture import Capture
from lab.model import Authorization, Match
from lab.network import CONTROL_HOSTNAME
from lab.pki import DAY, Authority, Credentials
from lab.redirection import HBONE_PORT
from lab.volume import Volume

pytestmark = pytest.mark.one_engine


def presented(caller: Pod, server: Pod, credentials: Credentials) -> x509.Certificate | None:
    """The server's certificate, if it lets the caller in and the caller trusts it."""
    try:
        tunnel = hbone.dial(caller, server.at(HBONE_PORT), credentials)
        stream = tunnel.connect(apps.authority(server.at(ECHO_PORT)))
        admitted = stream.status == 200 and apps.round_trip(stream)
    except OSError as error:
        print(f"{caller.name} was not let in: {error!r}")  # Shown if the scenario fails.
        return None
    tunnel.close()
    return tunnel.peer_certificate if admitted else None


def test_a_connection_waits_for_its_first_certificate(lab: Lab) -> None:
    a, b = lab.node("a"), lab.node("b")
    server = b.pod("server")
    server.serve(ECHO_PORT)
    client = lab.pod("client", publish=False, node="a")
    lab.xds.apply(Authorization("only", "ALLOW", [Match(principals=[client.principal])]))
    lab.ca.overrides[client.identity] = Issuance(delay=3)
    a.enrol(client)
    client.update()

    assert echoes(client, server.at(ECHO_PORT))
    assert len(lab.ca.requests_for(client.identity)) == 1


@pytest.mark.culvert_only
def test_an_issuer_that_returns_just_before_expiry_costs_no_connection(lab: Lab) -> None:
    # The second failure comes by 60% of this and 1.2 s, which leaves a slow machine 7 s to spare.
    lab.ca.default = Issuance(lifetime=24)
    mesh = Mesh(lab, FRESH_TUNNELS)
    pairs = [(mesh.a.proxy, mesh.client), (mesh.b.proxy, mesh.server)]
    last_expiry = max(expiry(*pair) for pair in pairs)
    lab.ca.stop()
    lab.ca.default = Issuance()

    with Traffic(mesh.client, mesh.server.at(ECHO_PORT)):
        for proxy, _ in pairs:
            proxy.wait_metric(FAILURES, 2)
        lab.ca.start()
        mesh.a.proxy.wait_for(lambda: time.time() > last_expiry + 1, "the old ones to expire")
    for proxy, pod in pairs:
        assert expiry(proxy, pod) > last_expiry
        proxy.wait_log("cannot renew", pod.identity, "Connection refused")


@pytest.mark.culvert_only
def test_a_jump_of_the_wall_clock_past_expiry_brings_a_new_certificate(lab: Lab) -> None:
    """The proxy starts 100 s in the past, with a certificate that has by now expired."""
    faked, lag = lagging_clock(lab)
    lab.ca.default = Issuance(lifetime=-1)
    node = lab.node("a", faked)
    server, caller = node.pod("server"), lab.pod("caller")
    server.serve(ECHO_PORT)
    assert expiry(node.proxy, server) < time.time()

    lab.ca.default = Issuance(delay=2)
    lag.unlink()
    lab.ca.wait_for_requests(server.identity, 2)
    assert presented(caller, server, lab.authority.issue(caller.identity))


@pytest.mark.culvert_only
def test_the_root_is_replaced_under_traffic(lab: Lab) -> None:
    old, new = lab.authority, Authority("new root")
    both = old.root + new.root
    volume = Volume(lab.directory / "roots", pem=old.root)
    roots = {"XDS_ROOT_CA": volume.path("pem"), "CA_ROOT_CA": volume.path("pem")}
    mesh = Mesh(lab, FRESH_TUNNELS | roots)
    caller = lab.pod("caller")

    def move_to(signer: Authority, trusted: str) -> None:
        """A day-long certificate is renewed only because the root file changes."""
        issued = [(proxy, proxy.metrics().total(ISSUED)) for proxy in lab.proxies]
        lab.ca.default = Issuance(authority=signer, roots=trusted)
        volume.update(pem=trusted)
        for proxy, count in issued:
            proxy.wait_metric(ISSUED, count + 1)

    def admits(signer: Authority) -> bool:
        return bool(presented(caller, mesh.server, signer.issue(caller.identity, roots=both)))

    with Traffic(mesh.client, mesh.server.at(ECHO_PORT)):
        move_to(old, both)
        assert admits(old)
        assert admits(new)
        for server in (lab.xds, lab.ca):
            server.credentials = new.issue(CONTROL_HOSTNAME)
            server.restart()
        lab.xds.wait_for_proxies(2)
        move_to(new, both)
        move_to(new, new.root)
    assert admits(new)
    assert not admits(old)


@pytest.mark.culvert_only
def test_trust_domains_that_list_each_other_talk_and_a_third_is_refused(lab: Lab) -> None:
    aliases = {"east": "west.example", "west": "east.example", "north": None}
    nodes = {name: lab.node(name, {"TRUST_DOMAIN_ALIASES": aliases[name]}) for name in aliases}
    pods = {name: node.pod(name, trust_domain=f"{name}.example") for name, node in nodes.items()}
    echo = {name: pod.serve(ECHO_PORT) for name, pod in pods.items()}

    assert echoes(pods["east"], pods["west"].at(ECHO_PORT))
    assert echoes(pods["west"], pods["east"].at(ECHO_PORT))
    for caller, callee in (("north", "east"), ("east", "north")):
        assert is_refused(pods[caller], pods[callee].at(ECHO_PORT), echo[callee])
        assert nodes[callee].proxy.wait_log(f"{caller}.example")["level"] in {"warn", "error"}


@pytest.mark.culvert_only
def test_a_bad_answer_from_the_ca_is_refused_with_its_cause(lab: Lab) -> None:
    def answer(*chain: str) -> Issuance:
        raw = protos.encode("istio.v1.auth.IstioCertificateResponse", cert_chain=chain)
        return Issuance(raw=raw)

    root = lab.authority.root
    faults = {
        "cannot be decoded": Issuance(raw=b"\xff"),
        "lacks a leaf or a root": answer(root),
        "unusable": answer(*lab.authority.issue("spiffe://a/ns/b/sa/c").chain, root),
        "larger than": Issuance(raw=bytes(5 << 20)),
        "has expired": Issuance(lifetime=-1),
        "is for spiffe://a/ns/b/sa/c": Issuance(identity="spiffe://a/ns/b/sa/c"),
    }
    mesh = Mesh(lab)
    for number, (cause, issuance) in enumerate(faults.items()):
        pod = lab.pod(f"pod{number}", publish=False, node="a")
        lab.ca.overrides[pod.identity] = issuance
        pod.update()
        mesh.a.proxy.wait_log("cannot get", pod.identity, cause)
        lab.ca.overrides[pod.identity] = Issuance()
    assert mesh.works()


@pytest.mark.culvert_only
def test_revocation_cuts_live_tunnels_refuses_new_ones_and_survives_a_bad_file(lab: Lab) -> None:
    volume = Volume(lab.directory / "crl", pem="not a list")
    node = lab.node("a", {"CRL_PATH": volume.path("pem")})
    server, caller = node.pod("server"), lab.pod("caller")
    server.serve(ECHO_PORT)
    good, bad = lab.authority.issue(caller.identity), lab.authority.issue(caller.identity)
    target = apps.authority(server.at(ECHO_PORT))
    kept, cut = (hbone.dial(caller, server.at(HBONE_PORT), c).connect(target) for c in (good, bad))
    assert apps.round_trip(cut)
    node.proxy.wait_log("revocations are not up to date")

    volume.update(pem=lab.authority.revoke(bad.chain[0]))
    assert has_ended(cut)
    node.proxy.wait_metric("istio_tcp_connections_closed_total", 1, response_flags="CERT_REVOKED")
    assert apps.round_trip(kept)

    volume.update(pem="-----BEGIN X509 CRL-----\nbroken")
    node.proxy.wait_for(lambda: not node.proxy.metrics().total("culvert_crl_valid"), "the reload")
    assert not presented(caller, server, bad)
    assert presented(caller, server, good)


@pytest.mark.culvert_only
def test_a_revoked_server_is_left_and_its_own_proxy_gets_it_a_new_certificate(lab: Lab) -> None:
    lists = {name: Volume(lab.directory / f"crl-{name}") for name in "ab"}
    a, b = (lab.node(name, {"CRL_PATH": volume.path("pem")}) for name, volume in lists.items())
    client, server, caller = a.pod("client"), b.pod("server"), lab.pod("caller")
    echo = server.serve(ECHO_PORT)
    held = client.connect(server.at(ECHO_PORT))
    assert apps.round_trip(held)
    leaf = presented(caller, server, lab.authority.issue(caller.identity))
    assert leaf
    revocation = lab.authority.revoke(leaf.public_bytes(Encoding.PEM).decode())

    lists["a"].update(pem=revocation)
    assert has_ended(held)
    assert is_refused(client, server.at(ECHO_PORT), echo)
    a.proxy.wait_access(error="revoked")

    lists["b"].update(pem=revocation)
    b.proxy.wait_metric(ISSUED, 2)
    assert echoes(client, server.at(ECHO_PORT))


@pytest.mark.culvert_only
def test_two_machines_run_an_encrypted_link_from_files_and_rotate_them(lab: Lab) -> None:
    left, right = machines = [lab.pod(name, publish=False) for name in ("left", "right")]
    volumes = [
        Volume(lab.directory / pod.name.upper(), **files_of(lab.authority.issue(pod.identity)))
        for pod in machines
    ]
    proxies = [standalone(lab, m, v, *machines) for m, v in zip(machines, volumes, strict=True)]
    for machine in machines:
        machine.serve(ECHO_PORT)
    with Capture(lab.outer) as wire:
        assert apps.round_trip(right.connect(left.at(ECHO_PORT)), b"confidential")
    assert wire.between(left, right)
    assert not wire.shows(b"confidential")

    renewed = files_of(lab.authority.issue(right.identity, lifetime=7 * DAY))
    with Traffic(left, right.at(ECHO_PORT)):
        volumes[1].update(**renewed | {"key": lab.authority.issue(right.identity).key})
        proxies[1].wait_log("cannot renew", volumes[1].path("key"))
        volumes[1].update(**renewed)
        proxies[1].wait_metric(EXPIRY, time.time() + 6 * DAY)
    assert (lab.xds.subscriptions, lab.ca.requests) == ([], [])


@pytest.mark.culvert_only
def test_missing_files_are_fatal_at_the_start(lab: Lab) -> None:
    machine = lab.pod("machine", publish=False)
    with pytest.raises(LabError, match="chain: No such file"):
        standalone(lab, machine, Volume(lab.directory / "empty"), machine)
    assert lab.proxies[0].wait_exit() != 0
