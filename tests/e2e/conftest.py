"""Options, selection and fixtures for the scenarios. See docs/lab.md."""

import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

_HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(_HERE.parent.parent), str(_HERE)]
pytest.register_assert_rewrite("common", "upgrades")

from common import Mesh  # noqa: E402

from lab import Lab, LabError  # noqa: E402
from lab.linux import gain_privileges  # noqa: E402

_LAB = pytest.StashKey[Lab]()
_LACKING = pytest.StashKey[dict[str, set[str]]]()
_LOG_TAIL_CHARACTERS = 12_000

_MARKERS = {
    "culvert_only": "ztunnel is known to differ, so it is left out when --peer is given",
    "one_proxy": "uses one proxy, so mixed arrangements would add nothing",
    "one_engine": "the I/O engine plays no part, so CTest runs it on one only",
    "smoke": "./run test also runs it on the optimised program",
    "slow": "left out unless --slow is given",
    "two_users": "left out in a user namespace that has only one",
    "needs(*names)": "left out unless --with supplies these programs",
    "envoy": "the same as needs('envoy')",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lab")
    group.addoption("--proxy", metavar="PATH", help="culvert")
    group.addoption("--engine", choices=["auto", "io_uring", "epoll"], help="culvert's I/O engine")
    group.addoption("--peer", metavar="PATH", help="ztunnel: run against it, alone and mixed")
    group.addoption("--envoy", metavar="PATH", help="the same as --with=envoy=PATH")
    group.addoption(
        "--with",
        action="append",
        default=[],
        dest="further_peers",
        metavar="[NAME=]PATH",
        help="a program that scenarios need, or a folder of them; may be repeated",
    )
    group.addoption("--slow", action="store_true", help="add the scenarios marked slow")
    group.addoption("--meshes", type=int, default=100, help="how many the differential test makes")
    group.addoption("--first-seed", type=int, default=0, help="the seed of the first of them")


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.option.help:
        return
    if not _arrangements(config):
        raise pytest.UsageError("name the proxy to test with --proxy=PATH or --peer=PATH")
    for path in [*_peers(config).values(), *filter(None, [config.getoption("--proxy")])]:
        if not Path(path).exists():
            raise pytest.UsageError(f"{path} does not exist")
    try:
        gain_privileges()  # Now, while there is one thread; xdist's workers inherit them.
    except LabError as error:
        raise pytest.UsageError(str(error)) from error


def _peers(config: pytest.Config) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for given in config.getoption("further_peers"):
        name, _, location = given.rpartition("=")
        path = Path(location).absolute()
        if not name and path.is_dir():
            found |= {each.name: each for each in path.iterdir() if each.exists()}
        else:
            found[name or path.name] = path
    for name, option in (("envoy", "--envoy"), ("ztunnel", "--peer")):
        if location := config.getoption(option):
            found[name] = Path(location).absolute()
    return found


def _needs(item: pytest.Item) -> set[str]:
    names = {name for marker in item.iter_markers("needs") for name in marker.args}
    return names | {"envoy"} if item.get_closest_marker("envoy") else names


def _has_other_users() -> bool:
    ranges = Path("/proc/self/uid_map").read_text().splitlines()
    return sum(int(line.split()[2]) for line in ranges) > 1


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
    if _needs(metafunc.definition):
        arrangements = {"culvert": (metafunc.config.getoption("--proxy"),)}
    elif metafunc.definition.get_closest_marker("one_proxy"):
        arrangements = {"peer": arrangements["peer"]}
    metafunc.parametrize("programs", arrangements.values(), ids=list(arrangements))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    lacking = config.stash[_LACKING] = {}
    present = _peers(config).keys()

    def wanted(item: pytest.Item) -> bool:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            return False
        if item.get_closest_marker("two_users") and not _has_other_users():
            lacking.setdefault(item.path.name, set()).add("real root")
            return False
        if needed := _needs(item):
            if absent := needed - present:
                lacking.setdefault(item.path.name, set()).update(absent)
            return not absent and bool(config.getoption("--proxy"))
        return not (config.getoption("--peer") and item.get_closest_marker("culvert_only"))

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for file, absent in config.stash.get(_LACKING, {}).items():
        terminalreporter.line(f"not run: scenarios in {file} that need {', '.join(sorted(absent))}")


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, None]:
    _fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    _fail_if_skipped(report)
    lab = item.stash.get(_LAB, None) or getattr(item, "funcargs", {}).get("lab")
    if report.failed and lab and lab.directory.exists():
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


@pytest.fixture(scope="session")
def peers(pytestconfig: pytest.Config) -> dict[str, Path]:
    """The programs that the `needs` marker names."""
    return _peers(pytestconfig)


@pytest.fixture
def envoy(peers: dict[str, Path]) -> Path:
    return peers["envoy"]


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
