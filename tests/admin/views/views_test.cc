// The bodies of /config_dump and /explain.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/views/config_dump.h"
#include "admin/views/explain.h"
#include "tests/mesh/records.h"
#include "xds/local/source.h"

namespace culvert::admin {
namespace {

namespace records = mesh::test;
using nlohmann::json;

class ViewsTest : public ::testing::Test {
 protected:
  template <typename... Records>
  void Add(Records... added) {
    (store_.Upsert(std::move(added)), ...);
  }

  std::string DumpText(DumpInput input = {}) {
    input.mesh = store_.Publish();
    auto next = StreamConfigDump(std::move(input));
    std::string text;
    for (bool more = true; more;) {
      const std::size_t before = text.size();
      more = next(text);
      largest_piece_ = std::max(largest_piece_, text.size() - before);
    }
    return text;
  }
  json Dump(DumpInput input = {}) { return json::parse(DumpText(std::move(input))); }

  json Ask(std::string_view from, std::string_view to) {
    const Result<std::string> answer = Explain(*store_.Publish(), {}, from, to);
    return answer ? json::parse(*answer) : json(answer.error().message);
  }

  static mesh::Match From(std::string_view account) {
    return {.service_accounts = {{"ns", std::string(account)}}};
  }

  mesh::Store store_;
  std::size_t largest_piece_ = 0;
  mesh::Workload client_ = records::Pod("client", {"10.0.0.1"});
  mesh::Workload server_ = records::MemberOf("web", records::Pod("server", {"10.0.0.2"}));
  mesh::Service web_ = records::Svc("web", {"10.96.0.1"});
};

TEST_F(ViewsTest, DumpOfAnEmptyMeshHasEmptyArraysAndNoPodStateInDedicatedMode) {
  EXPECT_EQ(Dump(), json::parse(R"({"certificates": [], "config": {}, "policies": [],
      "services": [], "stagedServices": {}, "version": {}, "workloads": [],
      "staticConfig": {"policies": [], "services": [], "workloads": []}})"));
}

TEST_F(ViewsTest, DumpShowsLocalRecordsAsTheyWereWrittenIndentedWithSortedKeys) {
  const json config = json::parse(R"({
    "workloads": [{"uid": "u", "name": "pod", "namespace": "ns", "workloadIps": ["10.0.0.1"],
      "services": {"ns/web": {"80": 8080}}, "serviceAccount": "sa", "trustDomain": "td",
      "network": "net", "node": "node", "hostname": "host", "clusterId": "cluster",
      "workloadName": "deploy", "workloadType": "job", "canonicalName": "app",
      "canonicalRevision": "v1", "protocol": "HBONE", "networkMode": "HostNetwork",
      "status": "Unhealthy", "nativeTunnel": true, "authorizationPolicies": ["ns/p"],
      "waypoint": {"destination": "ns/waypoint", "hboneMtlsPort": 15008},
      "networkGateway": {"destination": "far/192.0.2.1", "hboneMtlsPort": 15008},
      "applicationTunnel": {"protocol": "PROXY", "port": null}, "capacity": 7,
      "locality": {"region": "r", "zone": "z", "subzone": ""}}],
    "services": [{"name": "web", "namespace": "ns", "hostname": "web", "vips": ["/10.96.0.1"],
      "ports": {"80": 0, "443": 1}, "cidrVips": [{"network": "", "cidr": "10.97.0.0/16"}],
      "subjectAltNames": ["a"], "waypoint": {"destination": "/10.0.0.9", "hboneMtlsPort": 1},
      "weightedWaypoints": [{"destination": {"destination": "a/b", "hboneMtlsPort": 1},
      "weight": 3}], "loadBalancer": {"routingPreferences": ["Zone"], "mode": "Strict",
      "healthPolicy": "AllowAll"}, "ipFamilies": "Dual", "canonical": true,
      "visibility": "Namespace", "endpoints": {}}],
    "policies": [{"name": "p", "namespace": "ns", "scope": "Namespace", "action": "Deny",
      "dryRun": true, "rules": [[[{"namespaces": [{"Exact": "a"}], "destinationPorts": [80],
      "notPrincipals": [{"Presence": []}], "sourceIps": ["10.0.0.0/8"],
      "serviceAccounts": [{"namespace": "a", "serviceAccount": "b"}]}]], []]}]})");
  xds::LocalSource source(store_);
  ASSERT_TRUE(source.LoadText(config.dump()));
  const std::string text =
      DumpText({.local_records = source.written(), .config = "{\n  \"a\": 1\n}"});
  const json dump = json::parse(text);
  EXPECT_EQ(dump["staticConfig"], config);
  EXPECT_EQ(dump["policies"], config["policies"]);
  EXPECT_EQ(dump["workloads"][0]["services"], json::array({"ns/web"}));
  EXPECT_EQ(text, dump.dump(2) + "\n");
}

TEST_F(ViewsTest, DumpListsAdmittedEndpointsAndStagesThoseOfAbsentServices) {
  mesh::Workload sick = records::MemberOf("web", records::Pod("sick", {}));
  sick.healthy = false;
  Add(web_, sick, records::MemberOf("absent", server_, {{1, 2}}));
  const json dump = Dump();
  EXPECT_EQ(dump["services"][0]["endpoints"], json::parse(R"({"c//Pod/ns/server":
      {"workloadUid": "c//Pod/ns/server", "port": {}, "status": "Healthy"}})"));
  EXPECT_EQ(dump["stagedServices"], json::parse(R"({"ns/absent": {"c//Pod/ns/server":
      {"workloadUid": "c//Pod/ns/server", "port": {"1": 2}, "status": "Healthy"}}})"));
}

