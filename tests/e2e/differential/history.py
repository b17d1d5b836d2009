"""What the control plane sends, in order, and the records that stand at the end of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from differential.plan import LOCAL_PODS
from lab.model import Authorization, Service, Workload

Record = Workload | Service | Authorization
R = TypeVar("R", Workload, Service, Authorization)


@dataclass(frozen=True)
class Removal:
    record: Record


Event = Record | Removal


def standing(history: Iterable[Event]) -> list[Record]:
    """The records, by first arrival. A local pod has one even if the history gives none."""
    held: dict[str, Record] = {pod.key: pod for pod in LOCAL_PODS}
    for event in history:
        if isinstance(event, Removal):
            held.pop(event.record.key, None)
        else:
            held[event.key] = event
    return list(held.values())


def only(kind: type[R], records: Sequence[Event]) -> list[R]:
    return [record for record in records if isinstance(record, kind)]


def is_pod(workload: Workload) -> bool:
    return "//Pod/" in workload.key


def is_kubernetes(service: Service) -> bool:
    """istiod states the IP families of a Service, and never those of an entry."""
    return service.ip_families != "AUTOMATIC"


def describe(event: Event) -> str:
    """Shows only the fields that differ from their defaults."""
    if isinstance(event, Removal):
        return f"remove {event.record.key}"
    blank = vars(
        Authorization("", "ALLOW") if isinstance(event, Authorization) else type(event)("")
    )
    fields = [f"{name}={value!r}" for name, value in vars(event).items() if value != blank[name]]
    return f"{type(event).__name__}({', '.join(fields)})"
