"""The parts of the soak, each taken once, and the faults that it must catch."""

import random
import socket

import pytest
from common import ECHO_PORT, echoes

from lab import Lab, LabError, apps
from lab.soak import levels
from lab.soak.churn import Churn
from lab.soak.run import unexplained_errors
from lab.soak.site import Site
from lab.soak.traffic import Caller, exchange, transfer

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]


def test_every_route_outlasts_every_change_and_only_a_stray_failure_is_reported(lab: Lab) -> None:
    site = Site(lab)
    churn = Churn(site, random.Random(0), outage_seconds=0)
    callers = [Caller(dial, random.Random(name)) for name, dial in site.routes.items()]
    for caller in callers:
        caller.step()

    for name in list(churn.done):
        churn.take(name)

    for caller in callers:
        caller.step()
        caller.finish()
    churn.finish()
    closed_port = lab.host("silent").at(ECHO_PORT)
    assert not echoes(site.client, closed_port)
    site.a.proxy.wait_access(dst_addr=apps.authority(closed_port))
    (fault,) = unexplained_errors(site.a.proxy)
    assert apps.authority(closed_port) in fault


def test_one_wrong_or_missing_byte_is_caught(lab: Lab) -> None:
    def spoil_the_last_byte(connection: socket.socket) -> None:
        connection.sendall(apps.read_exactly(connection, 1000)[:-1] + b"?")

    def drop_the_last_byte(connection: socket.socket) -> None:
        connection.sendall(apps.read_to_end(connection)[:-1])

    host = lab.host("host")
    host.serve(1, spoil_the_last_byte)
    host.serve(2, drop_the_last_byte)

    with pytest.raises(LabError, match="wrong bytes"):
        exchange(host.connect(host.at(1)), bytes(1000))
    with pytest.raises(LabError, match="wrong bytes"):
        transfer(host.connect(host.at(2)), 1000, seed=0)


@pytest.mark.parametrize("gauge", levels.GAUGES, ids=lambda gauge: gauge.metric)
def test_a_leak_is_told_from_warming_up_and_from_a_burst(gauge: levels.Gauge) -> None:
    moments = range(100)

    assert levels.is_level(gauge, [min(now, 25) * 100 for now in moments])
    assert levels.is_level(gauge, [1000 if now > 90 else 0 for now in moments])
    assert not levels.is_level(gauge, [now * gauge.allowance / 40 for now in moments])
