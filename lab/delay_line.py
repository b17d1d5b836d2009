"""python3 delay_line.py SECONDS: two TAP devices, each of which emits late what the other got.

It is a long link for light traffic, on kernels without netem. The benchmarks have a faster one.
"""

import collections
import contextlib
import fcntl
import os
import select
import struct
import sys
import time

_TUNSETIFF, _IFF_TAP, _IFF_NO_PI = 0x400454CA, 0x2, 0x1000
_MAX_FRAME_BYTES = 65_536


def _open_tap(name: bytes) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name, _IFF_TAP | _IFF_NO_PI))
    return tap


def main(delay: float) -> None:
    near, far = _open_tap(b"near"), _open_tap(b"far")
    exits = {near: far, far: near}
    frames: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        timeout = max(frames[0][0] - time.monotonic(), 0) if frames else None
        for tap in select.select(exits, (), (), timeout)[0]:
            frames.append((time.monotonic() + delay, exits[tap], os.read(tap, _MAX_FRAME_BYTES)))
        while frames and frames[0][0] <= time.monotonic():
            _, tap, frame = frames.popleft()
            with contextlib.suppress(OSError):  # A device that is down drops it, as a link would.
                os.write(tap, frame)


if __name__ == "__main__":
    main(float(sys.argv[1]))
