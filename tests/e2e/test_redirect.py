"""`culvert redirect`: the rules that send a virtual machine's traffic through its own proxy."""

import json
import socket
from collections.abc import Callable
from pathlib import Path

import pytest
from common import ECHO_PORT, both_families, connected_pair, echoes
from machines import SSH_PORT, Machine, works
from resolver import PORT, Resolver, addresses_in, datagram_socket, exchange, query_for, resolve

from lab import Host, Lab, apps, wait_until
from lab.capture import Capture
from lab.linux import SEARCH_PATH
from lab.model import Authorization, Match, Workload
from lab.network import CONTROL_HOSTNAME

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

_SHOP = "shop.default.svc.cluster.local"
_RST = 0x04


@pytest.fixture
def machine(lab: Lab) -> Machine:
    return Machine(lab)


@both_families
def test_traffic_goes_through_the_proxy_both_ways(lab: Lab, machine: Machine, ipv6: bool) -> None:
    node, outsider, host = lab.node("a"), lab.host("outsider"), machine.host
    machine.install()
    proxy, pod = machine.start_proxy(), node.pod("pod")
    pod.serve(ECHO_PORT)
    assert echoes(host, pod.at(ECHO_PORT, ipv6))
    node.proxy.wait_access(direction="inbound", src_identity=host.identity)

    for port, client in enumerate((pod, outsider), start=9000):
        near, far = connected_pair(client, host, port, ipv6)
        with near, far:
            assert apps.peer_address(far)[0] == client.at(0, ipv6)[0]
    proxy.wait_access(direction="inbound", src_identity=pod.identity)
    proxy.wait_metric(
        "istio_tcp_connections_opened_total",
        1,
        reporter="destination",
        connection_security_policy="unknown",
    )


def test_a_name_in_the_mesh_resolves(lab: Lab, machine: Machine) -> None:
    service = lab.service("shop", {80: ECHO_PORT})
    # The lab's usual resolver shares the control plane's address, which is excluded.
    (machine.host.etc / "resolv.conf").write_text(f"nameserver {lab.host('resolver').ipv4}\n")
    machine.install()
    machine.start_proxy()
    found = machine.host.run(["getent", "ahostsv4", "shop.default.svc.cluster.local"]).stdout
    assert found.split()[0] == service.at(80)[0]


def test_the_proxys_own_lookup_is_not_captured(lab: Lab, machine: Machine) -> None:
    site, resolver = lab.host("site"), lab.host("resolver")
    site.serve(ECHO_PORT)
    Resolver(resolver, {"db.example": site.addresses})
    (machine.host.etc / "resolv.conf").write_text(f"nameserver {resolver.ipv4}\n")
    # As for a ServiceEntry with `resolution: DNS`: the mesh has an answer for the same name.
    service = lab.service("outside", {80: ECHO_PORT}, hostname="db.example")
    lab.xds.apply(Workload("entry", hostname="db.example", tunnel_protocol="NONE").joining(service))
    machine.install()
    machine.start_proxy()
    assert echoes(machine.host, service.at(80))


def test_captured_and_excluded_dns_both_pass_a_stateful_firewall(
    lab: Lab, machine: Machine
) -> None:
    captured = lab.host("resolver")
    for server in (captured, lab.outer):
        Resolver(server, {"www.example": ["192.0.2.1"]})
    (machine.host.etc / "resolv.conf").write_text(f"nameserver {captured.ipv4}\n")
    firewall = """table inet firewall {
        chain input { type filter hook input priority 0; udp sport 53 ct state new drop; }
    }"""
    machine.host.run(["nft", firewall])
    machine.install()
    machine.start_proxy()
    for server in (captured, lab.outer):
        assert resolve(machine.host, "www.example", server=server.at(PORT)) == ["192.0.2.1"]


def test_with_the_proxy_down_only_what_is_excluded_passes(lab: Lab, machine: Machine) -> None:
    outsider, host = lab.host("outsider"), machine.host
    for server in (outsider, host, lab.outer):
        server.serve(ECHO_PORT)
    host.serve(SSH_PORT)
    machine.install()

    assert echoes(outsider, host.at(SSH_PORT))
    assert echoes(host, lab.outer.at(ECHO_PORT))
    assert echoes(host, ("127.0.0.1", ECHO_PORT))
    for client, server in ((outsider, host), (host, outsider)):
        with pytest.raises(ConnectionRefusedError):
            client.connect(server.at(ECHO_PORT))


