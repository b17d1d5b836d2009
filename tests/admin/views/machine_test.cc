// What `status` and `explain` say of a machine.
#include <gtest/gtest.h>

#include "admin/views/explain.h"
#include "admin/views/machine_json.h"
#include "mesh/store.h"
#include "tests/mesh/records.h"

namespace culvert::admin {
namespace {

class MachineViewTest : public ::testing::Test {
 protected:
  void SetUp() override {
    const mesh::Workload own = mesh::test::Pod("own", {"10.0.0.1"});
    store_.Upsert(own);
    store_.Upsert(mesh::test::Pod("peer", {"10.0.0.2"}));
    store_.Upsert(
        mesh::test::Deny("plain", {.not_principals = {{mesh::StringMatch::Kind::kPresence}}}));
    store_.Publish();
    const mesh::Snapshot& mesh = *store_.snapshot();
    circumstances_.machine = {
        {.installed = true,
         .exclusions = {{22}, {2222}, {mesh::test::Prefix("10.9.0.0/16")}},
         .addresses = {mesh::test::Ip("10.0.0.1"), mesh::test::Ip("fd00::1")}},
        &mesh,
        mesh.FindWorkload(own.uid)};
  }

  Json Ask(std::string_view from, std::string_view to) {
    return Json::parse(Explain(*store_.snapshot(), {}, from, to, circumstances_).value());
  }

  mesh::Store store_;
  Circumstances circumstances_;
};

TEST_F(MachineViewTest, StatusHasExclusionsUnlistedAddressesAndPolicies) {
  const Json json = MachineJson(circumstances_.machine);
  EXPECT_EQ(json["rules"], "in place");
  EXPECT_EQ(json["excludedInboundPorts"].dump(), "[22]");
  EXPECT_EQ(json["excludedDestinations"].dump(), R"(["10.9.0.0/16"])");
  EXPECT_EQ(json["unlistedAddresses"].dump(), R"(["fd00::1"])");
  EXPECT_EQ(json["policies"].dump(), R"(["ns/plain"])");
  circumstances_.machine->report.faults = {"the nftables rules are gone"};
  EXPECT_EQ(MachineJson(circumstances_.machine)["rules"], "damaged");
}

TEST_F(MachineViewTest, AnExcludedDestinationIsDialledWithNoIdentity) {
  EXPECT_EQ(Ask("ns/own", "10.0.0.2:80")["route"], "hbone");
  EXPECT_EQ(Ask("ns/own", "10.9.0.1:80")["route"], "excluded");
  const Json answer = Ask("ns/own", "10.0.0.2:2222");
  EXPECT_EQ(answer["route"], "excluded");
  EXPECT_EQ(answer["authorization"]["verdict"], "denied");
  EXPECT_EQ(Ask("ns/peer", "10.0.0.1:2222")["route"], "hbone");
}

TEST_F(MachineViewTest, AnExcludedPortMeetsNoPolicy) {
  EXPECT_EQ(Ask("192.0.2.1", "10.0.0.1:80")["authorization"]["verdict"], "denied");
  EXPECT_EQ(Ask("192.0.2.1", "10.0.0.2:22")["authorization"]["verdict"], "denied");
  const Json answer = Ask("192.0.2.1", "10.0.0.1:22");
  EXPECT_EQ(answer["route"], "excluded");
  EXPECT_TRUE(answer["authorization"].is_null());
}

TEST_F(MachineViewTest, AnAnswerNamesARejectedFileMissingRulesAndAnUnlistedAddress) {
  EXPECT_EQ(Ask("ns/peer", "10.0.0.1:80")["notes"].dump(), "[]");
  circumstances_.local_config = {.error = "line 3: oops"};
  circumstances_.machine->report.faults = {"the nftables rules are gone"};
  const std::string notes = Ask("ns/peer", "[fd00::1]:80")["notes"].dump();
  for (const char* part : {"line 3: oops", "rules are gone", "does not list it"}) {
    EXPECT_TRUE(notes.contains(part)) << notes;
  }
}

}  // namespace
}  // namespace culvert::admin
