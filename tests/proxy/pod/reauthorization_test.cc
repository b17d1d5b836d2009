// A change of policy reaches the flows that it concerns, a slice at a time, and no others.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "mesh/store.h"
#include "proxy/worker/inspector.h"
#include "tests/mesh/records.h"
#include "tests/support/sim_pod.h"

namespace culvert::proxy {
namespace {

using namespace std::chrono_literals;
using Scope = mesh::Policy::Scope;

// Records the revision of the policies that it was last authorized under.
class RecordingFlow final : public Flow {
 public:
  RecordingFlow(ServedPod& pod, std::uint64_t& seen)
      : Flow(pod, IpAddress(), std::nullopt, {}), seen_(seen) {}

  [[nodiscard]] io::Movable* movable() override { return nullptr; }
  void Describe(Inspection& inspection) const override { inspection.connections.emplace_back(); }
  void Reauthorize() override { seen_ = context().mesh->policy_revision(); }

 private:
  std::uint64_t& seen_;
};

class Reauthorization : public testing::Test {
 protected:
  Reauthorization() {
    mesh::Workload record = mesh::test::Pod("pod", {"10.0.0.1"});
    record.authorization_policies = std::vector<mesh::Name>{"ns/named"};
    store_.Upsert(record);
    Publish();
    for (std::uint64_t& seen : seen_) flows_.push_back(&pod_.Add<RecordingFlow>(seen));
  }

  void Publish() {
    const auto previous = std::exchange(pod_.context().mesh, store_.Publish());
    pod_.OnMeshChanged(*previous);
  }

  // Each call changes the policy.
  void Change(std::string_view ns, std::string_view name, Scope scope) {
    mesh::Policy policy = mesh::test::Deny(name, {.destination_ports = {++port_}});
    policy.ns = ns;
    policy.scope = scope;
    store_.Upsert(std::move(policy));
    Publish();
  }

  [[nodiscard]] std::size_t UpToDate() const {
    return std::ranges::count(seen_, store_.snapshot()->policy_revision());
  }

  static constexpr std::size_t kFlows = 2000;

  mesh::Store store_;
  std::vector<std::uint64_t> seen_ = std::vector<std::uint64_t>(kFlows);
  test::World world_;
  test::SimPod worker_{world_};
  ServedPod pod_{worker_.served().context(),
                 std::make_shared<const inpod::Pod>(inpod::PodInfo{"uid", "pod", "ns", "pod"}),
                 /*transparent=*/true, std::make_shared<Usage>()};
  std::vector<Flow*> flows_;
  std::uint16_t port_ = 0;
};

TEST_F(Reauthorization, APolicyThatDoesNotApplyCostsNoFlowAnything) {
  Change("other", "wide", Scope::kNamespace);
  Change("other", "named", Scope::kWorkloadSelector);
  Change("ns", "unnamed", Scope::kWorkloadSelector);
  store_.RemovePolicy("other/wide");
  Publish();
  world_.Run(1s);
  EXPECT_EQ(std::ranges::count(seen_, 0), kFlows);
}

TEST_F(Reauthorization, EachWayInWhichAPolicyAppliesReachesEveryFlow) {
  for (const auto& [ns, name, scope] :
       {std::tuple("root", "all", Scope::kGlobal), std::tuple("ns", "wide", Scope::kNamespace),
        std::tuple("ns", "named", Scope::kWorkloadSelector)}) {
    for (const char* event : {"added", "changed"}) {
      Change(ns, name, scope);
      world_.Run(1s);
      EXPECT_EQ(UpToDate(), kFlows) << name << " " << event;
    }
    store_.RemovePolicy(fmt::format("{}/{}", ns, name));
    Publish();
    world_.Run(1s);
    EXPECT_EQ(UpToDate(), kFlows) << name << " removed";
  }
}

TEST_F(Reauthorization, OneTurnDoesOneSliceHoweverManyChangesCame) {
  for (int i = 0; i < 150; ++i) Change("ns", "wide", Scope::kNamespace);
  world_.loop.RunOnce();
  EXPECT_GT(UpToDate(), 0);
  EXPECT_LE(UpToDate(), 64);
  world_.Run(1s);
  EXPECT_EQ(UpToDate(), kFlows);
}

TEST_F(Reauthorization, ConstantChangesAndNewFlowsStarveNoFlow) {
  std::uint64_t ignored = 0;
  for (int turn = 0; turn < 80; ++turn) {
    Change("ns", "wide", Scope::kNamespace);
    world_.Run(1ns);  // The next slice is due one tick after the last.
    for (int i = 0; i < 300; ++i) pod_.Add<RecordingFlow>(ignored);
  }
  EXPECT_EQ(std::ranges::count(seen_, 0), 0);
  world_.Run(1s);
  EXPECT_EQ(UpToDate(), kFlows);
}

TEST_F(Reauthorization, APassReusesADecisionOnlyForTheSameFactsAndPolicies) {
  const auto denied = [this](std::uint16_t port) {
    const PolicyDecision decision = pod_.Reauthorize({.destination = {IpAddress(), port}});
    return decision.outcome == PolicyDecision::Outcome::kDenied;
  };
  Change("ns", "named", Scope::kWorkloadSelector);
  world_.loop.RunOnce();
  EXPECT_TRUE(denied(1));
  EXPECT_FALSE(denied(2));

  Change("ns", "named", Scope::kWorkloadSelector);

  EXPECT_FALSE(denied(1));
  EXPECT_TRUE(denied(2));
}

TEST_F(Reauthorization, ADumpBesideItTakesSlicesAndOutlivesItsFlows) {
  Inspector inspector(pod_.context());
  std::optional<Inspection> dump;
  inspector.Inspect(std::array{&pod_}, [&dump](Inspection done) { dump = std::move(done); });
  Change("ns", "wide", Scope::kNamespace);
  world_.loop.RunOnce();
  EXPECT_FALSE(dump);

  for (std::size_t i = kFlows - 1; i >= 10; --i) pod_.Remove(*flows_[i]);
  world_.Run(1s);

  // The two jobs shared the first slice.
  EXPECT_EQ(dump.value_or(Inspection()).connections.size(), 10U + 32U);
}

TEST_F(Reauthorization, FlowsMayEndDuringAPass) {
  Change("ns", "wide", Scope::kNamespace);
  world_.loop.RunOnce();
  for (std::size_t i = kFlows - 1; i >= 10; --i) pod_.Remove(*flows_[i]);
  seen_.resize(10);
  world_.Run(1s);
  EXPECT_EQ(UpToDate(), 10);
}

}  // namespace
}  // namespace culvert::proxy