def test_installing_and_removing_can_be_repeated_and_leave_nothing(machine: Machine) -> None:
    before = machine.network_state()
    machine.install()
    installed = machine.network_state()
    machine.install()
    assert machine.network_state() == installed != before
    for _ in range(2):
        machine.culvert("redirect", "remove")
        assert machine.network_state() == before


def test_a_dry_run_changes_nothing_and_prints_commands_that_work(machine: Machine) -> None:
    before = machine.network_state()
    script = machine.culvert("redirect", "install", "--dry-run").stdout
    steps = json.loads(machine.culvert("redirect", "install", "--dry-run", "--json").stdout)
    assert steps[-1]["command"][1] in script
    assert machine.network_state() == before

    machine.host.run(["sh", "-ec", script])
    by_script = machine.network_state()
    machine.culvert("redirect", "install")
    assert machine.network_state() == by_script != before


@pytest.mark.parametrize(
    ("arguments", "error_text"),
    [
        ([], "expected install or remove"),
        (["install", "--exclude-inbound-ports=22,ssh"], '"ssh" is not a port'),
        (["install", "--exclude-outbound=10.0.0.0/33"], '"10.0.0.0/33" is not an IP'),
        (["install", "--exclude-outbound"], 'cannot use "--exclude-outbound"'),
    ],
)
def test_a_mistyped_command_is_named_and_changes_nothing(
    machine: Machine, arguments: list[str], error_text: str
) -> None:
    before = machine.network_state()
    done = machine.culvert("redirect", *arguments, check=False)
    assert done.returncode == 1
    assert error_text in done.stderr
    assert machine.network_state() == before


def test_others_traffic_control_is_left_as_it_was(machine: Machine) -> None:
    theirs = "tc filter add dev eth0 egress protocol ip priority 1 u32 match ip dport 9 0xffff"
    machine.host.run(["sh", "-ec", f"tc qdisc add dev eth0 clsact; {theirs}"])
    before = machine.network_state()

    assert machine.install() == ""
    assert machine.network_state().count("direct-action") == 2
    machine.culvert("redirect", "remove")

    assert machine.network_state() == before


def test_the_longest_list_of_exclusions_is_stored_whole(machine: Machine) -> None:
    ports = ",".join(map(str, range(20000, 20128)))
    prefixes = ",".join(f"198.19.{i // 2}.{100 + i % 2}/32" for i in range(270))
    lists = f"--exclude-inbound-ports={ports} --exclude-outbound-ports={ports}"
    machine.env["REDIRECT_OPTIONS"] = f"{lists} --exclude-outbound={prefixes}"
    assert machine.culvert("redirect", "install").stderr == ""
    installed = machine.network_state()

    machine.host.namespace.nft("flush ruleset")
    machine.culvert("redirect", "repair")

    assert machine.network_state() == installed


def test_an_open_ssh_session_lives_through_installation_and_others_are_cut(
    lab: Lab, machine: Machine
) -> None:
    host, operator = machine.host, lab.host("operator")
    sessions = [connected_pair(operator, host, SSH_PORT), connected_pair(host, operator, SSH_PORT)]
    # A stateful firewall knows these two, so they would not meet a rule for new connections.
    host.namespace.nft(
        "table inet firewall { chain in { type filter hook input priority 0; ct state new; }; }"
    )
    _, inbound = connected_pair(operator, host)
    outbound, _ = connected_pair(host, operator)

    said = machine.install()

    for client, server in sessions:
        for sender, receiver in ((server, client), (client, server)):
            sender.sendall(b"$")
            assert receiver.recv(1) == b"$"
    for connection in (inbound, outbound):
        assert f":{connection.getsockname()[1]} with {operator.ipv4}" in said
        with pytest.raises(ConnectionError):
            connection.sendall(b"secret")
    assert said.count("cut") == 2


def test_leaving_ssh_out_of_the_list_is_said_aloud(lab: Lab, machine: Machine) -> None:
    machine.host.serve(SSH_PORT)
    machine.install()
    session = lab.host("operator").connect(machine.host.at(SSH_PORT))
    assert apps.round_trip(session)

    said = machine.culvert("redirect", "install", "--exclude-inbound-ports=80").stderr

    assert f"connection {machine.host.ipv4}:22 with" in said
    for text in (said, machine.culvert("check", check=False).stdout):
        assert "SSH on port 22 is not excluded" in text


