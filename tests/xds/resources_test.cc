#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "tests/xds/wire_text.h"
#include "xds/address_resource.h"
#include "xds/entry_count.h"
#include "xds/policy_resource.h"

namespace culvert::xds {
namespace {

using test::EncodeAddress;
using test::EncodePolicy;

IpAddress ParsedIp(std::string_view text) { return IpAddress::Parse(text).value(); }
Cidr ParsedCidr(std::string_view text) { return Cidr::Parse(text).value(); }

TEST(AddressResourceTest, ConvertsEveryFieldOfAWorkload) {
  const Result<AddressRecord> record = DecodeAddress(EncodeAddress(R"(workload {
    uid: 'u' name: 'n' namespace: 'ns' service_account: 'sa' trust_domain: 'td' cluster_id: 'c'
    network: 'net' node: 'node' hostname: 'h' workload_name: 'w' canonical_name: 'cn'
    canonical_revision: 'cr' locality { region: 'r' zone: 'z' subzone: 's' }
    addresses: '\n\0\0\1' addresses: '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1'
    services { key: 'ns/b' value {} }
    services { key: 'ns/a' value { ports { service_port: 80 target_port: 8080 } } }
    authorization_policies: 'ns/p'
    waypoint { hostname { namespace: 'ns' hostname: 'way' } hbone_mtls_port: 15008 }
    network_gateway { address { network: 'far' address: '\n\0\0\2' } hbone_mtls_port: 1 }
    capacity { value: 0 } application_tunnel { protocol: PROXY port: 15088 }
    tunnel_protocol: HBONE workload_type: JOB status: UNHEALTHY network_mode: HOST_NETWORK
    native_tunnel: true })"));
  const mesh::Workload expected{
      .uid = "u",
      .name = "n",
      .ns = "ns",
      .service_account = "sa",
      .trust_domain = "td",
      .cluster_id = "c",
      .network = "net",
      .node = "node",
      .hostname = "h",
      .workload_name = "w",
      .canonical_name = "cn",
      .canonical_revision = "cr",
      .locality = {"r", "z", "s"},
      .ips = {ParsedIp("10.0.0.1"), ParsedIp("::1")},
      .services = {{{"ns", "a"}, {{80, 8080}}}, {{"ns", "b"}, {}}},
      .authorization_policies = {mesh::Name("ns/p")},
      .waypoint = mesh::Gateway{mesh::NamespacedHostname{"ns", "way"}, 15008},
      .network_gateway = mesh::Gateway{mesh::NetworkAddress{"far", ParsedIp("10.0.0.2")}, 1},
      .capacity = 0,
      .application_tunnel = {{mesh::ApplicationTunnel::Protocol::kProxy, 15088}},
      .protocol = mesh::TunnelProtocol::kHbone,
      .workload_type = mesh::WorkloadType::kJob,
      .healthy = false,
      .host_network = true,
      .native_tunnel = true,
  };
  EXPECT_TRUE(std::get<mesh::Workload>(record.value()) == expected);
}

TEST(AddressResourceTest, AbsentFieldsAndHarmlessUnknownsTakeTheirDefaults) {
  const auto workload = DecodeAddress(EncodeAddress("workload { uid: 'u' workload_type: 9 }"));
  EXPECT_TRUE(std::get<mesh::Workload>(workload.value()) == mesh::Workload{.uid = "u"});
  const auto service = DecodeAddress(EncodeAddress("service { visibility: 9 }"));
  EXPECT_TRUE(std::get<mesh::Service>(service.value()) == mesh::Service{});
}

TEST(AddressResourceTest, ConvertsEveryFieldOfAService) {
  using Balancing = mesh::LoadBalancing;
  using enum Balancing::Scope;
  const Result<AddressRecord> record = DecodeAddress(EncodeAddress(R"(service {
    name: 'n' namespace: 'ns' hostname: 'h' addresses { network: 'net' address: '\n\0\0\1' }
    addresses { address: '\n\1\2\3' length: 16 } addresses { address: '\0\0\0\0' length: 0 }
    ports { service_port: 80 } subject_alt_names: 'san'
    waypoint { hostname { hostname: 'a' } }
    weighted_waypoints { destination { hostname { hostname: 'b' } } weight: 7 }
    load_balancing { mode: FAILOVER health_policy: ALLOW_ALL
                     routing_preference: [NETWORK, CLUSTER, NODE, SUBZONE, ZONE, REGION] }
    ip_families: IPV6_ONLY visibility: NAMESPACE canonical: true })"));
  const mesh::Service expected{
      .name = "n",
      .ns = "ns",
      .hostname = "h",
      .vips = {{"net", ParsedIp("10.0.0.1")}},
      .cidr_vips = {{"", ParsedCidr("10.1.0.0/16")}, {"", ParsedCidr("0.0.0.0/0")}},
      .ports = {{80, 0}},
      .subject_alt_names = {"san"},
      .waypoint = mesh::Gateway{mesh::NamespacedHostname{"", "a"}},
      .weighted_waypoints = {{{mesh::NamespacedHostname{"", "b"}}, 7}},
      .load_balancing = {Balancing::Mode::kFailover,
                         {kNetwork, kCluster, kNode, kSubzone, kZone, kRegion},
                         true},
      .ip_families = mesh::IpFamilies::kV6Only,
      .visibility = mesh::Visibility::kNamespace,
      .canonical = true,
  };
  EXPECT_TRUE(std::get<mesh::Service>(record.value()) == expected);
}

TEST(AddressResourceTest, NamesEachGroundForRejection) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "it is neither a workload nor a service"},
      {"workload {}", "the workload has no uid"},
      {"workload { uid: 'u' addresses: 'abc' }", "an IP address has 3 bytes, not 4 or 16"},
      {"workload { uid: 'u' waypoint {} }", "a gateway has no destination"},
      {"workload { uid: 'u' services { key: 'k' } }", "service \"k\" is not namespace/hostname"},
      {"workload { uid: 'u' tunnel_protocol: 2 }", "LEGACY_ISTIO_MTLS is not supported"},
      {"workload { uid: 'u' status: -1 }", "status -1 is unknown"},
      {"service { ports { target_port: 65536 } }", "port 65536 is out of range"},
      {"service { addresses { address: 'abcd' length: 33 } }",
       "prefix length 33 does not fit 97.98.99.100"},
      {"service { load_balancing { routing_preference: 0 } }",
       "a routing preference is unspecified"},
      {"service { ip_families: 4 }", "IP family 4 is unknown"},
      {"service { namespace: 'a/b' }", "the namespace has a '/'"},
  };
  for (const auto& [text, reason] : cases) {
    EXPECT_EQ(DecodeAddress(EncodeAddress(text)).error().message, reason);
  }
  EXPECT_EQ(DecodeAddress("\xff").error().message, "its body cannot be decoded");
}

