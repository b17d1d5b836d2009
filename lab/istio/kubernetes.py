"""etcd and an API server, and a client for it. No controller runs."""

import contextlib
import http.client
import json
import re
import secrets
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lab.cluster import Lab
from lab.istio.daemon import Daemon
from lab.network import CONTROL_IPV4
from lab.waiting import LabError

Object = dict[str, Any]

API_PORT = 6443
_ETCD_PORT = 2379


def resource(api_version: str, kind: str, key: str, **body: object) -> Object:
    """An object named `name` or `namespace/name`."""
    namespace, _, name = key.rpartition("/")
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def _path(of: Object) -> str:
    version, kind, metadata = of["apiVersion"], of["kind"].lower(), of["metadata"]
    group = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    plural = f"{kind[:-1]}ies" if re.search("[^aeiou]y$", kind) else f"{kind}s"
    return f"{group}{scope}/{plural}/{metadata['name']}"


class Kubernetes:
    def __init__(self, lab: Lab, programs: Mapping[str, Path]) -> None:
        self.token = secrets.token_hex()  # An administrator's.
        self._host = lab.outer
        directory = lab.directory / "apiserver"
        directory.mkdir()
        self.certificate = directory / "apiserver.crt"  # It makes this itself.
        self.kubeconfig = directory / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(self._kubeconfig()))
        (directory / "users").write_text(f"{self.token},admin,admin,system:masters\n")
        signer = lab.authority.issue("token-signer")
        (directory / "signer").write_text(signer.key + signer.chain[0])

        etcd = Daemon(lab.outer, lab.directory / "etcd", [programs["etcd"], "--unsafe-no-fsync"])
        etcd.wait_ready(_ETCD_PORT, "/health")
        flags = [
            f"--etcd-servers=http://127.0.0.1:{_ETCD_PORT}",
            f"--advertise-address={CONTROL_IPV4}",
            "--cert-dir=.",
            "--token-auth-file=users",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=signer",
            "--service-account-signing-key-file=signer",
        ]
        server = Daemon(lab.outer, directory, [programs["kube-apiserver"], *flags])
        server.wait_for(lambda: self._request("GET", "/readyz")[0] == 200, "the API server")

    def apply(self, wanted: Object, subresource: str = "") -> Object:
        """Creates or changes an object, and returns it whole."""
        return self._call(
            "PATCH", f"{_path(wanted)}{subresource}?fieldManager=lab&force=true", wanted
        )

    def get(self, wanted: Object) -> Object | None:
        status, body = self._request("GET", _path(wanted))
        return json.loads(body) if status == 200 else None

    def delete(self, unwanted: Object) -> None:
        self._call("DELETE", f"{_path(unwanted)}?gracePeriodSeconds=0")

    def pod_token(self, pod: Object, audience: str) -> str:
        """What the kubelet would mount in `pod`."""
        metadata = pod["metadata"]
        key = f"{metadata['namespace']}/{pod['spec']['serviceAccountName']}"
        bound = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"]}
        request = {"spec": {"audiences": [audience], "boundObjectRef": bound}}
        path = _path(resource("v1", "ServiceAccount", key))
        return str(self._call("POST", f"{path}/token", request)["status"]["token"])

    def _call(self, method: str, path: str, body: Object | None = None) -> Object:
        status, answer = self._request(method, path, body)
        if status >= 300:
            raise LabError(f"{method} {path} got {status}: {answer}")
        return dict(json.loads(answer))

    def _request(self, method: str, path: str, body: Object | None = None) -> tuple[int, str]:
        kind = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        with contextlib.closing(http.client.HTTPConnection(CONTROL_IPV4, API_PORT)) as connection:
            plain = self._host.connect((CONTROL_IPV4, API_PORT))
            trust = ssl.create_default_context(cafile=self.certificate)
            connection.sock = trust.wrap_socket(plain, server_hostname=CONTROL_IPV4)
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def _kubeconfig(self) -> Object:
        server = f"https://{CONTROL_IPV4}:{API_PORT}"
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        return {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": self.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
