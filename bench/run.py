"""Measures culvert on the lab, beside other ways to carry the same traffic.

Prints Markdown tables. See docs/performance.md.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import chart, image, machine
from bench.plan import BARE, CULVERT, EPOLL, HAPROXY, PEER, RELAYS, MissingProgramError, Plan
from bench.report import Report
from bench.routes import find_program
from bench.rows import GROUPS, ROWS
from lab import LabError
from lab.linux import gain_privileges

_CONTENDERS = {
    "culvert": CULVERT,
    "epoll": EPOLL,
    "bare": BARE,
    "haproxy": HAPROXY,
    "relays": RELAYS,
}
_DEFAULT_ROWS = "core,paths,witnesses"


def _rows(text: str) -> list[str]:
    known = {**GROUPS, "all": ROWS, **{name: [name] for name in ROWS}}
    if unknown := [name for name in text.split(",") if name not in known]:
        raise argparse.ArgumentTypeError(f"no row or group is named {unknown[0]!r}")
    return list(dict.fromkeys(row for name in text.split(",") for row in known[name]))


def _contenders(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in _CONTENDERS]:
        raise argparse.ArgumentTypeError(f"no contender is named {unknown[0]!r}")
    return [_CONTENDERS[name] for name in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench.run",
        description=__doc__,
        epilog="rows, by group:\n" + "\n".join(f"  {g}: {' '.join(r)}" for g, r in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--proxy", type=Path, help="culvert")
    source.add_argument("--show", type=Path, metavar="JSON", help="print an earlier run again")
    add("--peer", type=Path, help=f"{PEER}, which becomes the baseline")
    add("--envoy", type=Path, help="Envoy, for the waypoint rows")
    add("--image", type=Path, help="the image's root: its culvert and libraries are used instead")
    add("--load", type=Path, help="culvert_load (default: in bench/ beside the proxy)")
    add("--only", type=_rows, default=_DEFAULT_ROWS, help="rows, groups or all (%(default)s)")
    add("--without", type=_contenders, default=[], help=f"any of {','.join(_CONTENDERS)}")
    add("--rounds", type=int, default=9, help="(%(default)s)")
    add("--seconds", type=float, default=0.5, help="of one contender's turn (%(default)s)")
    add("--scale", type=float, default=1, help="of the load in `node` and `long-paths` (1)")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="a setting for culvert")
    add("--json", type=Path, metavar="FILE", help="write every sample")
    add("--svg", type=Path, metavar="FILE", help="write a chart")
    return parser


def _plan(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Plan:
    load = options.load or options.proxy.parent / "bench/culvert_load"
    for program in filter(None, (options.proxy, options.peer, options.envoy, load)):
        if not program.is_file():
            parser.error(f"{program} does not exist")
    if options.rounds < 1 or options.seconds < 0.001 or options.scale <= 0:
        parser.error("--rounds, --seconds and --scale must be positive")
    if not all("=" in setting for setting in options.env):
        parser.error("--env takes NAME=VALUE")
    if HAPROXY not in options.without and not find_program("haproxy"):
        print(f"{HAPROXY} is not installed, and takes no part", file=sys.stderr)
        options.without.append(HAPROXY)
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        parser.error("the benchmarks need two cores")
    return Plan(
        proxy=options.proxy.absolute(),
        peer=options.peer and options.peer.absolute(),
        envoy=options.envoy and options.envoy.absolute(),
        load=load.absolute(),
        env=dict(setting.split("=", 1) for setting in options.env),
        without=options.without,
        rounds=options.rounds,
        seconds=options.seconds,
        scale=options.scale,
        proxy_cpu=cpus[-1],
        load_cpu=cpus[0],
        all_cpus=cpus,
    )


def _on_image(plan: Plan, root: Path, scratch: Path) -> Plan:
    """The bare tunnel gets the same OpenSSL, or it would be no limit."""
    return dataclasses.replace(
        plan,
        proxy=image.launcher(root, root / image.PROGRAM, scratch),
        load=image.launcher(root, plan.load, scratch),
    )


def _measure(plan: Plan, rows: Sequence[str], report: Report) -> bool:
    """Goes on after a row has failed, and returns whether none did."""
    os.sched_setaffinity(0, {plan.load_cpu})  # The lab's threads keep off the proxies' core.
    succeeded = True
    for name in rows:
        try:
            report.tables[name] = ROWS[name](plan)
        except MissingProgramError as missing:
            report.not_run[name] = f"it needs {missing}"
        except (LabError, OSError, subprocess.TimeoutExpired) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            report.not_run[name] = "it failed"
            succeeded = False
        else:
            print(report.detail(report.tables[name]), end="\n\n", flush=True)
    return succeeded


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    succeeded = True
    if options.show:
        report = Report.from_json(options.show.read_text())
        print(*map(report.detail, report.tables.values()), sep="\n\n", end="\n\n")
    else:
        plan = _plan(parser, options)
        with tempfile.TemporaryDirectory(prefix="culvert-bench-") as scratch:
            try:
                gain_privileges()
                if options.image:
                    plan = _on_image(plan, options.image, Path(scratch))
            except LabError as error:
                parser.error(str(error))
            facts = machine.describe(plan) | {
                "Libraries": "the image's" if options.image else "this machine's"
            }
            report = Report.start(facts, with_peer=plan.peer is not None)
            succeeded = _measure(plan, options.only, report)
    print(report.summary())
    if options.json:
        options.json.write_text(report.to_json())
    if options.svg:
        options.svg.write_text(chart.draw(report))
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
