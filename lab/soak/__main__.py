"""python3 -m lab.soak --proxy PATH [--minutes N] [--engine NAME] [--seed N]."""

import argparse
import os
import random
import signal
import sys
from pathlib import Path

from lab import Lab, LabError
from lab.soak.run import Soak

# Less would compare a quarter in which certificates and series have yet to expire for a first time.
_LEAST_MINUTES = 2
_MOST_MINUTES = 12 * 60  # The certificates of the lab's own servers last for a day.
_LOG_TAIL_CHARACTERS = 3000


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lab.soak", description="Checked traffic under churn.")
    parser.add_argument("--proxy", required=True, type=Path, help="the culvert to run")
    parser.add_argument("--minutes", type=float, default=30, help="how long (default: 30)")
    parser.add_argument("--engine", choices=["auto", "io_uring", "epoll"], default="auto")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="of its choices")
    options = parser.parse_args()
    if not os.access(options.proxy, os.X_OK):
        parser.error(f"{options.proxy} is not a program")
    if not _LEAST_MINUTES <= options.minutes <= _MOST_MINUTES:
        parser.error(f"--minutes must be from {_LEAST_MINUTES} to {_MOST_MINUTES}")
    return options


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Soaking for {options.minutes:g} minutes, with seed {options.seed}", flush=True)
    faults: list[str] = []
    try:
        with Lab(options.proxy, env={"CULVERT_IO_ENGINE": options.engine}) as lab:
            faults += Soak(lab, options.seed).run(options.minutes * 60)
            for proxy in lab.proxies if faults else ():
                tail = proxy.output()[-_LOG_TAIL_CHARACTERS:]
                print(f"\nThe end of {proxy.host.name}'s log:\n{tail}", file=sys.stderr)
    except (LabError, OSError, KeyboardInterrupt) as error:
        faults.append(repr(error))
    if faults:
        print("\nThe soak failed.", *faults, sep="\n", file=sys.stderr)
        return 1
    print("\nNo wrong byte and no unexplained failure; memory and descriptors are level.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
