"""The CNI's node agent, which hands pods' namespaces to the proxy over ZDS."""

import select
import socket
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import protos
from lab.apps import in_background
from lab.waiting import WAIT_TIMEOUT, LabError

_PACKAGE = "istio.workload.zds"
_MAX_PACKET_BYTES = 1024
_HELLO = b"\x08\x01"


@dataclass(frozen=True)
class Enrolment:
    uid: str
    name: str
    namespace: str
    service_account: str
    netns: int | None  # A descriptor. Without one, a snapshot can only ask to keep the pod.


def request(kind: str, **fields: object) -> bytes:
    """An `add`, `keep`, `del` or `snapshot_sent` packet."""
    return protos.encode(f"{_PACKAGE}.WorkloadRequest", **{kind: fields})


class Session:
    """One proxy's connection. Each request returns the ack's error: empty for success."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def add(self, pod: Enrolment) -> str:
        if pod.netns is None:
            return self.send(request("keep", uid=pod.uid))
        info = {key: getattr(pod, key) for key in ("name", "namespace", "service_account")}
        return self.send(request("add", uid=pod.uid, workload_info=info), [pod.netns])

    def delete(self, uid: str) -> str:
        return self.send(request("del", uid=uid))

    def end_snapshot(self) -> str:
        return self.send(request("snapshot_sent"))

    def send(self, packet: bytes, descriptors: Sequence[int] = ()) -> str:
        """Sends any bytes. Raises ConnectionError if the proxy hangs up with no answer."""
        socket.send_fds(self._connection, [packet], descriptors)
        if not (reply := self._connection.recv(_MAX_PACKET_BYTES)):
            raise ConnectionResetError("the proxy closed its ZDS connection")
        response = protos.message(f"{_PACKAGE}.WorkloadResponse").FromString(reply)
        if not response.HasField("ack"):
            raise LabError(f"expected an ack, got {reply!r}")
        return str(response.ack.error)

    @property
    def alive(self) -> bool:
        if self._connection.fileno() < 0:
            return False
        hang_up = select.poll()
        hang_up.register(self._connection, select.POLLRDHUP)
        return not hang_up.poll(0)

    def close(self) -> None:
        self._connection.close()


class Agent:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.pods: dict[str, Enrolment] = {}  # By uid: the next snapshot.
        self.sessions: list[Session] = []  # Every one so far, oldest first.
        self._listener: socket.socket | None = None
        self._changed = threading.Condition()

    def start(self, snapshot: bool = True) -> None:
        """Listens. With `snapshot` off, a scenario sends each session's snapshot itself."""
        self._listener = listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(str(self.path))
        listener.listen()
        self._accepting = in_background(lambda: self._accept(listener, snapshot))

    def stop(self) -> None:
        if self._listener is None:
            return
        self.path.unlink()
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._accepting.result(WAIT_TIMEOUT)
        self._listener = None
        for session in self.sessions:
            session.close()

    def restart(self, snapshot: bool = True) -> Session:
        """Drops the proxy and returns its next session."""
        self.stop()
        self.start(snapshot)
        return self.session()

    def session(self, after: Session | None = None) -> Session:
        """Waits for a live session other than `after`, and returns the newest."""

        def newest() -> Session | None:
            return next((s for s in reversed(self.sessions) if s is not after and s.alive), None)

        with self._changed:
            if (found := self._changed.wait_for(newest, WAIT_TIMEOUT)) is None:
                raise LabError("no proxy connected to the node agent")
            return found

    def add(self, pod: Enrolment) -> str:
        """Offers a pod to the newest proxy, and returns the ack's error."""
        with self._changed:
            session = self.session()
            self.pods[pod.uid] = pod
            return session.add(pod)

    def delete(self, uid: str) -> None:
        """Withdraws a pod from every proxy."""
        with self._changed:
            self.pods.pop(uid, None)
            for session in self.sessions:
                if session.alive and (error := session.delete(uid)):
                    raise LabError(f"the proxy refused to delete {uid}: {error}")

    def close_dead_sessions(self) -> None:
        """Each would keep its proxy's network namespace alive."""
        with self._changed:
            for session in self.sessions:
                if not session.alive:
                    session.close()

    def _accept(self, listener: socket.socket, snapshot: bool) -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:  # How stop() ends this loop.
                return
            connection.settimeout(WAIT_TIMEOUT)
            session = Session(connection)
            with self._changed:
                try:
                    if connection.recv(_MAX_PACKET_BYTES) != _HELLO:
                        raise ConnectionAbortedError("expected a hello")
                    if snapshot:
                        for pod in self.pods.values():
                            session.add(pod)
                        session.end_snapshot()
                except OSError:
                    session.close()
                self.sessions.append(session)
                self._changed.notify_all()
