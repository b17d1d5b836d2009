"""A delta xDS server that answers as istiod does, and records what the proxies say."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf import json_format

from lab import protos
from lab.apps import in_background
from lab.entries import DISCOVERY_PACKAGE, Entry, entry_of, names_in_demand
from lab.model import ADDRESS_TYPE, AUTHORIZATION_TYPE, Resource
from lab.network import Host
from lab.pki import Credentials
from lab.rpc import RpcServer
from lab.waiting import WAIT_TIMEOUT, LabError

_PORT = 15012
_WILDCARD = "*"


@dataclass(frozen=True)
class Subscription:
    """A stream's first request for a type."""

    type_url: str
    node_id: str
    metadata: Mapping[str, Any]
    headers: Mapping[str, str]
    held_versions: Mapping[str, str]
    on_demand: bool


@dataclass(frozen=True)
class Reply:
    """An ACK or, with an error, a NACK."""

    type_url: str
    node_id: str
    error: str | None


@dataclass(eq=False)
class _Stream:
    headers: Mapping[str, str]
    node_id: str = ""
    node_name: str = ""
    types: set[str] = field(default_factory=set)
    demands: set[str] | None = None  # The addresses asked for; None is all of them.
    delivered: set[str] = field(default_factory=set)  # Kept only on demand.
    outbox: "queue.SimpleQueue[bytes | None]" = field(default_factory=queue.SimpleQueue)
    unanswered: set[str] = field(default_factory=set)


