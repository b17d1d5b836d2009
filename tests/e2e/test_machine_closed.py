"""A machine stays closed, whatever becomes of its rules, its settings or its proxy."""

import contextlib
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
from common import ECHO_PORT, connected_pair
from machines import NOBODY, SSH_PORT, Machine, begin_connecting, socket_of, works
from resolver import PORT, Resolver, resolve

from lab import Host, Lab, LabError, apps, wait_until
from lab.capture import Capture
from lab.linux import SEARCH_PATH
from lab.redirection import DNS_PORT, HBONE_PORT, OUTBOUND_PORT, PLAINTEXT_PORT

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

_RESTORATIONS = "culvert_redirection_restorations_total"


@pytest.fixture
def machine(lab: Lab) -> Machine:
    return Machine(lab)


def echo_and_ssh_servers(lab: Lab, machine: Machine) -> tuple[Host, Host]:
    """The machine's host and an outsider, each serving on both ports."""
    host, outsider = machine.host, lab.host("outsider")
    for server in (host, outsider):
        server.serve(ECHO_PORT)
        server.serve(SSH_PORT)
    return host, outsider


@pytest.mark.parametrize(
    "mistake",
    [
        "LOG_FORMAT=text",
        "PACKET_MARK=0",
        "PROXY_MODE=dedicatd",
        "REDIRECT_OPTIONS=--exclude-inbound-ports=ssh",
        "REDIRECT_OPTIONS=--exclude-inbound=22",
    ],
)
def test_a_bad_setting_is_named_and_closes_the_machine_but_for_ssh(
    lab: Lab, machine: Machine, mistake: str
) -> None:
    host, outsider = echo_and_ssh_servers(lab, machine)
    name, _, value = mistake.partition("=")
    machine.env[name] = value

    done = machine.culvert("redirect", "install", check=False)

    for client, server in ((outsider, host), (host, outsider)):
        assert not works(client, server.at(ECHO_PORT))
        assert works(client, server.at(SSH_PORT))
    assert done.returncode == 0
    assert name in done.stderr


@pytest.mark.parametrize("addressed", [True, False], ids=["running", "at_boot"])
def test_after_a_flush_with_no_proxy_only_ssh_passes(
    lab: Lab, machine: Machine, addressed: bool
) -> None:
    host, outsider = echo_and_ssh_servers(lab, machine)
    if not addressed:
        host.namespace.ip("link set eth0 down", "address flush dev eth0")
    machine.install()
    if not addressed:
        host.namespace.ip(
            "link set eth0 up",
            *(f"address add {ip} dev eth0 {'nodad' * (':' in ip)}" for ip in host.addresses),
            *(f"route add {everything} dev eth0" for everything in ("0.0.0.0/0", "::/0")),
        )
        wait_until(lambda: host.namespace.receives_at(host.ipv6), "the address")

    host.namespace.nft("flush ruleset")

    with Capture(lab.outer) as wire, contextlib.ExitStack() as attempts:
        for ipv6 in (False, True):
            for client, server in ((outsider, host), (host, outsider)):
                attempts.enter_context(begin_connecting(client, server.at(ECHO_PORT, ipv6)))
                # This round trip follows the attempt's packets, which have had their time by then.
                assert works(client, server.at(SSH_PORT, ipv6))
    left = [each for each in wire.segments if each.source[0] in host.addresses]
    assert left and all(SSH_PORT in (each.source[1], each.destination[1]) for each in left)


def test_open_connections_leak_nothing_during_a_flush_and_go_on_after_it(
    lab: Lab, machine: Machine
) -> None:
    pod, proxy = lab.node("a").pod("pod"), machine.start()
    pairs = [connected_pair(machine.host, pod), connected_pair(pod, machine.host)[::-1]]

    with Capture(lab.outer) as wire:
        proxy.send_signal(signal.SIGSTOP)
        try:
            machine.host.namespace.nft("flush ruleset")
            for here, _ in pairs:
                here.sendall(b"secret")
        finally:
            proxy.send_signal(signal.SIGCONT)
        for _, there in pairs:
            assert apps.read_exactly(there, 6) == b"secret"

    assert not wire.shows(b"secret")
    proxy.wait_log("restored", "the nftables rules are gone")
    assert proxy.wait_metric(_RESTORATIONS, 1).total("culvert_redirection_in_place") == 1


