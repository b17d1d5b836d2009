"""The image's root filesystem under a container runtime, with the seccomp profile that we ship."""

import shutil
from pathlib import Path

import pytest
from common import connected_pair

from lab import Lab, apps, container
from lab.cluster import Node
from lab.proxy import ADMIN_PORT, Environment

pytestmark = pytest.mark.needs("image")

_SECCOMP_PROFILE = Path(__file__).resolve().parents[2] / "deploy/seccomp.json"
_NET_ADMIN, _NET_RAW, _SYS_ADMIN = 12, 13, 21


@pytest.fixture
def root(peers: dict[str, Path], tmp_path: Path) -> Path:
    """A copy, since the runtime adds mount points."""
    return Path(shutil.copytree(peers["image"], tmp_path / "root", symlinks=True))


def _node(lab: Lab, root: Path, name: str, env: Environment) -> Node:
    wrapper = container.wrapper(root, _SECCOMP_PROFILE)
    return lab.node(name, env, program=root / "usr/bin/culvert", wrapper=wrapper)


@pytest.mark.parametrize("engine", ["io_uring", "epoll"])
def test_the_image_carries_traffic_read_only_with_three_capabilities(
    lab: Lab, root: Path, engine: str
) -> None:
    a, b = (_node(lab, root, name, {"CULVERT_IO_ENGINE": engine}) for name in "ab")
    client, server = a.pod("client"), b.pod("server")
    near, far = connected_pair(client, server)
    sent = apps.in_background(lambda: apps.send_checksummed(near, 16 << 20))
    assert apps.receive_checksummed(far) == sent.result()
    assert apps.peer_address(far)[0] == client.ipv4
    far.close()
    b.proxy.wait_access(src_identity=client.identity, dst_identity=server.identity)
    assert b.proxy.metrics().total("culvert_io_engine", engine=engine) == 1
    assert b.proxy.http(ADMIN_PORT, "/config_dump")[0] == 200

    runtime = b.proxy.pid
    process = Path("/proc", Path(f"/proc/{runtime}/task/{runtime}/children").read_text().strip())
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    assert int(status["CapBnd"], 16) == 1 << _NET_ADMIN | 1 << _NET_RAW | 1 << _SYS_ADMIN
    assert status["Seccomp"].strip() == "2"
    with pytest.raises(OSError, match="Read-only"):
        (process / "root/etc/new").touch()
    assert [program.name for program in (root / "usr/bin").iterdir()] == ["culvert"]
