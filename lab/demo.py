"""A tour of a two-node mesh: python3 -m lab.demo --proxy PATH [--stay]."""

import argparse
import collections
import concurrent.futures
import contextlib
import hashlib
import http.client
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from lab import Lab, LabError, Pod, apps, hbone
from lab.apps import Address
from lab.capture import Capture
from lab.model import Authorization, Gateway, Match
from lab.proxy import ADMIN_PORT, METRICS_PORT
from lab.redirection import HBONE_PORT

HTTP_PORT = 8080
BULK_PORT = 9000
SERVICE_REQUESTS = 30
BULK_SECONDS = 2.0
DOWNLOAD_PORT = 9001
DOWNLOAD_MIB = 96
DOWNLOAD_PAUSE_SECONDS = 0.05  # After each MiB.


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def show(text: str) -> None:
    print(f"   {text}", flush=True)


def expect(condition: object, what: str) -> None:
    """The demo claims only what it has checked."""
    if not condition:
        raise LabError(f"expected {what}")


def web_server(name: str) -> Callable[[socket.socket], None]:
    def answer(connection: socket.socket) -> None:
        with connection.makefile("rb") as request:
            while request.readline().strip():
                pass
        body = f"hello from {name}\n"
        connection.sendall(f"HTTP/1.0 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())

    return answer


def fetch(client: Pod, address: Address) -> str | None:
    """The page at `address`, or None if the connection is cut."""
    with contextlib.closing(http.client.HTTPConnection(*address)) as connection:
        connection.sock = client.connect(address)
        try:
            connection.request("GET", "/")
            return connection.getresponse().read().decode().strip()
        except ConnectionError:
            return None


class Tour:
    def __init__(self, lab: Lab) -> None:
        heading(f"Starting two nodes, each with {lab.programs[0].name} as its proxy")
        self.lab = lab
        self.a, self.b = lab.node("a"), lab.node("b")
        self.shop, self.guest = self.a.pod("shop"), self.a.pod("guest")
        self.webs = [self.b.pod(f"web-{number}", service_account="web") for number in (1, 2)]
        self.web = self.webs[0]
        for pod in self.webs:
            pod.serve(HTTP_PORT, web_server(pod.name))
        self.service = lab.service("web", {80: HTTP_PORT}, *self.webs)
        for pod in (self.shop, self.guest, *self.webs):
            show(f"node {pod.workload.node}   pod {pod.name:6} {pod.ipv4:12} {pod.identity}")
        show("Pods are network namespaces. The proxies get them from a node agent, the mesh")
        show("from an xDS server and certificates from a CA, as they would under Istio.")

    def request(self) -> None:
        heading("1. A plain HTTP request crosses the mesh in mutual TLS")
        with Capture(self.lab.outer) as wire:
            page = self._get(self.shop, self.web.at(HTTP_PORT))
        expect(page, "an answer")
        line = self.b.proxy.wait_access(direction="inbound")
        show(f"node b logs the caller  {line['src.identity']}")
        show(f"        and the callee  {line['dst.identity']}")
        segments = wire.between(self.shop, self.web)
        expect(not wire.shows(b"hello from"), "no clear text between the nodes")
        expect(all(HBONE_PORT in (s.source[1], s.destination[1]) for s in segments), "a tunnel")
        size = sum(len(segment.payload) for segment in segments)
        show(f"Between the nodes: {size:,} bytes on port {HBONE_PORT}, and no trace of the text.")

    def spread(self) -> None:
        heading("2. A Service spreads connections over its pods")
        address = self.service.at(80)
        pages = collections.Counter(fetch(self.shop, address) for _ in range(SERVICE_REQUESTS))
        expect(len(pages) == len(self.webs) and None not in pages, "an answer from each pod")
        show(f"shop: {SERVICE_REQUESTS} x GET http://{apps.authority(address)}/")
        for page, count in pages.most_common():
            show(f"{count:8} x {page}")

    def policy(self) -> None:
        heading("3. A policy arrives and denies one caller")
        address = self.web.at(HTTP_PORT)
        expect(self._get(self.guest, address), "guest to be admitted at first")
        policy = Authorization("no-guests", "DENY", [Match(principals=[self.guest.principal])])
        self.lab.xds.apply(policy)
        show(f"The control plane sends {policy.key}: DENY {self.guest.principal}")
        expect(not self._get(self.guest, address), "guest to be refused")
        expect(self._get(self.shop, address), "shop to be admitted")
        show(f"node b logs: {self.b.proxy.wait_access(policy.key)['error']}")

    def waypoint(self) -> None:
        heading("4. A waypoint is put in front of a Service")
        pod = self.lab.pod("waypoint")
        credentials = self.lab.authority.issue(pod.identity)
        waypoint = hbone.Waypoint(pod, credentials, lambda _: self.web.at(HTTP_PORT))
        service = self.lab.service("guarded", {80: HTTP_PORT}, self.web, waypoint=Gateway(pod.ipv4))
        expect(self._get(self.shop, service.at(80)), "an answer through the waypoint")
        line = self.b.proxy.wait_access(src_identity=pod.identity)
        show(f"the waypoint's caller is  {waypoint.tunnels[0].peer_identity}")
        show(f"and web-1's caller is     {line['src.identity']}")

    def throughput(self) -> None:
        heading(f"5. Throughput: one connection from shop to web-1, for {BULK_SECONDS:g} seconds")
        listener = self.web.listen(BULK_PORT)
        sender, receiver = self.shop.connect(self.web.at(BULK_PORT)), self.web.accept(listener)
        chunk, start = bytes(apps.CHUNK_BYTES), time.monotonic()

        def send() -> None:
            with sender:
                while time.monotonic() < start + BULK_SECONDS:
                    sender.sendall(chunk)

        apps.in_background(send)
        buffer = bytearray(apps.CHUNK_BYTES)
        size = sum(iter(lambda: receiver.recv_into(buffer), 0))
        rate = size * 8 / (time.monotonic() - start) / 1e9
        cores = len(os.sched_getaffinity(0))
        show(f"{rate:.2f} Gbit/s, with both proxies and both applications on these {cores} cores")

    def upgrade(self) -> None:
        heading(f"6. Both proxies are replaced in the middle of a download of {DOWNLOAD_MIB} MiB")
        if not self.shop.run([self.a.program, "version"]).stdout.startswith("culvert"):
            show("Left out: only culvert hands its connections over.")
            return
        listener = self.web.listen(DOWNLOAD_PORT)
        client, server = self.shop.connect(self.web.at(DOWNLOAD_PORT)), self.web.accept(listener)
        sent = apps.in_background(lambda: apps.send_checksummed(server, DOWNLOAD_MIB << 20))
        digest, done = hashlib.sha1(usedforsecurity=False), 0
        with client, server:
            for node in (self.a, self.b):
                # The download slows down meanwhile, so that it cannot end first.
                replacing = apps.in_background(node.replace_proxy)
                for _ in range(DOWNLOAD_MIB // 3):
                    digest.update(apps.read_exactly(client, 1 << 20))
                    done += 1
                    if concurrent.futures.wait([replacing], DOWNLOAD_PAUSE_SECONDS).done:
                        break
                old = replacing.result()
                line = old.wait_log("handed over")["message"]
                show(f"at {done} MiB: node {node.name}'s process {old.pid} has exited, and logged")
                show(f"    {line}")
            digest.update(apps.read_to_end(client))
            expect(digest.hexdigest() == sent.result(), "the download to be intact")
        show(f"All {DOWNLOAD_MIB} MiB came over the one connection, with the right checksum.")

    def stay(self) -> None:
        heading("The mesh is still running. Try these in another terminal; Ctrl-C here ends it.")
        page, proxy = f"curl -sS http://{apps.authority(self.service.at(80))}/", self.b.proxy
        for purpose, host, command in (
            ("call the Service from shop", self.shop, page),
            ("be refused as guest", self.guest, page),
            ("open a shell in web-1", self.web, "sh"),
            ("node b's metrics", proxy.host, f"curl -sS 127.0.0.1:{METRICS_PORT}/metrics"),
            ("node b's state", proxy.host, f"curl -sS 127.0.0.1:{ADMIN_PORT}/config_dump"),
        ):
            show(f"{host.namespace.entry_command} {command}  # {purpose}")
        show(f"tail -f {proxy.directory}/stdout  # node b's log")
        while True:
            signal.pause()

    @staticmethod
    def _get(client: Pod, address: Address) -> str | None:
        page = fetch(client, address)
        show(f"{client.name}: GET http://{apps.authority(address)}/ -> {page or 'refused'}")
        return page


def main() -> int:
    parser = argparse.ArgumentParser(prog="lab.demo", description="A tour of a two-node mesh.")
    parser.add_argument("--proxy", required=True, type=Path, help="the node proxy to run")
    parser.add_argument("--stay", action="store_true", help="keep the mesh running afterwards")
    options = parser.parse_args()
    if not os.access(options.proxy, os.X_OK):
        parser.error(f"{options.proxy} is not a program")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Lab(options.proxy) as lab, contextlib.suppress(KeyboardInterrupt):
            tour = Tour(lab)
            for step in (tour.request, tour.spread, tour.policy, tour.waypoint, tour.throughput):
                step()
            tour.upgrade()
            if options.stay:
                tour.stay()
    except (LabError, OSError) as error:
        print(f"\nThe demo failed: {error}", file=sys.stderr)
        return 1
    heading("Done. The mesh is gone, and this machine's network was never touched.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
