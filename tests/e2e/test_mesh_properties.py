"""What holds in every generated mesh, whatever its tenants write."""

import functools
from collections.abc import Iterator, Sequence
from random import Random

import pytest
from differential import ownership, plan, policies
from differential.comparison import MOST_DRAWS
from differential.generator import Generator
from differential.history import Event, Record, describe, is_kubernetes, is_pod, only, standing
from differential.plan import Call, Dial, Probe, Query
from differential.world import SERVED, World

from lab import Lab
from lab.model import Service, Workload

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

SEEDS = range(25)


@pytest.fixture
def world(lab: Lab) -> World:
    return World(lab)


def seen(world: World, probe: Probe, draws: int = 2) -> set[str]:
    return {world.observe(probe) for _ in range(draws)}


def unseen(world: World, probe: Probe, wanted: set[str]) -> set[str]:
    """Those of the outcomes that the probe does not have."""
    missing = set(wanted)
    for _ in range(MOST_DRAWS):
        if missing:
            missing.discard(world.observe(probe))
    return missing


def assert_alike(
    world: World, probes: Sequence[Probe], one: Sequence[Event], other: Sequence[Event]
) -> None:
    """Whatever a probe shows in either mesh, it can show in the other."""
    world.load(one)
    first = {probe: seen(world, probe) for probe in probes}
    world.load(other)
    second = {probe: seen(world, probe) for probe in probes}
    lost = {probe: unseen(world, probe, first[probe] - second[probe]) for probe in probes}
    world.load(one)
    for probe in probes:
        gained = unseen(world, probe, second[probe] - first[probe])
        assert (lost[probe], gained) == (set(), set()), "\n".join(
            [str(probe), *map(describe, other)]
        )


def assigned_addresses(records: Sequence[Record], except_in: str) -> Iterator[str]:
    for workload in only(Workload, records):
        if is_pod(workload) and workload.network_mode == "STANDARD":
            yield from (workload.addresses if workload.namespace != except_in else ())
    for service in only(Service, records):
        if is_kubernetes(service) and service.namespace != except_in:
            yield from (vip.address for vip in service.vips)


def test_no_namespace_changes_where_anothers_services_and_pods_are_reached(world: World) -> None:
    contested = 0
    for seed in SEEDS:
        generator = Generator(seed)
        before = standing(generator.mesh())
        tenant = generator.random.choice(plan.TENANTS)
        for _ in range(4):
            generator.add_service_entry(tenant)
            generator.add_workload_entry(tenant)
        after = standing(generator.history)
        probes = [
            Dial(client, ip, generator.random.choice(plan.PORTS))
            for ip in assigned_addresses(before, except_in=tenant)
            for client in plan.CLIENTS
            if ip in plan.ALL_IPS
            and len(ownership.claims_on(after, plan.NETWORK, ip, client).all) > 1
        ]
        contested += len(probes)
        world.populate(before)
        assert_alike(world, probes, before, after)
    assert contested > 4 * len(SEEDS), "the generator's records no longer collide"


def test_no_namespace_changes_the_answer_for_anothers_service(world: World) -> None:
    for seed in SEEDS:
        generator = Generator(seed)
        before = standing(generator.mesh())
        for _ in range(6):
            generator.add_service_entry("gamma")
        hosts = [
            s.host for s in only(Service, before) if is_kubernetes(s) and s.namespace != "gamma"
        ]
        names = [
            name
            for host in [*hosts, "alias.beta.svc.cluster.local"]
            for name in (host, host.removesuffix(".svc.cluster.local"))
        ]
        probes = [Query("alpha", name, "A") for name in names]
        assert_alike(world, probes, before, standing(generator.history))


def test_adding_a_deny_policy_admits_nobody(world: World) -> None:
    cut = 0
    for seed in SEEDS:
        generator = Generator(seed)
        world.load(generator.mesh())
        calls = [probe for probe in generator.probes() if isinstance(probe, Call)]
        served = {call for call in calls if world.observe(call) == SERVED}
        for number in range(3):
            deny = policies.policy(generator.random, f"added{number}", "DENY")
            world.send([deny])
            still = {call for call in calls if world.observe(call) == SERVED}
            assert still <= served, describe(deny)
            cut, served = cut + len(served - still), still
    assert cut > 0, "the generator's policies no longer match"


def winners(records: Sequence[Record], probe: Probe) -> object:
    """What the manual lets the order of arrival decide: ties for an address or a name."""
    if isinstance(probe, Call):
        return None
    if isinstance(probe, Query):
        tied = [service for service in only(Service, records) if not service.canonical]
        return sorted(tied, key=lambda service: service.host)
    owner = functools.partial(ownership.owner_of, records, client=probe.namespace)
    waypoints = [pair[0] for pair in (*plan.WAYPOINT_IPS, *plan.WAYPOINT_VIPS)]
    return [
        owner(plan.NETWORK, probe.ip, probe.port),
        owner(plan.FAR_NETWORK, plan.GATEWAY_IP, 15008),
        *(owner(plan.NETWORK, ip, 15008) for ip in waypoints),
    ]


def test_the_order_of_arrival_decides_only_ties(world: World) -> None:
    for seed in SEEDS:
        generator = Generator(seed)
        history = generator.mesh()
        records = standing(history)
        shuffled = Random(seed).sample(records, len(records))
        probes = [p for p in generator.probes() if winners(records, p) == winners(shuffled, p)]
        world.populate(history)
        assert_alike(world, probes, history, shuffled)
