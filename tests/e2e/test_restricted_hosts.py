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
    """Fails unless two proxies at once carry traffic, and name their engines in metric and log."""
    env = {"CULVERT_IO_ENGINE": setting}
    nodes = [lab.node(name, env, wrapper=wrapper) for name in "ab"]
    client, server, outside = nodes[0].pod("client"), nodes[1].pod("server"), lab.host("outside")
    for hosts in ((client, server), (client, outside), (outside, server)):
        assert arrives_whole(*connected_pair(*hosts), 1 << 20)
    engines = []
    for node in nodes:
        (sample,) = node.proxy.metrics().select("culvert_io_engine")
        engines.append(sample.labels["engine"])
        node.proxy.wait_log(f"chose the I/O engine {engines[-1]}")
    return engines


@pytest.mark.smoke
def test_two_confined_proxies_carry_traffic(lab: Lab) -> None:
    # The kernel counts locked memory for the whole user, so a ring may or may not fit.
    setting = "epoll" if lab.env["CULVERT_IO_ENGINE"] == "epoll" else "auto"

    engines_that_carry_traffic(lab, setting, CONFINED)


@pytest.mark.one_engine
def test_a_ring_shrinks_to_fit_the_memory_that_may_be_locked(lab: Lab) -> None:
    only_the_smallest = refusing.wrapper(errno.ENOMEM, "io_uring_setup>4")

    assert engines_that_carry_traffic(lab, "auto", only_the_smallest) == ["io_uring"] * 2


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("error", "call"),
    [
        # What Linux 5.15 says to deferred task work, and to a ring of provided buffers.
        (errno.EINVAL, "io_uring_setup"),
        (errno.EINVAL, "io_uring_register"),
        (errno.EPERM, "io_uring_enter"),
        (errno.ENOMEM, "io_uring_setup"),
    ],
)
def test_confined_proxies_do_without_io_uring(lab: Lab, error: int, call: str) -> None:
    wrapper = [*CONFINED, *refusing.wrapper(error, call)]

    assert engines_that_carry_traffic(lab, "auto", wrapper) == ["epoll"] * 2
