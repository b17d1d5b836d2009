#include "mesh/outbound.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

#include "mesh/store.h"
#include "tests/mesh/records.h"

namespace culvert::mesh::test {
namespace {

using Mode = LoadBalancing::Mode;
using Scope = LoadBalancing::Scope;
using Lines = std::set<std::string>;

class OutboundTest : public ::testing::Test {
 protected:
  template <typename... Records>
  void Add(Records... records) {
    (store_.Upsert(std::move(records)), ...);
  }

  Result<Route> RouteTo(std::string_view target) {
    store_.Upsert(client_);
    const Snapshot& mesh = *store_.Publish();
    return RouteOutbound(mesh, settings_, *mesh.FindWorkload(client_.uid),
                         {client_.ips.front(), At(target)}, avoid_, random_);
  }

  // Returns "<kind> <next hop>[ for <authority>]", or the error.
  std::string Dial(std::string_view target) {
    const Result<Route> route = RouteTo(target);
    if (!route) return route.error().message;
    const std::string hop =
        route->next_hop_hostname.empty()
            ? route->next_hop.ToString()
            : fmt::format("{}:{}", route->next_hop_hostname, route->next_hop.port);
    if (route->kind == Route::Kind::kPassthrough) return "passthrough " + hop;
    if (route->kind == Route::Kind::kTcp) return "tcp " + hop;
    const IpAddress dialled = route->next_hop_hostname.empty() ? route->next_hop.ip : Ip("1.1.1.1");
    return fmt::format("{} {} for {}", route->kind == Route::Kind::kHbone ? "hbone" : "double", hop,
                       route->Authority(dialled));
  }

  std::map<std::string, int> Count(std::string_view target, int connections) {
    std::map<std::string, int> counts;
    for (int i = 0; i < connections; ++i) ++counts[Dial(target)];
    return counts;
  }

  // Returns the names of the workloads that 50 connections go to.
  Lines Reached(std::string_view target = "10.96.0.1:80") {
    Lines names;
    for (int i = 0; i < 50; ++i) {
      const Result<Route> route = RouteTo(target);
      names.insert(route ? route->workload->name : "failure");
    }
    return names;
  }

  static Workload Backend(std::string_view name, std::string_view ip, Locality locality = {}) {
    Workload pod = MemberOf("web", Pod(name, {ip}));
    pod.locality = std::move(locality);
    return pod;
  }
  static Workload Remote(Workload workload) {
    workload.network = "far";
    workload.network_gateway = ByAddress("192.0.2.1", "far");
    return workload;
  }
  static Workload FarGateway() {
    Workload gateway = Pod("gateway", {"192.0.2.1"});
    gateway.network = "far";
    return gateway;
  }

