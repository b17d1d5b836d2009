"""An nghttp2 that cannot replay sessions is known before an upgrade needs it."""

import json

import pytest
from common import Mesh, preloading

from lab import Lab, apps

pytestmark = [pytest.mark.one_engine, pytest.mark.culvert_only]

UNFIT_ERROR = "nghttp2 1.99.0 is unfit for handovers"


def unfit_library(lab: Lab) -> dict[str, str]:
    return preloading(lab, "unfit_nghttp2")


def test_check_fails_on_an_unfit_library_and_names_its_version(lab: Lab) -> None:
    def check(env: dict[str, str]) -> tuple[int, str, str]:
        result = lab.outer.run([lab.programs[0], "check", "--json"], env=env, check=False)
        rows = {row["subject"]: row for row in json.loads(result.stdout)["checks"]}
        return result.returncode, rows["session replay"]["result"], rows["session replay"]["detail"]

    unfit = unfit_library(lab)

    code, result, detail = check({})
    assert (code, result) == (0, "ok")
    assert detail.startswith("works on nghttp2 1.")
    code, result, detail = check(unfit)
    assert (code, result) == (1, "fault")
    assert detail.startswith(UNFIT_ERROR)
    assert check({**unfit, "CULVERT_HANDOVER": "off"})[:2] == (0, "warning")


def test_an_unfit_successor_does_not_start_unless_told_to_drain(lab: Lab) -> None:
    mesh, unfit = Mesh(lab), unfit_library(lab)
    connection = mesh.connect()

    successor = mesh.a.start_successor(unfit)

    assert successor.wait_exit() == 1
    assert UNFIT_ERROR in (successor.directory / "stderr").read_text()
    assert apps.round_trip(connection)
    mesh.a.start_successor({**unfit, "CULVERT_HANDOVER": "off"}).wait_ready()


def test_an_unfit_proxy_that_is_alone_serves_and_says_that_upgrades_will_drain(lab: Lab) -> None:
    mesh = Mesh(lab, unfit_library(lab))

    assert apps.round_trip(mesh.connect())
    assert mesh.a.proxy.wait_log(UNFIT_ERROR, "handovers are off")["level"] == "error"
    assert not list(lab.directory.rglob("culvert-*.sock"))
