"""From a seed, a mesh as istiod would send it, and the probes that are worth making in it."""

import dataclasses
import itertools
from collections.abc import Sequence
from random import Random
from typing import Any, Literal, TypeVar

from differential import plan, policies
from differential.history import Event, Record, Removal, is_kubernetes, is_pod, only, standing
from differential.plan import GATEWAYS, NETWORK, Call, Dial, Probe, Query
from lab.entry_records import RESOLUTION_NONE, entry_endpoint, service_entry, workload_entry
from lab.model import (
    Authorization,
    Gateway,
    LoadBalancing,
    Locality,
    NamespacedHostname,
    NetworkAddress,
    Service,
    WeightedWaypoint,
    Workload,
)
from lab.redirection import HBONE_PORT

T = TypeVar("T")

_FAR_GATEWAY = Gateway(NetworkAddress(plan.GATEWAY_IP, plan.FAR_NETWORK))
_FAMILIES: dict[Literal["IPV4_ONLY", "IPV6_ONLY", "DUAL"], slice] = {
    "IPV4_ONLY": slice(1),
    "IPV6_ONLY": slice(1, 2),
    "DUAL": slice(2),
}
_BALANCING = (
    LoadBalancing(["NODE"], "STRICT"),
    LoadBalancing(["NETWORK", "REGION", "ZONE"], "FAILOVER"),
    LoadBalancing(["NETWORK", "REGION", "ZONE", "SUBZONE", "NODE"], "FAILOVER"),
    LoadBalancing(health_policy="ALLOW_ALL"),
)


