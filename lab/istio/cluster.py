"""A cluster with the real istiod and CNI agent. The lab plays only the kubelet."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from lab.cluster import Lab
from lab.istio.charts import SYSTEM_NAMESPACE, Chart
from lab.istio.cni import CniAgent
from lab.istio.daemon import Daemon
from lab.istio.kubernetes import Kubernetes, Object, resource
from lab.metrics import Metrics
from lab.network import Host
from lab.proxy import ADMIN_PORT, Launch, Proxy

# `charts` is the folder manifests/charts of Istio's source.
PROGRAMS = (
    "etcd",
    "kube-apiserver",
    "helm",
    "charts",
    "pilot-discovery",
    "install-cni",
    "istio-cni",
)

_ISTIOD_READINESS_PORT = 8080
_ISTIOD_METRICS_PORT = 15014


class KubePod(Host):
    """A Pod that has been scheduled and has a network, but has yet to report it."""

    def __init__(self, cluster: "Cluster", node: str, key: str, template: Object) -> None:
        network = cluster.lab.network
        super().__init__(
            network, key.partition("/")[2], network.allocate("10.244.0.0", "fd00:244::")
        )
        network.plug_in(self)
        self._api = cluster.api
        namespace, account = key.partition("/")[0], template["spec"]["serviceAccountName"]
        self.principal = f"cluster.local/ns/{namespace}/sa/{account}"
        self.identity = f"spiffe://{self.principal}"
        self._api.apply(resource("v1", "ServiceAccount", f"{namespace}/{account}"))
        containers = [{"name": "main", "image": "none"}]
        spec = {"nodeName": node, "serviceAccountName": account, "containers": containers}
        wanted = resource("v1", "Pod", key, spec=spec)
        wanted["metadata"]["labels"] = template["metadata"]["labels"]
        self.object = self._api.apply(wanted)
        self.key = key
        self.workload_uid = f"Kubernetes//Pod/{key}"

    def report_running(self) -> None:
        status = {
            "phase": "Running",
            "podIP": self.ipv4,
            "podIPs": [{"ip": ip} for ip in self.addresses],
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self._api.apply(resource("v1", "Pod", self.key, status=status), "/status")


class KubeNode:
    """A CNI agent and a proxy, each with the environment that its chart renders."""

    def __init__(self, cluster: "Cluster", name: str, program: Path) -> None:
        self.name = name
        self._cluster = cluster
        self._numbers = itertools.count()
        host = cluster.lab.host(name)
        self.agent = CniAgent(
            host,
            cluster.lab.directory / f"cni-{name}",
            cluster.programs,
            cluster.api,
            self._environment(cluster.cni_chart, f"istio-cni-node-{name}", host),
        )
        self.proxy = self.start_proxy(program)

    def start_proxy(self, program: Path) -> Proxy:
        """One more pod of the DaemonSet, beside any other."""
        cluster, chart = self._cluster, self._cluster.proxy_chart
        key = f"{SYSTEM_NAMESPACE}/ztunnel-{self.name}-{next(self._numbers)}"
        own = KubePod(cluster, self.name, key, chart.pod_template)
        own.report_running()
        env = {
            **self._environment(chart, own.name, own),
            **cluster.lab.env,
            "INPOD_UDS": str(self.agent.zds_path),
        }
        launch = Launch(program, env, wrapper=chart.confinement())
        token = cluster.api.pod_token(own.object, "istio-ca")
        return cluster.lab.start(own, launch, cluster.root, token)

    def replace_proxy(self, program: Path | None = None) -> Proxy:
        """A rolling update. Returns the old proxy, which has exited."""
        old, self.proxy = self.proxy, self.start_proxy(program or self.proxy.program)
        self.proxy.wait_ready()
        old.stop()
        return old

    def _environment(self, chart: Chart, name: str, host: Host) -> dict[str, str]:
        fields = {
            "metadata.name": name,
            "metadata.namespace": SYSTEM_NAMESPACE,
            "spec.nodeName": self.name,
            "spec.serviceAccountName": chart.pod_template["spec"]["serviceAccountName"],
            "status.podIP": host.ipv4,
            "limits.cpu": str(len(os.sched_getaffinity(0))),
            "limits.memory": str(1 << 30),
            "requests.cpu": "1",
        }
        return chart.environment(fields)

    def wait_ready(self) -> None:
        self.agent.wait_until_ready()
        self.proxy.wait_ready()

    def pod(self, namespace: str, name: str) -> KubePod:
        """A running pod with the label `app: NAME`, which every proxy knows to be in the mesh."""
        template = {"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": name}}
        pod = KubePod(self._cluster, self.name, f"{namespace}/{name}", template)
        self.agent.add(pod, pod.object)
        pod.report_running()
        self._cluster.wait_workload(pod, lambda record: record.get("protocol") == "HBONE")
        return pod

    def remove(self, pod: KubePod) -> None:
        self._cluster.api.delete(pod.object)
        self.agent.remove(pod.object)
        self._cluster.wait_workload(pod, lambda record: not record)

    def dump(self) -> Object:
        return dict(json.loads(self.proxy.http(ADMIN_PORT, "/config_dump")[1]))


class Cluster:
    """Takes over `lab`, whose own control plane it stops. `programs` has each of PROGRAMS.

    `cacerts` is the content, by file name, of the Secret that plugs a CA into istiod.
    """

    def __init__(
        self,
        lab: Lab,
        programs: Mapping[str, Path],
        cacerts: Mapping[str, str] | None = None,
        istiod_env: Mapping[str, str] | None = None,
    ) -> None:
        lab.xds.stop()
        lab.ca.stop()
        self.lab = lab
        self.programs = programs
        self.nodes: list[KubeNode] = []
        self.api = Kubernetes(lab, programs)
        self.proxy_chart = Chart(lab.outer, programs, "ztunnel", "logAsJson=true")
        self.cni_chart = Chart(lab.outer, programs, "istio-cni")
        self.api.apply(resource("v1", "Namespace", SYSTEM_NAMESPACE))
        # An agent that finds its DaemonSet takes SIGTERM for an upgrade, and leaves its plugin.
        for each in (
            *Chart(lab.outer, programs, "base").all("CustomResourceDefinition"),
            *self.cni_chart.all("DaemonSet"),
        ):
            self.api.apply(each)
        mounted = lab.directory / "istiod/etc/cacerts"
        for name, content in (cacerts or {}).items():
            mounted.mkdir(parents=True, exist_ok=True)
            (mounted / name).write_text(content)
        self.istiod = Daemon(
            lab.outer,
            lab.directory / "istiod",
            [programs["pilot-discovery"], "discovery", f"--kubeconfig={self.api.kubeconfig}"],
            {
                "CLOUD_PLATFORM": "none",  # Otherwise it looks for a cloud's metadata server.
                "PILOT_ENABLE_AMBIENT": "true",
                "CA_TRUSTED_NODE_ACCOUNTS": f"{SYSTEM_NAMESPACE}/ztunnel",
                **(istiod_env or {}),
            },
        )
        self.wait_for_istiod()
        roots = resource("v1", "ConfigMap", f"{SYSTEM_NAMESPACE}/istio-ca-root-cert")
        published = self.istiod.wait_for(lambda: self.api.get(roots), "the mesh's root")
        self.root: str = published["data"]["root-cert.pem"]

    def node(self, name: str, program: Path | None = None) -> KubeNode:
        self.nodes.append(node := KubeNode(self, name, program or self.lab.programs[0]))
        node.wait_ready()
        return node

    def ambient_namespace(self, name: str) -> str:
        wanted = resource("v1", "Namespace", name)
        wanted["metadata"]["labels"] = {"istio.io/dataplane-mode": "ambient"}
        self.api.apply(wanted)
        return name

    def wait_for_istiod(self) -> None:
        self.istiod.wait_ready(_ISTIOD_READINESS_PORT, "/ready")

    def rejections(self) -> float:
        """How many NACKs istiod has had since it last started."""
        page = self.lab.outer.http(_ISTIOD_METRICS_PORT, "/metrics")[1]
        return Metrics(page).total("pilot_total_xds_rejects")

    def wait_record(self, section: str, key: Object, test: Callable[[Object], object]) -> None:
        """Waits until, in every proxy's dump, the record with these fields passes `test`. A
        record that is not there is tested as an empty one."""

        def passes(node: KubeNode) -> bool:
            found = (record for record in node.dump()[section] if key.items() <= record.items())
            return bool(test(next(found, {})))

        for node in self.nodes:
            node.proxy.wait_for(functools.partial(passes, node), f"a change to {key}")

    def wait_workload(self, pod: KubePod, test: Callable[[Object], object]) -> None:
        self.wait_record("workloads", {"uid": pod.workload_uid}, test)
