"""The demo runs as a newcomer would run it."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lab import WAIT_TIMEOUT

pytestmark = [pytest.mark.one_engine, pytest.mark.one_proxy]

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.mark.smoke
def test_the_demo_shows_each_step_and_its_commands_work(programs: tuple[str, ...]) -> None:
    command = [sys.executable, "-m", "lab.demo", "--proxy", os.path.abspath(programs[0]), "--stay"]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = ""
            for line in demo.stdout or ():
                shown += line
                if "tail -f" in line:
                    break
            outputs = [
                subprocess.run(
                    shlex.split(line),
                    capture_output=True,
                    text=True,
                    timeout=WAIT_TIMEOUT,
                    check=False,
                ).stdout
                for line in re.findall("(nsenter .* curl .*) #", shown)
            ]
        finally:
            demo.send_signal(signal.SIGTERM)
        assert demo.wait(WAIT_TIMEOUT) == 0

    for expected in (
        "caller  spiffe://cluster.local/ns/default/sa/shop",
        "callee  spiffe://cluster.local/ns/default/sa/web",
        "x hello from web-2",
        "explicitly denied by: default/no-guests",
        "spiffe://cluster.local/ns/default/sa/waypoint",
        "Gbit/s",
        "Both proxies are replaced",
    ):
        assert expected in shown
    page, refusal, metrics, state = outputs
    assert page.startswith("hello from web-")
    assert not refusal
    assert "istio_tcp_connections_opened_total" in metrics
    assert "no-guests" in state
