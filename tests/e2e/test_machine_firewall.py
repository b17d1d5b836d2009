"""A machine's own firewall gives the same verdicts with culvert as without."""

import contextlib
import signal

import pytest
from common import both_families
from machines import CONTAINER, NOBODY, Machine, begin_connecting, counted, socket_of, works
from resolver import PORT, Resolver, both_protocols, resolve

from lab import Host, Lab, apps, wait_until
from lab.apps import Address
from lab.capture import Capture
from lab.model import Authorization, Match
from lab.waiting import WAIT_TIMEOUT

# In a user namespace the rules cannot rewrite headers, which most of these need.
pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine, pytest.mark.two_users]

_OPEN, _CLOSED = 8080, 6379
_DROP = "counter name dropped drop"
_USUAL = "ct state established,related accept; meta l4proto ipv6-icmp accept"

# Each lets _OPEN and tunnels in, and keeps _CLOSED out.
_INBOUND = {
    "firewalld": f"""
        chain prerouting {{ type filter hook prerouting priority 10; meta l4proto ipv6-icmp accept
            meta nfproto ipv6 fib saddr . mark . iif oif missing drop; }}
        chain input {{ type filter hook input priority 10; {_USUAL}; ct status dnat accept
            iifname lo accept; ct state invalid drop
            iifname eth0 tcp dport {{ {_OPEN}, 15008 }} accept; {_DROP}; }}""",
    "ufw": f"""
        chain input {{ type filter hook input priority 0; iifname lo accept; {_USUAL}
            ct state invalid drop; fib daddr type != local drop
            tcp dport {{ {_OPEN}, 15008 }} accept; {_DROP}; }}""",
    "one_rule": f"""
        chain input {{ type filter hook input priority 0; tcp dport {_CLOSED} {_DROP}; }}""",
}

_DOCKER = f"""
    table inet docker {{
        chain published {{
            tcp dport {{ {_OPEN}, {_CLOSED} }} dnat ip to {CONTAINER[0]}:80
            tcp dport {{ {_OPEN}, {_CLOSED} }} dnat ip6 to [{CONTAINER[1]}]:80
        }}
        chain raw {{ type filter hook prerouting priority -300; iifname docker0 accept
            ip daddr {CONTAINER[0]} drop; ip6 daddr {CONTAINER[1]} drop; }}
        chain prerouting {{ type nat hook prerouting priority -100
            fib daddr type local jump published; }}
        chain output {{ type nat hook output priority -100; fib daddr type local jump published; }}
        chain postrouting {{ type nat hook postrouting priority 100; oifname docker0 accept
            ip saddr 172.17.0.0/16 masquerade; ip6 saddr fd00:17::/64 masquerade; }}
    }}"""


@pytest.fixture
def machine(lab: Lab) -> Machine:
    return Machine(lab)


def _load(machine: Machine, chains: str) -> None:
    machine.host.namespace.nft(f"table inet firewall {{ counter dropped {{}}\n{chains}\n}}")


def _assert_dropped(machine: Machine, client: Host, address: Address, uid: int = 0) -> None:
    """The firewall drops the client's own SYN, so it does not even connect."""
    before = counted(machine.host, "dropped")
    with begin_connecting(client, address, uid) as connection:

        def connected() -> bool:
            with contextlib.suppress(OSError):
                return bool(connection.getpeername())
            return False

        wait_until(lambda: connected() or counted(machine.host, "dropped") > before, "a verdict")
        assert not connected()


@pytest.mark.parametrize("firewall", _INBOUND)
def test_inbound_ports_stay_open_or_closed(lab: Lab, machine: Machine, firewall: str) -> None:
    host, outsider, pod = machine.host, lab.host("outsider"), lab.node("a").pod("pod")
    for server in (host, outsider):
        server.serve(_OPEN)
        server.serve(_CLOSED)
    _load(machine, _INBOUND[firewall])
    proxy = machine.start()

    for ipv6 in (False, True):
        _assert_dropped(machine, outsider, host.at(_CLOSED, ipv6))
        assert works(outsider, host.at(_OPEN, ipv6))
        # An inbound rule has no say in what leaves, nor in what policy lets through a tunnel.
        assert works(host, outsider.at(_CLOSED, ipv6))
        assert works(pod, host.at(_CLOSED, ipv6))
    proxy.wait_access(direction="inbound", dst_addr=apps.authority(host.at(_OPEN)))

    proxy.kill()
    _assert_dropped(machine, outsider, host.at(_CLOSED))


@pytest.mark.parametrize(
    "rules",
    [
        f"tcp dport {_CLOSED} {_DROP}",
        f"oifname lo accept; {_USUAL}; ip daddr 10.0.0.1 accept; ip6 daddr fd00::1 accept;"
        f" oifname eth0 tcp dport {{ {_OPEN}, 15008 }} accept; {_DROP}",
    ],
    ids=["one_rule", "default_drop"],
)
def test_outbound_ports_stay_open_or_closed(lab: Lab, machine: Machine, rules: str) -> None:
    host, others = machine.host, (lab.host("site"), lab.node("a").pod("pod"))
    host.serve(_CLOSED)
    _load(machine, f"chain output {{ type filter hook output priority 0; {rules}; }}")
    machine.start()

    for other in others:
        other.serve(_OPEN)
        other.serve(_CLOSED)
        for ipv6 in (False, True):
            _assert_dropped(machine, host, other.at(_CLOSED, ipv6))
            assert works(host, other.at(_OPEN, ipv6))
            assert works(other, host.at(_CLOSED, ipv6))


