#include "tests/simulation/simulation.h"

#include <gtest/gtest.h>

#include <array>
#include <chrono>

#include "tests/simulation/crypto.h"
#include "tests/simulation/node.h"

namespace culvert::simulation {
namespace {

constexpr std::uint64_t kActions = 100;
// This is longer than every timeout of the proxy.
constexpr Duration kFinishTimeout = std::chrono::minutes(6);

class Script : Pinned {
 public:
  explicit Script(Environment& environment) : env_(environment) {}

  void Run() {
    ActAtRandom();
    // Stalled readers can hold up a set-up, and with it a handover.
    traffic_.ResumeReaders();
    scheduler_.Await([this] { return !Upgrading(); });
    AuditWindows();
    traffic_.FinishWriters();
    scheduler_.Await([this] { return traffic_.AllClosed(); }, scheduler_.now() + kFinishTimeout);
    AuditWindows();
    // A request that was on its way when its client closed may have reached a server since.
    scheduler_.Await([this] { return traffic_.AllClosed(); }, scheduler_.now() + kFinishTimeout);
    traffic_.Verify();
    for (Node& node : nodes_) node.process().Exit();
  }

 private:
  void ActAtRandom() {
    const bool faults = env_.OneIn(2);
    const std::uint64_t first_upgrade = env_.random.Below(kActions);
    for (std::uint64_t action = 0; action < kActions; ++action) {
      traffic_.ActAtRandom();
      if (action == first_upgrade || (action > first_upgrade && env_.OneIn(60))) {
        Node& node = nodes_.at(env_.random.Below(nodes_.size()));
        if (!node.upgrading()) {
          if (Upgrading()) env_.Count("both nodes upgrade at once");
          node.StartUpgrade(faults);
        }
      }
      scheduler_.Yield(env_.random.Below(6));
      if (env_.OneIn(50)) Pause();
    }
  }

  // The pauses add up to far less than a timeout, so none excuses a failure.
  void Pause() {
    scheduler_.AwaitIdle();
    if (!Upgrading()) traffic_.NoteTunnelsSound();
    scheduler_.Sleep(std::chrono::milliseconds(env_.random.Below(150)));
  }

  [[nodiscard]] bool Upgrading() const { return nodes_[0].upgrading() || nodes_[1].upgrading(); }

  void AuditWindows() {
    scheduler_.AwaitIdle();
    for (Node& node : nodes_) windows_.Inspect(node.process());
  }

  Environment& env_;
  Scheduler& scheduler_ = env_.scheduler;
  Fabric fabric_{env_};
  Traffic traffic_{env_, fabric_};
  WindowAudit windows_{env_};
  std::array<Node, 2> nodes_{Node(env_, fabric_, {traffic_, windows_}, 0),
                             Node(env_, fabric_, {traffic_, windows_}, 1)};
};

void CountNetworkEvents(Environment& environment) {
  const test::SimNetwork::Counts& counts = environment.network.counts();
  environment.Count("a read is short", counts.short_reads);
  environment.Count("a write is short", counts.short_writes);
  environment.Count("a completion is delayed", counts.delayed_completions);
  environment.Count("a result beats its cancellation", counts.late_cancellations);
  environment.Count("a socket is reset", counts.resets);
  environment.Count("a receive finds no buffer", counts.starved_receives);
  environment.Count("a socket is full", counts.full_sockets);
  environment.Count("a nonce is checked", EncryptedRecords());
}

}  // namespace

Outcome Simulate(std::uint64_t seed) {
  SCOPED_TRACE(fmt::format("seed {}", seed));
  // The certificates must not depend on which seed runs first.
  ResetCrypto(0);
  std::ignore = Cluster::Get();
  ResetCrypto(~seed);

  Environment environment(seed);
  {
    Script script(environment);
    environment.scheduler.Run([&script] { script.Run(); });
  }
  EXPECT_EQ(environment.network.CountOpenDescriptors(), 0U) << "descriptors have leaked";
  CountNetworkEvents(environment);
  return {environment.scheduler.trace(), environment.coverage};
}

}  // namespace culvert::simulation