def test_a_port_that_sshd_moves_to_is_excluded_too(
    lab: Lab, machine: Machine, tmp_path: Path
) -> None:
    machine.host.serve(2222)
    machine.culvert("redirect", "install")
    (tmp_path / "ssh").mkdir()
    (tmp_path / "ssh/sshd_config").write_text("Port 2222\n")

    script = 'mount --rbind "$0" /etc && exec "$@"'
    machine.host.run(["sh", "-c", script, tmp_path, machine.program, "redirect", "repair"])

    assert works(lab.host("operator"), machine.host.at(2222))


def test_systemd_is_told_of_the_start_and_its_resolver_forgets_what_it_heard_before(
    machine: Machine, tmp_path: Path
) -> None:
    (tmp_path / "resolvectl").write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/asked\n')
    (tmp_path / "resolvectl").chmod(0o755)
    manager = machine.host.open_socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind("\0manager")
    machine.install()

    with machine.host.listen(PORT, "127.0.0.53"):
        machine.start_proxy({"NOTIFY_SOCKET": "@manager", "PATH": f"{tmp_path}:{SEARCH_PATH}"})

    assert manager.recv(64) == b"READY=1"
    assert (tmp_path / "asked").read_text() == "flush-caches\n"


def test_ssh_between_two_machines_needs_neither_proxy(lab: Lab) -> None:
    web, db = Machine(lab, "web"), Machine(lab, "db")
    db.host.serve(SSH_PORT)
    for machine in (web, db):
        # An excluded address leaves the default ports excluded.
        machine.culvert("redirect", "install", f"--exclude-outbound={lab.outer.ipv4}")

    assert works(web.host, db.host.at(SSH_PORT))
    web.start_proxy()
    assert works(web.host, db.host.at(SSH_PORT, ipv6=True))


def test_ssh_is_tunnelled_both_ways_if_the_operators_list_leaves_it_out(
    lab: Lab, machine: Machine
) -> None:
    pod = lab.node("a").pod("pod")
    machine.env["REDIRECT_OPTIONS"] = "--exclude-inbound-ports=15021"
    machine.culvert("redirect", "install")
    machine.start_proxy()

    for client, server in ((pod, machine.host), (machine.host, pod)):
        server.serve(SSH_PORT)
        with Capture(lab.outer) as wire:
            assert works(client, server.at(SSH_PORT))
        assert not wire.shows(b"ping")


def test_a_tunnel_to_an_excluded_port_is_answered_through_the_tunnel(
    lab: Lab, machine: Machine
) -> None:
    pod = lab.node("a").pod("pod")
    machine.host.serve(SSH_PORT)
    machine.start()
    with Capture(lab.outer) as wire:
        assert works(pod, machine.host.at(SSH_PORT))
    assert not wire.shows(b"ping")


def test_a_connection_from_an_excluded_port_is_tunnelled(lab: Lab, machine: Machine) -> None:
    pod = lab.node("a").pod("pod")
    pod.serve(ECHO_PORT)
    machine.start()
    with Capture(lab.outer) as wire, machine.host.open_socket() as connection:
        connection.bind(("", SSH_PORT))
        connection.connect(pod.at(ECHO_PORT))
        assert apps.round_trip(connection)
    assert not wire.shows(b"ping")


def test_the_control_plane_needs_no_exclusion_even_if_dns_must_find_it(
    lab: Lab, machine: Machine
) -> None:
    resolver = lab.host("resolver")
    Resolver(resolver, {CONTROL_HOSTNAME: [lab.outer.ipv4]})
    (machine.host.etc / "hosts").write_text("127.0.0.1 localhost\n")
    (machine.host.etc / "resolv.conf").write_text(f"nameserver {resolver.ipv4}\n")
    lab.service("istiod", {15012: 15012}, namespace="istio-system")
    service = lab.service("shop", {80: ECHO_PORT})
    machine.culvert("redirect", "install")

    machine.start_proxy()

    assert lab.ca.requests_for(machine.host.identity)
    server = resolver.at(PORT)
    assert resolve(machine.host, _SHOP, server=server) == [service.at(80)[0]]
    # The proxy would otherwise look for istiod at its service's address when it reconnects.
    assert resolve(machine.host, CONTROL_HOSTNAME, server=server) == [lab.outer.ipv4]


