#include "xds/local/config.h"

#include <gtest/gtest.h>

#include <array>

#include "tests/mesh/records.h"

namespace culvert::xds {
namespace {

namespace records = mesh::test;

constexpr std::string_view kEveryKey = R"(workloads:
- uid: u
  name: pod
  namespace: ns
  workloadIps: [10.0.0.1, "fd00::1"]
  services:
    ns/web:
      80: 8080
  serviceAccount: sa
  trustDomain: td
  network: net
  node: node
  hostname: host
  clusterId: cluster
  workloadName: deploy
  workloadType: job
  canonicalName: app
  canonicalRevision: v1
  protocol: HBONE
  networkMode: HostNetwork
  status: Unhealthy
  nativeTunnel: true
  waypoint: {destination: ns/waypoint, hboneMtlsPort: 15008}
  networkGateway: {destination: far/192.0.2.1, hboneMtlsPort: 15008}
  applicationTunnel: {protocol: PROXY, port: 15088}
  authorizationPolicies: [ns/p]
  locality: {region: r, zone: z, subzone: s}
  capacity: 7
services:
- name: web
  namespace: ns
  hostname: web
  vips: [/10.96.0.1]
  ports: {80: 0}
  cidrVips: [{cidr: 10.97.0.0/16, network: net}]
  subjectAltNames: [spiffe://td/ns/ns/sa/sa]
  waypoint: {destination: /10.0.0.9, hboneMtlsPort: 15008}
  weightedWaypoints: [{destination: {destination: ns/waypoint, hboneMtlsPort: 15008}, weight: 3}]
  loadBalancer: {routingPreferences: [Network, Zone], mode: Strict, healthPolicy: AllowAll}
  ipFamilies: IPv6
  canonical: true
  visibility: Namespace
policies:
- name: p
  namespace: ns
  scope: WorkloadSelector
  action: Deny
  dryRun: true
  rules:
  - - - namespaces: [!Exact a, !Prefix b, {Suffix: c}]
        notPrincipals:
        - !Presence []
        serviceAccounts: [{namespace: a, serviceAccount: b}]
        notSourceIps: [10.0.0.0/8]
        destinationPorts: [80]
  - []
)";

// Returns kEveryKey with each `from` replaced.
std::string Edited(std::string_view from, std::string_view to) {
  std::string text(kEveryKey);
  EXPECT_TRUE(text.contains(from)) << from;
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

LocalConfig Parsed(std::string_view yaml) {
  Result<LocalConfig> config = ParseLocalConfig(yaml);
  EXPECT_TRUE(config) << config.error().message;
  return config.value_or(LocalConfig());
}

std::string ParseError(std::string_view yaml) {
  const Result<LocalConfig> config = ParseLocalConfig(yaml);
  return config ? "no error" : config.error().message;
}

TEST(LocalConfigTest, ReadsEveryWorkloadKey) {
  const mesh::Workload expected{
      .uid = "u",
      .name = "pod",
      .ns = "ns",
      .service_account = "sa",
      .trust_domain = "td",
      .cluster_id = "cluster",
      .network = "net",
      .node = "node",
      .hostname = "host",
      .workload_name = "deploy",
      .canonical_name = "app",
      .canonical_revision = "v1",
      .locality = {"r", "z", "s"},
      .ips = {records::Ip("10.0.0.1"), records::Ip("fd00::1")},
      .services = {{{"ns", "web"}, {{80, 8080}}}},
      .authorization_policies = {"ns/p"},
      .waypoint = records::ByHostname("waypoint"),
      .network_gateway = records::ByAddress("192.0.2.1", "far"),
      .capacity = 7,
      .application_tunnel = {{mesh::ApplicationTunnel::Protocol::kProxy, 15088}},
      .protocol = mesh::TunnelProtocol::kHbone,
      .workload_type = mesh::WorkloadType::kJob,
      .healthy = false,
      .host_network = true,
      .native_tunnel = true};
  EXPECT_EQ(Parsed(kEveryKey).workloads, std::vector{expected});
}

TEST(LocalConfigTest, ReadsEveryServiceKey) {
  using Balancing = mesh::LoadBalancing;
  const mesh::Service expected{
      .name = "web",
      .ns = "ns",
      .hostname = "web",
      .vips = {{"", records::Ip("10.96.0.1")}},
      .cidr_vips = {{"net", records::Prefix("10.97.0.0/16")}},
      .ports = {{80, 0}},
      .subject_alt_names = {"spiffe://td/ns/ns/sa/sa"},
      .waypoint = records::ByAddress("10.0.0.9"),
      .weighted_waypoints = {{records::ByHostname("waypoint"), 3}},
      .load_balancing = {Balancing::Mode::kStrict,
                         {Balancing::Scope::kNetwork, Balancing::Scope::kZone},
                         true},
      .ip_families = mesh::IpFamilies::kV6Only,
      .visibility = mesh::Visibility::kNamespace,
      .canonical = true};
  EXPECT_EQ(Parsed(kEveryKey).services, std::vector{expected});
}

TEST(LocalConfigTest, ReadsAPolicyWithEveryKindOfMatch) {
  using enum mesh::StringMatch::Kind;
  mesh::Policy expected =
      records::Deny("p", {.namespaces = {{kExact, "a"}, {kPrefix, "b"}, {kSuffix, "c"}},
                          .not_principals = {{kPresence}},
                          .service_accounts = {{"a", "b"}},
                          .not_source_ips = {records::Prefix("10.0.0.0/8")},
                          .destination_ports = {80}});
  expected.scope = mesh::Policy::Scope::kWorkloadSelector;
  expected.dry_run = true;
  expected.rules.emplace_back();
  EXPECT_EQ(Parsed(kEveryKey).policies, std::vector{expected});
}

TEST(LocalConfigTest, TheExampleLoads) {
  const Result<LocalConfig> config = ReadLocalConfig(EXAMPLES "/local-config.yaml");
  ASSERT_TRUE(config) << config.error().message;
  EXPECT_EQ(config->workloads.size(), 3);
}

TEST(LocalConfigTest, TextAsPeopleTypeItMeansTheSame) {
  const std::string clean(kEveryKey);
  const LocalConfig expected = Parsed(clean);
  for (const std::string& text :
       {Edited("\n", "\r\n"),
        "# comment\r" + Edited("\n", "\r"),
        Edited(" ", "\xC2\xA0"),
        "\xEF\xBB\xBF" + clean,
        Edited("\n", "  \n"),
        Edited("\n", "\t\n\n"),
        Edited("true", "True"),
        Edited("true", "\"TRUE \""),
        Edited("HBONE", "' HBONE '"),
        Edited("80: ", "\"80\" : "),
        Edited("!Presence []", "!Presence"),
        Edited("status: Unhealthy", "status:   Unhealthy # for now"),
        Edited("        notSourceIps", "        sourceIps:\n        notSourceIps"),
        Edited("true", "yes"),
        Edited("true", "ON"),
        Edited("HBONE", "hbone"),
        Edited("action: Deny", "Action: DENY"),
        Edited("workloadIps", "workloadIPs"),
        Edited("dryRun", "dry_run"),
        Edited("WorkloadSelector", "workload-selector"),
        Edited("!Exact a", "!exact a"),
        Edited("!Exact a", "a"),
        Edited("!Prefix b", "b*"),
        Edited("{Suffix: c}", "'*c'"),
        Edited("!Presence []", "'*'"),
        Edited("!Presence []", "!Prefix spiffe://"),
        Edited("[80]", "80"),
        Edited("[ns/p]", "ns/p"),
        Edited("trustDomain: td", "trustDomain: spiffe://td"),
        Edited("policies:", "\xEF\xBB\xBFpolicies:"),
        Edited("Deny", "Deny\xE2\x80\x8B"),
        "base: &base {node: node, capacity: 1}\n" + Edited("  node: node\n", "  <<: *base\n"),
        "x-all: [&a {node: node}, &b {<<: *a, capacity: 7}, &c {capacity: 2}]\n" +
            Edited("  capacity: 7\n", "  <<: [*b, *c]\n"),
        "---\n" + clean + "...\n---\n",
        clean.substr(0, clean.size() - 1)}) {
    const LocalConfig config = Parsed(text);
    EXPECT_TRUE(config.workloads == expected.workloads && config.services == expected.services &&
                config.policies == expected.policies)
        << text;
  }
}

TEST(LocalConfigTest, EmptySectionsAreEmptyLists) {
  for (const char* text : {"", "# nothing\n", "{}", "workloads:\nservices: []\npolicies: ~\n"}) {
    EXPECT_EQ(ParseError(text), "no error") << text;
  }
  const LocalConfig config = Parsed("workloads:\n- namespace: ns\n  workloadIps:\n  services:\n");
  EXPECT_EQ(config.workloads.size(), 1);
}

TEST(LocalConfigTest, AMistakeNamesItsLineAndTheNearestSpelling) {
  const std::vector<std::array<std::string_view, 3>> mistakes = {
      {"workloads:", "workload:",
       R"(line 1: unknown top-level key "workload"; the nearest is "workloads")"},
      {"workloadIps", "workloadIP",
       R"(line 5: unknown workload key "workloadIP"; the nearest is "workloadIps")"},
      {"HBONE", "HBOEN", R"(line 19: unknown value "HBOEN"; the nearest is "HBONE")"},
      {"nativeTunnel: true", "nativeTunnel: ture",
       R"(line 22: unknown value "ture"; the nearest is "true")"},
      {"notSourceIps", "notSourceIp",
       R"(line 54: unknown match key "notSourceIp"; the nearest is "notSourceIps")"},
      {"!Prefix", "!Prefx", R"(line 50: unknown match "Prefx"; the nearest is "Prefix")"},
      {"!Prefix b", "Prefix b", "line 50: expected `!Exact text`"},
      {"!Prefix b", "a*b", "line 50: expected `!Exact text`"},
      {"dryRun: true", "dryRun: nope",
       R"(line 48: unknown value "nope"; expected one of false, true)"},
      {"action: Deny", "action: block",
       R"(line 47: unknown value "block"; expected one of Allow, Deny)"},
      {"  dryRun", "  Action: Allow\n  dryRun",
       R"(line 48: key "Action" is already given on line 47)"},
      {"  node: node", "  <<: node", "line 12: bad YAML: `<<` takes a map"},
      {"  node: node", "  <<: {}\n  <<: {}", "line 12: bad YAML: `<<` is given twice"},
      {"policies:", "polices: &unused", R"(line 43: unknown top-level key "polices")"},
      {"workloads:", "x-list: &list []\npolices: *list\nworkloads:",
       R"(line 2: unknown top-level key "polices")"},
      {"!Prefix b", "!Prefix ''", "line 50: `!Prefix` needs text"},
      {"[10.0.0.0/8]", "[10.0.0.0/33]", "line 54: expected a prefix"},
      {"[10.0.0.0/8]", "[!not 10.0.0.0/8]", "line 54: expected a prefix"},
      {"[80]", "[65616]", R"(line 55: expected a port from 0 to 65535, found "65616")"},
      {"[80]", "{80: 80}", "line 55: expected a list"},
      {"  - []\n", "  -\n", "line 57: a list has an empty item"},
      {"[10.0.0.1,", "[10.0.0.256,", "line 5: expected an IP address"},
      {"[/10.96.0.1]", "[10.96.0.1]",
       R"(line 33: an address needs its network; on the default one, write "/10.96.0.1")"},
      {"/10.0.0.9", "/10.0.0.999", "line 37: expected network/ip"},
      {"[ns/p]", "[p]", "line 26: expected namespace/name"},
      {"  action: Deny\n", "", R"(line 44: this policy lacks the key "action")"},
      {"action: Deny", "action:", R"(line 47: unknown value "")"},
      {"  node: node\n", "  name: again\n", R"(line 12: key "name" is already given on line 3)"},
      {"  node: node\n", " node: node\n", "line 12: bad YAML"},
      {"policies:\n", "---\npolicies:\n", "line 44: bad YAML: a second document"},
  };
  for (const auto& [from, to, error] : mistakes) {
    EXPECT_EQ(ParseError(Edited(from, to)).substr(0, error.size()), error);
  }
}

TEST(LocalConfigTest, WorkloadsWithoutUidsGetTheirOwnAndRepeatsAreRefused) {
  const std::string text =
      "workloads:\n"
      "- &a {namespace: ns, workloadIps: [10.0.0.1], services: {}}\n"
      "- {namespace: ns, name: b, workloadIps: [], services: {}}\n";
  EXPECT_EQ(Parsed(text).workloads.at(0).uid, "ns/10.0.0.1");
  EXPECT_EQ(Parsed(text).workloads.at(1).uid, "ns/b");
  EXPECT_EQ(ParseError(text + "- {namespace: ns, name: b, workloadIps: [], services: {}}\n"),
            R"(line 4: workload "ns/b" is already given on line 3)");
}

// A record is removed by its `namespace/name`, which a second slash would split elsewhere.
TEST(LocalConfigTest, ANamespaceWithASlashIsRefused) {
  for (const std::string_view text : {
           "workloads:\n- {namespace: n/, workloadIps: [], services: {}}\n",
           "services:\n- {namespace: n/, name: s, hostname: h, vips: [], ports: {}}\n",
           "policies:\n- {namespace: n/, name: p, scope: Global, action: Deny, dryRun: false}\n",
       }) {
    EXPECT_TRUE(ParseError(text).starts_with("line 2: expected a namespace with no slash"))
        << ParseError(text);
  }
}

TEST(LocalConfigTest, AServiceMayListItsEndpoints) {
  const auto listing = [](std::string_view uid) {
    return fmt::format(
        "workloads: [{{uid: db-1, namespace: ns, workloadIps: [], services: {{}}}}]\n"
        "services:\n- {{name: db, namespace: ns, hostname: db, vips: [], ports: &ports {{1: 2}},\n"
        "   endpoints: {{x: {{workloadUid: {}, port: *ports, status: Healthy}}}}}}\n",
        uid);
  };
  EXPECT_EQ(Parsed(listing("db-1")).workloads.at(0).services,
            (mesh::List<mesh::Membership>{{{"ns", "db"}, {{1, 2}}}}));
  EXPECT_TRUE(ParseError(listing("db1"))
                  .starts_with(R"(line 4: unknown workload "db1"; the nearest is "db-1")"));
}

TEST(LocalConfigTest, SizeNestingAndAliasesAreBounded) {
  std::string bomb = "a0: &a0 [x]\n";
  for (int i = 1; i < 40; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  EXPECT_TRUE(ParseError(bomb).contains("too many values, with the aliases written out"));
  EXPECT_TRUE(ParseError("workloads: &a [*a]").contains("an alias is inside itself"));
  EXPECT_TRUE(ParseError(std::string(5000, '[')).contains("nested too deeply"));
  EXPECT_TRUE(ParseError(std::string(kMiB, '[')).starts_with("too many values"));
  EXPECT_EQ(ParseError(std::string(kMaxLocalConfigBytes + 1, ' ')),
            "the text is larger than 8 MiB");
  EXPECT_TRUE(ParseError(",").starts_with("line 1: "));
}

TEST(LocalConfigTest, DamagedTextLoadsOrNamesALine) {
  constexpr std::string_view kNoise("\0\n\t \"'!&*,-:?[]{}|>%#\xff", 22);
  records::Dice dice(1);
  for (int i = 0; i < 150; ++i) {
    std::string text(kEveryKey.substr(0, 1 + dice.Below(kEveryKey.size())));
    text[dice.Below(text.size())] = kNoise[dice.Below(kNoise.size())];
    const std::string error = ParseError(text);
    EXPECT_TRUE(error == "no error" || error.starts_with("line ")) << error;
  }
}

}  // namespace
}  // namespace culvert::xds
