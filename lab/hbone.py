"""HBONE peers for a proxy to meet: a client, a server, and a waypoint made of the two."""

import contextlib
import socket
import ssl
from collections.abc import Callable

from lab import apps
from lab.apps import Address, Channel
from lab.network import Host
from lab.pki import Credentials
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel
from lab.waiting import wait_until

Handler = Callable[[Stream], object]


def tls_context(credentials: Credentials, *, server: bool = False) -> ssl.SSLContext:
    """Mutual TLS 1.3 with ALPN h2. Credentials with an empty chain present no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols(["h2"])
    context.load_verify_locations(cadata=credentials.roots)
    if credentials.chain:
        credentials.load_into(context)
    return context


def dial(host: Host, address: Address, credentials: Credentials | ssl.SSLContext) -> Tunnel:
    """Opens a tunnel from `host`. TLS 1.3 reports a refused client only on the first stream."""
    context = tls_context(credentials) if isinstance(credentials, Credentials) else credentials
    return Tunnel(host.connect(address), context)


def echo(stream: Stream) -> None:
    stream.respond()
    apps.echo(stream)


def relay(stream: Stream, onward: Channel) -> None:
    """Accepts `stream` and joins it to `onward`. A reset on either side resets the stream."""

    def pump(source: Channel, sink: Channel) -> None:
        try:
            apps.copy(source, sink)
        except OSError:
            for end in (stream, onward):
                with contextlib.suppress(OSError):
                    if isinstance(end, Stream):
                        end.reset()
                    else:
                        end.shutdown(socket.SHUT_RDWR)

    stream.respond()
    back = apps.in_background(lambda: pump(onward, stream))
    pump(stream, onward)
    back.result()
    onward.close()


class HboneServer:
    """Listens on a host with no proxy, and runs `handler` on a thread for each request."""

    def __init__(
        self,
        host: Host,
        credentials: Credentials | ssl.SSLContext,
        handler: Handler = echo,
        *,
        port: int = HBONE_PORT,
        max_streams: int = 100,
    ) -> None:
        self.tunnels: list[Tunnel] = []
        self.streams: list[Stream] = []  # Of every tunnel, in order of arrival.
        self.failures: list[OSError] = []  # Handshakes that did not finish.
        if isinstance(credentials, Credentials):
            credentials = tls_context(credentials, server=True)
        self._context = credentials
        self._handler = handler
        self._max_streams = max_streams
        self._server = host.serve(port, self.serve)

    def serve(self, transport: Channel) -> None:
        """Runs one tunnel to its end. Given an accepted stream, it is double HBONE's inner one."""
        try:
            tunnel = Tunnel(
                transport, self._context, self._on_stream, self._max_streams, self.tunnels.append
            )
        except OSError as error:
            self.failures.append(error)
            return
        tunnel.wait_for(lambda: tunnel.closed, timeout=None)
        tunnel.close()  # Its writer must be done before the caller frees the descriptor.

    def wait_stream(self, index: int = 0) -> Stream:
        return wait_until(lambda: self.streams[index:], f"request {index} at the HBONE server")[0]

    def close(self) -> None:
        self._server.close()

    def _on_stream(self, stream: Stream) -> None:
        stream.timeout = None
        self.streams.append(stream)
        self._handler(stream)


class Waypoint(HboneServer):
    """Carries each stream on, under its own identity, to the pod that the authority names.

    `route` turns an authority into that pod's address, for when it is a Service's.
    """

    def __init__(
        self,
        host: Host,
        credentials: Credentials,
        route: Callable[[Address], Address] = lambda address: address,
    ) -> None:
        self._host = host
        self._client_context = tls_context(credentials)
        self._route = route
        super().__init__(host, credentials, self._forward)

    def _forward(self, stream: Stream) -> None:
        target = self._route(apps.parse_authority(stream.headers[":authority"]))
        try:
            tunnel = dial(self._host, (target[0], HBONE_PORT), self._client_context)
            onward = tunnel.connect(apps.authority(target))
            status = onward.status
        except OSError:
            stream.respond(503)
            return
        with contextlib.closing(tunnel):
            if status == 200:
                onward.timeout = None
                relay(stream, onward)
            else:
                stream.respond(status)
            with contextlib.suppress(ConnectionError):
                tunnel.ping()  # Or the close could overtake the stream's last frames as a reset.