def test_an_agent_reaches_its_server_before_the_proxy_has_a_certificate(
    lab: Lab, machine: Machine, tmp_path: Path
) -> None:
    server = lab.host("spire-server")
    server.serve(8081)
    machine.culvert("redirect", "install")
    proxy = machine.launch_proxy(
        {"CULVERT_CERT_SOURCE": "spire", "CULVERT_SPIRE_SOCKET": str(tmp_path / "absent.sock")}
    )
    assert proxy.wait_for(lambda: works(machine.host, server.at(8081)), "a way to the server")


def test_names_resolve_again_once_the_proxy_has_stopped(lab: Lab, machine: Machine) -> None:
    resolver = lab.host("resolver")
    Resolver(resolver, {"www.example": ["192.0.2.1"]})
    machine.start().stop()
    assert resolve(machine.host, "www.example", server=resolver.at(PORT)) == ["192.0.2.1"]

    machine.start_proxy().kill()
    machine.culvert("redirect", "repair")
    assert resolve(machine.host, "www.example", server=resolver.at(PORT)) == ["192.0.2.1"]


def test_source_routing_works_whether_it_comes_before_the_rules_or_after(
    lab: Lab, machine: Machine
) -> None:
    host, visitor = machine.host, lab.host("visitor")
    host.serve(ECHO_PORT)

    def route_by_source(ipv6: bool) -> None:
        host.namespace.ip(
            "route add default dev eth0 table 100",
            f"rule add priority 10000 from {host.at(0, ipv6)[0]} table 100",
            ipv6=ipv6,
        )

    route_by_source(ipv6=False)
    host.namespace.sysctl({"net.ipv4.conf.all.rp_filter": 1})
    machine.start()
    route_by_source(ipv6=True)

    for ipv6 in (False, True):
        assert works(visitor, host.at(ECHO_PORT, ipv6))
    # systemd-networkd deletes rules and routes of any other protocol.
    ours = [line for line in machine.network_state().splitlines() if " table 15008" in line]
    ours += [x for x in host.run(["ip", "-d", "rule"]).stdout.splitlines() if "15008" in x]
    assert ours and all("proto kernel" in line for line in ours)


@both_families
def test_a_socket_that_is_bound_to_an_interface_is_captured(
    lab: Lab, machine: Machine, ipv6: bool
) -> None:
    site = lab.host("site")
    site.serve(ECHO_PORT)
    proxy = machine.start()
    with machine.host.open_socket(socket.AF_INET6 if ipv6 else socket.AF_INET) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        connection.connect(site.at(ECHO_PORT, ipv6))
        assert apps.round_trip(connection)
    proxy.wait_access(direction="outbound", dst_addr=apps.authority(site.at(ECHO_PORT, ipv6)))


def _serve_datagrams(
    host: Host, address: tuple[str | int, ...], respond: Callable[[bytes], bytes]
) -> None:
    server = datagram_socket(host, str(address[0]))
    server.bind(address)
    server.settimeout(None)

    def serve() -> None:
        while (datagram := server.recvfrom(4096))[0]:
            server.sendto(respond(datagram[0]), datagram[1])

    apps.in_background(serve)


def test_a_link_local_nameserver_is_captured_and_asked(lab: Lab, machine: Machine) -> None:
    host, router = machine.host, lab.host("router")
    service = lab.service("shop", {80: ECHO_PORT})
    zone = Resolver(router, {"www.example": ["192.0.2.1"]})
    router.namespace.ip("address add fe80::53/64 dev eth0 nodad")
    wait_until(lambda: router.namespace.receives_at("fe80::53"), "the router's address")
    with router.namespace.entered():
        address = ("fe80::53", PORT, 0, socket.if_nametoindex("eth0"))
    _serve_datagrams(router, address, lambda query: zone.respond(query, "", tcp=False))
    (host.etc / "resolv.conf").write_text("nameserver fe80::53%eth0\n")
    machine.start()

    for name, expected in ((_SHOP, service.at(80)[0]), ("www.example", "192.0.2.1")):
        assert host.run(["getent", "ahostsv4", name]).stdout.split()[0] == expected


