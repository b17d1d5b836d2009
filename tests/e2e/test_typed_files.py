"""A machine's mesh.yaml and culvert.env, with the slips and spellings of those who edit them."""

import json
import subprocess
from typing import Any

import pytest
from common import ECHO_PORT, echoes, is_refused

from lab import Lab, LabError, Proxy
from lab.proxy import Launch

pytestmark = [pytest.mark.one_engine, pytest.mark.culvert_only]

MESH = """\
workloads:
- name: web
  namespace: default
  serviceAccount: web
  protocol: HBONE
  workloadIps: [{web}]
  services: {{}}
- name: db
  namespace: default
  serviceAccount: db
  protocol: HBONE # db's
  workloadIps: [{db}]
  services: {{}}
  authorizationPolicies: [default/only-web]
policies:
- name: only-web
  namespace: default
  scope: WorkloadSelector
  action: Allow
  dryRun: false
  rules:
  - - - destinationPorts: [8080, 8081]
        principals:
        - !Exact cluster.local/ns/default/sa/web
- name: not-8081
  namespace: default
  scope: Namespace
  action: Deny
  dryRun: false
  rules: [[[{{destinationPorts: [8081], principals: [!Exact cluster.local/ns/default/sa/web]}}]]]
"""
DENIED_PORT = 8081
LAST_PRINCIPAL = "- !Exact cluster.local/ns/default/sa/web"

SETTINGS = """\
PROXY_MODE=dedicated
PROXY_WORKLOAD_INFO=default/db/db
PACKET_MARK=1337
XDS_ADDRESS=
LOCAL_XDS_PATH={mesh}
"""


