"""A private key is in the proxy's memory only as the number in use, and only while it is in use."""

import base64
import contextlib
import re
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import grpc
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from lab import Lab, Pod, Proxy, hbone, protos
from lab.pki import Credentials
from lab.redirection import HBONE_PORT
from lab.volume import Volume
from lab.waiting import WAIT_TIMEOUT

# Slow, so that they run on the optimised program, whose allocator and stack are the ones shipped.
pytestmark = [pytest.mark.culvert_only, pytest.mark.one_proxy, pytest.mark.slow]

# Only a sanitizer's shadow is larger.
LARGEST_MAPPING_BYTES = 128 << 20


def forms_in_memory(proxy: Proxy, credentials: Credentials) -> set[str]:
    key = load_pem_private_key(credentials.key.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    secret = key.private_numbers().private_value
    forms = {
        "number": secret.to_bytes(32, "little"),
        "DER": secret.to_bytes(32, "big"),
        "PEM": credentials.key.splitlines()[2][:24].encode(),  # The end of the secret.
    }
    process, found = Path(f"/proc/{proxy.pid}"), set()
    with (process / "mem").open("rb", buffering=0) as memory:
        for span in re.findall(r"^(\w+)-(\w+) rw", (process / "maps").read_text(), re.MULTILINE):
            start, end = (int(bound, 16) for bound in span)
            if end - start <= LARGEST_MAPPING_BYTES:
                with contextlib.suppress(OSError):  # It has just been unmapped.
                    memory.seek(start)
                    content = memory.read(end - start)
                    found |= {name for name, form in forms.items() if form in content}
    return found


def assert_replaced(proxy: Proxy, old: Credentials, new: Credentials) -> None:
    proxy.wait_metric("culvert_certificates_issued_total", 2)
    proxy.wait_for(lambda: not forms_in_memory(proxy, old), "the wiping of the old key")
    assert forms_in_memory(proxy, new) == {"number"}


def use_the_key(lab: Lab, machine: Pod) -> None:
    caller = lab.pod("caller")
    hbone.dial(caller, machine.at(HBONE_PORT), lab.authority.issue(caller.identity)).close()


def test_a_key_from_a_file_leaves_no_copy(lab: Lab) -> None:
    machine = lab.pod("machine")
    old, new = (lab.authority.issue(machine.identity) for _ in range(2))
    volume = Volume(lab.directory / "keys", chain=old.chain[0], key=old.key, roots=old.roots)
    paths = {f"CULVERT_CERT_{n.upper()}_PATH": volume.path(n) for n in ("chain", "key", "roots")}
    proxy = lab.dedicated_proxy(machine, {"CULVERT_CERT_SOURCE": "files", **paths})
    use_the_key(lab, machine)

    volume.update(chain=new.chain[0], key=new.key, roots=new.roots)

    assert_replaced(proxy, old, new)


@contextlib.contextmanager
def workload_api(socket: Path, identity: str) -> Iterator["SimpleQueue[Credentials | None]"]:
    """Streams whatever is put in the queue, as a SPIRE agent would."""
    updates: SimpleQueue[Credentials | None] = SimpleQueue()

    def stream(*_: object) -> Iterator[bytes]:
        for each in iter(updates.get, None):
            svid = {
                "uri": identity,
                "chain": ssl.PEM_cert_to_DER_cert(each.chain[0]),
                "key": base64.b64decode("".join(each.key.splitlines()[1:-1])),
                "roots": ssl.PEM_cert_to_DER_cert(each.roots),
            }
            yield protos.encode("culvert.spire.OwnIdentities", identities=[svid])

    methods = {"FetchX509SVID": grpc.unary_stream_rpc_method_handler(stream)}
    handler = grpc.method_handlers_generic_handler("SpiffeWorkloadAPI", methods)
    server = grpc.server(ThreadPoolExecutor(1), handlers=[handler])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield updates
    finally:
        updates.put(None)
        server.stop(grace=None).wait(WAIT_TIMEOUT)


def test_a_key_from_spire_leaves_no_copy(lab: Lab) -> None:
    machine, socket = lab.pod("machine"), lab.directory / "spire.sock"
    old, new = (lab.authority.issue(machine.identity) for _ in range(2))
    with workload_api(socket, machine.identity) as updates:
        updates.put(old)
        proxy = lab.dedicated_proxy(
            machine, {"CULVERT_CERT_SOURCE": "spire", "CULVERT_SPIRE_SOCKET": str(socket)}
        )
        use_the_key(lab, machine)

        updates.put(new)

        assert_replaced(proxy, old, new)
