"""Few capabilities, little lockable memory, an older kernel, or no io_uring at all."""

import errno
from collections.abc import Sequence

import pytest
from common import connected_pair
from transfers import arrives_whole

from lab import Lab, refusing

pytestmark = pytest.mark.culvert_only

CONFINED = [
    *("prlimit", "--memlock=65536"),
    *("setpriv", "--inh-caps=-all", "--bounding-set=-all,+net_admin,+sys_admin,+net_raw"),
]


def engines_that_carry_traffic(lab: Lab, setting: str, wrapper: Sequence[str]) -> list[str]:
    """Runs two proxies at once. Each names its engine in a metric, and the same in its log."""
    env = {"CULVERT_IO_ENGINE": setting}
    nodes = [lab.node(name, env, wrapper=[*CONFINED, *wrapper]) for name in "ab"]
    client, server, outside = nodes[0].pod("client"), nodes[1].pod("server"), lab.host("outside")
    for hosts in ((client, server), (client, outside), (outside, server)):
        assert arrives_whole(*connected_pair(*hosts), 1 << 20)
    engines = []
    for node in nodes:
        (sample,) = node.proxy.metrics().select("culvert_io_engine")
        engines.append(sample.labels["engine"])
        node.proxy.wait_log(f"chose the I/O engine {engines[-1]}")
    return engines


def test_two_confined_proxies_carry_traffic(lab: Lab) -> None:
    # The kernel counts locked memory for the whole user, so a ring may or may not fit.
    setting = "epoll" if lab.env["CULVERT_IO_ENGINE"] == "epoll" else "auto"

    assert set(engines_that_carry_traffic(lab, setting, [])) <= {"epoll", "io_uring"}


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("error", "call"),
    [
        # What Linux 5.15 says to deferred task work, and to a ring of provided buffers.
        (errno.EINVAL, "io_uring_setup"),
        (errno.EINVAL, "io_uring_register"),
        (errno.EPERM, "io_uring_enter"),
    ],
)
def test_confined_proxies_do_without_io_uring(lab: Lab, error: int, call: str) -> None:
    assert engines_that_carry_traffic(lab, "auto", refusing.wrapper(error, call)) == ["epoll"] * 2
