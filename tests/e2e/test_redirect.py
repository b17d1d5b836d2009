"""`culvert redirect`: the rules that send a virtual machine's traffic through its own proxy."""

import json
import subprocess

import pytest
from common import ECHO_PORT, both_families, connected_pair, echoes
from resolver import PORT, Resolver, resolve

from lab import Lab, Pod, apps
from lab.model import Workload
from lab.proxy import Launch, Proxy

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

_EXCLUDED_PORT = 22


class Machine:
    """A workload that installs the rules for itself."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.host: Pod = lab.pod("machine")
        self.env = {
            "PROXY_MODE": "dedicated",
            "PROXY_WORKLOAD_INFO": "default/machine/machine",
            "PACKET_MARK": "1337",
        }

    def redirect(self, *arguments: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        command = [str(self.lab.programs[0]), "redirect", *arguments]
        return self.host.run(command, env=self.env, check=check)

    def install(self) -> None:
        control_plane = ",".join(self.lab.outer.addresses)
        self.redirect(
            "install",
            f"--exclude-outbound={control_plane}",
            f"--exclude-inbound-ports={_EXCLUDED_PORT}, 15021",
        )

    def start_proxy(self) -> Proxy:
        proxy = self.lab.launch(self.host, Launch(self.lab.programs[0], self.env))
        proxy.wait_ready()
        return proxy

    def network_state(self) -> str:
        show = "nft list ruleset; for v in -4 -6; do ip $v rule; ip $v route show table 15008; done"
        return self.host.run(["sh", "-c", show], check=False).stdout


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
    host.serve(_EXCLUDED_PORT)
    machine.install()

    assert echoes(outsider, host.at(_EXCLUDED_PORT))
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
        machine.redirect("remove")
        assert machine.network_state() == before


def test_a_dry_run_changes_nothing_and_prints_commands_that_work(machine: Machine) -> None:
    before = machine.network_state()
    script = machine.redirect("install", "--dry-run").stdout
    steps = json.loads(machine.redirect("install", "--dry-run", "--json").stdout)
    assert steps[-1]["command"][1] in script
    assert machine.network_state() == before

    machine.host.run(["sh", "-ec", script])
    by_script = machine.network_state()
    machine.redirect("install")
    assert machine.network_state() == by_script != before


@pytest.mark.parametrize(
    ("arguments", "env", "error_text"),
    [
        ([], {}, "expected install or remove"),
        (["install", "--exclude-inbound-ports=22,ssh"], {}, '"ssh" is not a port'),
        (["install", "--exclude-outbound=10.0.0.0/33"], {}, '"10.0.0.0/33" is not an IP'),
        (["install", "--exclude-outbound"], {}, 'cannot use "--exclude-outbound"'),
        (["install"], {"PACKET_MARK": "0"}, 'PACKET_MARK="0"'),
        (["install"], {"PROXY_MODE": "shared"}, 'PROXY_MODE="shared"'),
        (["install"], {"SECRET_TTL": "soon"}, 'SECRET_TTL="soon"'),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(
    machine: Machine, arguments: list[str], env: dict[str, str], error_text: str
) -> None:
    before = machine.network_state()
    machine.env |= env
    done = machine.redirect(*arguments, check=False)
    assert done.returncode == 1
    assert error_text in done.stderr
    assert machine.network_state() == before
