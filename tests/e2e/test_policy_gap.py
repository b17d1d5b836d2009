"""A workload names a policy that has not arrived: istiod sends them in that order."""

import pytest
from common import ECHO_PORT, echoes, is_refused, tunnel_to

from lab import Lab, apps, wait_until
from lab.model import Authorization, Match
from lab.proxy import Environment
from lab.tunnel import Stream

pytestmark = pytest.mark.culvert_only

MISSING_GAUGE = "culvert_missing_policies"
LATE = "default/late"


def late_policy(admits: bool) -> Authorization:
    rules = [Match(principals=["*"])] if admits else []
    return Authorization("late", "ALLOW", rules, scope="WORKLOAD_SELECTOR")


class Gap:
    def __init__(self, lab: Lab, env: Environment) -> None:
        self.node = lab.node("a", env)
        self.server, self.outside = self.node.pod("server"), lab.host("outside")
        self.echo = self.server.serve(ECHO_PORT)
        self.target = self.server.at(ECHO_PORT)
        self.tunnel = tunnel_to(lab, self.server)

    def open(self, name: str = LATE) -> None:
        self.server.update(authorization_policies=[name])

    def request(self) -> Stream:
        return self.tunnel.connect(apps.authority(self.target))

    def waiting_request(self) -> Stream:
        """A request that the proxy has read, since it has answered a later one, and is holding."""
        stream = self.request()
        assert self.tunnel.connect("no-port").status == 400
        assert not stream.headers
        return stream


@pytest.mark.parametrize(("admits", "status"), [(True, 200), (False, 401)])
def test_a_new_connection_waits_and_the_policy_then_decides(
    lab: Lab, admits: bool, status: int
) -> None:
    gap = Gap(lab, {"CULVERT_POLICY_WAIT": "5m"})
    gap.open()
    stream = gap.waiting_request()
    assert not gap.echo.peers

    lab.xds.apply(late_policy(admits))

    assert stream.status == status
    assert apps.round_trip(stream) if admits else not gap.echo.peers


def test_a_waiting_connection_goes_on_when_the_workload_drops_the_name(lab: Lab) -> None:
    gap = Gap(lab, {"CULVERT_POLICY_WAIT": "5m"})
    gap.open()
    stream = gap.waiting_request()

    gap.server.update(authorization_policies=[])

    assert stream.status == 200


def test_waiting_connections_may_be_abandoned(lab: Lab) -> None:
    gap = Gap(lab, {"CULVERT_POLICY_WAIT": "5m"})
    gap.open()
    apps.abort(gap.outside.connect(gap.target))
    gap.waiting_request().reset()
    waiting = gap.waiting_request()

    lab.xds.apply(late_policy(admits=True))

    assert waiting.status == 200
    assert apps.round_trip(waiting)
    assert len(gap.echo.peers) == 1


def test_new_connections_are_refused_in_the_end_and_open_ones_stay(lab: Lab) -> None:
    gap = Gap(lab, {"CULVERT_POLICY_WAIT": "200ms"})
    tunnelled, plaintext = gap.request(), gap.outside.connect(gap.target)
    assert tunnelled.status == 200
    assert apps.round_trip(tunnelled)
    assert apps.round_trip(plaintext)
    gap.open()

    assert gap.request().status == 401
    assert is_refused(gap.outside, gap.target, gap.echo)

    gap.node.proxy.wait_access(LATE, direction="inbound")
    assert apps.round_trip(tunnelled)
    assert apps.round_trip(plaintext)


@pytest.mark.one_engine
def test_a_warning_and_a_gauge_name_the_missing_policy(lab: Lab) -> None:
    gap = Gap(lab, {})
    proxy = gap.node.proxy
    gap.open()

    proxy.wait_log("warn", LATE)
    proxy.wait_metric(MISSING_GAUGE, 1, policy=LATE)
    lab.xds.apply(late_policy(admits=True))
    wait_until(lambda: proxy.metrics().total(MISSING_GAUGE) == 0, "the gauge to fall")


@pytest.mark.one_engine
def test_a_missing_peer_authentication_holds_up_only_plaintext(lab: Lab) -> None:
    gap = Gap(lab, {"CULVERT_POLICY_WAIT": "200ms"})
    gap.open("default/converted_peer_authentication_ports")

    assert gap.request().status == 200
    wait_until(lambda: gap.echo.peers, "the tunnelled connection")
    assert is_refused(gap.outside, gap.target, gap.echo)


@pytest.mark.one_engine
def test_a_setting_skips_missing_policies_as_ztunnel_does(lab: Lab) -> None:
    gap = Gap(lab, {"CULVERT_POLICY_WAIT": "0"})
    gap.open()

    assert gap.request().status == 200
    assert echoes(gap.outside, gap.target)
