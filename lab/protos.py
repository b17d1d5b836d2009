"""Message classes made from proto/ at run time, so that no generated code is kept."""

import functools
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_ROOT = Path(__file__).resolve().parent.parent / "proto"


@functools.cache
def _factory() -> Any:
    with tempfile.NamedTemporaryFile() as output:
        options = [f"--proto_path={_ROOT}", "--include_imports", f"-o{output.name}"]
        subprocess.run(["protoc", *options, *sorted(_ROOT.rglob("*.proto"))], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return message_factory.MessageFactory(pool)


@functools.cache
def message(full_name: str) -> Any:
    """The class of a message such as `istio.workload.Address`."""
    factory = _factory()
    return factory.GetPrototype(factory.pool.FindMessageTypeByName(full_name))


def encode(full_name: str, /, **fields: object) -> bytes:
    """Nested messages are given as dicts, and enums by name."""
    return bytes(message(full_name)(**fields).SerializeToString())
