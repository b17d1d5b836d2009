"""A mesh on one machine: the control plane, nodes with their proxies, and pods."""

import contextlib
import dataclasses
import itertools
import resource
import signal
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

from lab import redirection
from lab.agent import Agent, Enrolment
from lab.ca import CaServer
from lab.linux import gain_privileges
from lab.model import Ports, Service, Workload
from lab.network import CONTROL_HOSTNAME, Host, Network
from lab.pki import Authority
from lab.proxy import Environment, Launch, Proxy
from lab.waiting import LabError
from lab.xds import XdsServer


class Pod(Host):
    """A host that the control plane knows as a workload."""

    def __init__(self, lab: "Lab", name: str, fields: dict[str, Any]) -> None:
        addresses = fields.get("addresses") or lab.network.allocate("10.244.0.0", "fd00:244::")
        super().__init__(lab.network, name, addresses)
        lab.network.plug_in(self)
        defaults: dict[str, Any] = {
            "service_account": name,
            "workload_name": name,
            "canonical_name": name,
            "canonical_revision": "v1",
            "cluster_id": "Kubernetes",
        }
        record: dict[str, Any] = {**defaults, **fields, "addresses": addresses}
        self.workload = Workload(name, **record)
        self.uid = f"uid-{name}-{self.link}"
        self._xds = lab.xds

    @property
    def identity(self) -> str:
        return self.workload.identity

    @property
    def principal(self) -> str:
        """The identity as policies name it."""
        return self.identity.removeprefix("spiffe://")

    @property
    def enrolment(self) -> Enrolment:
        record = self.workload
        account = record.service_account or "default"
        return Enrolment(self.uid, record.name, record.namespace, account, self.namespace.fd)

    def update(self, **fields: Any) -> None:
        """Changes fields of its Workload, and publishes it."""
        self.workload = dataclasses.replace(self.workload, **fields)
        self._xds.apply(self.workload)

    def join(self, service: Service, ports: Ports | None = None) -> None:
        self.update(services=self.workload.joining(service, ports).services)


class Node:
    """A node agent, and the proxy that serves the node's pods."""

    def __init__(self, lab: "Lab", name: str, program: Path) -> None:
        self.name = name
        self.program = program
        self.proxies: list[Proxy] = []  # Oldest first, without those that were retired.
        self.directory = lab.directory / f"node-{name}"  # All that its proxies share.
        self.directory.mkdir()
        self.agent = Agent(self.directory / "ztunnel.sock")
        self.agent.start()
        self._lab = lab
        self._numbers = itertools.count()

    @property
    def proxy(self) -> Proxy:
        """The newest proxy."""
        return self.proxies[-1]

    def start_proxy(
        self,
        env: Environment | None = None,
        *,
        cpus: Collection[int] = (),
        wrapper: Sequence[str] = (),
        sandboxed: bool = False,
    ) -> Proxy:
        """Starts a proxy in a namespace of its own, beside any other, and does not wait for it."""
        self._settings = Launch(self.program, env or {}, cpus, wrapper, sandboxed)
        return self._start(self._settings)

    def start_successor(self, env: Environment | None = None, program: Path | None = None) -> Proxy:
        """Repeats the last start_proxy with these changes, and does not wait either."""
        settings = self._settings
        program = program.resolve() if program else settings.program
        return self._start(
            dataclasses.replace(settings, program=program, env={**settings.env, **(env or {})})
        )

    def replace_proxy(self, env: Environment | None = None, program: Path | None = None) -> Proxy:
        """A rolling update: retires the proxy once a successor is ready. Returns the old one."""
        old = self.proxy
        old.wait_ready()
        self.start_successor(env, program).wait_ready()
        self.retire(old)
        return old

    def retire(self, proxy: Proxy) -> None:
        """Deletes a proxy's pod: SIGTERM, a clean exit, and then its network namespace goes."""
        proxy.send_signal(signal.SIGTERM)
        proxy.stop()
        self.agent.close_dead_sessions()
        proxy.host.close_sockets()
        proxy.host.namespace.close()
        self.proxies.remove(proxy)

    def _start(self, settings: Launch) -> Proxy:
        name = f"proxy-{self.name}-{next(self._numbers)}"
        host = self._lab.host(name, self._lab.network.allocate("10.0.0.0", "fd00::"))
        own = {
            "POD_NAME": name,
            "POD_NAMESPACE": "istio-system",
            "SERVICE_ACCOUNT": "ztunnel",
            "NODE_NAME": self.name,
            "INPOD_ENABLED": "true",
            "INPOD_UDS": str(self.agent.path),
        }
        launch = dataclasses.replace(settings, env={**own, **settings.env})
        self.proxies.append(self._lab.launch(host, launch))
        return self.proxy

    def pod(self, name: str, *, dns_capture: bool = True, **fields: Any) -> Pod:
        """A pod in the mesh, ready for traffic. `fields` are those of Workload."""
        pod = self._lab.pod(name, publish=False, **{"node": self.name} | fields)
        self.enrol(pod, dns_capture=dns_capture)
        pod.update()
        return pod

    def enrol(self, pod: Pod, *, dns_capture: bool = True) -> None:
        """Does the CNI's part alone: redirects the pod's traffic and hands it to the proxy."""
        redirection.install(pod, dns_capture=dns_capture)
        self.proxy.wait_for(lambda: any(s.alive for s in self.agent.sessions), "a ZDS hello")
        if error := self.agent.add(pod.enrolment):
            raise LabError(f"the proxy refused {pod.name}: {error}")

    def remove(self, pod: Pod) -> None:
        """Deletes a pod as Kubernetes does: its link goes first, so peers get no FIN or reset."""
        pod.cut_link()
        self.agent.delete(pod.uid)
        self._lab.xds.remove(pod.workload)