TEST_F(ViewsTest, DumpShowsPodsTheirConnectionsAndCertificateStates) {
  const SocketAddress a = records::At("10.0.0.1:1");
  const SocketAddress b = records::At("[fd00::2]:2");
  const json dump =
      Dump({.certificates = {{records::Id("ns", "b"), Fail("no CA")}, {records::Id("ns", "a"), {}}},
            .pods = {{{{"u2", "late", "ns", "sa"}, false}, {{"u1", "pod", "ns", "sa"}}}},
            .connections = {{"u1", true, proxy::Protocol::kHbone, a, "", b},
                            {"u1", false, proxy::Protocol::kDoubleHbone, b, "10.96.0.1:80", a},
                            {"gone", false, proxy::Protocol::kTcp, a, "", b}}});
  EXPECT_EQ(dump["workloadState"], json::parse(R"({
    "u1": {"state": "Up", "info": {"name": "pod", "namespace": "ns", "serviceAccount": "sa"},
      "connections": {
        "inbound": [{"src": "10.0.0.1:1", "originalDst": null, "actualDst": "[fd00::2]:2",
                     "protocol": "HBONE"}],
        "outbound": [{"src": "[fd00::2]:2", "originalDst": "10.96.0.1:80",
                      "actualDst": "10.0.0.1:1", "protocol": "DOUBLEHBONE"}]}},
    "u2": {"state": "Pending",
           "info": {"name": "late", "namespace": "ns", "serviceAccount": "sa"}}})"));
  EXPECT_EQ(dump["certificates"][0]["state"], "Initializing");
  EXPECT_EQ(dump["certificates"][1]["state"], "Unavailable: no CA");
}

TEST_F(ViewsTest, LargeDumpComesSortedInSmallPieces) {
  Add(web_);
  for (int i = 0; i < 600; ++i) Add(records::MemberOf("web", records::Pod(std::to_string(i), {})));
  const json dump = Dump();
  std::vector<std::string> uids;
  for (const json& workload : dump["workloads"]) uids.push_back(workload["uid"]);
  EXPECT_EQ(uids.size(), 600);
  EXPECT_TRUE(std::ranges::is_sorted(uids));
  EXPECT_EQ(dump["services"][0]["endpoints"].size(), 600);
  EXPECT_LT(largest_piece_, 33 * kKiB);
}

TEST_F(ViewsTest, OthersTextStaysTextInBothViews) {
  client_.name = "a\"b\n\x01\xff";
  Add(client_);
  EXPECT_EQ(Dump()["workloads"][0]["name"], "a\"b\n\x01\\xff");
  EXPECT_EQ(Ask("10.0.0.1", "192.0.2.1:80")["from"]["workload"], "ns/a\"b\n\x01\\xff");
}

