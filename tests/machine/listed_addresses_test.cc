#include "machine/listed_addresses.h"

#include <gtest/gtest.h>

#include "mesh/store.h"
#include "tests/mesh/records.h"

namespace culvert::machine {
namespace {

using mesh::test::Allow;
using mesh::test::Deny;

bool ClosesOtherAddresses(const std::vector<mesh::Policy>& policies) {
  mesh::Store store;
  store.Upsert(mesh::test::Pod("db", {"192.0.2.20"}));
  for (const mesh::Policy& policy : policies) store.Upsert(policy);
  const auto snapshot = store.Publish();
  return OnlyAddresses(*snapshot, *snapshot->FindLocalWorkload("db", "ns", "db")) ==
         std::vector{mesh::test::Ip("192.0.2.20")};
}

TEST(OnlyAddresses, AreGivenOnlyIfNoPlaintextCouldBeAdmitted) {
  const mesh::StringMatch web{.text = "cluster.local/ns/ns/sa/web"};
  const mesh::StringMatch any{.kind = mesh::StringMatch::Kind::kPresence};
  const mesh::Policy only_web = Allow("web", {.principals = {web}});
  mesh::Policy dry_run = only_web;
  dry_run.dry_run = true;

  EXPECT_TRUE(ClosesOtherAddresses({only_web}));
  EXPECT_TRUE(ClosesOtherAddresses({Allow("ns", {.namespaces = {any}})}));
  EXPECT_TRUE(ClosesOtherAddresses({Deny("strict", {.not_principals = {any}})}));

  EXPECT_FALSE(ClosesOtherAddresses({}));
  EXPECT_FALSE(ClosesOtherAddresses({dry_run}));
  EXPECT_FALSE(ClosesOtherAddresses({only_web, Allow("port", {.destination_ports = {443}})}));
  EXPECT_FALSE(ClosesOtherAddresses({Allow("others", {.not_principals = {web}})}));
  EXPECT_FALSE(ClosesOtherAddresses({Deny("web", {.principals = {web}})}));
  EXPECT_FALSE(ClosesOtherAddresses(
      {Deny("one-port", {.not_principals = {any}, .destination_ports = {80}})}));
}

}  // namespace
}  // namespace culvert::machine
