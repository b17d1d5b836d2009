"""HTTP/2 CONNECT streams inside TLS, on Python's ssl and h2: it shares no code with any proxy."""

import contextlib
import queue
import socket
import ssl
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings
from cryptography import x509
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from lab import pki
from lab.apps import CHUNK_BYTES, Channel, in_background
from lab.waiting import WAIT_TIMEOUT

T = TypeVar("T")

_STREAM_WINDOW_BYTES = 1 << 20
_CONNECTION_WINDOW_BYTES = 1 << 30  # So large that stalled streams never hold up the rest.


class Stream:
    """One stream, used like a socket. A reset, by either end, raises ConnectionResetError."""

    def __init__(self, tunnel: "Tunnel", stream_id: int) -> None:
        self.tunnel = tunnel
        self.id = stream_id
        self.headers: dict[str, str] = {}  # The peer's: the request, or the response.
        self.reset_code: int | None = None  # From the peer's RST_STREAM.
        self.ended = False  # Whether the peer has sent END_STREAM.
        self.timeout: float | None = WAIT_TIMEOUT
        self.unread = bytearray()
        self._abandoned = False  # Whether we have reset it.

    @property
    def status(self) -> int:
        """Waits for the response."""
        self._wait(lambda: bool(self.headers))
        return int(self.headers[":status"])

    def respond(self, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        fields = [(":status", str(status)), *(headers or {}).items()]
        self.tunnel.act(lambda h: h.send_headers(self.id, fields, end_stream=status != 200))

    def recv(self, size: int) -> bytes:
        with self.tunnel.changed:
            self._wait(lambda: bool(self.unread) or self.ended)
            data = bytes(self.unread[:size])
            del self.unread[:size]
            with contextlib.suppress(ConnectionError):
                self.tunnel.act(lambda h: h.acknowledge_received_data(len(data), self.id))
            return data

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)

        def room(session: Any) -> int:
            window = session.local_flow_control_window(self.id)
            return int(min(window, session.max_outbound_frame_size))

        def send_some(session: Any) -> None:
            nonlocal rest
            size = room(session)
            session.send_data(self.id, bytes(rest[:size]))
            rest = rest[size:]

        while rest:
            with self.tunnel.changed:
                self._wait(lambda: self.tunnel.act(room) > 0)
                self.tunnel.act(send_some)

    def shutdown(self, _how: int = socket.SHUT_WR) -> None:
        self.tunnel.act(lambda h: h.end_stream(self.id))

    def reset(self, code: int = ErrorCodes.CONNECT_ERROR) -> None:
        with self.tunnel.changed:
            self._abandoned = True
            self.tunnel.changed.notify_all()
            self.tunnel.act(lambda h: h.reset_stream(self.id, code))

    def wait_reset(self) -> int | None:
        """The code of the peer's RST_STREAM; raises if the tunnel ends first."""
        self._wait(lambda: self.reset_code is not None)
        return self.reset_code

    def close(self) -> None:
        """Ends our direction, unless it has ended."""
        with contextlib.suppress(ConnectionError):
            self.shutdown()

    def _wait(self, ready: Callable[[], bool]) -> None:
        def is_cut() -> bool:
            return self._abandoned or self.reset_code is not None or self.tunnel.closed

        with self.tunnel.changed:
            if not self.tunnel.changed.wait_for(lambda: ready() or is_cut(), self.timeout):
                raise TimeoutError(f"nothing happened on stream {self.id}")
            if not ready():
                cause = self.tunnel.error if self.reset_code is None else self.reset_code
                raise ConnectionResetError(f"stream {self.id} was cut: {cause!r}")


