"""A delta xDS server that sends every resource to every proxy, and records what they answer."""

import contextlib
import hashlib
import itertools
import queue
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf import json_format

from lab import protos
from lab.apps import in_background
from lab.model import ADDRESS_TYPE, AUTHORIZATION_TYPE, Fields, Resource
from lab.network import Host
from lab.pki import Credentials
from lab.rpc import RpcServer
from lab.waiting import PATIENCE, LabError

_PORT = 15012
_PACKAGE = "envoy.service.discovery.v3"


@dataclass(frozen=True)
class Subscription:
    """A stream's first request for a type."""

    type_url: str
    node_id: str
    metadata: Mapping[str, Any]
    headers: Mapping[str, str]
    held_versions: Mapping[str, str]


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
    types: set[str] = field(default_factory=set)
    outbox: "queue.SimpleQueue[bytes | None]" = field(default_factory=queue.SimpleQueue)
    unanswered: set[str] = field(default_factory=set)


class XdsServer(RpcServer):
    def __init__(self, host: Host, credentials: Credentials) -> None:
        method = grpc.stream_stream_rpc_method_handler(
            self._serve, protos.message(f"{_PACKAGE}.DeltaDiscoveryRequest").FromString
        )
        handler = grpc.method_handlers_generic_handler(
            f"{_PACKAGE}.AggregatedDiscoveryService", {"DeltaAggregatedResources": method}
        )
        super().__init__(host, _PORT, credentials, handler)
        self.subscriptions: list[Subscription] = []
        self.replies: dict[str, Reply] = {}  # By nonce, oldest first.
        # Policies come first, so that no workload names one that has yet to arrive.
        self._state: dict[str, dict[str, Fields]] = {AUTHORIZATION_TYPE: {}, ADDRESS_TYPE: {}}
        self._streams: set[_Stream] = set()
        self._nonces = itertools.count(1)
        self._changed = threading.Condition()

    def apply(self, *resources: Resource, remove: Sequence[Resource] = ()) -> None:
        """Adds, replaces and removes resources. Returns once every connected proxy has ACKed."""
        for reply in self.offer(*resources, remove=remove):
            if reply.error is not None:
                raise LabError(f"{reply.node_id} rejected an update: {reply.error}")

    def remove(self, *resources: Resource) -> None:
        self.apply(remove=resources)

    def offer(self, *resources: Resource, remove: Sequence[Resource] = ()) -> list[Reply]:
        """Like apply, but returns the ACKs and NACKs."""
        nonces = []
        with self._changed:
            for type_url, held in self._state.items():
                added = {r.key: _entry(r) for r in resources if r.type_url == type_url}
                removed = [r.key for r in remove if r.type_url == type_url]
                held.update(added)
                for name in removed:
                    held.pop(name, None)
                for stream in self._streams:
                    if (added or removed) and type_url in stream.types:
                        nonces.append(self._send(stream, type_url, list(added.values()), removed))
            self._wait_for_replies()
            return [self.replies[nonce] for nonce in nonces if nonce in self.replies]

    def wait_for_proxies(self, count: int) -> None:
        """Returns once that many proxies are subscribed to both types and are up to date."""

        def subscribed() -> bool:
            return sum(stream.types >= self._state.keys() for stream in self._streams) >= count

        with self._changed:
            if not self._changed.wait_for(subscribed, PATIENCE):
                raise LabError(f"fewer than {count} proxies subscribed to xDS")
            self._wait_for_replies()

    def stop(self) -> None:
        super().stop()
        with self._changed:
            self._streams.clear()

    def _wait_for_replies(self) -> None:
        if not self._changed.wait_for(
            lambda: not any(stream.unanswered for stream in self._streams), PATIENCE
        ):
            raise LabError("a proxy sent neither ACK nor NACK")

    def _send(self, stream: _Stream, type_url: str, added: list[Fields], removed: list[str]) -> str:
        nonce = f"nonce-{next(self._nonces)}"
        stream.unanswered.add(nonce)
        stream.outbox.put(
            protos.encode(
                f"{_PACKAGE}.DeltaDiscoveryResponse",
                type_url=type_url,
                nonce=nonce,
                resources=added,
                removed_resources=removed,
            )
        )
        return nonce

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

    def _subscribe(self, stream: _Stream, request: Any) -> None:
        stream.node_id = stream.node_id or request.node.id
        stream.types.add(request.type_url)
        theirs = dict(request.initial_resource_versions)
        metadata = json_format.MessageToDict(request.node.metadata)
        self.subscriptions.append(
            Subscription(request.type_url, request.node.id, metadata, stream.headers, theirs)
        )
        ours = self._state.get(request.type_url, {})
        news = [entry for name, entry in ours.items() if theirs.get(name) != entry["version"]]
        self._send(stream, request.type_url, news, [name for name in theirs if name not in ours])


def _entry(resource: Resource) -> Fields:
    body = resource.encode()
    return {
        "name": resource.key,
        "version": hashlib.sha256(body or b"").hexdigest()[:16],
        "resource": None if body is None else {"type_url": resource.type_url, "value": body},
    }
