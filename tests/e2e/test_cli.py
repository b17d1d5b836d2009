"""The command line, for an image that has no shell."""

import errno
import json
import subprocess
from collections.abc import Mapping, Sequence

import pytest
from common import ECHO_PORT, Mesh, echoes

from lab import Host, Lab, refusing
from lab.model import Authorization, Match

pytestmark = [pytest.mark.one_engine, pytest.mark.culvert_only]


def culvert(
    lab: Lab,
    *arguments: str,
    host: Host | None = None,
    env: Mapping[str, str] | None = None,
    wrapper: Sequence[str] = (),
) -> "subprocess.CompletedProcess[str]":
    command = [*wrapper, str(lab.programs[0]), *arguments]
    return (host or lab.outer).run(command, env=env, check=False)


def findings(result: "subprocess.CompletedProcess[str]") -> dict[str, dict[str, str]]:
    return {check["subject"]: check for check in json.loads(result.stdout)["checks"]}


def test_version_is_one_line_with_istios(lab: Lab) -> None:
    env = {"ISTIO_META_ISTIO_VERSION": "1.99.0"}

    (line,) = culvert(lab, "version", env=env).stdout.splitlines()

    assert line.startswith("culvert ")
    assert "1.99.0" in line
    assert json.loads(culvert(lab, "version", "--json", env=env).stdout)["istioVersion"] == "1.99.0"


def test_every_command_has_help(lab: Lab) -> None:
    listing = culvert(lab, "--help").stdout.partition("Commands:\n")[2]
    names = [line.split()[0] for line in listing.splitlines()]

    assert {"proxy", "status", "explain", "check", "version", "help"} <= set(names)
    for name in names:
        result = culvert(lab, name, "--help")
        assert (result.returncode, result.stdout.split()[:3]) == (0, ["Usage:", "culvert", name])


@pytest.mark.parametrize(
    ("arguments", "error_text"),
    [
        (["stauts"], '"stauts"; did you mean status?'),
        (["status", "--jsno"], '"--jsno"'),
        (["explain", "default/web"], "too few arguments"),
        (["status"], "no proxy answers at 127.0.0.1:15000"),
    ],
)
def test_a_mistake_is_named_on_standard_error(
    lab: Lab, arguments: list[str], error_text: str
) -> None:
    result = culvert(lab, *arguments)

    assert (result.returncode, result.stdout) == (1, "")
    assert error_text in result.stderr


def test_an_untidy_environment_works_and_a_misspelt_variable_is_pointed_out(lab: Lab) -> None:
    untidy = {
        "AUTH_TOKEN": f"{lab.xds.token}\n",
        "CA_ADDRESS": f" {lab.ca.address} ",
        "IPV6_ENABLED": "True\r\n",
        "LOG_FORMAT": "JSON",
        "PROXY_CONFIG": "\ufeffconcurrency: 1\r\nproxyMetadata:\r\n",
        "RUST_LOG": "warning, access = INFO",
        "KEEPALIVE_TIEM": "5s",
    }
    mesh = Mesh(lab, untidy)

    assert mesh.works()
    assert mesh.a.proxy.wait_access()["level"] == "info"
    assert (
        mesh.a.proxy.wait_log("KEEPALIVE_TIEM", "did you mean KEEPALIVE_TIME?")["level"] == "warn"
    )


def test_status_shows_pods_certificates_traffic_and_refusals(mesh: Mesh) -> None:
    lab, host = mesh.lab, mesh.b.proxy.host
    lab.xds.apply(Authorization("no", "DENY", [Match(destination_ports=[81])]))
    assert not echoes(mesh.client, mesh.server.at(81))
    mesh.b.proxy.wait_ready()  # Unprobed, it can carry traffic before it notices that it is ready.

    with mesh.connect():
        status = json.loads(culvert(lab, "status", "--json", host=host).stdout)
        text = culvert(lab, "status", host=host).stdout

    assert (status["ready"], status["xds"]) == (True, "connected")
    assert (status["pods"][0]["pod"], status["pods"][0]["connections"]) == ("default/server", 1)
    assert [c["identity"] for c in status["certificates"]] == [mesh.server.identity]
    assert status["busiestTunnels"][0]["peerIdentity"] == mesh.client.identity
    assert status["busiestConnections"][0]["clientBytes"] == len(b"ping")
    assert status["recentRefusals"][0]["reason"] == "policy_deny"
    assert all(part in text for part in ("default/server", mesh.client.identity, "default/no"))


def test_explain_names_the_route_and_the_deciding_policy(mesh: Mesh) -> None:
    lab, host = mesh.lab, mesh.b.proxy.host
    lab.xds.apply(Authorization("no", "DENY", [Match(namespaces=["default"])]))
    question = ["explain", "default/client", f"{mesh.server.ipv4}:{ECHO_PORT}"]

    text = culvert(lab, *question, host=host).stdout
    answer = json.loads(culvert(lab, *question, "--json", host=host).stdout)
    refused = culvert(lab, "explain", "default/client", "no where", host=host)

    assert all(part in text for part in ("hbone", "default/no", mesh.server.identity))
    assert answer["route"] == "hbone"
    assert refused.returncode == 1
    assert "no where" in refused.stderr


def test_check_passes_a_machine_that_can_run_the_proxy(lab: Lab) -> None:
    result = culvert(lab, "check")

    assert result.returncode == 0, result.stdout
    assert "ok       capabilities" in result.stdout


def test_check_names_every_fault_with_its_remedy(lab: Lab) -> None:
    env = {
        "IPV6_ENABLED": "ture",
        "CULVERT_IO_ENGINE": "io_uring",
        "LOCAL_XDS": "workloads: []\nservces: []",
    }
    wrapper = refusing.wrapper(errno.EPERM, "io_uring_setup")

    result = culvert(lab, "check", "--json", env=env, wrapper=wrapper)

    assert result.returncode == 1
    checks = findings(result)
    for subject, detail in (
        ("settings", 'IPV6_ENABLED="ture": expected true or false; did you mean true?'),
        ("local configuration", "line 2"),
        ("io_uring", "Operation not permitted"),
    ):
        assert checks[subject]["result"] == "fault"
        assert detail in checks[subject]["detail"]
        assert checks[subject]["remedy"]


def test_check_names_a_missing_capability(lab: Lab) -> None:
    result = culvert(lab, "check", "--json", wrapper=["setpriv", "--bounding-set=-sys_admin"])

    assert result.returncode == 1
    assert "SYS_ADMIN" in findings(result)["capabilities"]["detail"]


def test_check_validates_one_file_alone(lab: Lab) -> None:
    file = lab.directory / "mesh.yaml"
    file.write_bytes(b"\xef\xbb\xbfworkloads:\r\npolicies:\r\n")
    assert culvert(lab, "check", str(file), env={"IPV6_ENABLED": "bad"}).returncode == 0

    file.write_text("workloads:\npolicys:\n")
    result = culvert(lab, "check", str(file))
    assert result.returncode == 1
    assert all(part in result.stdout for part in ("line 2", "policies"))