class Tunnel:
    """Either end of a connection, over a socket or over another tunnel's stream.

    Given `on_stream` it is the server, and calls that on a new thread for each request. `on_open`
    is called after the handshake, before anything of HTTP/2 is sent or read.

    Once a tunnel has ended, in whichever way, using it raises ConnectionResetError.
    """

    def __init__(
        self,
        transport: Channel,
        context: ssl.SSLContext,
        on_stream: Callable[[Stream], object] | None = None,
        max_streams: int = 100,
        on_open: Callable[["Tunnel"], object] = lambda _: None,
    ) -> None:
        self.changed = threading.Condition()  # Guards everything, and announces every change.
        self.streams: dict[int, Stream] = {}
        self.goaways: list[int] = []  # The error code of each GOAWAY received.
        self.pings = 0  # How many the peer has sent.
        self.closed = False
        self.error: Exception | None = None
        self._pings_answered = 0
        self._transport = transport
        self._on_stream = on_stream
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, on_stream is not None)
        self._handshake()
        if isinstance(transport, socket.socket):
            # Before any thread uses it. Python drops the timeout first and clears O_NONBLOCK
            # afterwards, so a recv in between would fail with EAGAIN.
            transport.settimeout(None)
        self._h2 = self._start_session(max_streams)
        # Writing has its own thread, so a full socket never stops us from reading.
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writing = in_background(self._write)
        with self.changed:
            on_open(self)
            self._flush()
        in_background(self._read)

    @property
    def peer_certificate(self) -> x509.Certificate:
        return x509.load_der_x509_certificate(self.tls.getpeercert(binary_form=True) or b"")

    @property
    def peer_identity(self) -> str:
        return pki.uri_names(self.peer_certificate)[0]

    def connect(self, authority: str, headers: Mapping[str, str] | None = None) -> Stream:
        """Sends a CONNECT. Read the stream's status for the answer."""
        fields = {":method": "CONNECT", ":authority": authority, **(headers or {})}
        return self.request(list(fields.items()))

    def request(self, headers: Sequence[tuple[str, str]]) -> Stream:
        """Sends any headers at all."""
        with self.changed:
            stream = Stream(self, self._h2.get_next_available_stream_id())
            self.streams[stream.id] = stream
            self.act(lambda h: h.send_headers(stream.id, headers))
            return stream

    def go_away(self, last: int | None = None) -> None:
        """Sends a graceful GOAWAY: streams carry on, or only those up to the `last` one."""
        with self.changed:
            if last is None:
                last = self._h2.highest_inbound_stream_id
            self.send_raw(GoAwayFrame(last_stream_id=last).serialize())

    def send_raw(self, plaintext: bytes) -> None:
        """Sends bytes inside TLS, behind the HTTP/2 session's back."""
        self.act(lambda _: self._encrypt(plaintext))

    def send_ciphertext(self, data: bytes) -> None:
        """Sends bytes between TLS records."""
        self._outbox.put(data)

    def ping(self) -> None:
        """Returns once the peer has answered, and so has read all that was sent before."""
        answered = self._pings_answered
        self.act(lambda h: h.ping(bytes(8)))
        self.wait_for(lambda: self._pings_answered > answered or self.closed)
        if self._pings_answered == answered:
            raise ConnectionResetError(f"the tunnel has ended: {self.error!r}")

    def act(self, action: Callable[[Any], T]) -> T:
        """Calls `action` with the h2 session, and sends what it produced."""
        with self.changed:
            if self.closed:
                raise ConnectionResetError(f"the tunnel has ended: {self.error!r}")
            try:
                return action(self._h2)
            except h2.exceptions.ProtocolError as error:
                raise ConnectionResetError(f"the stream has ended: {error!r}") from error
            finally:
                self._flush()

    def wait_for(
        self, condition: Callable[[], object], timeout: float | None = WAIT_TIMEOUT
    ) -> None:
        with self.changed:
            if not self.changed.wait_for(condition, timeout):
                raise TimeoutError("the tunnel did not reach the awaited state")

    def wait_closed(self) -> None:
        self.wait_for(lambda: self.closed)

    def close(self) -> None:
        """Sends what is queued, then ends the transport."""
        self._outbox.put(None)
        self._writing.result(WAIT_TIMEOUT)

    def _handshake(self) -> None:
        while True:
            try:
                self.tls.do_handshake()
                return  # Our last flight leaves with the HTTP/2 preface.
            except ssl.SSLWantReadError:
                self._transport.sendall(self._outgoing.read())
            except ssl.SSLError:
                with contextlib.suppress(OSError):  # The peer may not have waited for the alert.
                    self._transport.sendall(self._outgoing.read())
                raise
            if not (data := self._transport.recv(CHUNK_BYTES)):
                raise ConnectionResetError("the peer hung up during the TLS handshake")
            self._incoming.write(data)

    def _start_session(self, max_streams: int) -> Any:
        # h2's checks would demand :path and :scheme, which a CONNECT must not have.
        config = h2.config.H2Configuration(
            client_side=self._on_stream is None,
            header_encoding="utf-8",
            validate_inbound_headers=False,
            validate_outbound_headers=False,
        )
        session: Any = h2.connection.H2Connection(config)
        codes = h2.settings.SettingCodes
        session.local_settings = h2.settings.Settings(
            client=config.client_side,
            initial_values={
                codes.ENABLE_PUSH: 0,
                codes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
                codes.MAX_CONCURRENT_STREAMS: max_streams,
            },
        )
        # Left to itself h2 takes any GOAWAY as the end, and offers no way to finish open streams.
        session._frame_dispatch_table[GoAwayFrame] = self._on_goaway
        session.initiate_connection()
        session.increment_flow_control_window(_CONNECTION_WINDOW_BYTES)
        return session

    def _on_goaway(self, frame: Any) -> tuple[list[object], list[object]]:
        self.goaways.append(frame.error_code)
        return [], []

    def _encrypt(self, plaintext: bytes) -> None:
        try:
            self.tls.write(plaintext)
        except ssl.SSLError as error:  # The reader has met an alert, and is about to say so.
            raise ConnectionResetError(f"the tunnel has ended: {error!r}") from error

    def _flush(self) -> None:
        if plaintext := self._h2.data_to_send():
            self._encrypt(plaintext)
        if ciphertext := self._outgoing.read():
            self._outbox.put(ciphertext)

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            for ciphertext in iter(self._outbox.get, None):
                self._transport.sendall(ciphertext)
            self._transport.shutdown(socket.SHUT_RDWR)

    def _read(self) -> None:
        try:
            while self._decrypt() and (data := self._transport.recv(CHUNK_BYTES)):
                with self.changed:
                    self._incoming.write(data)
        except (OSError, h2.exceptions.ProtocolError) as error:
            self.error = error
        finally:
            with self.changed:
                self.closed = True
                self.changed.notify_all()
            self._outbox.put(None)

    def _decrypt(self) -> bool:
        """Handles every whole record received. Returns whether more may follow."""
        with self.changed:
            try:
                while plaintext := self.tls.read(CHUNK_BYTES):
                    for event in self._h2.receive_data(plaintext):
                        self._handle(event)
            except ssl.SSLWantReadError:
                self._flush()
                self.changed.notify_all()
                return True
            return False

    def _handle(self, event: Any) -> None:
        if isinstance(event, h2.events.PingReceived):
            self.pings += 1
        elif isinstance(event, h2.events.PingAckReceived):
            self._pings_answered += 1
        elif isinstance(event, h2.events.RequestReceived):
            self._accept(event)
        elif (stream := self.streams.get(getattr(event, "stream_id", 0))) is None:
            return
        elif isinstance(event, h2.events.ResponseReceived):
            stream.headers = _header_map(event)
        elif isinstance(event, h2.events.DataReceived):
            stream.unread += event.data or b""
        elif isinstance(event, h2.events.StreamEnded):
            stream.ended = True
        elif isinstance(event, h2.events.StreamReset):
            stream.reset_code = event.error_code

    def _accept(self, event: Any) -> None:
        stream = self.streams[event.stream_id] = Stream(self, event.stream_id)
        stream.headers = _header_map(event)
        if (handler := self._on_stream) is not None:
            in_background(lambda: handler(stream))


def _header_map(event: Any) -> dict[str, str]:
    return dict(event.headers)
