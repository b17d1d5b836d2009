"""`culvert reload` on a machine with a dedicated proxy: by hand, and under a real systemd."""

import http.client
import re
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import flows
import pytest
from upgrades import NO_DEADLINE, dials, flows_on, handed_over, handovers, listeners, way

from lab import WAIT_TIMEOUT, Lab, Pod, redirection, wait_until
from lab.metrics import Metrics
from lab.proxy import METRICS_PORT, READINESS_PORT, SANITIZER_REPORT, Environment
from lab.systemd import ServiceManager

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

_UNITS = Path(__file__).resolve().parents[2] / "deploy/systemd"


class Machine:
    """A host with a dedicated proxy, every way in and out of it, and its HTTP ports."""

    def __init__(self, lab: Lab, host: Pod) -> None:
        self.host = host
        pod, outside = lab.node("a").pod("pod"), lab.host("outside")
        self.ways = [
            way(f"{client.name} to {server.name}", client, server)
            for other in (pod, outside)
            for client, server in ((host, other), (other, host))
        ]
        self.flows = flows_on(self.ways)
        self.listeners = listeners(host)
        # During a reload the old process may be the one to answer, that it is shutting down.
        self.new_work = dials(self.ways) | {"metrics": self.metrics}

    def metrics(self) -> Metrics:
        try:
            status, page = self.host.http(METRICS_PORT, "/metrics")
        except (ConnectionResetError, BrokenPipeError, http.client.IncompleteRead):
            # A request ends with the process that had accepted it. None may be refused.
            status, page = self.host.http(METRICS_PORT, "/metrics")
        assert status == 200
        return Metrics(page)

    def check(self) -> None:
        assert listeners(self.host) == self.listeners
        assert self.host.http(READINESS_PORT, "/healthz/ready")[0] == 200
        assert all(each.works() for each in self.ways)
        flows.check(self.flows)


class ByHand(Machine):
    def __init__(self, lab: Lab) -> None:
        host, directory = lab.pod("machine"), lab.directory / "run"
        directory.mkdir()
        self.first = lab.dedicated_proxy(
            host, {"CULVERT_HANDOVER_DIR": str(directory), **NO_DEADLINE}
        )
        status = Path(f"/proc/{self.first.pid}/status").read_text()
        self.pid = int(re.findall(r"NSpid:.*\t(\d+)", status)[0])  # As the lab's processes see it.
        self.log = lab.directory / "reloads.log"
        self.log.touch()
        super().__init__(lab, host)

    def start_reload(self, env: Environment, *options: str) -> "subprocess.Popen[str]":
        """The new proxy inherits the command's output, which is therefore a file."""
        settings = {**self.first.environment, **env}
        with self.log.open("a") as log:
            return self.host.spawn(
                [self.first.program, "reload", str(self.pid), *options],
                env={name: value for name, value in settings.items() if value is not None},
                cwd=self.first.directory,
                stdout=log,
                stderr=log,
            )

    def reload(self, env: Environment, *options: str) -> int:
        return self.start_reload(env, *options).wait(WAIT_TIMEOUT)

    def proxies(self) -> int:
        """How many processes have the readiness port."""
        listed = self.host.run(["ss", "-Hltnp", f"sport = :{READINESS_PORT}"]).stdout
        return len(set(re.findall(r"pid=(\d+)", listed)))


@pytest.fixture
def machine(lab: Lab) -> Iterator[ByHand]:
    yield (made := ByHand(lab))
    assert not SANITIZER_REPORT.search(made.log.read_text())


def test_a_reload_keeps_every_connection_and_port_and_names_the_new_process(
    lab: Lab, machine: ByHand
) -> None:
    for name in (str(lab.directory / "notify"), "@notify"):
        manager = machine.host.open_socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        manager.bind(name.replace("@", "\0"))

        with flows.dialling(machine.new_work), flows.under_way(machine.flows):
            assert machine.reload({"NOTIFY_SOCKET": name}) == 0

        old, machine.pid = machine.pid, int(manager.recv(100).removeprefix(b"MAINPID="))
        assert f"process {machine.pid} has replaced process {old}\n" in machine.log.read_text()
        assert machine.proxies() == 1
        machine.check()

    assert machine.first.wait_exit() == 0
    assert handed_over(machine.first) >= len(machine.flows)
    flows.finish(machine.flows)
    machine.host.run(["sh", "-c", f"kill -TERM {machine.pid}"])
    wait_until(lambda: not machine.proxies(), "the last proxy to exit")


