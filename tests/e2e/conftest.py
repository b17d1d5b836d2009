"""Options, selection and fixtures for the scenarios. See docs/lab.md."""

import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

_HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(_HERE.parent.parent), str(_HERE)]
pytest.register_assert_rewrite("common")

from common import Mesh  # noqa: E402

from lab import Lab, LabError  # noqa: E402
from lab.linux import gain_privileges  # noqa: E402

_LAB = pytest.StashKey[Lab]()
_LOG_TAIL_CHARACTERS = 12_000

_MARKERS = {
    "culvert_only": "ztunnel is known to differ, so it is left out when --peer is given",
    "one_proxy": "uses one proxy, so mixed arrangements would add nothing",
    "envoy": "needs --envoy",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lab")
    group.addoption("--proxy", metavar="PATH", help="culvert")
    group.addoption("--engine", choices=["auto", "io_uring", "epoll"], help="culvert's I/O engine")
    group.addoption("--peer", metavar="PATH", help="ztunnel: run against it, alone and mixed")
    group.addoption("--envoy", metavar="PATH", help="Envoy: add the scenarios that need it")


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.option.help:
        return
    if not _arrangements(config):
        raise pytest.UsageError("name the proxy to test with --proxy PATH or --peer PATH")
    try:
        gain_privileges()  # Now, while there is one thread; xdist's workers inherit them.
    except LabError as error:
        raise pytest.UsageError(str(error)) from error


def _arrangements(config: pytest.Config) -> dict[str, tuple[str, ...]]:
    """The programs that a scenario's nodes take in turn, by name of arrangement."""
    proxy, peer = config.getoption("--proxy"), config.getoption("--peer")
    if not peer:
        return {"culvert": (proxy,)} if proxy else {}
    mixed = {"culvert_to_peer": (proxy, peer), "peer_to_culvert": (peer, proxy)} if proxy else {}
    return {"peer": (peer,), **mixed}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "programs" not in metafunc.fixturenames or not metafunc.config.getoption("--peer"):
        return
    arrangements = _arrangements(metafunc.config)
    if metafunc.definition.get_closest_marker("envoy"):
        arrangements = {"culvert": (metafunc.config.getoption("--proxy"),)}
    elif metafunc.definition.get_closest_marker("one_proxy"):
        arrangements = {"peer": arrangements["peer"]}
    metafunc.parametrize("programs", arrangements.values(), ids=list(arrangements))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def wanted(item: pytest.Item) -> bool:
        if item.get_closest_marker("envoy"):
            return bool(config.getoption("--envoy") and config.getoption("--proxy"))
        return not (config.getoption("--peer") and item.get_closest_marker("culvert_only"))

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, None]:
    _fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    _fail_if_skipped(report)
    if report.failed and (lab := item.stash.get(_LAB, None)) and lab.directory.exists():
        for proxy in lab.proxies:
            title = f"{proxy.host.name} ({proxy.program.name})"
            report.sections.append((title, proxy.output()[-_LOG_TAIL_CHARACTERS:]))


def _fail_if_skipped(report: Any) -> None:
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"a scenario may not be skipped: {report.longrepr}"


@pytest.fixture
def programs(pytestconfig: pytest.Config) -> tuple[str, ...]:
    """Replaced by each arrangement in turn when --peer is given."""
    return (pytestconfig.getoption("--proxy"),)


@pytest.fixture
def envoy(pytestconfig: pytest.Config) -> Path:
    return Path(pytestconfig.getoption("--envoy")).resolve()


@pytest.fixture
def lab(request: pytest.FixtureRequest, programs: tuple[str, ...]) -> Iterator[Lab]:
    """An empty lab."""
    with Lab(*programs, env={"CULVERT_IO_ENGINE": request.config.getoption("--engine")}) as made:
        request.node.stash[_LAB] = made
        yield made


@pytest.fixture
def mesh(lab: Lab) -> Mesh:
    """Two nodes, with a client pod on one and a server pod on the other."""
    return Mesh(lab)