def test_outbound_rules_judge_the_applications_own_user(lab: Lab, machine: Machine) -> None:
    host, site = machine.host, lab.host("site")
    site.serve(25)
    site.serve(_OPEN)
    _load(
        machine,
        f"""chain output {{ type filter hook output priority 0; {_USUAL}
            tcp dport 25 meta skuid != {NOBODY} {_DROP}
            tcp dport {_OPEN} meta skuid {NOBODY} {_DROP}; }}""",
    )
    machine.start()

    for ipv6 in (False, True):
        _assert_dropped(machine, host, site.at(25, ipv6))
        _assert_dropped(machine, host, site.at(_OPEN, ipv6), NOBODY)
        with socket_of(host, NOBODY, site.at(25, ipv6)[0]) as mail:
            mail.settimeout(WAIT_TIMEOUT)
            mail.connect(site.at(25, ipv6))
            assert apps.round_trip(mail)
        assert works(host, site.at(_OPEN, ipv6))


@both_protocols
def test_a_query_is_judged_by_the_server_that_it_was_sent_to(
    lab: Lab, machine: Machine, tcp: bool
) -> None:
    allowed, service = lab.host("allowed"), lab.service("shop", {80: 80})
    Resolver(allowed, {"www.example": ["192.0.2.1"]})
    _load(
        machine,
        f"""chain output {{ type filter hook output priority 0; oifname lo accept; {_USUAL}
            ip daddr 10.0.0.1 accept; ip6 daddr fd00::1 accept
            ip daddr {allowed.ipv4} th dport 53 accept; ip6 daddr {allowed.ipv6} th dport 53 accept
            meta l4proto tcp reject with tcp reset; {_DROP}; }}""",
    )
    machine.start()

    for ipv6 in (False, True):
        server = allowed.at(PORT, ipv6)
        found = resolve(machine.host, "shop.default.svc.cluster.local", server=server, tcp=tcp)
        assert found == [service.at(80)[0]]
        assert resolve(machine.host, "www.example", server=server, tcp=tcp) == ["192.0.2.1"]
    with pytest.raises(ConnectionRefusedError if tcp else PermissionError):
        resolve(machine.host, "www.example", server=("198.19.0.53", PORT), tcp=tcp)


@both_families
def test_a_containers_published_port_is_under_both_the_firewall_and_policy(
    lab: Lab, machine: Machine, ipv6: bool
) -> None:
    host, outsider, pod = machine.host, lab.host("outsider"), lab.node("a").pod("pod")
    container = machine.add_container()
    echo = container.serve(80)
    outsider.serve(_OPEN)
    host.namespace.nft(_DOCKER)
    # The input chain has no say in a published port, and the forward chain has.
    _load(
        machine,
        f"""chain input {{ type filter hook input priority 0; iifname lo accept; {_USUAL}
                tcp dport 15008 accept; drop; }}
            chain forward {{ type filter hook forward priority 0
                meta l4proto tcp ct original proto-dst {_CLOSED} {_DROP}; }}""",
    )
    earlier = outsider.connect(host.at(_OPEN, ipv6))
    assert apps.round_trip(earlier)
    proxy = machine.start()

    assert not apps.round_trip(earlier)
    _assert_dropped(machine, outsider, host.at(_CLOSED, ipv6))
    assert works(outsider, host.at(_OPEN, ipv6))
    proxy.wait_access(direction="inbound", dst_addr=apps.authority(host.at(_OPEN, ipv6)))
    with Capture(lab.outer) as wire:
        assert works(pod, host.at(_OPEN, ipv6))
    assert not wire.shows(b"ping")
    assert {ip for ip, _ in echo.peers} == {client.at(0, ipv6)[0] for client in (outsider, pod)}
    assert works(container, outsider.at(_OPEN, ipv6))

    lab.xds.apply(Authorization("only-pod", "ALLOW", [Match(principals=[pod.principal])]))
    wait_until(lambda: not works(outsider, host.at(_OPEN, ipv6)), "the policy")
    assert works(pod, host.at(_OPEN, ipv6))
    proxy.kill()
    assert not works(outsider, host.at(_OPEN, ipv6))


@both_families
def test_a_containers_replies_to_a_tunnel_do_not_leak_during_a_flush(
    lab: Lab, machine: Machine, ipv6: bool
) -> None:
    host, pod, container = machine.host, lab.node("a").pod("pod"), machine.add_container()
    host.namespace.nft(_DOCKER)
    proxy = machine.start()
    with container.listen(80) as listener:
        client, server = pod.connect(host.at(_OPEN, ipv6)), container.accept(listener)

    with Capture(lab.outer) as wire:
        proxy.send_signal(signal.SIGSTOP)
        try:
            host.namespace.nft("flush ruleset")
            server.sendall(b"secret")
        finally:
            host.namespace.nft(_DOCKER)
            proxy.send_signal(signal.SIGCONT)
        assert apps.read_exactly(client, 6) == b"secret"
    assert not wire.shows(b"secret")


def test_what_the_machine_only_routes_passes(lab: Lab, machine: Machine) -> None:
    site, container = lab.host("site"), machine.add_container()
    site.namespace.ip(f"route add {CONTAINER[0]} via {machine.host.ipv4} dev eth0 onlink")
    for server in (site, container):
        server.serve(_OPEN)
    machine.install()

    assert works(container, site.at(_OPEN)) and works(site, container.at(_OPEN))


def test_a_port_that_the_machine_redirects_to_another_keeps_working(
    lab: Lab, machine: Machine
) -> None:
    outsider = lab.host("outsider")
    machine.host.serve(_OPEN)
    _load(
        machine,
        f"chain in {{ type nat hook prerouting priority 0; tcp dport 80 redirect to :{_OPEN}; }}",
    )
    proxy = machine.start()

    assert works(outsider, machine.host.at(80))
    proxy.wait_access(direction="inbound", dst_addr=apps.authority(machine.host.at(80)))