def test_a_reload_that_fails_leaves_the_predecessor_alone(lab: Lab, machine: ByHand) -> None:
    never_ready = {"XDS_ADDRESS": f"https://{lab.outer.ipv4}:9"}
    for env, options, cause in (
        ({"CULVERT_CONNECT_TIMEOUT": "soon"}, [], 'CULVERT_CONNECT_TIMEOUT="soon"'),
        ({"CULVERT_HANDOVER": "off"}, [], "Address already in use"),
        (never_ready, ["1s"], "not ready within 1s"),
        ({"NOTIFY_SOCKET": str(lab.directory / "absent")}, [], "absent: No such file"),
    ):
        earlier = len(machine.log.read_text())
        with flows.dialling(machine.new_work), flows.under_way(machine.flows):
            assert machine.reload(env, *options) == 1

        said = machine.log.read_text()[earlier:]
        assert cause in said
        assert f"process {machine.pid} carries on" in said
        assert machine.proxies() == 1
        machine.check()

    assert handovers(machine.first, "out") == {}
    flows.finish(machine.flows)


def test_an_interrupted_reload_leaves_no_second_proxy(lab: Lab, machine: ByHand) -> None:
    lab.xds.stop()
    command = machine.start_reload({})
    wait_until(lambda: "starting" in machine.log.read_text(), "the new proxy to start")

    command.send_signal(signal.SIGTERM)
    command.wait(WAIT_TIMEOUT)
    lab.xds.start()

    wait_until(lambda: "SIGTERM" in machine.log.read_text(), "the new proxy to give up")
    wait_until(lambda: machine.proxies() == 1, "the new proxy to exit")
    machine.check()
    flows.finish(machine.flows)


def test_a_reload_names_what_is_wrong_with_its_arguments(lab: Lab) -> None:
    for arguments, error_text in (
        ([], "too few arguments"),
        (["0"], 'PID "0": expected'),
        (["4000000"], "process 4000000: No such process"),
        (["4000000", "soon"], 'TIMEOUT "soon": expected'),
    ):
        done = lab.outer.run([lab.programs[0], "reload", *arguments], check=False)
        assert (done.returncode, error_text in done.stderr) == (1, True), done.stderr


@pytest.mark.needs("systemd")
def test_systemd_reloads_the_unit_and_supervises_the_new_process(
    lab: Lab, peers: dict[str, Path]
) -> None:
    host = lab.pod("machine")
    settings = {
        "PROXY_MODE": "dedicated",
        "PROXY_WORKLOAD_INFO": "default/machine/machine",
        "PACKET_MARK": str(redirection.PROXY_MARK),
        "XDS_ADDRESS": lab.xds.address,
        "CA_ADDRESS": lab.ca.address,
        "REDIRECT_OPTIONS": f"--exclude-outbound={lab.outer.ipv4}/32,{lab.outer.ipv6}/128",
    }
    with ServiceManager(lab, host, peers["systemd"], _UNITS, settings) as systemd:
        systemd.control("start", "culvert")
        systemd.wait_ready()
        machine = Machine(lab, host)

        for _ in range(3):
            old = systemd.show("MainPID")
            with flows.dialling(machine.new_work), flows.under_way(machine.flows):
                systemd.control("reload", "culvert")
            assert systemd.show("MainPID") not in (old, "0")
            machine.check()

        main = systemd.show("MainPID")
        systemd.configure(settings | {"CULVERT_CONNECT_TIMEOUT": "soon"})
        assert not systemd.control("reload", "culvert", check=False)
        assert [systemd.show(x) for x in ("MainPID", "ActiveState", "NRestarts")] == [
            main,
            "active",
            "0",
        ]
        machine.check()
        flows.finish(machine.flows)

        systemd.configure(settings)
        host.run(["sh", "-c", f"kill -KILL {main}"])
        wait_until(lambda: systemd.show("MainPID") not in (main, "0"), "a restart")
        systemd.wait_ready()
        systemd.control("reload", "culvert")
        systemd.control("stop", "culvert")
        assert systemd.show("Result") == "success"
        assert not host.listens_on(READINESS_PORT)
        wait_until(lambda: "Stopped culvert" in systemd.output(), "systemd's log")
        assert "not our child" not in systemd.output()
