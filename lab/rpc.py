"""What the xDS and CA servers share: gRPC over TLS, a token check, and an off switch."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from lab.network import CONTROL_HOSTNAME, Host
from lab.pki import Credentials
from lab.waiting import WAIT_TIMEOUT

TOKEN = "lab-service-account-token"

_MAX_CALLS = 64  # Each open call holds a thread.


class RpcServer:
    """One gRPC service on a port of its own, so that it can fail by itself."""

    def __init__(self, host: Host, port: int, credentials: Credentials, handler: Any) -> None:
        self.port = port
        self.address = f"{CONTROL_HOSTNAME}:{port}"
        self.credentials = credentials  # Read at each start.
        self.token = TOKEN  # What callers must present.
        self._host = host
        self._handler = handler
        self._server: Any = None

    def start(self) -> None:
        server = grpc.server(ThreadPoolExecutor(_MAX_CALLS), handlers=[self._handler])
        pair = self.credentials.key.encode(), "".join(self.credentials.chain).encode()
        with self._host.namespace.entered():
            server.add_secure_port(f"[::]:{self.port}", grpc.ssl_server_credentials([pair]))
        server.start()
        self._server = server

    def stop(self) -> None:
        """Cuts every call and refuses connections until the next start."""
        if self._server is not None:
            self._server.stop(grace=None).wait(WAIT_TIMEOUT)
            self._server = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def _authenticate(self, context: Any) -> dict[str, str]:
        """Returns the call's headers, or ends the call."""
        headers = dict(context.invocation_metadata())
        if headers.get("authorization") != f"Bearer {self.token}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token")
        return headers
