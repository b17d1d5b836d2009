"""The package on two machines under systemd. Each scenario disturbs db, while web keeps calling."""

import time
from collections.abc import Collection

import pytest
from resolver import Resolver

from lab import LabError, wait_until
from lab.machines.machine import Machine
from lab.machines.site import IN_THE_CLEAR, POLICY_SKIPPED, PORT_OPENED, Site
from lab.machines.state import EVERYTHING, NETWORK, differences, state_of

every_firewall, older, final = pytest.mark.every_firewall, pytest.mark.older, pytest.mark.final

_SETTINGS = "/etc/culvert/culvert.env"
_SERVICE = """services:
  - {name: db, namespace: default, hostname: db.example.internal,
     vips: [/198.51.100.1], ports: {5432: 5432}}"""
_CAP_SYS_ADMIN = 21
_EXPOSURE_SECONDS = 1.0  # Each client dials 20 times in this time.


def _assert_closed(site: Site, but: Collection[str] = (), more: Collection[str] = ()) -> None:
    """Nothing has got through since the last look, and every SSH session is alive."""
    time.sleep(_EXPOSURE_SECONDS)
    lost = [
        f"the SSH session {each.name} is lost" for each in site.ssh if not each.session_answers()
    ]
    if problems := [*sorted(site.faults().difference(but)), *lost, *more]:
        pytest.fail("; ".join(problems), pytrace=False)


def _assert_working(site: Site, but: Collection[str] = ()) -> None:
    """The same, and protected traffic flows."""
    stalled = []
    try:
        site.wait_for_traffic()
    except LabError as error:
        stalled.append(str(error))
    _assert_closed(site, but, stalled)


def _assert_logins_work(site: Site) -> None:
    assert [client.name for client in site.ssh if not client.can_log_in()] == []


def _proxy(machine: Machine) -> str:
    return machine.run("systemctl show --value --property=MainPID culvert").stdout.strip()


def _reboot(site: Site) -> None:
    site.db.reboot()
    site.reopen_sessions()


def _restart_firewall(site: Site) -> None:
    """A firewall has no rules for a moment when it restarts, with culvert or without."""
    site.db.run(f"systemctl restart {site.firewall.unit}")
    _assert_working(site, but=[PORT_OPENED])


def _flush(site: Site) -> None:
    """This removes the firewall's rules too."""
    site.db.run("nft flush ruleset")
    _assert_working(site, but=[PORT_OPENED])
    _restart_firewall(site)


def _upgrade(site: Site, script: str) -> None:
    with site.keeping_connections():
        for machine in reversed(site.machines):
            before = _proxy(machine)
            machine.run(script)
            assert _proxy(machine) != before
            machine.run(f"cmp /proc/{_proxy(machine)}/exe {site.package.program}")
            site.wait_for_traffic(outsider=False)


def _assert_removal_leaves_nothing(site: Site) -> None:
    for command, parts in ("apt-get remove --yes", NETWORK), ("dpkg --purge", EVERYTHING):
        for machine in site.machines:
            machine.run(f"{command} culvert")
            assert differences(site.original[machine], state_of(machine, parts)) == [], command
    _assert_working(site, but=[IN_THE_CLEAR, POLICY_SKIPPED])


@every_firewall
def test_the_capture_shows_each_fault_where_nothing_protects(site: Site) -> None:
    site.faults()  # The machines booted with no firewall.
    time.sleep(_EXPOSURE_SECONDS)
    assert site.faults() == {IN_THE_CLEAR, POLICY_SKIPPED}
    site.db.run(f"systemctl stop {site.firewall.unit}")
    wait_until(lambda: PORT_OPENED in site.faults(), "the closed port to open")
    site.db.run(f"systemctl start {site.firewall.unit}")


@every_firewall
def test_the_manuals_commands_protect_the_machines(site: Site) -> None:
    site.protect()
    _assert_working(site)
    _assert_logins_work(site)


def test_the_proxy_runs_in_its_sandbox(protected: Site) -> None:
    process = f"/proc/{_proxy(protected.db)}"
    status = protected.db.run(f"cat {process}/status").stdout
    assert "NoNewPrivs:\t1" in status
    assert not int(status.partition("CapBnd:")[2].split()[0], 16) & 1 << _CAP_SYS_ADMIN
    assert protected.db.succeeds("test -w /etc")
    assert not protected.db.succeeds(f"touch {process}/root/etc/written")


@every_firewall
def test_a_reboot_opens_nothing(protected: Site) -> None:
    _reboot(protected)
    _assert_working(protected)
    assert protected.db.run("systemctl --failed --quiet").stdout == ""


@every_firewall
def test_the_rules_come_back_after_a_flush(protected: Site) -> None:
    _flush(protected)
    _assert_working(protected)


@every_firewall
def test_reloading_the_firewall_opens_nothing(protected: Site) -> None:
    protected.db.run(protected.firewall.reload)
    if not protected.firewall.reloads_without_a_gap:
        _assert_working(protected, but=[PORT_OPENED])
    _assert_working(protected)


