#include "mesh/inbound.h"

#include <gtest/gtest.h>

#include "mesh/store.h"
#include "tests/mesh/records.h"

namespace culvert::mesh::test {
namespace {

class InboundTest : public ::testing::Test {
 protected:
  const Workload& Publish() {
    store_.Upsert(local_);
    return *store_.Publish()->FindWorkload(local_.uid);
  }
  Result<InboundTarget, Failure> Connect(std::string_view authority,
                                         std::string_view forwarded_host = {}) {
    const Workload& local = Publish();
    return RouteInbound(*store_.snapshot(), settings_, local,
                        {local_.ips.front(), authority, forwarded_host});
  }
  // Returns the address dialled, or the reason for the refusal.
  std::string Outcome(std::string_view authority) {
    const auto target = Connect(authority);
    return target ? target->dial.ToString() : std::string(ToString(target.error().reason));
  }

  Store store_;
  Settings settings_;
  Workload local_ = Pod("local", {"10.0.0.1"});
  Service web_ = Svc("web", {"10.96.0.1"}, {{80, 8080}, {81, 0}, {82, 0}});
};

TEST_F(InboundTest, OwnAddressIsDialledFromThePeersAddress) {
  const InboundTarget target = *Connect("10.0.0.1:80");
  EXPECT_EQ(target.dial, At("10.0.0.1:80"));
  EXPECT_EQ(target.destination, target.dial);
  EXPECT_TRUE(target.keep_source);
  EXPECT_FALSE(target.proxy_header);
}

TEST_F(InboundTest, MalformedAuthorityIsABadRequest) {
  for (const char* authority : {"", "web", "10.0.0.1", ":80", "web:", "web:65536", "web:-1",
                                "web:80:80", "[web]:80", "::1:80", "me@web:80", "web/x:80"}) {
    EXPECT_EQ(Outcome(authority), "bad_request") << authority;
  }
}

TEST_F(InboundTest, AnotherPodsAddressIsAMismatch) {
  Workload other = Pod("other", {"10.0.0.2"});
  other.waypoint = web_.waypoint = ByAddress("10.0.0.9");
  store_.Upsert(other);
  store_.Upsert(web_);
  store_.Upsert(Pod("waypoint", {"10.0.0.9"}));
  EXPECT_EQ(Connect("10.0.0.2:80").error().message, "ip mismatch: 10.0.0.1 != 10.0.0.2");
  EXPECT_EQ(Outcome("10.96.0.1:80"), "bad_request");
}

TEST_F(InboundTest, ProxysOwnPortsAreRefusedHoweverTheyAreReached) {
  EXPECT_EQ(Outcome("10.0.0.1:15008"), "no_route");
  store_.Upsert(web_);
  local_ = MemberOf("web", local_, {{81, 15006}});
  EXPECT_EQ(Outcome("web:81"), "no_route");
  local_.application_tunnel = {.port = 15001};
  EXPECT_EQ(Outcome("10.0.0.1:80"), "no_route");
}

TEST_F(InboundTest, HostnameNeedsMembershipAndAPort) {
  store_.Upsert(web_);
  EXPECT_EQ(Outcome("web:80"), "no_route");
  local_ = MemberOf("web", local_, {{81, 9000}});
  EXPECT_EQ(Outcome("web:80"), "10.0.0.1:8080");
  EXPECT_EQ(Outcome("web:81"), "10.0.0.1:9000");
  EXPECT_EQ(Outcome("web:82"), "no_route");
  EXPECT_EQ(Outcome("web:83"), "no_route");
  EXPECT_EQ(Outcome("unknown:80"), "no_route");
}

TEST_F(InboundTest, AttachedWaypointTakesItsTargetsAddressesButDialsItself) {
  local_ = MemberOf("waypoints", local_);
  Workload pod = Pod("pod", {"10.0.0.2"});
  pod.waypoint = ByAddress("10.0.0.1");
  web_.ns = "other";
  web_.visibility = Visibility::kNamespace;
  web_.weighted_waypoints = {{ByHostname("waypoints"), 1}};
  store_.Upsert(pod);
  store_.Upsert(web_);
  store_.Upsert(Svc("waypoints", {}, {}));
  EXPECT_EQ(Outcome("10.0.0.2:80"), "10.0.0.1:80");
  EXPECT_EQ(Outcome("10.96.0.1:80"), "10.0.0.1:80");
}

TEST_F(InboundTest, ProxyProtocolTunnelGetsLoopbackAndTheOriginalDestination) {
  local_.application_tunnel = {ApplicationTunnel::Protocol::kProxy, 15088};
  const InboundTarget target = *Connect("192.0.2.1:80");
  EXPECT_EQ(target.dial, At("127.0.0.1:15088"));
  EXPECT_EQ(target.destination, At("10.0.0.1:15088"));
  EXPECT_FALSE(target.keep_source);
  EXPECT_EQ(target.proxy_header.value_or(ProxyHeader()).destination, At("192.0.2.1:80"));
  settings_.localhost_app_tunnel = false;
  EXPECT_EQ(Outcome("192.0.2.1:80"), "10.0.0.1:15088");
}

TEST_F(InboundTest, ProxyHeaderForAHostnameHasTheServicesOwnNetworkIpv4AndPort) {
  local_.application_tunnel = {ApplicationTunnel::Protocol::kProxy, 15088};
  Service web = Svc("web", {"10.97.0.1", "fd96::1", "10.96.0.1"});
  web.cidr_vips[0].network = "far";
  store_.Upsert(web);
  const ProxyHeader header = Connect("web:80")->proxy_header.value_or(ProxyHeader());
  EXPECT_EQ(header.destination, At("10.96.0.1:80"));
  EXPECT_EQ(header.service_hostname, "web");
  store_.Upsert(Svc("web", {"10.96.0.0/24"}));
  EXPECT_EQ(Outcome("web:80"), "no_route");
}

TEST_F(InboundTest, TelemetryServiceIsTheForwardedOneElseTheFirstThatTargetsThePort) {
  local_ = MemberOf("web", MemberOf("zeta", local_));
  store_.Upsert(web_);
  store_.Upsert(Svc("zeta", {}));
  store_.Upsert(Svc("foreign", {}));
  EXPECT_EQ(Connect("10.0.0.1:8080", "zeta")->service->hostname, "zeta");
  EXPECT_EQ(Connect("10.0.0.1:8080", "foreign")->service->hostname, "web");
  EXPECT_EQ(Connect("10.0.0.1:22")->service, nullptr);
}

TEST_F(InboundTest, PlaintextGoesOnlyToThePodsOwnAddresses) {
  local_.application_tunnel = {ApplicationTunnel::Protocol::kProxy, 15088};
  const Workload& local = Publish();
  const auto plaintext = [&](std::string_view destination) {
    const Result<InboundTarget, Failure> target =
        RoutePlaintext(*store_.snapshot(), settings_, local, At(destination),
                       [](const IpAddress& ip) { return ip == Ip("10.5.0.1"); });
    return target ? target->dial.ToString() : target.error().message;
  };
  EXPECT_EQ(plaintext("10.0.0.1:80"), "10.0.0.1:80");
  EXPECT_EQ(plaintext("10.5.0.1:80"), "10.5.0.1:80");
  EXPECT_TRUE(plaintext("10.0.0.2:80").starts_with("ip mismatch: "));
  EXPECT_EQ(plaintext("10.0.0.1:15006"), kRecursiveCall);
}

}  // namespace
}  // namespace culvert::mesh::test
