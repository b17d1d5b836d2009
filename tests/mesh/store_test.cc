#include "mesh/store.h"

#include <gtest/gtest.h>

#include "tests/mesh/records.h"

namespace culvert::mesh::test {
namespace {

class StoreTest : public ::testing::Test {
 protected:
  StoreTest() {
    store_.Subscribe([this](const Update& update) {
      ++updates_;
      prefetch_ = update.identities_to_prefetch;
      forget_ = update.identities_to_forget;
    });
  }

  static Workload Local(Workload workload) {
    workload.node = "here";
    return workload;
  }
  std::string OwnerOf(std::string_view ip) {
    const Workload* workload = store_.Publish()->FindWorkloadByIp("", Ip(ip));
    return workload != nullptr ? workload->name : "none";
  }
  void AddService(std::string_view ns, std::string_view hostname, std::string_view vip,
                  bool canonical = false, Visibility visibility = Visibility::kPublic) {
    Service service = Svc(hostname, {vip});
    service.ns = ns;
    service.canonical = canonical;
    service.visibility = visibility;
    store_.Upsert(service);
  }
  std::string ServiceAt(std::string_view ip, std::string_view client_ns = "ns") {
    const Service* service = store_.Publish()->FindServiceByIp("", Ip(ip), client_ns);
    return service != nullptr ? std::string(service->hostname) : "none";
  }