TEST_F(ViewsTest, ExplainsAServicesEndpointsAndShowsTheOneThatDenies) {
  mesh::Workload strict = records::MemberOf("web", records::Pod("strict", {"10.0.0.3"}));
  mesh::Policy deny = records::Deny("no-client", From("other"));
  deny.rules.push_back({{From("client")}});
  deny.scope = mesh::Policy::Scope::kWorkloadSelector;
  strict.authorization_policies = {deny.Key()};
  Add(client_, server_, strict, web_, deny, records::Allow("all", From("client")));
  const json answer = Ask("ns/client", "10.96.0.1:80");
  EXPECT_EQ(answer["route"], "hbone");
  EXPECT_EQ(answer["service"], "web");
  EXPECT_EQ(answer["expectedIdentities"],
            json::array({records::Id("ns", "server").uri(), records::Id("ns", "strict").uri()}));
  EXPECT_EQ(answer["endpoints"][0]["addresses"], json::array({"10.0.0.2:8080"}));
  EXPECT_EQ(answer["endpoints"][0]["verdict"], "allowed");
  EXPECT_EQ(answer["endpoints"][1]["verdict"], "denied");
  EXPECT_EQ(answer["authorization"]["reason"],
            "connection closed due to policy rejection: explicitly denied by: ns/no-client");
  EXPECT_EQ(answer["authorization"]["policies"][0]["decided"], false);
  EXPECT_EQ(answer["authorization"]["policies"][1], json::parse(R"({"policy": "ns/no-client",
      "action": "Deny", "scope": "WorkloadSelector", "dryRun": false, "decided": true, "rule": 1,
      "clauses": [[{"serviceAccounts": [{"namespace": "ns", "serviceAccount": "client"}]}]]})"));
  EXPECT_EQ(Ask("10.0.0.1", "10.96.0.1:80"), answer);
}

TEST_F(ViewsTest, ExplainsAnUnknownSourceAsAPlaintextOutsider) {
  Add(client_, server_, web_,
      records::Deny("strict", {.not_principals = {{mesh::StringMatch::Kind::kPresence}}}));
  for (const char* to : {"10.0.0.2:8080", "10.96.0.1:80"}) {
    const json answer = Ask("192.0.2.1", to);
    EXPECT_EQ(answer["route"], "plaintext");
    EXPECT_EQ(answer["authorization"]["peer"]["identity"], nullptr);
    EXPECT_EQ(answer["authorization"]["verdict"], "denied");
    EXPECT_EQ(Ask("ns/client", to)["authorization"]["verdict"], "allowed");
    EXPECT_EQ(Ask("ns/client", to)["authorization"]["refusal"], nullptr);
  }
}

TEST_F(ViewsTest, ExplainsThatTheDestinationSeesTheWaypoint) {
  web_.waypoint = records::ByAddress("10.0.0.9");
  Add(client_, server_, web_, records::Pod("waypoint", {"10.0.0.9"}),
      records::Allow("clients", From("client")));
  const json answer = Ask("ns/client", "10.96.0.1:80");
  EXPECT_EQ(answer["route"], "waypoint");
  EXPECT_EQ(answer["endpoints"][0]["workload"], "ns/waypoint");
  EXPECT_EQ(answer["authorization"]["workload"], "ns/server");
  EXPECT_EQ(answer["authorization"]["peer"]["workload"], "ns/waypoint");
  EXPECT_EQ(answer["authorization"]["verdict"], "denied");
}

TEST_F(ViewsTest, ExplainsPassthroughNoRouteARefusalAndAMissingPolicy) {
  Add(client_, web_);
  EXPECT_EQ(Ask("ns/client", "192.0.2.1:443")["route"], "passthrough");
  const json empty = Ask("ns/client", "10.96.0.1:80");
  EXPECT_EQ(empty["route"], "none");
  EXPECT_EQ(empty["reason"], "no healthy upstream: 10.96.0.1:80");
  EXPECT_EQ(empty["service"], "web");
  server_.authorization_policies = {"ns/late"};
  Add(server_);
  EXPECT_EQ(Ask("ns/client", "10.0.0.2:15006")["authorization"]["verdict"], "refused");
  EXPECT_EQ(Ask("ns/client", "10.0.0.2:15006")["authorization"]["refusal"], "no_route");
  const json waiting = Ask("ns/client", "10.0.0.2:80")["authorization"];
  EXPECT_EQ(waiting["verdict"], "undecided");
  EXPECT_EQ(waiting["refusal"], "policy_missing");
  EXPECT_EQ(waiting["missingPolicies"], json::array({"ns/late"}));
}

TEST_F(ViewsTest, ABadQuestionIsQuoted) {
  Add(client_);
  EXPECT_EQ(Ask("client", "10.0.0.2:80"),
            R"(from="client": expected namespace/pod or an IP address)");
  EXPECT_EQ(Ask("ns/nobody", "10.0.0.2:80"), R"(from="ns/nobody": the mesh has no such workload)");
  for (const char* to : {"", "web:80", "10.0.0.2", "10.0.0.2:0", "10.0.0.2:65536"}) {
    EXPECT_TRUE(
        Ask("ns/client", to).get<std::string>().starts_with(fmt::format("to=\"{}\": ", to)));
  }
}

}  // namespace
}  // namespace culvert::admin