TEST(PolicyResourceTest, ConvertsEveryField) {
  using enum mesh::StringMatch::Kind;
  const Result<DecodedPolicy> decoded = DecodePolicy(EncodePolicy(R"(
    scope: WORKLOAD_SELECTOR action: DENY dry_run: true rules { clauses { matches {
      namespaces { exact: 'a' } not_namespaces { prefix: 'b' }
      principals { suffix: 'c' } not_principals { presence {} }
      service_accounts { namespace: 'd' serviceAccount: 'e' } not_service_accounts { namespace: 'f' }
      source_ips { address: '\1\0\0\0' length: 8 } not_source_ips { address: '\2\0\0\0' length: 8 }
      destination_ips { address: '\0\0\0\0\0\0\0\0\0\0\377\377\3\0\0\0' length: 104 }
      not_destination_ips { address: '\4\0\0\0' length: 32 }
      destination_ports: 1 not_destination_ports: 65535 } } clauses {} } rules {})"));
  const mesh::Match match{{{kExact, "a"}},
                          {{kPrefix, "b"}},
                          {{kSuffix, "c"}},
                          {{kPresence, ""}},
                          {{"d", "e"}},
                          {{"f", ""}},
                          {ParsedCidr("1.0.0.0/8")},
                          {ParsedCidr("2.0.0.0/8")},
                          {ParsedCidr("::ffff:3.0.0.0/104")},
                          {ParsedCidr("4.0.0.0")},
                          {1},
                          {65535}};
  const mesh::Policy expected{"p",
                              "ns",
                              mesh::Policy::Scope::kWorkloadSelector,
                              mesh::Policy::Action::kDeny,
                              true,
                              {mesh::Rule{mesh::Clause{match}, mesh::Clause{}}, mesh::Rule{}}};
  EXPECT_FALSE(decoded.value().fault);
  EXPECT_TRUE(decoded->policy == expected);
}

TEST(PolicyResourceTest, AMatchThatCannotBeReadAlwaysDeniesAndNeverAllows) {
  const mesh::Match good{.destination_ports = {1}};
  for (const char* bad :
       {"not_source_ips { address: 'abc' }", "not_principals {}",
        "source_ips { address: 'abcd' length: 33 }", "destination_ports: 65616"}) {
    const std::string rules = fmt::format(
        "rules {{ clauses {{ matches {{ namespaces {{ exact: 'a' }} {0} }} matches {{ {1} }} }}"
        "         clauses {{ matches {{ {1} }} }} }}",
        bad, "destination_ports: 1");
    const DecodedPolicy allow = DecodePolicy(EncodePolicy(rules)).value();
    const DecodedPolicy deny = DecodePolicy(EncodePolicy("action: DENY " + rules)).value();
    EXPECT_TRUE(allow.fault && deny.fault) << bad;
    EXPECT_TRUE(allow.policy.rules.at(0) == (mesh::Rule{{mesh::Match{}, good}, {good}})) << bad;
    EXPECT_TRUE(deny.policy.rules.at(0) == (mesh::Rule{mesh::Clause{}, {good}})) << bad;
  }
}

TEST(PolicyResourceTest, AnUnknownActionDeniesEverythingInItsScope) {
  const DecodedPolicy decoded = DecodePolicy(EncodePolicy("action: 2 scope: NAMESPACE")).value();
  EXPECT_EQ(decoded.fault.value_or(Error()).message, "action 2 is unknown");
  EXPECT_EQ(decoded.policy.action, mesh::Policy::Action::kDeny);
  EXPECT_EQ(decoded.policy.scope, mesh::Policy::Scope::kNamespace);
  EXPECT_TRUE(decoded.policy.rules == std::vector(1, mesh::Rule{mesh::Clause{}}));
}

TEST(PolicyResourceTest, AnUnknownScopeCoversTheNamespaceAndGrantsNothing) {
  const DecodedPolicy deny = DecodePolicy(EncodePolicy("scope: 3 action: DENY rules {}")).value();
  EXPECT_EQ(deny.fault.value_or(Error()).message, "scope 3 is unknown");
  EXPECT_EQ(deny.policy.scope, mesh::Policy::Scope::kNamespace);
  EXPECT_EQ(deny.policy.rules.size(), 1);
  EXPECT_TRUE(DecodePolicy(EncodePolicy("scope: 3 rules {}")).value().policy.rules.empty());
}

TEST(EntryCountTest, AResourceWithTooManyListEntriesIsNotParsed) {
  constexpr std::string_view kTooMany = "its lists have more than 100000 entries";
  istio::security::Authorization policy;
  policy.set_name("p");
  auto& clause = *policy.add_rules()->add_clauses();
  for (std::size_t i = 2; i < kMaxListEntries; ++i) clause.add_matches();
  EXPECT_TRUE(CheckEntryCount(*policy.GetDescriptor(), policy.SerializeAsString()));
  clause.add_matches();
  EXPECT_EQ(DecodePolicy(policy.SerializeAsString()).error().message, kTooMany);
  // The parser would step over an empty group, at which counting stops.
  EXPECT_FALSE(DecodePolicy("\x7b\x7c" + policy.SerializeAsString()));

  istio::workload::Address address;
  for (std::size_t i = 0; i <= kMaxListEntries; ++i)
    address.mutable_service()->add_weighted_waypoints();
  EXPECT_EQ(DecodeAddress(address.SerializeAsString()).error().message, kTooMany);
}

}  // namespace
}  // namespace culvert::xds
