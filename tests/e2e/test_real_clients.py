"""Unmodified programs at both ends, with every connection forced through the tunnel."""

import http.server
import json
import random
import socket
import subprocess
from typing import Any, cast

import pytest
from common import Mesh

from lab import WAIT_TIMEOUT, Pod, apps
from lab.model import Authorization, Match, Service

PORT = 5201


@pytest.fixture
def service(mesh: Mesh) -> Service:
    """The server, under a name and another port, closed to all but the client's identity."""
    mesh.lab.xds.apply(Authorization("only", "ALLOW", [Match(principals=[mesh.client.principal])]))
    return mesh.lab.service("app", {80: PORT}, mesh.server)


def start(pod: Pod, ready: str, *command: str) -> "subprocess.Popen[str]":
    """Starts a server and returns once it has printed `ready`."""
    process = pod.spawn(command, cwd=pod.etc, stderr=subprocess.STDOUT)
    output = process.stdout or ()
    assert apps.in_background(lambda: any(ready in line for line in output)).result(WAIT_TIMEOUT)
    return process


class Mirror(http.server.BaseHTTPRequestHandler):
    """Answers an upload with the upload itself."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_curl_uploads_and_downloads_on_one_connection(mesh: Mesh, service: Service) -> None:
    def serve(connection: socket.socket) -> None:
        Mirror(connection, ("", 0), cast(Any, None))

    server = mesh.server.serve(PORT, serve)
    upload, first, second = (mesh.client.etc / name for name in ("upload", "first", "second"))
    upload.write_bytes(random.Random(0).randbytes(3 << 20))
    url = f"http://{service.host}/"

    mesh.client.run(
        ["curl", "-fsS", "--data-binary", f"@{upload}", "-o", first, url, "-o", second, url]
    )

    assert first.read_bytes() == second.read_bytes() == upload.read_bytes()
    assert len(server.peers) == 1


def test_iperf3_runs_parallel_streams_in_each_direction(mesh: Mesh, service: Service) -> None:
    for direction in ([], ["--reverse"]):
        options = ["--server", "--one-off", "--forceflush", f"--port={PORT}"]
        server = start(mesh.server, "Server listening", "iperf3", *options)
        options = ["--port=80", "--parallel=4", "--bytes=32M", "--json", *direction]
        result = json.loads(mesh.client.run(["iperf3", "-c", service.host, *options]).stdout)

        assert "error" not in result
        assert len(result["end"]["streams"]) == 4
        assert result["end"]["sum_received"]["bytes"] > 0
        assert server.wait(WAIT_TIMEOUT) == 0


def test_redis_clients_talk_to_their_server(mesh: Mesh, service: Service) -> None:
    # Debian's package of the server would start a service. It holds only a link to this program,
    # which goes by the name that it is called by.
    program = mesh.server.etc / "redis-server"
    program.symlink_to("/usr/bin/redis-check-rdb")
    options = ["--port", str(PORT), "--protected-mode", "no", "--save", ""]
    start(mesh.server, "Ready to accept connections", str(program), *options)
    target = ["-h", service.host, "-p", "80"]

    def ask(*command: str) -> str:
        return mesh.client.run(["redis-cli", *target, *command]).stdout.strip()

    # Twenty connections, each with ten commands in flight.
    load = ["-c", "20", "-P", "10", "-n", "2000", "-q", "incr", "counter"]
    mesh.client.run(["redis-benchmark", *target, *load])
    assert int(ask("get", "counter")) >= 2000

    assert ask("setrange", "large", "1000000", "end") == "1000003"
    assert ask("get", "large") == "\0" * 1_000_000 + "end"
    assert (
        f" addr={mesh.client.ipv4}:"
        in mesh.client.run(
            ["redis-cli", "-h", service.at(80)[0], "-p", "80", "client", "info"]
        ).stdout
    )