  Store store_{"here"};
  int updates_ = 0;
  std::vector<SpiffeId> prefetch_;
  std::vector<SpiffeId> forget_;
};

TEST(InternedTest, EqualValuesAreStoredOnceAndOutliveTheirFirstHolder) {
  auto first = std::make_unique<Name>("interned text");
  const Name second = std::string("interned text");
  EXPECT_EQ(first->address(), second.address());
  first.reset();
  EXPECT_EQ(second, "interned text");
  EXPECT_NE(second, Name("other text"));
  EXPECT_EQ(Name(""), Name());
  EXPECT_EQ((List<Name>{"a", "b"}), (List<Name>{"a", "b"}));
  EXPECT_NE((List<Name>{"a", "b"}), (List<Name>{"b", "a"}));
}

TEST_F(StoreTest, ShowsChangesOnlyOncePublishedAndFillsInDefaults) {
  store_.Upsert(Workload{.uid = "vm", .ns = "ns"});
  EXPECT_EQ(store_.snapshot()->workload_count(), 0);
  const Workload* vm = store_.Publish()->FindWorkload("vm");
  EXPECT_EQ(*vm->identity(), Id("ns", "default"));
  EXPECT_EQ(vm->cluster_id, "Kubernetes");
}

TEST_F(StoreTest, ResendingTheSameRecordsInAnotherFormChangesNothing) {
  store_.Upsert(MemberOf("a", MemberOf("b", Pod("pod", {"10.0.0.1"}))));
  store_.Upsert(Svc("a", {"10.96.0.1"}));
  store_.Upsert(Deny("p", {}));
  const auto before = store_.Publish();
  store_.Upsert(MemberOf("b", MemberOf("a", Pod("pod", {"10.0.0.1", "10.0.0.1"}))));
  store_.Upsert(Svc("a", {"10.96.0.1/32"}));
  store_.Upsert(Deny("p", {}));
  EXPECT_FALSE(store_.RemoveWorkload("unknown"));
  EXPECT_FALSE(store_.RemoveService("no slash"));
  EXPECT_EQ(store_.Publish(), before);
  EXPECT_EQ(updates_, 1);
}

TEST_F(StoreTest, RevisionsMoveOnlyWithWhatTheyCover) {
  const auto empty = store_.Publish();
  store_.Upsert(Pod("remote", {}));
  EXPECT_EQ(store_.Publish()->local_revision(), empty->local_revision());
  store_.Upsert(Local(Pod("local", {})));
  const auto with_pod = store_.Publish();
  EXPECT_NE(with_pod->local_revision(), empty->local_revision());
  EXPECT_EQ(with_pod->policy_revision(), empty->policy_revision());
  store_.Upsert(Deny("p", {}));
  const auto with_policy = store_.Publish();
  EXPECT_NE(with_policy->policy_revision(), empty->policy_revision());
  store_.RemovePolicy("ns/p");
  store_.RemoveWorkload(UidOf("local"));
  EXPECT_NE(store_.Publish()->policy_revision(), with_policy->policy_revision());
  EXPECT_NE(store_.Publish()->local_revision(), with_pod->local_revision());
}

TEST_F(StoreTest, FreesASnapshotItselfOnceReadersLetGo) {
  store_.Upsert(Pod("a", {}));
  auto held = store_.Publish();
  const std::weak_ptr<const Snapshot> watched = held;
  store_.RemoveWorkload(UidOf("a"));
  store_.Publish();
  held.reset();
  EXPECT_FALSE(watched.expired());
  store_.FreeRetired();
  EXPECT_TRUE(watched.expired());
}

TEST_F(StoreTest, PublishesNothingWhileAChangeIsHeldBack) {
  auto hold = store_.DeferPublishing();
  store_.Upsert(Pod("a", {}));
  EXPECT_EQ(store_.Publish()->workload_count(), 0);
  hold.reset();
  EXPECT_EQ(store_.Publish()->workload_count(), 1);
  EXPECT_EQ(updates_, 1);
}

TEST_F(StoreTest, LocalWorkloadNeedsThisNodeAndAllThreeNames) {
  store_.Upsert(Local(Pod("a", {})));
  store_.Upsert(Pod("b", {}));
  const auto mesh = store_.Publish();
  EXPECT_NE(mesh->FindLocalWorkload("a", "ns", "a"), nullptr);
  EXPECT_EQ(mesh->FindLocalWorkload("a", "ns", "other"), nullptr);
  EXPECT_EQ(mesh->FindLocalWorkload("a", "other", "a"), nullptr);
  EXPECT_EQ(mesh->FindLocalWorkload("b", "ns", "b"), nullptr);
}

TEST_F(StoreTest, TerminatingPodNeverTakesItsAddressBack) {
  Workload old = Pod("old", {"10.0.0.1"});
  store_.Upsert(old);
  store_.Upsert(Pod("new", {"10.0.0.1"}));
  old.canonical_revision = "touched";
  store_.Upsert(old);
  EXPECT_EQ(OwnerOf("10.0.0.1"), "new");
  store_.RemoveWorkload(old.uid);
  EXPECT_EQ(OwnerOf("10.0.0.1"), "new");
  old.healthy = false;
  store_.Upsert(old);
  EXPECT_EQ(OwnerOf("10.0.0.1"), "new");
}

TEST_F(StoreTest, SharedAddressGoesToAPodAndThenToHbone) {
  Workload plain = Pod("plain", {"10.0.0.1"});
  plain.protocol = TunnelProtocol::kTcp;
  Workload entry = Pod("entry", {"10.0.0.1"});
  entry.uid = "c/networking.istio.io/WorkloadEntry/ns/entry";
  for (const Workload& it : {Pod("meshed", {"10.0.0.1"}), plain, entry}) store_.Upsert(it);
  for (const char* next : {"meshed", "plain"}) {
    EXPECT_EQ(OwnerOf("10.0.0.1"), next);
    store_.RemoveWorkload(UidOf(next));
  }
  EXPECT_EQ(OwnerOf("10.0.0.1"), "entry");
}

TEST_F(StoreTest, SharedVipGoesToOwnNamespaceThenCanonicalThenEarliestThenPrefixes) {
  AddService("x", "earliest", "10.96.0.1");
  AddService("x", "later", "10.96.0.1");
  AddService("y", "canonical", "10.96.0.1", true);
  AddService("ns", "own", "10.96.0.1");
  AddService("z", "hidden", "10.96.0.1", true, Visibility::kNamespace);
  AddService("x", "wide", "10.96.0.0/16", true);
  AddService("x", "narrow", "10.96.0.0/24");
  AddService("ns", "own-prefix", "10.0.0.0/8");
  EXPECT_EQ(ServiceAt("10.96.0.1", "z"), "hidden");
  for (const std::string_view key :
       {"ns/own", "y/canonical", "x/earliest", "x/later", "ns/own-prefix", "x/narrow", "x/wide"}) {
    EXPECT_EQ(ServiceAt("10.96.0.1"), key.substr(key.find('/') + 1));
    store_.RemoveService(key);
  }
  EXPECT_EQ(ServiceAt("10.96.0.1"), "none");
}

TEST_F(StoreTest, HostnamesRankLikeVipsAndKeepTheirOrderThroughUpdates) {
  AddService("x", "db", "10.96.0.1");
  AddService("y", "db", "10.96.0.2", false, Visibility::kNamespace);
  AddService("x", "db", "10.96.0.3");
  const auto mesh = store_.Publish();
  EXPECT_EQ(mesh->FindServiceByHostname("db", "ns")->ns, "x");
  EXPECT_EQ(mesh->FindServiceByHostname("db", "y")->ns, "y");
  EXPECT_EQ(mesh->ServicesByHostname("db"),
            (std::vector{mesh->FindService("x", "db"), mesh->FindService("y", "db")}));
  EXPECT_EQ(ServiceAt("10.96.0.1"), "none");
}

TEST_F(StoreTest, ReportsAnIdentitysFirstAndLastLocalWorkload) {
  Workload successor = Local(Pod("successor", {}));
  successor.service_account = "first";
  store_.Upsert(Local(Pod("first", {})));
  store_.Upsert(Pod("remote", {}));
  store_.Publish();
  EXPECT_EQ(prefetch_, std::vector{Id("ns", "first")});
  store_.RemoveWorkload(UidOf("first"));
  store_.Upsert(successor);
  store_.Publish();
  EXPECT_TRUE(prefetch_.empty() && forget_.empty());
  store_.RemoveWorkload(successor.uid);
  store_.Publish();
  EXPECT_EQ(forget_, std::vector{Id("ns", "first")});
}

TEST_F(StoreTest, ListsTheMissingPoliciesThatLocalWorkloadsName) {
  using Keys = std::vector<std::string_view>;
  Workload local = Local(Pod("local", {}));
  Workload remote = Pod("remote", {});
  local.authorization_policies = {"ns/b", "ns/a"};
  remote.authorization_policies = {"ns/c"};
  store_.Upsert(local);
  store_.Upsert(remote);
  EXPECT_EQ(store_.Publish()->MissingPolicies(), (Keys{"ns/a", "ns/b"}));
  store_.Upsert(Deny("a", {}));
  EXPECT_EQ(store_.Publish()->MissingPolicies(), Keys{"ns/b"});
  store_.RemovePolicy("ns/a");
  EXPECT_EQ(store_.Publish()->MissingPolicies(), (Keys{"ns/a", "ns/b"}));
  store_.RemoveWorkload(local.uid);
  EXPECT_EQ(store_.Publish()->MissingPolicies(), Keys{});
}

}  // namespace
}  // namespace culvert::mesh::test
