"""The facts without which a figure cannot be compared with another."""

import contextlib
import platform
import re
import subprocess
from pathlib import Path

from bench.plan import Plan
from lab.linux import NetworkNamespace


def _version(program: Path, env: dict[str, str]) -> str:
    with contextlib.closing(NetworkNamespace()) as no_way_out, no_way_out.entered():
        command = [str(program), "version"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    return " ".join(done.stdout.split())[:200]


def describe(plan: Plan) -> dict[str, str]:
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)$", processors, re.MULTILINE)
    vector_aes = "with" if "vaes" in processors.split() else "without"
    facts = {
        "Processor": f"{model[1] if model else platform.machine()}, {vector_aes} VAES",
        "Cores": str(len(plan.all_cpus)),
        "System": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}",
        "culvert": _version(plan.proxy, dict(plan.env)),
        "culvert's settings": " ".join(plan.env),
        "ztunnel": _version(plan.peer, {}) if plan.peer else "",
        "Rounds": f"{plan.rounds} of {plan.seconds:g} s",
    }
    return {name: fact for name, fact in facts.items() if fact}
