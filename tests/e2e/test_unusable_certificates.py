"""Certificates of our own that cannot work, or soon will not: `check`, the log and `status`."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from certificates import EXPIRY, files_of, lagging_clock, standalone, standalone_settings
from common import ECHO_PORT, echoes

from lab import WAIT_TIMEOUT, Lab, Pod, Proxy
from lab.ca import Issuance
from lab.pki import DAY, Authority
from lab.proxy import ADMIN_PORT, Environment
from lab.volume import Volume

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

Files = dict[str, str]


def without_intermediate(root: Authority, me: str) -> Files:
    credentials = Authority("issuer", root).issue(me)
    return files_of(credentials) | {"chain": credentials.chain[0]}


# How to make each from the mesh's root and the right identity, and a pattern for its cause.
UNUSABLE: dict[str, tuple[Callable[[Authority, str], Files], str]] = {
    "expired": (lambda ca, me: files_of(ca.issue(me, lifetime=-60)), "expired"),
    "early": (lambda ca, me: files_of(ca.issue(me, backdate=-3600)), "not valid"),
    "other_account": (lambda ca, me: files_of(ca.issue(f"{me}2")), "is for .*sa/web2"),
    "other_trust_domain": (
        lambda ca, me: files_of(ca.issue(me.replace("cluster.local", "far"))),
        "is for spiffe://far/",
    ),
    "other_root": (
        lambda ca, me: files_of(Authority("another").issue(me, roots=ca.root)),
        'unknown issuer "O=another"',
    ),
    "no_intermediate": (without_intermediate, 'unknown issuer "O=issuer"'),
    "expired_intermediate": (
        lambda ca, me: files_of(Authority("lapsed", ca, lifetime=-60).issue(me)),
        '"O=lapsed" expired',
    ),
    "other_key": (
        lambda ca, me: files_of(ca.issue(me)) | {"key": ca.issue(me).key},
        "does not belong to the private key",
    ),
}


class Machine:
    """`web`, with its certificate files."""

    def __init__(self, lab: Lab, files: Callable[[str], Files] | None = None) -> None:
        self.lab, self.pod = lab, lab.pod("web")
        make = files or (lambda me: files_of(lab.authority.issue(me)))
        self.volume = Volume(lab.directory / "files", **make(self.pod.identity))

    def start(self, *others: Pod, env: Environment | None = None) -> Proxy:
        return standalone(self.lab, self.pod, self.volume, self.pod, *others, env=env)

    def check(self, **env: str) -> list[dict[str, str]]:
        """What `check` says of certificates, roots and revocation lists."""
        own = {"PROXY_MODE": "dedicated", "PROXY_WORKLOAD_INFO": "default/web/web"}
        settings = own | standalone_settings(self.volume, self.pod) | env
        done = self.pod.run([self.lab.programs[0], "check", "--json"], env=settings, check=False)
        subjects = {"certificate files", "expiry", "root", "CRL_PATH"}
        return [row for row in json.loads(done.stdout)["checks"] if row["subject"] in subjects]


def details(findings: list[dict[str, str]], result: str) -> str:
    return "\n".join(row["detail"] for row in findings if row["result"] == result)


def status(proxy: Proxy) -> Any:
    return json.loads(proxy.http(ADMIN_PORT, "/status")[1])


def wait_warning(proxy: Proxy, pattern: str) -> None:
    proxy.wait_for(lambda: re.search(pattern, status(proxy)["certificates"][0]["warning"]), pattern)


def reload(proxy: Proxy, **env: str) -> tuple[int, str]:
    """The exit code and the output. The new proxy inherits the latter, so it is a file."""
    pid = re.findall(r"NSpid:.*\t(\d+)", Path(f"/proc/{proxy.pid}/status").read_text())[0]
    log = proxy.directory / "reload.log"
    with log.open("w") as file:
        command = proxy.host.spawn(
            [proxy.program, "reload", pid],
            env=proxy.environment | env,
            cwd=proxy.directory,
            stdout=file,
            stderr=file,
        )
    return command.wait(WAIT_TIMEOUT), log.read_text()


def handovers_on(lab: Lab) -> dict[str, str]:
    (directory := lab.directory / "run").mkdir()
    return {"CULVERT_HANDOVER_DIR": str(directory)}


def test_check_refuses_each_certificate_that_cannot_work(lab: Lab) -> None:
    machine = Machine(lab)
    findings = machine.check()
    assert {row["result"] for row in findings} == {"ok"}

    for name, (make, cause) in UNUSABLE.items():
        machine.volume.update(**make(lab.authority, machine.pod.identity))
        assert re.search(cause, details(machine.check(), "fault")), name
    assert "O=lab root" in details(findings, "ok")


def test_a_chain_in_reverse_order_and_as_pasted_carries_traffic(lab: Lab) -> None:
    def untidy(me: str) -> Files:
        credentials = Authority("issuer", Authority("region", lab.authority)).issue(me)
        chain = [lab.authority.root, *reversed(credentials.chain)]
        return {
            "chain": "".join(pem.strip() for pem in chain),
            "key": credentials.key.replace("\n", "\r\n    "),
            "roots": f"\ufeff{Authority('another').root}\ufeff{lab.authority.root}",
        }

    machine, server = Machine(lab, untidy), lab.node("a").pod("server")
    server.serve(ECHO_PORT)
    proxy = machine.start(server)

    assert echoes(machine.pod, server.at(ECHO_PORT))
    proxy.wait_access(src_identity=machine.pod.identity, dst_identity=server.identity)
    assert [root["name"] for root in status(proxy)["roots"]] == ["O=another", "O=lab root"]


@pytest.mark.parametrize("faults", [["other_root"], [n for n in UNUSABLE if n != "other_root"]])
def test_no_file_and_no_reload_displaces_a_certificate_that_works(
    lab: Lab, faults: list[str]
) -> None:
    machine, server = Machine(lab), lab.node("a").pod("server")
    server.serve(ECHO_PORT)
    proxy = machine.start(server, env=handovers_on(lab))

    for name in faults:
        make, cause = UNUSABLE[name]
        machine.volume.update(**make(lab.authority, machine.pod.identity))
        code, said = reload(proxy)
        assert (code, bool(re.search(cause, said))) == (1, True), said
        assert "carries on" in said
        wait_warning(proxy, cause)
        assert echoes(machine.pod, server.at(ECHO_PORT))
    proxy.wait_log("cannot renew", machine.pod.identity)

    machine.volume.update(**files_of(lab.authority.issue(machine.pod.identity, lifetime=9 * DAY)))
    proxy.wait_metric(EXPIRY, time.time() + 8 * DAY)
    assert status(proxy)["certificates"][0]["warning"] == ""


def test_a_successor_that_is_started_by_hand_gives_way_too(lab: Lab) -> None:
    machine = Machine(lab)
    proxy = machine.start(env=handovers_on(lab))
    machine.volume.update(**UNUSABLE["expired"][0](lab.authority, machine.pod.identity))

    second = machine.pod.run([proxy.program], env=proxy.environment, check=False)

    assert (second.returncode, "expired at" in second.stderr) == (1, True)
    assert proxy.readiness() == "ready\n"


def test_a_reload_needs_a_working_certificate_from_the_ca_and_its_revocation_lists(
    lab: Lab,
) -> None:
    machine, server = lab.pod("web"), lab.node("a").pod("server")
    server.serve(ECHO_PORT)
    proxy = lab.dedicated_proxy(machine, handovers_on(lab))

    code, said = reload(proxy, CRL_PATH=str(lab.directory / "absent.pem"))
    assert (code, "CRL_PATH: cannot read" in said) == (1, True), said
    lab.ca.overrides[machine.identity] = Issuance(Authority("another"), roots=lab.authority.root)
    code, said = reload(proxy)
    assert (code, "no working certificate" in said) == (1, True), said
    assert echoes(machine, server.at(ECHO_PORT))


def test_expiry_is_announced_in_proportion_to_the_lifetime(lab: Lab) -> None:
    def ageing(me: str) -> Files:
        root = Authority("old root", lifetime=299.5 * DAY, backdate=3350.5 * DAY)
        issuer = Authority("old issuer", root, lifetime=29.5 * DAY, backdate=335.5 * DAY)
        return files_of(issuer.issue(me, lifetime=19.5 * DAY, backdate=70.5 * DAY))

    machine = Machine(lab, ageing)
    proxy = machine.start()

    warnings = details(machine.check(), "warning")
    for notice in (
        f"the certificate of {machine.pod.identity} expires in 19 days",
        'the intermediate "O=old issuer" expires in 29 days',
        'the root "O=old root" expires in 299 days',
    ):
        assert notice in warnings
        assert notice in status(proxy)["certificates"][0]["warning"]
        assert proxy.wait_log(notice)["level"] == "warn"
    metrics = proxy.metrics()
    assert metrics.total("culvert_certificate_lifetime_seconds") == 90 * DAY
    assert metrics.total("culvert_ca_lifetime_seconds", kind="root") == 3650 * DAY
    left = metrics.total("culvert_ca_expiry_timestamp_seconds", kind="intermediate") - time.time()
    assert 29 * DAY < left <= 30 * DAY

    machine.volume.update(**files_of(lab.authority.issue(machine.pod.identity, lifetime=3600)))
    assert details(machine.check(), "warning") == ""


def test_the_gauge_outlives_the_certificate(lab: Lab) -> None:
    """The proxy starts 100 s in the past, with a certificate that has by now expired."""
    faked, lag = lagging_clock(lab)
    machine = Machine(lab, lambda me: files_of(lab.authority.issue(me, lifetime=-1)))
    proxy = machine.start(env=faked)
    expiry = proxy.metrics().total(EXPIRY)
    assert status(proxy)["certificates"][0]["state"] == "Available"

    lag.unlink()

    proxy.wait_for(lambda: status(proxy)["certificates"][0]["state"] == "Unavailable", "the expiry")
    assert proxy.metrics().total(EXPIRY) == expiry > 0
    assert proxy.wait_log(machine.pod.identity, "expired at")["level"] == "error"


def test_a_proxy_that_starts_with_an_expired_certificate_shows_its_expiry(lab: Lab) -> None:
    proxy = lab.node("a").proxy
    proxy.wait_ready()
    lab.ca.default = Issuance(lifetime=-DAY)
    pod = lab.pod("late", node="a")

    scrape = proxy.wait_metric(EXPIRY, 1, identity=pod.identity)
    assert scrape.total(EXPIRY, identity=pod.identity) <= time.time() - DAY


def test_a_mistyped_crl_path_is_not_valid_but_the_charts_empty_volume_is(lab: Lab) -> None:
    machine, lists = Machine(lab), Volume(lab.directory / "crl", pem=lab.authority.revoke())
    proxy = machine.start(env={"CRL_PATH": lists.path("pme")})
    chart = lab.node("a", {"CRL_PATH": Volume(lab.directory / "empty").path("ca-crl.pem")}).proxy
    chart.wait_ready()

    assert [each.metrics().total("culvert_crl_valid") for each in (proxy, chart)] == [0, 1]
    assert [status(each)["revocations"]["state"] for each in (proxy, chart)] == [
        "not loaded",
        "absent",
    ]
    proxy.wait_log("revocations are not up to date", "pme: No such file")
    assert "pme: No such file" in details(machine.check(CRL_PATH=lists.path("pme")), "fault")

    lists.update(pem=lab.authority.revoke(Path(machine.volume.path("chain")).read_text()))
    assert "revoked" in details(machine.check(CRL_PATH=lists.path("pem")), "fault")
