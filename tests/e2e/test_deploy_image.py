"""The image's root filesystem as the chart confines it, with the seccomp profile that we ship."""

import json
import shutil
import ssl
from pathlib import Path

import pytest
from common import ECHO_PORT, connected_pair, echoes

from lab import Lab, apps, container
from lab.capture import Capture
from lab.cluster import Node
from lab.proxy import ADMIN_PORT, Environment
from lab.redirection import HBONE_PORT

pytestmark = pytest.mark.needs("image")

_SECCOMP_PROFILE = Path(__file__).resolve().parents[2] / "deploy/seccomp.json"
# How a ServerHello's key_share for X25519MLKEM768 begins: type, length, group, key length.
_POST_QUANTUM_KEY_SHARE = bytes.fromhex("0033 0464 11ec 0460")


@pytest.fixture
def root(peers: dict[str, Path], tmp_path: Path) -> Path:
    """A copy, since mount points are added to it."""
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
    for page in ("/config_dump", "/status", "/debug/pprof/profile?seconds=1"):
        with b.proxy.host.connect(("127.0.0.1", ADMIN_PORT)) as admin:
            admin.sendall(f"GET {page} HTTP/1.0\r\n\r\n".encode())
            assert apps.read_to_end(admin).split()[1] == b"200"

    process = Path(f"/proc/{b.proxy.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    assert int(status["CapPrm"], 16) == sum(1 << bit for bit in container.CAPABILITIES.values())
    assert status["Seccomp"].strip() == "2"
    with pytest.raises(OSError, match="Read-only"):
        (process / "root/etc/new").touch()
    assert [program.name for program in (root / "usr/bin").iterdir()] == ["culvert"]


def test_the_post_quantum_policy_carries_traffic_and_refuses_a_classical_peer(
    lab: Lab, root: Path
) -> None:
    # The lab's control plane has no ML-KEM either, so configuration and certificates are local.
    pods = [lab.pod(name, publish=False, service_account="app", node=name) for name in "ab"]
    workloads = [
        {
            "name": pod.name,
            "namespace": "default",
            "serviceAccount": "app",
            "node": pod.name,
            "protocol": "HBONE",
            "workloadIps": [pod.ipv4],
            "services": {},
        }
        for pod in pods
    ]
    credentials = lab.authority.issue(pods[0].identity)
    (root / "etc/all.pem").write_text("".join([credentials.key, *credentials.chain]))
    (root / "etc/roots.pem").write_text(credentials.roots)
    env = {
        "COMPLIANCE_POLICY": "pqc",
        "XDS_ADDRESS": "",
        "LOCAL_XDS": json.dumps({"workloads": workloads}),
        "CULVERT_CERT_SOURCE": "files",
        "CULVERT_CERT_CHAIN_PATH": "/etc/all.pem",
        "CULVERT_CERT_KEY_PATH": "/etc/all.pem",
        "CULVERT_CERT_ROOTS_PATH": "/etc/roots.pem",
        "POD_NAME": None,
    }
    for pod in pods:
        _node(lab, root, pod.name, env).enrol(pod)
    client, server = pods
    server.serve(ECHO_PORT)

    with Capture(lab.outer) as wire:
        assert echoes(client, server.at(ECHO_PORT))
    assert wire.shows(_POST_QUANTUM_KEY_SHARE)

    classical = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    classical.set_ecdh_curve("prime256v1")
    classical.check_hostname = False
    with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
        classical.wrap_socket(lab.host("peer").connect(server.at(HBONE_PORT)))