@every_firewall
def test_restarting_the_firewall_leaves_traffic_protected(protected: Site) -> None:
    _restart_firewall(protected)
    _assert_working(protected)


@pytest.mark.parametrize(
    "command",
    [
        "systemctl restart culvert",
        "systemctl restart culvert-redirect",
        "systemctl restart systemd-networkd",
        "systemctl kill --signal=KILL culvert",
    ],
)
def test_a_restart_opens_nothing(protected: Site, command: str) -> None:
    protected.db.run(command)
    _assert_working(protected)


@pytest.mark.parametrize("unit", ["culvert", "culvert-redirect"])
def test_a_reload_keeps_connections(protected: Site, unit: str) -> None:
    with protected.keeping_connections():
        protected.db.run(f"systemctl reload {unit}")
    _assert_working(protected)


@every_firewall
def test_with_the_proxy_stopped_only_ssh_passes_even_after_a_flush(protected: Site) -> None:
    protected.db.run("systemctl stop culvert")
    _assert_closed(protected)
    _assert_logins_work(protected)
    protected.db.run("nft flush ruleset")
    _assert_closed(protected, but=[PORT_OPENED])
    _assert_logins_work(protected)
    protected.db.run("systemctl start culvert")
    _restart_firewall(protected)


@pytest.mark.parametrize(
    "breaking",
    [
        f"echo LOG_FORMAT=text >>{_SETTINGS}",
        f"echo REDIRECT_OPTIONS=--exclude-everything >>{_SETTINGS}",
        f"rm {_SETTINGS}",
    ],
    ids=["a bad value", "a bad option", "no file"],
)
def test_broken_settings_open_nothing_even_after_a_reboot(protected: Site, breaking: str) -> None:
    protected.db.run(f"cp -a {_SETTINGS} /root/good.env; {breaking}")
    for command in "reload culvert", "reload culvert-redirect", "restart culvert-redirect culvert":
        protected.db.run(f"systemctl {command}", check=False)
    _assert_closed(protected)
    _reboot(protected)
    _assert_closed(protected)
    protected.db.run(f"mv /root/good.env {_SETTINGS}; systemctl restart culvert")
    _assert_working(protected)


def test_the_manual_undoes_it_even_with_broken_settings(protected: Site) -> None:
    db = protected.db
    db.run(f"cp -a {_SETTINGS} /root/good.env; echo LOG_FORMAT=text >>{_SETTINGS}")
    db.run("systemctl restart culvert-redirect", check=False)
    db.run(protected.package.command_after("To undo it all:"))
    assert differences(protected.original[db], state_of(db, NETWORK)) == []
    db.run(f"mv /root/good.env {_SETTINGS}; systemctl enable --now culvert")
    _assert_working(protected, but=[IN_THE_CLEAR, POLICY_SKIPPED])
    _assert_working(protected)


def test_names_resolve_through_systemd_resolved(protected: Site) -> None:
    Resolver(protected.outsider, {"files.example": ["198.51.100.7"]})
    db = protected.db

    def resolves(name: str, ip: str) -> bool:
        return ip in db.run(f"getent ahostsv4 {name}", check=False).stdout

    assert "nameserver 127.0.0.53" in db.run("cat /etc/resolv.conf").stdout
    assert not resolves("db.example.internal", "198.51.100.1")  # The stub caches that answer.
    db.run(f"""
        echo '{_SERVICE}' >>/etc/culvert/mesh.yaml
        sed -i /ISTIO_META_DNS_CAPTURE=false/d {_SETTINGS}
        systemctl reload culvert culvert-redirect
    """)
    wait_until(lambda: resolves("db.example.internal", "198.51.100.1"), "the service's name")
    assert resolves("files.example", "198.51.100.7")
    _assert_working(protected)


def test_an_upgrade_that_cannot_start_leaves_the_old_proxy_at_work(protected: Site) -> None:
    db = protected.db
    db.run(f"cp -a {_SETTINGS} /root/good.env; echo LOG_FORMAT=text >>{_SETTINGS}")
    with protected.keeping_connections():
        upgrade = db.run(protected.package.reinstallation, check=False)
        assert "LOG_FORMAT" in upgrade.stdout + upgrade.stderr
        db.run(f"mv /root/good.env {_SETTINGS}; dpkg --configure --pending")
    _assert_working(protected)


def test_an_upgrade_keeps_connections(protected: Site) -> None:
    _upgrade(protected, protected.package.reinstallation)
    _assert_working(protected)


@every_firewall
@final
def test_removal_leaves_the_machines_as_they_were(protected: Site) -> None:
    _assert_removal_leaves_nothing(protected)


@older
@final
def test_machines_of_an_earlier_release_upgrade_by_installing_the_package(protected: Site) -> None:
    _upgrade(protected, protected.package.installation)
    _assert_working(protected, but=[PORT_OPENED])  # The earlier release may have opened it.
    _assert_working(protected)
    # The first release redirected outbound SSH, and those sessions need the rules until they end.
    protected.reopen_sessions()
    _flush(protected)
    _reboot(protected)
    _assert_working(protected)
    _assert_removal_leaves_nothing(protected)