class Generator:
    """Plays the cluster's users and istiod. Each method adds to `history`."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.history: list[Event] = []
        self._numbers = itertools.count()
        self._pod_ips = self._shuffled(plan.POD_IPS)
        self._cluster_ips = self._shuffled(plan.CLUSTER_IPS)
        self._virtual_ips = list(plan.VIRTUAL_IPS)
        self._waypoints: list[Gateway] = []

    def mesh(self) -> list[Event]:
        for client in plan.CLIENTS.values():
            self.history.append(dataclasses.replace(client, locality=self._locality()))
        for number in range(self.random.randint(1, 2)):
            self._add_waypoint(number)
        gateway = Workload("gateway", GATEWAYS, [plan.GATEWAY_IP], "NetworkGateway/far")
        self.history.append(
            dataclasses.replace(gateway, network=plan.FAR_NETWORK, tunnel_protocol="NONE")
        )
        steps = [self.add_service] * self.random.randint(1, 3)
        steps += [self.add_service_entry] * self.random.randint(0, 4)
        steps += [self.add_workload_entry] * self.random.randint(0, 2)
        for step in self._shuffled(steps):
            step(self.random.choice(plan.TENANTS))
        self._add_policies()
        for _ in range(self.random.choice((0, 0, 2, 5))):
            self._change_something()
        return self.history

    def probes(self) -> list[Probe]:
        records, choice = standing(self.history), self.random.choice
        claimed = [ip for w in only(Workload, records) for ip in w.addresses]
        claimed += 2 * [vip.address for s in only(Service, records) for vip in s.vips]
        ips = [ip for ip in claimed if ip in plan.ALL_IPS] + [choice(plan.ALL_IPS)]
        clients = list(plan.CLIENTS)
        made: list[Probe] = []
        for _ in range(8):
            made += [Dial(choice(clients), choice(ips), choice(plan.PORTS)) for _ in range(2)]
            made.append(Call(choice(plan.CALLERS), choice(plan.CALLER_IPS), choice(plan.PORTS)))
            made.append(Query(choice(clients), choice(plan.NAMES), choice(("A", "A", "AAAA"))))
        return list(dict.fromkeys(made))

    def add_service(self, namespace: str) -> None:
        """A Kubernetes Service and its pods."""
        families = self.random.choice([*_FAMILIES, "IPV4_ONLY", "DUAL"])
        headless = self._chance(0.15) or not self._cluster_ips
        vips = () if headless else self._cluster_ips.pop()[_FAMILIES[families]]
        service = Service(
            self.random.choice(plan.SERVICE_NAMES),
            namespace,
            [NetworkAddress(vip, NETWORK) for vip in vips],
            {port: self.random.choice((*plan.TARGET_PORTS, 0)) for port in self._some(plan.PORTS)},
            ip_families=families,
            load_balancing=self._maybe(0.4, _BALANCING),
            **self._service_waypoints(),
        )
        if any(is_kubernetes(s) and s.key == service.key for s in self._services()):
            return
        members = [self._pod(namespace) for _ in range(self.random.choice((0, 1, 2, 2, 3)))]
        if self._chance(0.2):
            members.append(self._machine(namespace))
        records: list[Record] = [self._joining(member, service) for member in members if member]
        if self._chance(0.25):
            service = dataclasses.replace(service, subject_alt_names=[plan.FAR_IDENTITY])
            records.append(self._remote_stand_in(service))
        self._publish(service, *records)

    def add_service_entry(self, namespace: str) -> None:
        name = self.random.choice(("web", f"entry{next(self._numbers)}"))
        host = self.random.choice((*plan.ENTRY_HOSTS, f"{name}.{namespace}.svc.cluster.local"))
        resolution = self.random.choice(("NONE", "STATIC", "STATIC", "DNS"))
        addresses = [
            self._any_address(self._chance(0.25)) for _ in range(self.random.randint(0, 2))
        ]
        if not addresses and resolution != "NONE" and "*" not in host:
            addresses = list(self._virtual_ips.pop(0))
        ports = {p: self.random.choice((p, *plan.TARGET_PORTS)) for p in self._some(plan.PORTS)}
        entry = service_entry(
            f"{namespace}/{name}",
            host,
            ports,
            *(NetworkAddress(address, NETWORK) for address in dict.fromkeys(addresses)),
            load_balancing=RESOLUTION_NONE if resolution == "NONE" else None,
            visibility="NAMESPACE" if self._chance(0.2) else "PUBLIC",
            **self._service_waypoints(),
        )
        if any(
            s.key == entry.key or (s.namespace, s.name) == (namespace, name)
            for s in self._services()
        ):
            return  # In one namespace, istiod sends only the oldest for a host.
        self._publish(entry, *self._endpoints_of(entry, resolution))

    def add_workload_entry(self, namespace: str) -> None:
        self._publish(self._machine(namespace))

    def _endpoints_of(self, entry: Service, resolution: str) -> list[Workload]:
        if resolution == "NONE":
            return []
        if resolution == "DNS":
            host = entry.host if "*" not in entry.host else "api.example"
            return [entry_endpoint(entry, host.lower(), network=NETWORK)]
        if self._chance(0.2) and (pod := self._pod(entry.namespace)):
            return [pod.joining(entry)]  # By a workload selector.
        own = [vip.address for vip in entry.vips if "/" not in vip.address]
        addresses = [self._any_address() for _ in range(self.random.randint(0, 2))]
        addresses += own[:1] if self._chance(0.4) else []
        return [entry_endpoint(entry, a, **self._entry_fields()) for a in dict.fromkeys(addresses)]

    def _add_waypoint(self, number: int) -> None:
        vips = [NetworkAddress(vip, NETWORK) for vip in plan.WAYPOINT_VIPS[number]]
        name, ports = f"waypoint{number}", {HBONE_PORT: HBONE_PORT}
        service = Service(name, GATEWAYS, vips, ports, ip_families="DUAL")
        pod = Workload(name, GATEWAYS, plan.WAYPOINT_IPS[number], network=NETWORK, node="there")
        pod = dataclasses.replace(pod, service_account=name, tunnel_protocol="NONE")
        if number == 1 and self._chance(0.25):
            service = dataclasses.replace(service, subject_alt_names=[plan.FAR_IDENTITY])
            self._publish(service, self._remote_stand_in(service))
        else:
            self._publish(service, pod.joining(service))
        by_name = Gateway(NamespacedHostname(GATEWAYS, service.host))
        by_pod = Gateway(NetworkAddress(pod.addresses[0], NETWORK))
        self._waypoints += [by_name, by_name, Gateway(vips[0]), by_pod]

    def _add_policies(self) -> None:
        made = [policies.policy(self.random, f"p{n}") for n in range(self.random.randint(0, 4))]
        made += [policies.STRICT] if self._chance(0.2) else []
        named = [policy.key for policy in made if policies.selects_server(policy)]
        self.history += [*made, dataclasses.replace(plan.SERVER, authorization_policies=named)]

    def _change_something(self) -> None:
        local = {pod.key for pod in plan.LOCAL_PODS}
        record = self.random.choice([r for r in standing(self.history) if r.key not in local])
        if self._chance(0.3):
            add = self.add_service, self.add_service_entry, self.add_workload_entry
            self.random.choice(add)(self.random.choice(plan.TENANTS))
        elif self._chance(0.4) or isinstance(record, Authorization):
            self._publish(Removal(record))
        elif isinstance(record, Service):
            balancing = (
                self._maybe(0.7, _BALANCING) if is_kubernetes(record) else record.load_balancing
            )
            waypoints = self._service_waypoints() if record.namespace != GATEWAYS else {}
            self._publish(dataclasses.replace(record, load_balancing=balancing, **waypoints))
        elif is_pod(record):
            # It terminates, and its address may go to a new pod before its record has gone.
            self._publish(dataclasses.replace(record, status="UNHEALTHY"))
            if self._chance(0.5) and (successor := self._pod(self.random.choice(plan.TENANTS))):
                self._publish(
                    dataclasses.replace(successor, addresses=record.addresses, status="HEALTHY")
                )

    def _publish(self, *events: Event) -> None:
        """Then marks, for each host, the Service or else the oldest public entry as canonical."""
        self.history += self._shuffled(events)
        services = self._services()
        for service in services:
            rivals = [s for s in services if s.host == service.host and s.visibility == "PUBLIC"]
            canonical = service is max(rivals, key=is_kubernetes, default=None)
            if canonical != service.canonical:
                self.history.append(dataclasses.replace(service, canonical=canonical))

    def _pod(self, namespace: str) -> Workload | None:
        if not self._pod_ips:
            return None
        name = f"pod{next(self._numbers)}"
        return Workload(
            name,
            namespace,
            self._pod_ips.pop()[: self.random.choice((1, 2, 2))],
            network=NETWORK,
            service_account=name,
            node=self.random.choice((plan.NODE, "there", "there")),
            locality=self._locality(),
            tunnel_protocol="HBONE" if self._chance(0.8) else "NONE",
            status="HEALTHY" if self._chance(0.85) else "UNHEALTHY",
            network_mode="HOST_NETWORK" if self._chance(0.05) else "STANDARD",
            waypoint=self._maybe(0.15, self._waypoints),
        )

    def _machine(self, namespace: str) -> Workload:
        key, fields = f"{namespace}/vm{next(self._numbers)}", self._entry_fields()
        if not self._chance(0.15):
            return workload_entry(key, self._any_address(), **fields)
        fields |= {"network": plan.FAR_NETWORK, "network_gateway": self._maybe(0.7, [_FAR_GATEWAY])}
        return workload_entry(key, self.random.choice((plan.GATEWAY_IP, "10.1.1.1")), **fields)

    def _entry_fields(self) -> dict[str, Any]:
        return {
            "network": NETWORK,
            "tunnel_protocol": "HBONE" if self._chance(0.35) else "NONE",
            "waypoint": self._maybe(0.2, self._waypoints),
            "capacity": self._maybe(0.2, (1, 2)),
        }

    def _remote_stand_in(self, service: Service) -> Workload:
        uid = f"{plan.FAR_NETWORK}/SplitHorizonWorkload/gateway/{service.key}"
        stand_in = Workload(uid, service.namespace, uid=uid, network=plan.FAR_NETWORK)
        return dataclasses.replace(stand_in, network_gateway=_FAR_GATEWAY).joining(service)

    def _joining(self, workload: Workload, service: Service) -> Workload:
        """A named port has its own number on each workload, and some lack it."""
        ports = {
            port: target or self.random.choice(plan.TARGET_PORTS)
            for port, target in service.ports.items()
            if target or self._chance(0.8)
        }
        return workload.joining(service, ports)

    def _service_waypoints(self) -> dict[str, Any]:
        waypoint = self._maybe(0.25, self._waypoints)
        choices = self.random.sample(self._waypoints, 2) if waypoint and self._chance(0.3) else []
        weighted = [WeightedWaypoint(choice, self.random.randint(0, 2)) for choice in choices]
        return {"waypoint": waypoint, "weighted_waypoints": weighted}

    def _any_address(self, prefix: bool = False) -> str:
        """Mostly returns an address that another record has already."""
        if prefix:
            return self.random.choice(plan.PREFIXES)
        records = standing(self.history)
        taken = [w.addresses[0] for w in only(Workload, records) if w.addresses]
        taken += 2 * [vip.address for s in only(Service, records) for vip in s.vips]
        free = [ip for pair in plan.OUTSIDE_IPS for ip in pair]
        usable = [ip for ip in taken if ip in plan.ALL_IPS]
        return self.random.choice(usable if usable and self._chance(0.6) else free)

    def _locality(self) -> Locality:
        return Locality(self.random.choice(("eu", "eu", "us")), self.random.choice("ab"))

    def _services(self) -> list[Service]:
        return only(Service, standing(self.history))

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _maybe(self, probability: float, choices: Sequence[T]) -> T | None:
        return self.random.choice(choices) if choices and self._chance(probability) else None

    def _some(self, choices: Sequence[T]) -> list[T]:
        return self.random.sample(choices, self.random.randint(1, len(choices)))

    def _shuffled(self, items: Sequence[T]) -> list[T]:
        return self.random.sample(items, len(items))