  Store store_;
  Settings settings_;
  Avoid avoid_;
  Random random_{1};
  Workload client_ = Pod("client", {"10.0.0.1"});
  Service web_ = Svc("web", {"10.96.0.1"});
};

TEST_F(OutboundTest, MeshedPodGetsATunnelCheckedAgainstItsIdentity) {
  Add(Pod("server", {"10.0.0.2"}));
  EXPECT_EQ(Dial("10.0.0.2:80"), "hbone 10.0.0.2:15008 for 10.0.0.2:80");
  EXPECT_EQ(RouteTo("10.0.0.2:80")->identities.ToVector(), std::vector{Id("ns", "server")});
  EXPECT_FALSE(RouteTo("10.0.0.2:80")->retryable);
}

TEST_F(OutboundTest, UnmeshedPodAndUnknownAddressGetPlainTcp) {
  Workload plain = Pod("plain", {"10.0.0.2"});
  plain.protocol = TunnelProtocol::kTcp;
  Add(plain);
  EXPECT_EQ(Dial("10.0.0.2:80"), "tcp 10.0.0.2:80");
  EXPECT_EQ(Dial("192.0.2.9:80"), "passthrough 192.0.2.9:80");
}

TEST_F(OutboundTest, PodWithoutAValidIdentityFailsRatherThanGoPlain) {
  Workload server = Pod("server", {"10.0.0.2"});
  server.service_account = "a/sa/b";
  Add(server);
  EXPECT_TRUE(Dial("10.0.0.2:80").starts_with("no valid routing destination for workload: "));
}

TEST_F(OutboundTest, OwnPortsAreRefusedWhereTheyWouldLoop) {
  client_.protocol = TunnelProtocol::kTcp;
  for (const char* target :
       {"127.0.0.1:15001", "127.9.9.9:15006", "[::1]:15008", "10.0.0.1:15001", "0.0.0.0:15001"}) {
    EXPECT_EQ(Dial(target), kRecursiveCall) << target;
  }
  EXPECT_EQ(Dial("192.0.2.9:15001"), "passthrough 192.0.2.9:15001");
  EXPECT_EQ(Dial("127.0.0.1:15080"), "passthrough 127.0.0.1:15080");
  settings_.socks5_enabled = true;
  EXPECT_EQ(Dial("127.0.0.1:15080"), kRecursiveCall);
}

TEST_F(OutboundTest, ServiceSpreadsByCapacityAndAcceptsItsSans) {
  Workload big = Backend("big", "10.0.0.2");
  Workload idle = Backend("idle", "10.0.0.4");
  big.capacity = 3;
  idle.capacity = 0;
  web_.subject_alt_names = {Id("ns", "any").uri(), "web.example"};
  Add(big, idle, Backend("small", "10.0.0.3"), web_);
  auto counts = Count("10.96.0.1:80", 1000);
  EXPECT_EQ(counts.size(), 2);
  EXPECT_NEAR(counts["hbone 10.0.0.2:15008 for 10.0.0.2:8080"], 750, 50);
  const Route route = *RouteTo("10.96.0.1:80");
  EXPECT_EQ(route.identities.ToVector(),
            (std::vector{Id("ns", "any"), *route.workload->identity()}));
  EXPECT_TRUE(route.retryable);
}

TEST_F(OutboundTest, ServiceWithoutEndpointsOrPortFailsAndIsNotPassedThrough) {
  Add(web_);
  EXPECT_EQ(Dial("10.96.0.1:80"), "no healthy upstream: 10.96.0.1:80");
  Add(MemberOf("web", Pod("a", {"10.0.0.2"}), {{81, 81}}));
  EXPECT_EQ(Dial("10.96.0.1:81"), "no healthy upstream: 10.96.0.1:81");
}

TEST_F(OutboundTest, NamedPortFindsTheOnePodThatMapsIt) {
  Add(Svc("web", {"10.96.0.1"}, {{80, 0}}), MemberOf("web", Pod("a", {"10.0.0.2"}), {{80, 1234}}));
  for (int i = 0; i < 100; ++i) Add(Backend(std::to_string(i), fmt::format("10.0.1.{}", i)));
  EXPECT_EQ(Count("10.96.0.1:80", 20)["hbone 10.0.0.2:15008 for 10.0.0.2:1234"], 20);
}

TEST_F(OutboundTest, HostNetworkPodIsReachedOnlyThroughItsService) {
  Workload member = Backend("member", "10.0.0.2");
  Workload other = Pod("other", {"10.0.0.2"});
  member.host_network = other.host_network = true;
  Add(member, other, web_);
  EXPECT_EQ(Reached(), Lines{"member"});
  EXPECT_EQ(Dial("10.0.0.2:80"), "passthrough 10.0.0.2:80");
}

TEST_F(OutboundTest, KeepsTheDialledFamilyUnlessTheServiceForbidsIt) {
  Service dual = Svc("web", {"10.96.0.1", "fd96::1"});
  Add(dual, MemberOf("web", Pod("a", {"fd00::2", "10.0.0.2", "10.0.0.3"})));
  EXPECT_EQ(Dial("10.96.0.1:80"), "hbone 10.0.0.2:15008 for 10.0.0.2:8080");
  EXPECT_EQ(Dial("[fd96::1]:80"), "hbone [fd00::2]:15008 for [fd00::2]:8080");
  EXPECT_EQ(Dial("10.0.0.3:80"), "hbone 10.0.0.3:15008 for 10.0.0.3:80");
  dual.ip_families = IpFamilies::kV6Only;
  Add(dual, Backend("v4-only", "10.0.0.4"));
  EXPECT_EQ(Count("10.96.0.1:80", 20)["hbone [fd00::2]:15008 for [fd00::2]:8080"], 20);
}

TEST_F(OutboundTest, PassthroughServiceIsPlainUnlessItHasAWaypoint) {
  web_.load_balancing.mode = Mode::kPassthrough;
  Add(web_, Backend("a", "10.0.0.2"), Pod("waypoint", {"10.0.0.9"}));
  EXPECT_EQ(Dial("10.96.0.1:80"), "passthrough 10.96.0.1:80");
  web_.waypoint = ByAddress("10.0.0.9");
  Add(web_);
  EXPECT_EQ(Dial("10.96.0.1:81"), "hbone 10.0.0.9:15008 for 10.96.0.1:81");
}

TEST_F(OutboundTest, ServiceCoveringPodsTakesThemNeitherOutOfTunnelsNorPastWaypoints) {
  Service wide = Svc("wide", {"10.0.0.0/8"});
  Workload guarded = Pod("guarded", {"10.0.0.3"});
  guarded.waypoint = ByAddress("10.0.0.2");
  Add(Pod("server", {"10.0.0.2"}), guarded);
  for (const Mode mode : {Mode::kPassthrough, Mode::kStandard}) {
    wide.load_balancing.mode = mode;
    Add(wide);
    EXPECT_EQ(Dial("10.0.0.2:80"), "hbone 10.0.0.2:15008 for 10.0.0.2:80");
    EXPECT_EQ(Dial("10.0.0.3:80"), "hbone 10.0.0.2:15008 for 10.0.0.3:80");
  }
}

TEST_F(OutboundTest, ServiceAtItsOwnEndpointsAddressStillMapsThePort) {
  Add(Svc("web", {"10.0.0.2"}), Backend("a", "10.0.0.2"));
  EXPECT_EQ(Dial("10.0.0.2:80"), "hbone 10.0.0.2:15008 for 10.0.0.2:8080");
  EXPECT_EQ(Dial("10.0.0.2:22"), "hbone 10.0.0.2:15008 for 10.0.0.2:22");
}

TEST_F(OutboundTest, ServiceWaypointHoldsWhenPodAndProxyDisagreeOnTheNetwork) {
  Workload waypoint = Pod("waypoint", {"10.0.0.9"});
  client_.network = waypoint.network = web_.cidr_vips[0].network = "east";
  web_.waypoint = ByAddress("10.0.0.9", "east");
  Add(web_, waypoint);
  EXPECT_EQ(Dial("10.96.0.1:80"), "hbone 10.0.0.9:15008 for 10.96.0.1:80");
}

TEST_F(OutboundTest, StrictNeedsAFullMatchAndFailoverTakesTheBestTier) {
  client_.locality = {"eu", "a", ""};
  web_.load_balancing = {.mode = Mode::kFailover, .preferences = {Scope::kRegion, Scope::kZone}};
  Add(web_, Backend("zone", "10.0.0.2", {"eu", "a", "x"}),
      Backend("region", "10.0.0.3", {"eu", "b", ""}), Backend("far", "10.0.0.4", {"us", "a", ""}));
  EXPECT_EQ(Reached(), Lines{"zone"});
  store_.RemoveWorkload(UidOf("zone"));
  EXPECT_EQ(Reached(), Lines{"region"});
  web_.load_balancing.mode = Mode::kStrict;
  Add(web_);
  EXPECT_EQ(Reached(), Lines{"failure"});
  web_.load_balancing.mode = Mode::kStandard;
  Add(web_);
  EXPECT_EQ(Reached(), (Lines{"region", "far"}));
}

TEST_F(OutboundTest, UnhealthyEndpointReturnsWhenTheServiceAllowsAll) {
  Workload sick = Backend("sick", "10.0.0.2");
  sick.healthy = false;
  Add(web_, sick);
  EXPECT_EQ(Reached(), Lines{"failure"});
  web_.load_balancing.allow_unhealthy = true;
  Add(web_);
  EXPECT_EQ(Reached(), Lines{"sick"});
}

TEST_F(OutboundTest, HostnameEndpointIsLeftToBeResolved) {
  Workload external = MemberOf("web", Pod("external", {}));
  external.hostname = "db.example";
  Add(Svc("web", {"fd96::1"}), external);
  EXPECT_EQ(Dial("[fd96::1]:80"), "hbone db.example:15008 for 1.1.1.1:8080");
  EXPECT_EQ(RouteTo("[fd96::1]:80")->preferred_family, Family::kV6);
  settings_.ipv6_enabled = false;
  EXPECT_EQ(RouteTo("[fd96::1]:80")->preferred_family, Family::kV4);
}

TEST_F(OutboundTest, WaypointIsFoundByAddressServiceOrWorkloadHostname) {
  Workload waypoint = MemberOf("mesh-waypoint", Pod("waypoint", {"10.0.0.9"}));
  waypoint.hostname = "waypoint-pod";
  waypoint.protocol = TunnelProtocol::kTcp;
  Add(waypoint, Svc("mesh-waypoint", {"10.96.0.9"}, {{15008, 15008}}));
  for (const Gateway& reference : {ByAddress("10.0.0.9"), ByAddress("10.96.0.9"),
                                   ByHostname("mesh-waypoint"), ByHostname("waypoint-pod")}) {
    Workload server = Pod("server", {"fd00::2"});
    server.waypoint = web_.waypoint = reference;
    Add(server, web_);
    EXPECT_EQ(Dial("10.96.0.1:80"), "hbone 10.0.0.9:15008 for 10.96.0.1:80");
    EXPECT_EQ(Dial("[fd00::2]:80"), "hbone 10.0.0.9:15008 for [fd00::2]:80");
    EXPECT_EQ(RouteTo("10.96.0.1:80")->identities.ToVector(), std::vector{Id("ns", "waypoint")});
  }
}

TEST_F(OutboundTest, UnknownWaypointIsNeverBypassed) {
  Workload server = Backend("server", "10.0.0.2");
  server.waypoint = web_.waypoint = ByHostname("gone");
  Add(server, web_);
  EXPECT_TRUE(Dial("10.96.0.1:80").starts_with("unknown waypoint: ns/gone"));
  EXPECT_TRUE(Dial("10.0.0.2:80").starts_with("unknown waypoint: ns/gone"));
}

TEST_F(OutboundTest, WorkloadWaypointIsNotUsedForItsServiceOrForItsOwnConnections) {
  Workload server = Backend("server", "10.0.0.2");
  client_.waypoint = server.waypoint = ByAddress("10.0.0.9");
  Add(server, web_, Pod("other", {"10.0.0.3"}), Pod("waypoint", {"10.0.0.9"}));
  EXPECT_EQ(Reached(), Lines{"server"});
  EXPECT_EQ(Reached("10.0.0.3:80"), Lines{"other"});
}

TEST_F(OutboundTest, SandwichedWaypointSkipsItselfForPodsButNotForServices) {
  client_ = MemberOf("sandwich", client_);
  client_.application_tunnel = {ApplicationTunnel::Protocol::kProxy, 15088};
  Workload server = Pod("server", {"10.0.0.2"});
  server.waypoint = web_.waypoint = ByHostname("sandwich");
  Add(server, web_, Svc("sandwich", {"10.96.0.9"}, {}));
  EXPECT_EQ(Dial("10.0.0.2:80"), "hbone 10.0.0.2:15008 for 10.0.0.2:80");
  EXPECT_EQ(Dial("10.96.0.1:80"), "hbone 10.0.0.1:15008 for 10.96.0.1:80");
}

TEST_F(OutboundTest, WeightedWaypointsShareByWeightAndFallBackToThePrimary) {
  Add(Pod("primary", {"10.0.0.7"}), Pod("a", {"10.0.0.8"}), Pod("b", {"10.0.0.9"}));
  const auto weigh = [&](std::uint32_t a, std::uint32_t b) {
    web_.waypoint = ByAddress("10.0.0.7");
    web_.weighted_waypoints = {{ByAddress("10.0.0.8"), a}, {ByAddress("10.0.0.9"), b}};
    Add(web_);
  };
  weigh(75, 25);
  EXPECT_NEAR(Count("10.96.0.1:80", 1000)["hbone 10.0.0.8:15008 for 10.96.0.1:80"], 750, 50);
  weigh(0, 100);
  EXPECT_EQ(Reached(), Lines{"b"});
  weigh(0, 0);
  EXPECT_EQ(Reached(), Lines{"primary"});
}

TEST_F(OutboundTest, RemoteEndpointGetsDoubleHboneThroughItsGateway) {
  Workload gateway = FarGateway();
  gateway.hostname = "east-west";
  web_.subject_alt_names = {Id("ns", "web").uri()};
  Workload remote = Remote(MemberOf("web", Pod("remote", {})));
  for (const Gateway& reference : {ByAddress("192.0.2.1", "far"), ByHostname("east-west")}) {
    remote.network_gateway = reference;
    Add(web_, gateway, remote);
    EXPECT_EQ(Dial("10.96.0.1:80"), "double 192.0.2.1:15008 for web:80");
    const Route route = *RouteTo("10.96.0.1:80");
    EXPECT_EQ(route.identities.ToVector(), std::vector{Id("ns", "gateway")});
    EXPECT_EQ(route.inner_identities.ToVector(), std::vector{Id("ns", "web")});
  }
}

TEST_F(OutboundTest, NamedPortIsLeftToTheOtherNetwork) {
  web_.subject_alt_names = {Id("ns", "web").uri()};
  web_.ports = {{80, 0}, {81, 0}};
  Add(web_, FarGateway(), Remote(MemberOf("web", Pod("remote", {}), {{80, 0}})),
      MemberOf("web", Pod("near", {"10.0.0.2"}), {{80, 0}}));
  EXPECT_EQ(Count("10.96.0.1:80", 20)["double 192.0.2.1:15008 for web:80"], 20);
  EXPECT_EQ(Dial("10.96.0.1:81"), "no healthy upstream: 10.96.0.1:81");
}

TEST_F(OutboundTest, RemoteWaypointIsCheckedAgainstItsOwnServicesIdentities) {
  Service waypoints = Svc("waypoints", {}, {{15008, 15008}});
  waypoints.subject_alt_names = {Id("ns", "waypoint").uri()};
  web_.waypoint = ByHostname("waypoints");
  Add(web_, waypoints, FarGateway(), Remote(MemberOf("waypoints", Pod("remote", {}))));
  EXPECT_EQ(Dial("10.96.0.1:80"), "double 192.0.2.1:15008 for web:80");
  EXPECT_EQ(RouteTo("10.96.0.1:80")->inner_identities.ToVector(),
            std::vector{Id("ns", "waypoint")});
}

TEST_F(OutboundTest, RemoteEndpointThatCannotBeReachedSaysWhy) {
  Workload remote = Remote(Backend("remote", "10.0.0.2"));
  Add(web_, remote);
  EXPECT_TRUE(Dial("10.96.0.1:80").starts_with("unknown network gateway: far/192.0.2.1"));
  Add(FarGateway());
  EXPECT_TRUE(Dial("10.96.0.1:80").ends_with("its service lists no identities)"));
  remote.network_gateway = {};
  Add(remote);
  EXPECT_TRUE(Dial("10.96.0.1:80").ends_with("with no gateway)"));
  Add(Backend("near", "10.0.0.3"));
  EXPECT_EQ(Reached(), Lines{"near"});
}

TEST_F(OutboundTest, FailsOverToAnotherNetworkAndBackFromADeadGateway) {
  web_.subject_alt_names = {Id("ns", "web").uri()};
  web_.load_balancing = {.mode = Mode::kFailover, .preferences = {Scope::kNetwork}};
  Workload near = Backend("near", "10.0.0.2");
  Add(web_, near, FarGateway(), Remote(Backend("remote", "10.0.0.3")));
  EXPECT_EQ(Reached(), Lines{"near"});
  near.healthy = false;
  Add(near);
  EXPECT_EQ(Reached(), Lines{"gateway"});

  const std::vector tried = {RouteTo("10.96.0.1:80")->endpoint};
  avoid_.tried = tried;
  web_.load_balancing = {.allow_unhealthy = true};
  Add(web_);
  EXPECT_EQ(Reached(), Lines{"near"});
}

TEST_F(OutboundTest, RetriesVisitEachEndpointOnceAndThenFail) {
  Add(web_, Backend("a", "10.0.0.2"), Backend("b", "10.0.0.3"), Backend("c", "10.0.0.4"));
  std::vector<EndpointKey> tried;
  Lines names;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Route route = *RouteTo("10.96.0.1:80");
    names.insert(route.workload->name);
    tried.push_back(route.endpoint);
    avoid_.tried = tried;
  }
  EXPECT_EQ(names, (Lines{"a", "b", "c"}));
  EXPECT_EQ(Reached(), Lines{"failure"});
}

TEST_F(OutboundTest, RecentFailureIsAvoidedAcrossTiersUnlessNothingElseIsLeft) {
  web_.load_balancing = {.mode = Mode::kFailover, .preferences = {Scope::kRegion}};
  Add(web_, Backend("near", "10.0.0.2"), Backend("far", "10.0.0.3", {"us", "", ""}));
  const EndpointKey near = RouteTo("10.96.0.1:80")->endpoint;
  avoid_.failed_recently = [&](const EndpointKey& key) { return key == near; };
  EXPECT_EQ(Reached(), Lines{"far"});
  avoid_.failed_recently = [](const EndpointKey&) { return true; };
  EXPECT_EQ(Reached(), Lines{"near"});
}

}  // namespace
}  // namespace culvert::mesh::test