def test_a_hostname_workload_is_found_past_a_caching_stub_resolver(
    lab: Lab, machine: Machine
) -> None:
    host, site, upstream = machine.host, lab.host("site"), lab.host("upstream")
    site.serve(ECHO_PORT)
    Resolver(upstream, {"db.example": site.addresses})
    cache: dict[bytes, bytes] = {}

    def as_stub(query: bytes) -> bytes:
        if query[2:] not in cache:
            cache[query[2:]] = exchange(host, query, upstream.at(PORT))[2:]
        return query[:2] + cache[query[2:]]

    _serve_datagrams(host, ("127.0.0.53", PORT), as_stub)
    (host.etc / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    service = lab.service("outside", {80: ECHO_PORT}, hostname="db.example")
    lab.xds.apply(Workload("entry", hostname="db.example", tunnel_protocol="NONE").joining(service))
    machine.start()

    found = addresses_in(exchange(host, query_for("db.example"), ("127.0.0.53", PORT)))
    assert found == [service.at(80)[0]]
    assert echoes(host, service.at(80))


def test_no_byte_is_sent_to_an_unlisted_address_of_a_machine_that_admits_no_plaintext(
    lab: Lab,
) -> None:
    web, db = Machine(lab, "web"), Machine(lab, "db")
    db.host.update(addresses=[db.host.ipv4])
    lab.xds.apply(Authorization("only-web", "ALLOW", [Match(principals=[web.host.principal])]))
    db.host.serve(ECHO_PORT)
    for machine in (web, db):
        machine.start()

    with Capture(lab.outer) as wire:
        assert works(web.host, db.host.at(ECHO_PORT))
        assert not works(web.host, db.host.at(ECHO_PORT, ipv6=True))
    assert not wire.shows(b"ping")
    # Had the handshake ended, only a race would have kept the bytes back.
    answers = [each for each in wire.segments if each.source == db.host.at(ECHO_PORT, ipv6=True)]
    assert answers and all(each.flags & _RST for each in answers)


@pytest.mark.two_users  # In a user namespace the rules cannot rewrite headers.
@both_families
def test_a_plaintext_client_may_use_any_port_and_takes_none_of_the_applications(
    lab: Lab, machine: Machine, ipv6: bool
) -> None:
    visitor, echo = lab.host("visitor"), machine.host.serve(ECHO_PORT)
    machine.start()
    held: dict[int, socket.socket] = {}

    def connect_from(port: int) -> None:
        held[port] = visitor.open_socket(socket.AF_INET6 if ipv6 else socket.AF_INET)
        held[port].bind(("", port))
        held[port].connect(machine.host.at(ECHO_PORT, ipv6))
        assert apps.round_trip(held[port]), port

    for port in (1024, 8258, 40002, 52844, 65535):
        connect_from(port)
    machine.host.open_socket().bind(("0.0.0.0", 21100))
    for _ in range(3):
        for port in {port for _, port in echo.peers} - held.keys():
            connect_from(port)
    # Now the proxy has only ports to choose from that the client is using.
    machine.host.namespace.sysctl({"net.ipv4.ip_local_port_range": "30000 30007"})
    for port in range(30000, 30006):
        connect_from(port)

    assert len(held) > 20
    assert all(apps.round_trip(connection) for connection in held.values())


@pytest.mark.needs("older")
def test_a_machine_of_an_older_release_upgrades_with_its_connections(
    lab: Lab, machine: Machine, peers: dict[str, Path], tmp_path: Path
) -> None:
    host, others = machine.host, (lab.node("a").pod("pod"), lab.host("outsider"))
    before = machine.network_state()
    for server in (host, *others):
        server.serve(ECHO_PORT)
    machine.env["CULVERT_HANDOVER_DIR"] = str(tmp_path)
    machine.program = peers["older"]
    predecessor = machine.start()
    ways = [
        (client, server.at(ECHO_PORT, ipv6))
        for other in others
        for client, server in ((host, other), (other, host))
        for ipv6 in (False, True)
    ]
    held = [client.connect(address) for client, address in ways]
    assert all(map(apps.round_trip, held))

    # The package's script goes in this order.
    machine.program = lab.programs[0]
    machine.launch_proxy().wait_for(machine.proxy.handover_socket, "its socket")
    predecessor.stop()
    for step in (machine.proxy.wait_ready, machine.install):
        step()
        assert all(map(apps.round_trip, held))
        assert all(works(*way) for way in ways)

    machine.culvert("redirect", "remove")
    assert machine.network_state() == before
