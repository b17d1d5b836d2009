"""Two virtual machines, installed and set up by the very commands that docs/machines.md prints."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from common import ECHO_PORT, echoes, is_refused

from lab import Host, Lab
from lab.capture import Capture
from lab.proxy import Launch, Proxy

_REPOSITORY = Path(__file__).resolve().parents[2]
_INSTALLATION_SECONDS = 300
_START = "systemctl enable --now culvert\n"

# Runs the script $1 on a copy-on-write view of this machine, which is thrown away afterwards.
_ON_SCRATCH_MACHINE = """
mount -t tmpfs tmpfs var && mkdir var/changes var/work var/root
mount -t overlay -o lowerdir=/,upperdir=var/changes,workdir=var/work overlay var/root
mount --rbind /dev var/root/dev && mount -t proc proc var/root/proc
exec chroot var/root env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin sh -ec "$1"
"""


def _manual_block(holding: str) -> str:
    blocks = re.findall(
        r"^```sh\n(.*?)^```", (_REPOSITORY / "docs/machines.md").read_text(), re.M | re.S
    )
    (block,) = (block for block in blocks if holding in block)
    return str(block)


def _as_systemd_would(unit: str) -> str:
    """The unit's command for a shell, with the unit's environment and capabilities."""
    text = (_REPOSITORY / "deploy/systemd" / unit).read_text()

    def values(key: str) -> list[str]:
        return re.findall(rf"^{key}=(.*)", text, re.M)

    lines = [
        "set -a",
        *values("Environment"),
        *(f". {x.lstrip('-')}" for x in values("EnvironmentFile")),
    ]
    lines += [f"install -d -m 700 /run/{name}" for name in values("RuntimeDirectory")]
    confinement = ""
    for capabilities in values("CapabilityBoundingSet"):
        kept = capabilities.lower().replace("cap_", ",+").replace(" ", "")
        confinement = f"setpriv --no-new-privs --bounding-set=-all{kept}"
    return "\n".join([*lines, f"cd /; exec {confinement} {values('ExecStart')[0]}"])


def _set_up(lab: Lab, host: Host, installation: str, files: Path) -> Proxy:
    configuration = _manual_block(_START).removesuffix(_START)
    script = f"""
        {installation}
        man --where culvert
        systemd-analyze verify culvert.service culvert-redirect.service
        cd {files}; name={host.name}
        {configuration}
        ({_as_systemd_would("culvert-redirect.service")})
        {_as_systemd_would("culvert.service")}
    """
    wrapper = ["sh", "-ec", _ON_SCRATCH_MACHINE, "sh", script]
    proxy = lab.launch(host, Launch(Path("culvert"), wrapper=wrapper))
    proxy.wait_for(lambda: proxy.readiness() == "ready\n", "readiness", _INSTALLATION_SECONDS)
    return proxy


def _follow_the_manual(lab: Lab, installation: str, files: Path) -> None:
    making = f'culvert() {{ {lab.programs[0]} "$@"; }}\n{_manual_block("culvert cert root")}'
    subprocess.run(["sh", "-ec", making], cwd=files, check=True)
    web = lab.host("web", ["192.0.2.10", "2001:db8::10"])
    db = lab.host("db", ["192.0.2.20", "2001:db8::20"])
    proxies = [_set_up(lab, host, installation, files) for host in (web, db)]

    server, outsider = db.serve(ECHO_PORT), lab.host("outsider")
    with Capture(lab.outer) as wire:
        assert echoes(web, db.at(ECHO_PORT)) and echoes(web, db.at(ECHO_PORT, ipv6=True))
    assert wire.between(web, db)
    assert not wire.shows(b"ping")
    proxies[1].wait_log('src.identity="spiffe://cluster.local/ns/default/sa/web"')
    assert is_refused(outsider, db.at(ECHO_PORT), server)
    db.serve(22)
    assert echoes(outsider, db.at(22))


@pytest.mark.needs("deb")
def test_the_debian_package_carries_traffic(
    lab: Lab, peers: dict[str, Path], tmp_path: Path
) -> None:
    shutil.copy(peers["deb"], tmp_path)
    _follow_the_manual(lab, f"cd {tmp_path}\n{_manual_block('apt-get install')}", tmp_path)


@pytest.fixture
def built_clone(peers: dict[str, Path], tmp_path: Path) -> Path:
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", peers["repository"].as_uri(), clone], check=True)
    subprocess.run([clone / "run", "build"], check=True)
    return clone


# The clone comes first: once the lab exists, this thread has no network to fetch packages from.
@pytest.mark.needs("repository")
def test_an_installation_from_a_clone_carries_traffic(
    built_clone: Path, lab: Lab, tmp_path: Path
) -> None:
    installation = f"cd {built_clone}\n{_manual_block('cmake --install')}cd /; rm -r {built_clone}"
    _follow_the_manual(lab, installation, tmp_path)
