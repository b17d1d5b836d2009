"""The rows of docs/compatibility.md that a generated mesh can show.

A row is no excuse for any outcome. It rewrites the mesh into one on which the two proxies should
agree, and ztunnel must then do what culvert did with the original.
"""

import dataclasses
import ipaddress
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from differential import known_names, ownership, plan, policies
from differential.history import Event, Record, Removal, is_kubernetes, is_pod, only, standing
from differential.plan import Call, Dial, Probe, Query
from lab.model import Authorization, Gateway, NetworkAddress, Service, Workload

POD_AND_SERVICE = "A pod's address that a service claims too"
SERVICE_AND_ENTRY = "A Kubernetes Service's address that an entry claims too"
ENTRY_AND_WORKLOAD = "An address of both an entry and a non-pod workload"
TWO_WORKLOADS = "Two workloads with one address"
TWO_SERVICES = "Two services of one namespace with one address"
TWO_CANONICAL = "Two canonical entries with one address"
ENTRY_LACKS_PORT = "An entry that lacks the port"
STALE_PREFIX = "Endpoints of a service addressed by prefix"
ALLOW_ALL = "Changing a service's health policy"
UNUSABLE_ENDPOINT = "An endpoint with no permitted address, gateway or valid identity"
MISSING_POLICY = "A named policy that has not arrived"

ROWS = (
    *(POD_AND_SERVICE, SERVICE_AND_ENTRY, ENTRY_AND_WORKLOAD, TWO_WORKLOADS, TWO_SERVICES),
    *(TWO_CANONICAL, ENTRY_LACKS_PORT, STALE_PREFIX, ALLOW_ALL, UNUSABLE_ENDPOINT, MISSING_POLICY),
    *known_names.ROWS,
)


@dataclass
class Rewrite:
    """What to give ztunnel, from scratch, and what to ask it."""

    records: list[Record]
    probe: Probe
    rows: set[str] = field(default_factory=set)

    def change(self, old: Record, new: Record, row: str) -> None:
        if new != old:
            self.records = [new if record.key == old.key else record for record in self.records]
            self.rows.add(row)


def rewrite(history: Sequence[Event], probe: Probe) -> Rewrite:
    """With no rows, the proxies must agree as it is."""
    result = Rewrite(standing(history), probe)
    if isinstance(probe, Dial):
        _settle_dial(result, probe, history)
    elif isinstance(probe, Call):
        _supply_missing_policies(result)
    elif isinstance(probe, Query):
        result.records, result.rows = known_names.rewrite(result.records, probe)
    return result


def _settle_dial(result: Rewrite, dial: Dial, history: Sequence[Event]) -> None:
    original = list(result.records)
    owner = ownership.owner_of(original, plan.NETWORK, dial.ip, dial.port, dial.namespace)
    if owner is None:
        return
    rivals = ownership.claims_on(original, plan.NETWORK, dial.ip, dial.namespace).services
    if isinstance(owner, Service) and owner != rivals[0]:
        result.rows.add(ENTRY_LACKS_PORT)
        if owner not in rivals:
            dial = result.probe = dataclasses.replace(dial, ip=_own_address(owner, dial.ip))
    # A waypoint or a gateway that is named by its address is found in the same way.
    hops: list[Workload | Service] = [owner]
    for reference in _references(original, owner):
        if isinstance(to := reference.destination, NetworkAddress):
            port = reference.hbone_mtls_port
            hop = ownership.owner_of(original, to.network, to.address, port, dial.namespace)
            hops += [hop] if hop else []
            _leave_to(hop, result, to, dial.namespace)
    _leave_to(owner, result, NetworkAddress(dial.ip, plan.NETWORK), dial.namespace)
    if isinstance(owner, Workload):
        _keep_port_mapping(result, original, owner, dial)
    for service in only(Service, hops):
        _drop_unusable_endpoints(result, service, dial)
        result.rows |= set(_what_ztunnel_forgets(history, service))


def _own_address(service: Service, dialled: str) -> str:
    exact = [vip.address for vip in service.vips if "/" not in vip.address]
    return min(exact, key=lambda ip: (":" in ip) != (":" in dialled), default=dialled)


def _references(records: Sequence[Record], owner: Workload | Service) -> Iterator[Gateway]:
    yield from filter(None, [owner.waypoint])
    if isinstance(owner, Service):
        yield from (weighted.destination for weighted in owner.weighted_waypoints)
        yield from {w.network_gateway for w in only(Workload, records) if w.network_gateway}


