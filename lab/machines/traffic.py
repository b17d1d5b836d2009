"""The applications of a machine. It runs there as a program, with nothing but Python's library.

`traffic.py serve PORT` echoes. `traffic.py dial LOG TEXT PORT IP...` sends TEXT to each address
over and over, on new connections and on one that it holds, and adds a line to LOG for each event:
`echoed IP` for a new connection, `held IP` and `cut IP` for the held one. `probe` in place of
`dial` takes source ports in turn, so that none is used again for six minutes.
"""

import asyncio
import contextlib
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path

_INTERVAL_SECONDS = 0.05
_DIAL_SECONDS = 2.5  # Long enough for a lost SYN to be sent again.
_SILENCE_SECONDS = 10.0
_PROBE_PORTS = range(1024, 32768)  # The kernel picks from those above.

_FAILURES = (OSError, EOFError, TimeoutError)


async def _echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(4096):
            writer.write(data)


async def _serve(port: int) -> None:
    await (await asyncio.start_server(_echo, port=port)).serve_forever()


class _Route:
    def __init__(
        self, log: Path, text: str, ip: str, port: int, sources: Iterator[int] | None
    ) -> None:
        self._log = log.open("a", buffering=1)
        self._text = text.encode()
        self._ip = ip
        self._port = port
        self._sources = sources

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[Callable[[str], Awaitable[None]]]:
        """Gives a function that makes a round trip, and logs it as an event."""
        anywhere = "::" if ":" in self._ip else "0.0.0.0"
        source = (anywhere, next(self._sources)) if self._sources else None
        async with asyncio.timeout(_DIAL_SECONDS):
            reader, writer = await asyncio.open_connection(self._ip, self._port, local_addr=source)

        async def round_trip(event: str) -> None:
            writer.write(self._text)
            async with asyncio.timeout(_SILENCE_SECONDS):
                if await reader.readexactly(len(self._text)) == self._text:
                    print(event, self._ip, file=self._log)

        with contextlib.closing(writer):
            yield round_trip

    async def _dial_once(self) -> None:
        with contextlib.suppress(*_FAILURES):
            async with self._connection() as round_trip:
                await round_trip("echoed")

    async def dial(self) -> None:
        async with asyncio.TaskGroup() as attempts:
            while True:
                attempts.create_task(self._dial_once())
                await asyncio.sleep(_INTERVAL_SECONDS)

    async def hold(self) -> None:
        while True:
            with contextlib.suppress(*_FAILURES):
                async with self._connection() as round_trip:
                    while True:
                        await round_trip("held")
                        await asyncio.sleep(_INTERVAL_SECONDS)
            print("cut", self._ip, file=self._log)
            await asyncio.sleep(_INTERVAL_SECONDS)


async def _dial(mode: str, log: str, text: str, port: str, *ips: str) -> None:
    sources = itertools.cycle(_PROBE_PORTS) if mode == "probe" else None
    routes = [_Route(Path(log), text, ip, int(port), sources) for ip in ips]
    await asyncio.gather(*(job for route in routes for job in (route.dial(), route.hold())))


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[2])) if sys.argv[1] == "serve" else _dial(*sys.argv[1:]))
