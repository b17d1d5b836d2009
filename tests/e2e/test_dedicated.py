"""A proxy for one virtual machine, configured by the control plane or by a file."""

from pathlib import Path
from typing import Any

import pytest
import yaml
from common import ECHO_PORT, echoes, greeting, has_ended
from fake_pods import HbonePod

from lab import Lab, LabError, Pod, apps
from lab.model import Authorization, Match
from lab.redirection import HBONE_PORT

VIP = ("10.96.1.1", 80)


def test_a_dedicated_proxy_serves_its_machine_on_every_path(lab: Lab) -> None:
    node = lab.node("a")
    machine, site = lab.pod("machine"), lab.host("site")
    proxy = lab.dedicated_proxy(machine)
    pod = node.pod("pod")
    echo = machine.serve(ECHO_PORT)
    for host in (pod, site):
        host.serve(ECHO_PORT)

    for ipv6 in (False, True):
        for other in (pod, site):
            assert echoes(machine, other.at(ECHO_PORT, ipv6))
            assert echoes(other, machine.at(ECHO_PORT, ipv6))
    assert {ip for ip, _ in echo.peers} == {*pod.addresses, *site.addresses}
    proxy.wait_access(src_identity=machine.identity, dst_identity=pod.identity)
    proxy.wait_access(src_identity=pod.identity, dst_identity=machine.identity)
    assert {request.impersonated for request in lab.ca.requests_for(machine.identity)} == {False}

    lab.xds.apply(Authorization("no", "DENY", [Match(principals=[pod.principal])]))
    assert not echoes(pod, machine.at(ECHO_PORT))


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_a_dedicated_proxy_does_not_start_if_a_port_is_taken(lab: Lab) -> None:
    machine = lab.pod("machine")
    with machine.listen(HBONE_PORT), pytest.raises(LabError, match="exited before readiness"):
        lab.dedicated_proxy(machine)

    assert lab.proxies[0].wait_exit() != 0
    assert str(HBONE_PORT) in lab.proxies[0].output()


def local_config(machine: Pod, endpoint: Pod, *policies: dict[str, Any]) -> str:
    """The machine, and a Service at VIP with one endpoint."""

    def workload(pod: Pod, services: dict[str, dict[int, int]]) -> dict[str, Any]:
        return {
            "uid": pod.name,
            "name": pod.name,
            "namespace": "default",
            "serviceAccount": pod.name,
            "trustDomain": "cluster.local",
            "protocol": "HBONE",
            "workloadIps": list(pod.addresses),
            "services": services,
        }

    service = {
        "name": "web",
        "namespace": "default",
        "hostname": "web.example.com",
        "vips": [f"/{VIP[0]}"],
        "ports": {80: ECHO_PORT},
    }
    workloads = [workload(machine, {}), workload(endpoint, {"default/web.example.com": {80: 8080}})]
    sections = {"workloads": workloads, "services": [service], "policies": [*policies]}
    return str(yaml.safe_dump(sections))


def replace_text(path: Path, text: str) -> None:
    """As an editor or Kubernetes does it: no reader sees half a file."""
    staged = path.with_suffix(".new")
    staged.write_text(text)
    staged.replace(path)


def unlisted(lab: Lab, *names: str) -> list[Pod]:
    """Greeting HBONE workloads that the control plane knows nothing of."""
    return [HbonePod(lab, name, publish=False).pod for name in names]


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_inline_yaml_stands_in_for_the_control_plane(lab: Lab) -> None:
    machine, [endpoint] = lab.pod("machine", publish=False), unlisted(lab, "endpoint")
    lab.dedicated_proxy(machine, {"XDS_ADDRESS": "", "LOCAL_XDS": local_config(machine, endpoint)})

    assert greeting(machine, VIP) == "endpoint"
    assert lab.xds.subscriptions == []


@pytest.mark.culvert_only
@pytest.mark.one_engine
def test_a_local_file_is_reloaded_and_a_bad_edit_keeps_the_last_good_state(lab: Lab) -> None:
    machine, (old, new) = lab.pod("machine", publish=False), unlisted(lab, "old", "new")
    machine.serve(ECHO_PORT)
    path = machine.etc / "mesh.yaml"
    path.write_text(local_config(machine, old))
    proxy = lab.dedicated_proxy(machine, {"XDS_ADDRESS": "", "LOCAL_XDS_PATH": str(path)})
    held = lab.host("visitor").connect(machine.at(ECHO_PORT))
    assert greeting(machine, VIP) == "old"

    replace_text(path, local_config(machine, new))
    proxy.wait_for(lambda: greeting(machine, VIP) == "new", "the edit to apply")

    misspelt = local_config(machine, old).replace("vips:", "vipps:")
    replace_text(path, misspelt)
    line = misspelt[: misspelt.index("vipps")].count("\n") + 1
    proxy.wait_log("vipps", f"line {line}")
    assert greeting(machine, VIP) == "new"
    assert proxy.readiness() == "ready\n"
    assert apps.round_trip(held)

    nobody = {"name": "nobody", "namespace": "default", "scope": "Namespace", "action": "Allow"}
    replace_text(path, local_config(machine, old, nobody | {"dryRun": False, "rules": []}))
    assert has_ended(held)
    assert greeting(machine, VIP) == "old"


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_a_bad_local_file_at_the_start_is_fatal(lab: Lab) -> None:
    machine = lab.pod("machine")
    path = machine.etc / "mesh.yaml"
    path.write_text("services: []\nworkloadz: []\n")
    with pytest.raises(LabError, match="exited before readiness"):
        lab.dedicated_proxy(machine, {"XDS_ADDRESS": "", "LOCAL_XDS_PATH": str(path)})

    assert lab.proxies[0].wait_exit() != 0
    assert all(text in lab.proxies[0].output() for text in ("workloadz", "line 2"))