def _leave_to(
    owner: Workload | Service | None, result: Rewrite, address: NetworkAddress, client: str
) -> None:
    """Takes the address from every other record, unless ztunnel ranks them as culvert does."""
    if owner is None:
        return
    claims = ownership.claims_on(result.records, address.network, address.address, client)
    for rival in claims.all:
        if rival.key == owner.key or (row := _row_of_contest(owner, rival, claims)) is None:
            continue
        if isinstance(rival, Workload):  # It remains an endpoint, at the same address.
            result.change(rival, dataclasses.replace(rival, network_mode="HOST_NETWORK"), row)
        else:
            result.change(rival, _without(rival, address.address), row)
    if isinstance(owner, Service):
        # In ztunnel even an entry that the client cannot see displaces its neighbour.
        for hidden in only(Service, result.records):
            if hidden.namespace == owner.namespace != client and hidden.visibility == "NAMESPACE":
                result.change(hidden, _without(hidden, address.address), TWO_SERVICES)
    if isinstance(owner, Service) and owner not in claims.all:
        result.change(owner, dataclasses.replace(owner, addresses=[address]), ENTRY_LACKS_PORT)


def _row_of_contest(
    owner: Workload | Service, rival: Workload | Service, claims: ownership.Claims
) -> str | None:
    if isinstance(owner, Workload):
        if isinstance(rival, Workload):
            return TWO_WORKLOADS
        return POD_AND_SERVICE if is_pod(owner) else ENTRY_AND_WORKLOAD
    if isinstance(rival, Workload):
        return SERVICE_AND_ENTRY if is_kubernetes(owner) else ENTRY_AND_WORKLOAD
    if rival not in claims.services:
        return None
    if owner != claims.services[0]:
        return ENTRY_LACKS_PORT
    if is_kubernetes(owner):
        return SERVICE_AND_ENTRY
    shares = [s for s in claims.services if s.namespace == rival.namespace]
    if len(shares) > 1:
        return TWO_SERVICES
    return TWO_CANONICAL if owner.canonical and rival.canonical else None


def _without(service: Service, ip: str) -> Service:
    def holds(vip: NetworkAddress) -> bool:
        return ipaddress.ip_address(ip) in ipaddress.ip_network(vip.address)

    return dataclasses.replace(service, addresses=[vip for vip in service.vips if not holds(vip)])


def _keep_port_mapping(
    result: Rewrite, original: Sequence[Record], workload: Workload, dial: Dial
) -> None:
    """If an entry at the workload's address selects it, the entry's target port is the one used."""
    for entry in ownership.claims_on(original, plan.NETWORK, dial.ip, dial.namespace).exact:
        target = workload.services.get(entry.key, {}).get(dial.port)
        if target and not workload.waypoint and not ownership.is_passthrough(entry):
            result.probe = dataclasses.replace(dial, port=target)
            return


def _drop_unusable_endpoints(result: Rewrite, service: Service, dial: Dial) -> None:
    permitted: Callable[[str], bool] = {
        "IPV4_ONLY": lambda ip: ":" not in ip,
        "IPV6_ONLY": lambda ip: ":" in ip,
    }.get(service.ip_families, lambda _: True)
    for member in only(Workload, result.records):
        if member.network != plan.NETWORK:
            gateways = only(Workload, result.records)
            usable = member.network_gateway and any(
                w.network == plan.FAR_NETWORK and plan.GATEWAY_IP in w.addresses for w in gateways
            )
        else:
            usable = bool(member.hostname) or any(map(permitted, member.addresses))
            usable = usable or dial.ip in member.addresses
        if not usable:
            rest = {key: ports for key, ports in member.services.items() if key != service.key}
            result.change(member, dataclasses.replace(member, services=rest), UNUSABLE_ENDPOINT)


def _what_ztunnel_forgets(history: Sequence[Event], service: Service) -> Iterator[str]:
    """These rows depend on the order of events, so loading from scratch is their whole rewrite."""
    if any("/" in vip.address for vip in service.vips):
        yield STALE_PREFIX
    versions = [each for each in only(Service, history) if each.key == service.key]
    if any(v.load_balancing and v.load_balancing.health_policy == "ALLOW_ALL" for v in versions):
        yield ALLOW_ALL
    gone = only(Service, [event.record for event in history if isinstance(event, Removal)])
    if any(s.namespace == service.namespace and {*s.vips} & {*service.vips} for s in gone):
        yield TWO_SERVICES


def _supply_missing_policies(result: Rewrite) -> None:
    [server] = [w for w in only(Workload, result.records) if w.key == plan.SERVER.key]
    for key in set(server.authorization_policies) - {record.key for record in result.records}:
        namespace, name = key.split("/")
        denies_all = Authorization(name, "DENY", [[]], namespace, "WORKLOAD_SELECTOR")
        result.records.append(policies.STRICT if key == policies.STRICT.key else denies_all)
        result.rows.add(MISSING_POLICY)