class Lab:
    """Use it in a `with` block, during which the calling thread is in the outer namespace.

    Nodes take `programs` in turn, so two paths give a mixed mesh. `env` goes to every proxy.
    """

    def __init__(self, *programs: Path | str, env: Environment | None = None) -> None:
        gain_privileges()
        _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
        self.programs = [Path(program).resolve() for program in programs]
        self.env = dict(env or {})
        self.nodes: list[Node] = []
        self.proxies: list[Proxy] = []
        self.authority = Authority()  # The mesh's root.

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.directory = Path(tempfile.mkdtemp(prefix="culvert-lab-"))
            self.network = Network(self.directory)
            stack.callback(self.network.close)
            self.outer = self.network.outer
            stack.enter_context(self.outer.namespace.entered())
            serving = self.authority.issue(CONTROL_HOSTNAME)
            self.xds = XdsServer(self.outer, serving)
            self.ca = CaServer(self.outer, serving, self.authority)
            for server in (self.xds, self.ca):
                server.start()
                stack.callback(server.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Stops everything. Raises if a proxy crashed, hung, or tripped a sanitizer."""
        with self._cleanup as stack:
            for node in self.nodes:
                stack.callback(node.agent.stop)
            for host in self.network.hosts:
                host.close_sockets()
            for proxy in self.proxies:
                proxy.terminate()
                stack.callback(proxy.stop)

    def node(
        self,
        name: str,
        env: Environment | None = None,
        *,
        program: Path | None = None,
        cpus: Collection[int] = (),
        wrapper: Sequence[str] = (),
        sandboxed: bool = False,
    ) -> Node:
        """A node whose proxy is starting. Make all nodes before their pods, to overlap that."""
        program = program.resolve() if program else self._program(len(self.nodes))
        self.nodes.append(node := Node(self, name, program))
        node.start_proxy(env, cpus=cpus, wrapper=wrapper, sandboxed=sandboxed)
        return node

    def host(self, name: str, addresses: Sequence[str] = ()) -> Host:
        """A machine that the mesh knows nothing about."""
        addresses = addresses or self.network.allocate("198.18.0.0", "2001:db8::")
        self.network.plug_in(host := Host(self.network, name, addresses))
        return host

    def pod(self, name: str, *, publish: bool = True, **fields: Any) -> Pod:
        """A workload with no proxy: for an HBONE peer or, given `tunnel_protocol="NONE"`, a pod
        outside the mesh. `fields` are those of Workload."""
        pod = Pod(self, name, fields)
        if publish:
            pod.update()
        return pod

    def service(self, name: str, ports: Ports, *endpoints: Pod, **fields: Any) -> Service:
        """Publishes a Service with an address of each family. `fields` are those of Service."""
        if "addresses" not in fields:
            fields["addresses"] = self.network.allocate("10.96.0.0", "fd00:96::")
        service = Service(name, ports=ports, **fields)
        for pod in endpoints:
            pod.workload = pod.workload.joining(service)
        self.xds.apply(service, *(pod.workload for pod in endpoints))
        return service

    def dedicated_proxy(self, pod: Pod, env: Environment | None = None) -> Proxy:
        """Redirects a pod from Lab.pod through a proxy inside it, as on a virtual machine."""
        control = [(ip, s.port) for ip in self.outer.addresses for s in (self.xds, self.ca)]
        redirection.install(pod, exempt=control)
        info = pod.enrolment
        own = {
            "PROXY_MODE": "dedicated",
            "PROXY_WORKLOAD_INFO": f"{info.namespace}/{info.name}/{info.service_account}",
            "PACKET_MARK": str(redirection.PROXY_MARK),
        }
        proxy = self.launch(pod, Launch(self._program(len(self.proxies)), {**own, **(env or {})}))
        proxy.wait_ready()
        return proxy

    def launch(self, host: Host, launch: Launch) -> Proxy:
        """Starts a proxy with an environment like that of Istio's chart."""
        chart = {
            "XDS_ADDRESS": self.xds.address,
            "CA_ADDRESS": self.ca.address,
            "INSTANCE_IP": host.addresses[0],
            "ISTIO_META_CLUSTER_ID": "Kubernetes",
            "ISTIO_META_ENABLE_HBONE": "true",
            "LOG_FORMAT": "json",
            "RUST_LOG": "info",
            "TERMINATION_GRACE_PERIOD_SECONDS": "5",
            "ZTUNNEL_CPU_LIMIT": "2",
        }
        launch = dataclasses.replace(launch, env={**chart, **self.env, **launch.env})
        return self.start(host, launch, self.authority.root, self.xds.token)

    def start(self, host: Host, launch: Launch, root: str, token: str) -> Proxy:
        """Starts a proxy with `launch.env` alone, and the two files that the chart mounts."""
        directory = self.directory / f"proxy{len(self.proxies)}"
        for name, text in (("istio/root-cert.pem", root), ("tokens/istio-token", token)):
            secret = directory / "var/run/secrets" / name
            secret.parent.mkdir(parents=True)
            secret.write_text(text)
        self.proxies.append(proxy := Proxy(host, launch, directory))
        return proxy

    def _program(self, turn: int) -> Path:
        return self.programs[turn % len(self.programs)]
