"""Istio's CNI node agent. Its paths are fixed, so it gets a root directory of its own."""

import contextlib
import http.client
import json
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from lab.istio.daemon import Daemon
from lab.istio.kubernetes import API_PORT, Kubernetes, Object
from lab.network import CONTROL_IPV4, Host
from lab.waiting import WAIT_TIMEOUT

_READINESS_PORT = 8000
_ACCOUNT = "run/secrets/kubernetes.io/serviceaccount"
_FOLDERS = (
    *("dev", "etc", "proc", "tmp", "usr", "var", "opt/cni/bin", "run/istio-cni", "run/ztunnel"),
    *("host/etc/cni/net.d", "host/opt/cni/bin", "host/proc", "host/var/run/netns", _ACCOUNT),
)

# The mounts exist only in the agent's own mount namespace. It borrows iptables and ipset, and can
# write to nothing of this machine's.
_ENTER_ROOT = """set -e
mount --bind "$0" "$0"
for borrowed in usr etc; do mount --rbind -o ro "/$borrowed" "$0/$borrowed"; done
mount --rbind /proc "$0/proc"
for file in dev/null:/dev/null "install-cni:$1" "opt/cni/bin/istio-cni:$2"; do
  touch "$0/${file%%:*}"
  mount --bind -o ro "${file#*:}" "$0/${file%%:*}"
done
exec chroot "$0" /install-cni"""


class CniAgent(Daemon):
    def __init__(
        self,
        host: Host,
        directory: Path,
        programs: Mapping[str, Path],
        api: Kubernetes,
        env: Mapping[str, str],
    ) -> None:
        self._root = root = directory / "root"
        self._sandboxes: dict[str, tuple[subprocess.Popen[str], Path]] = {}  # By pod uid.
        self.zds_path = root / "run/ztunnel/ztunnel.sock"
        for folder in _FOLDERS:
            (root / folder).mkdir(parents=True)
        for name in ("bin", "lib", "lib64", "sbin"):
            (root / name).symlink_to(f"usr/{name}")
        (root / "var/run").symlink_to("../run")
        (root / _ACCOUNT / "token").write_text(api.token)
        shutil.copy(api.certificate, root / _ACCOUNT / "ca.crt")
        primary = {"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge"}]}
        (root / "host/etc/cni/net.d/10-lab.conflist").write_text(json.dumps(primary))
        self._list_process(host.spawn(["sleep", "infinity"]), "/", number=1)

        command = ["sh", "-c", _ENTER_ROOT, root, programs["install-cni"], programs["istio-cni"]]
        api_address = {
            "KUBERNETES_SERVICE_HOST": CONTROL_IPV4,
            "KUBERNETES_SERVICE_PORT": str(API_PORT),
        }
        super().__init__(host, directory, [*map(str, command)], {**env, **api_address})

    def wait_until_ready(self) -> None:
        self.wait_ready(_READINESS_PORT, "/readyz")

    def add(self, host: Host, pod: Object) -> None:
        """Makes the pod's sandbox, as a runtime would, and reports it, as the CNI plugin would."""
        metadata = pod["metadata"]
        sandbox = host.spawn(["sleep", "infinity"])
        entry = self._list_process(sandbox, f"/kubepods/pod{metadata['uid']}/sandbox")
        self._sandboxes[metadata["uid"]] = sandbox, entry
        netns = f"/var/run/netns/{metadata['uid']}"
        (self._root / f"host{netns}").symlink_to((entry / "ns/net").readlink())
        event = {
            "Netns": netns,
            "PodName": metadata["name"],
            "PodNamespace": metadata["namespace"],
            "IPs": [{"Address": {"IP": ip}} for ip in host.addresses],
        }
        # It refuses a pod that has yet to reach its cache.
        self.wait_for(lambda: self._report(event), f"the agent to take {metadata['name']}")

    def remove(self, pod: Object) -> None:
        sandbox, entry = self._sandboxes.pop(pod["metadata"]["uid"])
        sandbox.kill()
        shutil.rmtree(entry)

    def _list_process(self, process: "subprocess.Popen[str]", cgroup: str, number: int = 0) -> Path:
        """Enters a process in the node's /proc, where a restarted agent looks for pods."""
        real = Path(f"/proc/{process.pid}")
        inner_pid = re.findall(r"NSpid:.*\t(\d+)", (real / "status").read_text())[0]
        entry = self._root / "host/proc" / str(number or inner_pid)
        (entry / "ns").mkdir(parents=True)
        (entry / "ns/net").symlink_to(f"/proc/{inner_pid}/ns/net")
        (entry / "stat").write_text((real / "stat").read_text())
        (entry / "cgroup").write_text(f"0::{cgroup}\n")
        return entry

    def _report(self, event: Object) -> bool:
        with contextlib.closing(http.client.HTTPConnection("agent")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(WAIT_TIMEOUT)
            connection.sock.connect(str(self._root / "run/istio-cni/pluginevent.sock"))
            connection.request("POST", "/cmdadd", json.dumps(event))
            return connection.getresponse().status == 200