class XdsServer(RpcServer):
    def __init__(self, host: Host, credentials: Credentials) -> None:
        method = grpc.stream_stream_rpc_method_handler(
            self._serve, protos.message(f"{DISCOVERY_PACKAGE}.DeltaDiscoveryRequest").FromString
        )
        handler = grpc.method_handlers_generic_handler(
            f"{DISCOVERY_PACKAGE}.AggregatedDiscoveryService", {"DeltaAggregatedResources": method}
        )
        super().__init__(host, _PORT, credentials, handler)
        self.subscriptions: list[Subscription] = []
        self.demands: list[str] = []  # Every name asked for on demand, oldest first.
        self.replies: dict[str, Reply] = {}  # By nonce, oldest first.
        self.answers_demands = True
        self.max_response_bytes = 190 << 20  # More is split, to stay under a proxy's 200 MiB.
        self.ack_timeout = WAIT_TIMEOUT  # Seconds to wait for an ACK.
        # Policies come first, so that no workload names one that has yet to arrive.
        self._state: dict[str, dict[str, Entry]] = {AUTHORIZATION_TYPE: {}, ADDRESS_TYPE: {}}
        self._streams: set[_Stream] = set()
        self._nonces = itertools.count(1)
        self._changed = threading.Condition()

    def apply(self, *resources: Resource, remove: Sequence[Resource] = ()) -> None:
        """Adds, replaces and removes resources. Returns once every connected proxy has ACKed."""
        _require_acks(self.offer(*resources, remove=remove))

    def remove(self, *resources: Resource) -> None:
        self.apply(remove=resources)

    def offer(self, *resources: Resource, remove: Sequence[Resource] = ()) -> list[Reply]:
        """Like apply, but returns the ACKs and NACKs."""
        return self._replies_to(self.push(*resources, remove=remove))

    def push(self, *resources: Resource, remove: Sequence[Resource] = ()) -> list[str]:
        """Like apply, but does not wait. Returns the nonces, which are the keys of `replies`."""
        nonces = []
        with self._changed:
            for type_url in self._state:
                added = {r.key: entry_of(r) for r in resources if r.type_url == type_url}
                removed = [r.key for r in remove if r.type_url == type_url]
                nonces += self._update(type_url, added, removed)
        return nonces

    def load(self, addresses: Mapping[str, Entry]) -> None:
        """Like apply, for workloads and services that are already serialised."""
        _require_acks(self._replies_to(self._update(ADDRESS_TYPE, addresses, [])))

    def send_raw(self, message: bytes) -> None:
        """Sends any bytes as one response on every stream, and expects no answer."""
        with self._changed:
            for stream in self._streams:
                stream.outbox.put(message)

    def wait_for_proxies(self, count: int) -> None:
        """Returns once that many proxies are subscribed to both types and are up to date."""

        def subscribed() -> bool:
            return sum(stream.types >= self._state.keys() for stream in self._streams) >= count

        with self._changed:
            if not self._changed.wait_for(subscribed, self.ack_timeout):
                raise LabError(f"fewer than {count} proxies subscribed to xDS")
            self._replies_to([])

    def stop(self) -> None:
        super().stop()
        with self._changed:
            self._streams.clear()
            self._changed.notify_all()

    def _replies_to(self, nonces: Iterable[str]) -> list[Reply]:
        with self._changed:
            if not self._changed.wait_for(
                lambda: not any(stream.unanswered for stream in self._streams), self.ack_timeout
            ):
                raise LabError("a proxy sent neither ACK nor NACK")
            return [self.replies[nonce] for nonce in nonces if nonce in self.replies]

    def _update(self, type_url: str, added: Mapping[str, Entry], removed: list[str]) -> list[str]:
        nonces = []
        with self._changed:
            held = self._state[type_url]
            held.update(added)
            for name in removed:
                held.pop(name, None)
            for stream in (s for s in self._streams if type_url in s.types):
                news, gone = added, removed
                if type_url == ADDRESS_TYPE and stream.demands is not None:
                    gone = [name for name in removed if name in stream.delivered]
                    stream.delivered -= set(gone)
                    news = self._deliver(stream, stream.demands, changed=added)
                if news or gone:
                    nonces += self._send(stream, type_url, news.values(), gone)
        return nonces

    def _deliver(
        self, stream: _Stream, demands: set[str], changed: Iterable[str] = ()
    ) -> dict[str, Entry]:
        """The addresses that an on-demand stream should have and has not, or has but changed."""
        held = self._state[ADDRESS_TYPE]
        wanted = names_in_demand(held, demands, stream.node_name)
        news = (wanted - stream.delivered) | (stream.delivered & set(changed))
        stream.delivered |= news
        return {name: held[name] for name in sorted(news)}

    def _send(
        self, stream: _Stream, type_url: str, added: Iterable[Entry], removed: list[str]
    ) -> list[str]:
        nonces = []
        batches = _batches(added, self.max_response_bytes)
        for batch in batches:
            nonces.append(nonce := f"nonce-{next(self._nonces)}")
            stream.unanswered.add(nonce)
            rest = protos.encode(
                f"{DISCOVERY_PACKAGE}.DeltaDiscoveryResponse",
                type_url=type_url,
                nonce=nonce,
                removed_resources=removed if batch is batches[-1] else [],
            )
            stream.outbox.put(b"".join([*batch, rest]))  # Joined messages parse as their union.
        return nonces

    def _serve(self, requests: Iterator[Any], context: Any) -> Iterator[bytes]:
        stream = _Stream(self._authenticate(context))
        in_background(lambda: self._read(stream, requests))
        yield from iter(stream.outbox.get, None)

    def _read(self, stream: _Stream, requests: Iterator[Any]) -> None:
        with self._changed:
            self._streams.add(stream)
        with contextlib.suppress(grpc.RpcError):
            for request in requests:
                with self._changed:
                    self._handle(stream, request)
                    self._changed.notify_all()
        with self._changed:
            self._streams.discard(stream)
            self._changed.notify_all()
        stream.outbox.put(None)

    def _handle(self, stream: _Stream, request: Any) -> None:
        if request.response_nonce:
            error = request.error_detail.message if request.HasField("error_detail") else None
            self.replies[request.response_nonce] = Reply(request.type_url, stream.node_id, error)
            stream.unanswered.discard(request.response_nonce)
        elif request.type_url not in stream.types:
            self._subscribe(stream, request)
        elif request.type_url == ADDRESS_TYPE and stream.demands is not None:
            stream.demands -= set(request.resource_names_unsubscribe)
            if asked := set(request.resource_names_subscribe):
                stream.demands |= asked
                self.demands += request.resource_names_subscribe
                if self.answers_demands:
                    self._answer(stream, asked)

    def _subscribe(self, stream: _Stream, request: Any) -> None:
        theirs = dict(request.initial_resource_versions)
        metadata = json_format.MessageToDict(request.node.metadata)
        on_demand = _WILDCARD in request.resource_names_unsubscribe
        stream.node_id = stream.node_id or request.node.id
        stream.node_name = stream.node_name or metadata.get("NODE_NAME", "")
        stream.types.add(request.type_url)
        self.subscriptions.append(
            Subscription(
                request.type_url, request.node.id, metadata, stream.headers, theirs, on_demand
            )
        )
        if on_demand:
            stream.demands = {*theirs, *request.resource_names_subscribe} - {_WILDCARD}
            self._answer(stream, stream.demands)
            return
        ours = self._state.get(request.type_url, {})
        news = (entry for name, entry in ours.items() if theirs.get(name) != entry.version)
        self._send(stream, request.type_url, news, [name for name in theirs if name not in ours])

    def _answer(self, stream: _Stream, asked: set[str]) -> None:
        """Sends what was asked for, again if need be. A name that nothing has is "removed"."""
        stream.delivered -= names_in_demand(self._state[ADDRESS_TYPE], asked, node_name="")
        news = self._deliver(stream, asked)
        found = {*news, *(alias for entry in news.values() for alias in entry.aliases)}
        self._send(stream, ADDRESS_TYPE, news.values(), sorted(asked - found))


def _batches(entries: Iterable[Entry], max_bytes: int) -> list[list[bytes]]:
    batches: list[list[bytes]] = [[]]
    size = 0
    for entry in entries:
        size += len(entry.wire)
        if size > max_bytes and batches[-1]:
            batches.append([])
            size = len(entry.wire)
        batches[-1].append(entry.wire)
    return batches


def _require_acks(replies: Iterable[Reply]) -> None:
    for reply in replies:
        if reply.error is not None:
            raise LabError(f"{reply.node_id} rejected an update: {reply.error}")
