"""Lets the lab's HBONE peer stop inside a TLS record or frame, and update its keys."""

import ctypes
import socket
import ssl
import threading

from lab.tunnel import Tunnel

# Around a record's plaintext: its header, and then its content type and tag.
RECORD_HEADER_BYTES, RECORD_OVERHEAD_BYTES = 5, 22

_UPDATE_REQUESTED = 1


class Valve:
    """A socket that can hold back what is written to it, from any byte on."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        self._connection = connection
        self._changed = threading.Condition()
        self._allowance: int | None = None

    def close_after(self, count: int) -> None:
        with self._changed:
            self._allowance = count

    def wait_closed(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._allowance == 0, timeout)

    def open(self) -> None:
        with self._changed:
            self._allowance = None
            self._changed.notify_all()

    def sendall(self, data: bytes) -> None:
        with self._changed:
            if self._allowance is not None:
                now, data = data[: self._allowance], data[self._allowance :]
                self._connection.sendall(now)
                self._allowance -= len(now)
                self._changed.notify_all()
                self._changed.wait_for(lambda: not data or self._allowance is None)
        self._connection.sendall(data)

    def recv(self, size: int) -> bytes:
        return self._connection.recv(size)

    def shutdown(self, how: int) -> None:
        self._connection.shutdown(how)

    def close(self) -> None:
        self._connection.close()


def update_keys(tunnel: Tunnel) -> None:
    """Has the tunnel's next write begin with a KeyUpdate that asks for one in return.

    The ssl module has no call for it, so this asks OpenSSL. CPython keeps the SSL* as the second
    member of its socket object.
    """
    library = ctypes.CDLL(ssl._ssl.__file__)  # type: ignore[attr-defined]
    members = id(tunnel.tls._sslobj) + object.__basicsize__  # type: ignore[attr-defined]
    session = ctypes.c_void_p.from_address(members + ctypes.sizeof(ctypes.c_void_p))
    with tunnel.changed:
        assert library.SSL_key_update(session, _UPDATE_REQUESTED) == 1
