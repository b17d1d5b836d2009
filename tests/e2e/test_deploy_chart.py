"""Our chart, and our values for Istio's, checked by Helm and a real API server."""

from pathlib import Path

import pytest
import yaml

from lab import Lab, LabError
from lab.istio.charts import SYSTEM_NAMESPACE
from lab.istio.kubernetes import Kubernetes, Object, resource

pytestmark = pytest.mark.needs("helm", "etcd", "kube-apiserver")

_DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
_IMAGE = "registry.example/culvert:0.2.0"

_EVERY_OPTION = {
    "name": "ztunnel-culvert",
    "imagePullSecrets": [{"name": "pull"}],
    "serviceAccount": {"create": False},
    "istio": {"network": "east", "crlConfigMap": "istio-ca-crl"},
    "env": {"HTTP2_STREAM_WINDOW_SIZE": 4194304, "IPV6_ENABLED": False, "XDS_ADDRESS": ""},
    "seccompProfile": {"type": "Localhost", "localhostProfile": "culvert.json"},
    "resources": {"limits": {"cpu": 2}},
    "nodeSelector": {"mesh-proxy": "culvert"},
    "podLabels": {"team": "mesh"},
    "podAnnotations": {"prometheus.io/scrape": "false"},
}


class Helm:
    """Helm, and a cluster to install in."""

    def __init__(self, lab: Lab, peers: dict[str, Path]) -> None:
        self.api = Kubernetes(lab, peers)
        self.api.apply(resource("v1", "Namespace", SYSTEM_NAMESPACE))
        self._lab = lab
        self._program = peers["helm"]

    def run(self, *arguments: str | Path, values: Object | None = None) -> None:
        file = self._lab.directory / "values.yaml"
        file.write_text(yaml.safe_dump(values or {}))
        self._lab.outer.run(
            [self._program, *arguments, f"--namespace={SYSTEM_NAMESPACE}", f"--values={file}"],
            env={"KUBECONFIG": str(self.api.kubeconfig), "HOME": str(self._lab.directory)},
            timeout=120,
        )

    def pod_template(self, name: str) -> Object:
        stored = self.api.get(resource("apps/v1", "DaemonSet", f"{SYSTEM_NAMESPACE}/{name}"))
        assert stored
        return dict(stored["spec"]["template"])


@pytest.fixture
def helm(lab: Lab, peers: dict[str, Path]) -> Helm:
    return Helm(lab, peers)


def test_the_chart_passes_lint_and_installs_with_only_an_image(helm: Helm) -> None:
    helm.run("lint", "--strict", _DEPLOY / "chart", values={"image": _IMAGE})
    with pytest.raises(LabError, match="set image"):
        helm.run("install", "culvert", _DEPLOY / "chart")
    helm.run("install", "culvert", _DEPLOY / "chart", values={"image": _IMAGE})

    template = helm.pod_template("ztunnel")
    (container,) = template["spec"]["containers"]
    assert container["image"] == _IMAGE
    assert container["securityContext"]["readOnlyRootFilesystem"]
    capabilities = container["securityContext"]["capabilities"]
    assert capabilities == {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW", "SYS_ADMIN"]}
    # A pod is checked more strictly than a template: its account and priority class must exist.
    helm.api.apply(resource("v1", "Pod", f"{SYSTEM_NAMESPACE}/proxy", spec=template["spec"]))


@pytest.mark.needs("charts")
def test_istios_chart_takes_our_values_and_our_chart_installs_beside_it(
    helm: Helm, peers: dict[str, Path]
) -> None:
    ours = f"--values={_DEPLOY / 'istio-values.yaml'}"
    helm.run("install", "ztunnel", peers["charts"] / "ztunnel", "--set=profile=ambient", ours)
    assert helm.pod_template("ztunnel")["spec"]["containers"][0]["image"] == _IMAGE

    helm.run("install", "culvert", _DEPLOY / "chart", values={"image": _IMAGE, **_EVERY_OPTION})
    template = helm.pod_template("ztunnel-culvert")
    (container,) = template["spec"]["containers"]
    env = {variable["name"]: variable.get("value", "") for variable in container["env"]}
    assert len(env) == len(container["env"])
    expected = {"HTTP2_STREAM_WINDOW_SIZE": "4194304", "IPV6_ENABLED": "false", "XDS_ADDRESS": ""}
    assert expected.items() <= env.items()
    assert env.keys() >= {"NETWORK", "CRL_PATH", "ZTUNNEL_RESOURCE_CPU_LIMIT"}
    assert container["securityContext"]["seccompProfile"] == _EVERY_OPTION["seccompProfile"]
    assert template["metadata"]["annotations"]["prometheus.io/scrape"] == "false"
