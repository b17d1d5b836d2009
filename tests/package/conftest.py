"""Options and fixtures for `./run package machines`. See docs/lab.md."""

import contextlib
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

_TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(_TESTS.parent), str(_TESTS / "e2e")]

from lab.machines.firewalls import FIREWALLS  # noqa: E402
from lab.machines.site import Site  # noqa: E402

_USUAL_FIREWALL = "firewalld"
_JOURNAL = "journalctl --no-pager --unit='culvert*' | grep -v 'connection complete' | tail -n 30"


class _Sites:
    """Keeps a site from scenario to scenario, so that machines have a history, until one fails."""

    def __init__(self) -> None:
        self.current: Site | None = None
        self._arguments: tuple[Any, ...] = ()
        self._stack = contextlib.ExitStack()

    def get(self, *arguments: Any) -> Site:
        if self.current is None or arguments != self._arguments:
            self.discard()
            self.current, self._arguments = self._stack.enter_context(Site(*arguments)), arguments
        return self.current

    def discard(self) -> None:
        self.current = None
        self._stack.close()


_SITES = pytest.StashKey[_Sites]()
_FAILED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("machines")
    group.addoption("--machine-root", type=Path, required=True, help="the root to boot from")
    group.addoption("--deb", type=Path, required=True, help="the package to try")
    group.addoption("--older", type=Path, help="an earlier release's package")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "every_firewall: runs beside ufw and nftables as well")
    config.addinivalue_line("markers", "older: the machines are set up with the --older package")
    config.addinivalue_line("markers", "final: leaves the machines unfit for another scenario")
    config.stash[_SITES] = _Sites()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    every = metafunc.definition.get_closest_marker("every_firewall")
    metafunc.parametrize("firewall", list(FIREWALLS) if every else [_USUAL_FIREWALL])


def pytest_collection_modifyitems(config: pytest.Config, items: list[Any]) -> None:
    if not config.getoption("--older"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("older")])
        items[:] = [item for item in items if not item.get_closest_marker("older")]
    items.sort(key=lambda item: list(FIREWALLS).index(item.callspec.params["firewall"]))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and (site := item.config.stash[_SITES].current):
        item.stash[_FAILED] = True
        for machine in site.machines:
            with contextlib.suppress(OSError):  # The machine may be off.
                report.sections.append((machine.name, machine.run(_JOURNAL, check=False).stdout))


@pytest.fixture(scope="session")
def sites(pytestconfig: pytest.Config) -> Iterator[_Sites]:
    yield pytestconfig.stash[_SITES]
    pytestconfig.stash[_SITES].discard()


@pytest.fixture
def site(request: pytest.FixtureRequest, sites: _Sites, firewall: str) -> Iterator[Site]:
    """The machines as the last scenario left them, or new ones."""
    option, marked = request.config.getoption, request.node.get_closest_marker
    first = option("--older" if marked("older") else "--deb")
    yield sites.get(option("--machine-root"), FIREWALLS[firewall], option("--deb"), first)
    if marked("final") or request.node.stash.get(_FAILED, False):
        sites.discard()


@pytest.fixture
def protected(site: Site) -> Site:
    """The machines with culvert at work."""
    if not site.protected:
        site.protect()
        # What installing does to open connections is one scenario's to judge.
        for machine in site.machines:
            machine.run("systemctl restart client server")
        site.wait_for_traffic(outsider=False)
        site.reopen_sessions()
        site.faults()
    return site