class Machines:
    """`db`, which files configure, and `web`, which the control plane does."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.web, self.db = lab.pod("web"), lab.pod("db")
        self.text = MESH.format(web=self.web.ipv4, db=self.db.ipv4)
        self.mesh = self.db.etc / "mesh.yaml"
        self.mesh.write_text(self.text)
        self.env_file = self.db.etc / "culvert/culvert.env"
        self.env_file.parent.mkdir()
        self.settings = SETTINGS.format(mesh=self.mesh)
        self.env_file.write_text(self.settings)

    def edit(self, old: str, new: str) -> None:
        assert old in self.text
        self.mesh.write_text(self.text.replace(old, new))

    def start_db(self, **env: str) -> Proxy:
        return self.lab.dedicated_proxy(
            self.db, {"XDS_ADDRESS": "", "LOCAL_XDS_PATH": str(self.mesh), **env}
        )

    def start(self) -> Proxy:
        self.lab.dedicated_proxy(self.web)
        self.db.serve(ECHO_PORT)
        self._denied = self.db.serve(DENIED_PORT)
        return self.start_db()

    def policies_hold(self) -> bool:
        allowed = echoes(self.web, self.db.at(ECHO_PORT))
        return allowed and is_refused(self.web, self.db.at(DENIED_PORT), self._denied)

    def tool(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        """Runs a command on db with no variables, where its file is /etc/culvert/culvert.env."""
        enter = ["sh", "-ec", 'mount --bind "$0" /etc; exec "$@"', str(self.db.etc)]
        return self.db.run([*enter, str(self.lab.programs[0]), *arguments], check=False)

    def ask(self, *arguments: str) -> Any:
        return json.loads(self.tool(*arguments, "--json").stdout)

    def findings(self, result: str, *arguments: str) -> str:
        checks = self.ask("check", *arguments)["checks"]
        return "\n".join(f"{c['subject']}: {c['detail']}" for c in checks if c["result"] == result)


@pytest.fixture
def machines(lab: Lab) -> Machines:
    return Machines(lab)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (LAST_PRINCIPAL, LAST_PRINCIPAL.replace("cluster", '"cluster'), "line 24: bad YAML"),
        ("  authorizationPolicies", "  # authorizationPolicies", "line 16: policy"),
        (LAST_PRINCIPAL, f"# {LAST_PRINCIPAL}", "line 23: policy"),
        ("  protocol: HBONE # db's\n", "", "line 8: workload"),
    ],
    ids=["unclosed-quote", "unnamed-policy", "emptied-principals", "no-protocol"],
)
def test_a_slip_is_named_with_its_line_and_the_last_good_policies_hold(
    machines: Machines, old: str, new: str, error: str
) -> None:
    proxy = machines.start()

    machines.edit(old, new)

    assert error in machines.findings("fault", str(machines.mesh))
    proxy.wait_log("keeping the last good one", error)
    assert machines.policies_hold()
    local = machines.ask("status")["localConfiguration"]
    assert local["state"] == "rejected"
    assert error in local["error"]
    assert error in machines.tool("explain", "default/web", f"{machines.db.ipv4}:80").stdout


def test_half_a_file_is_not_loaded_while_its_writer_pauses(machines: Machines) -> None:
    proxy = machines.start()
    half = machines.text.index("- name: not-8081")

    with machines.mesh.open("w") as writer:
        writer.write(machines.text[:half])
        writer.flush()
        proxy.wait_for(
            lambda: "still open for writing" in proxy.output() or "1 policies" in proxy.output(),
            "the write to be noticed",
        )
        assert machines.policies_hold()
        writer.write(machines.text[half:])

    proxy.wait_metric("culvert_local_config_valid", 1)
    assert machines.policies_hold()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[!Exact cluster", "[!Exact spiffe://cluster"),
        ("action: Deny", "action: deny"),
        ("dryRun: false", "dryRun: no"),
        ("  scope: Namespace\n", "  <<: &shared {scope: Namespace, action: Allow}\n"),
    ],
    ids=["scheme", "case", "no", "merge-key"],
)
def test_a_deny_holds_however_it_is_spelt(machines: Machines, old: str, new: str) -> None:
    machines.edit(old, new)
    machines.start()

    assert machines.policies_hold()


def test_a_machine_that_its_file_does_not_describe_does_not_start(machines: Machines) -> None:
    with pytest.raises(LabError, match="exited before readiness"):
        machines.start_db(PROXY_WORKLOAD_INFO="default/bd/db")

    assert machines.lab.proxies[0].wait_exit() == 1
    output = machines.lab.proxies[0].output()
    assert all(part in output for part in ("line 8", "default/bd/db", "default/db/db"))


def test_a_machine_is_not_ready_until_the_control_plane_describes_it(lab: Lab) -> None:
    machine = lab.pod("machine", publish=False)
    env = {"PROXY_MODE": "dedicated", "PROXY_WORKLOAD_INFO": "default/machine/machine"}
    proxy = lab.launch(machine, Launch(lab.programs[0], env))

    proxy.wait_log("the mesh has no workload default/machine/machine")
    assert proxy.readiness() == "not ready, pending: workload record\n"
    machine.update()
    proxy.wait_ready()


@pytest.mark.parametrize(
    "setting", ["CULVERT_HANDOVER=no", "CULVERT_PING_TIMEOUT=1.5s", "CULVERT_MEMORY_BUDGET=512MiB"]
)
def test_a_value_with_one_plain_meaning_is_valid(lab: Lab, setting: str) -> None:
    result = lab.outer.run(["env", setting, str(lab.programs[0]), "check"], check=False)

    assert "ok       settings" in result.stdout


def test_the_proxy_and_the_tools_read_a_settings_file_saved_on_windows(machines: Machines) -> None:
    lines = [
        "export PROXY_CONFIG='proxyAdminPort: 15099' # 15000 is taken",
        *(f"export {line.replace('=', ' = ')}  # checked" for line in machines.settings.split()),
    ]
    machines.env_file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    env = {"CULVERT_ENV_FILE": str(machines.env_file)}
    machines.lab.launch(machines.db, Launch(machines.lab.programs[0], env)).wait_ready()

    status = machines.ask("status")
    answer = machines.ask("explain", "default/web", f"{machines.db.ipv4}:{DENIED_PORT}")

    assert (status["xds"], status["pods"][0]["pod"]) == ("off", "default/db")
    assert status["settings"] == {"file": "/etc/culvert/culvert.env", "errors": [], "warnings": []}
    assert answer["authorization"]["verdict"] == "denied"


def test_the_tools_name_each_bad_line_while_the_proxy_is_down(machines: Machines) -> None:
    bad = "LOG_FORMAT=text\nCRL_PTH=/a\nREDIRECT_OPTIONS=--exclude-inbound-ports=ssh\n"
    machines.env_file.write_text(f'NETWORK="a\n{machines.settings}{bad}')
    machines.edit("action: Deny", "action: Block")

    faults = machines.findings("fault")
    status = machines.tool("status")

    for error in (
        "/etc/culvert/culvert.env: line 1: NETWORK: its quote is not closed",
        '/etc/culvert/culvert.env: line 7: LOG_FORMAT="text"',
        "/etc/culvert/culvert.env: line 8: unknown variable CRL_PTH",
        "/etc/culvert/culvert.env: line 9: REDIRECT_OPTIONS",
        'mesh.yaml: line 28: unknown value "Block"',
    ):
        assert error in faults
        assert error in status.stdout
    assert status.returncode == 1
    assert "no proxy answers" in status.stderr


def test_the_tools_name_an_unlisted_address_and_a_workload_with_no_policy(
    machines: Machines,
) -> None:
    machines.edit("scope: Namespace", "scope: WorkloadSelector")
    text = machines.mesh.read_text().replace("only-web]", "only-web, default/not-8081]")
    machines.mesh.write_text(text)
    machines.start_db()

    warnings = machines.findings("warning")
    machine = machines.ask("status")["machine"]

    assert "policies: no policy applies to default/web:" in warnings
    assert f"addresses: this machine also has {machines.db.ipv6}," in warnings
    assert machine["unlistedAddresses"] == [machines.db.ipv6]
    assert machine["policies"] == ["default/not-8081", "default/only-web"]


def test_status_and_explain_show_the_rules_that_the_settings_file_asks_for(
    machines: Machines,
) -> None:
    options = "export REDIRECT_OPTIONS='--exclude-outbound=198.51.100.0/24' # the backups\n"
    machines.env_file.write_text(machines.settings + options)
    env = {"CULVERT_ENV_FILE": str(machines.env_file)}
    assert machines.ask("status")["machine"]["rules"] == "not installed"
    machines.db.run([str(machines.lab.programs[0]), "redirect", "install"], env=env)
    machines.lab.launch(machines.db, Launch(machines.lab.programs[0], env)).wait_ready()

    machine = machines.ask("status")["machine"]

    assert machine["rules"] == "in place"
    assert machine["excludedDestinations"] == ["198.51.100.0/24"]
    assert 22 in machine["excludedInboundPorts"]
    assert machines.ask("explain", "198.51.100.7:873")["route"] == "excluded"
    assert machines.ask("explain", "203.0.113.1", f"{machines.db.ipv4}:22")["route"] == "excluded"