def test_every_part_of_the_redirection_comes_back(lab: Lab, machine: Machine) -> None:
    proxy = machine.start()
    whole = machine.network_state()
    saved = lab.directory / "saved.nft"
    saved.write_text(machine.host.run(["nft", "list", "ruleset"]).stdout)

    for damage in (
        "nft flush table inet culvert",
        "nft delete table ip6 culvert",
        "nft insert rule inet culvert outbound accept",
        "nft add table inet culvert '{ flags dormant; }'",
        f"nft -f {saved}",
        "ip rule delete table 15008",
        "tc qdisc delete dev eth0 clsact",
    ):
        machine.host.run(["sh", "-c", damage])
        proxy.wait_for(lambda: machine.network_state() == whole, f"a repair after `{damage}`")

    machine.host.namespace.ip("link add late0 type bridge")
    guard = ["tc", "filter", "show", "dev", "late0", "egress"]
    proxy.wait_for(lambda: machine.host.run(guard).stdout, "a guard on the new interface")


def test_a_saved_ruleset_can_be_loaded_and_works(lab: Lab, machine: Machine) -> None:
    site, proxy = lab.host("site"), machine.start()
    for server in (site, machine.host):
        server.serve(ECHO_PORT)

    saved = machine.host.run(["nft", "list", "ruleset"]).stdout
    machine.host.namespace.nft(f"flush ruleset\n{saved}")

    assert works(machine.host, site.at(ECHO_PORT)) and works(site, machine.host.at(ECHO_PORT))
    assert proxy.metrics().total(_RESTORATIONS) == 0


def test_the_proxy_is_unready_for_as_long_as_it_cannot_restore_the_rules(
    machine: Machine, tmp_path: Path
) -> None:
    machine.install()
    broken = tmp_path / "broken"
    (tmp_path / "nft").write_text(
        f'#!/bin/sh\n[ ! -e {broken} ] && exec {shutil.which("nft", path=SEARCH_PATH)} "$@"\n'
    )
    (tmp_path / "nft").chmod(0o755)
    proxy = machine.start_proxy({"PATH": os.pathsep.join([str(tmp_path), SEARCH_PATH])})

    broken.touch()
    machine.host.namespace.nft("flush ruleset")

    proxy.wait_for(lambda: "redirection" in proxy.readiness(), "it to turn unready")
    proxy.wait_log("cannot restore", "the nftables rules are gone")
    assert proxy.metrics().total("culvert_redirection_in_place") == 0
    for command in ("check", "status"):
        assert "the nftables rules are gone" in machine.culvert(command, check=False).stdout
    broken.unlink()
    proxy.wait_ready()


def test_a_running_proxy_does_not_undo_a_removal(machine: Machine) -> None:
    before = machine.network_state()
    proxy = machine.start()

    machine.culvert("redirect", "remove")

    proxy.wait_log("redirection was removed")
    proxy.stop()
    assert machine.network_state() == before


@pytest.mark.two_users
def test_a_user_who_takes_the_proxys_ports_gets_nothing_and_does_not_stop_it(
    lab: Lab, machine: Machine, tmp_path: Path
) -> None:
    host, pod, outsider = machine.host, lab.node("a").pod("pod"), lab.host("outsider")
    service = lab.service("shop", {80: ECHO_PORT})
    Resolver(outsider, {})
    for server in (host, pod):
        server.serve(ECHO_PORT)
    ways = [(host, pod.at(ECHO_PORT)), (pod, host.at(ECHO_PORT)), (outsider, host.at(ECHO_PORT))]
    machine.env["CULVERT_HANDOVER_DIR"] = str(tmp_path)
    machine.start().kill()

    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket_of(host, NOBODY, "::", socket.SOCK_DGRAM))]
        taken[0].bind(("::", DNS_PORT))
        for port in (OUTBOUND_PORT, PLAINTEXT_PORT, HBONE_PORT, DNS_PORT):
            taken.append(stack.enter_context(socket_of(host, NOBODY, "::")))
            taken[-1].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            taken[-1].bind(("::", port))
            taken[-1].listen()

        for client, address in (ways[0], ways[2], (outsider, host.at(HBONE_PORT))):
            with pytest.raises(ConnectionRefusedError):
                client.connect(address)
        for tcp in (False, True):
            with pytest.raises(ConnectionRefusedError):
                resolve(host, "www.example", server=outsider.at(PORT), tcp=tcp)

        predecessor = machine.start_proxy()
        held = [client.connect(address) for client, address in ways]
        assert all(map(apps.round_trip, held))
        machine.launch_proxy().wait_for(machine.proxy.handover_socket, "its socket")
        predecessor.stop()
        assert all(map(apps.round_trip, held)) and all(works(*way) for way in ways)
        found = resolve(host, "shop.default.svc.cluster.local", server=outsider.at(PORT))
        assert found == [service.at(80)[0]]
        for each in taken:
            each.setblocking(False)
            with pytest.raises(BlockingIOError):
                each.recv(1) if each.type == socket.SOCK_DGRAM else each.accept()


def test_a_second_proxy_does_not_start(machine: Machine) -> None:
    machine.start()
    second = machine.launch_proxy()
    with pytest.raises(LabError, match="in use"):
        second.wait_log("never")
    assert second.wait_exit() != 0
