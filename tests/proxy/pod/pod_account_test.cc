#include "proxy/pod/pod_account.h"

#include <gtest/gtest.h>

#include <list>
#include <memory>

#include "tests/support/sim_world.h"

namespace culvert::proxy {
namespace {

constexpr std::int64_t kBudgetBytes = 64 * kMiB;
constexpr std::int64_t kBudgetDescriptors = 800;

class PodAccountTest : public ::testing::Test, PodAccount::Owner {
 protected:
  // One worker's account of a pod.
  PodAccount& Open(std::shared_ptr<Usage> usage = std::make_shared<Usage>()) {
    return accounts_.emplace_back(world_.loop, budget_, std::move(usage), worker_metrics_, pod_,
                                  static_cast<Owner&>(*this));
  }

  Charge& Queue(PodAccount& account, std::size_t bytes) {
    Charge& charge = charges_.emplace_back(account, Cost{});
    charge.SetQueued(bytes);
    return charge;
  }

  bool EvictHandshake() override {
    if (dispensable_.empty()) return false;
    dispensable_.pop_back();
    return true;
  }
  void OnBudgetShort() override { ++alarms_; }

  test::World world_;
  telemetry::Registry registry_;
  Metrics metrics_{registry_};
  WorkerMetrics worker_metrics_{metrics_};
  inpod::Pod pod_{{.name = "pod"}};
  NodeBudget budget_{{kBudgetBytes, kBudgetDescriptors}};
  std::list<PodAccount> accounts_;
  std::list<Charge> charges_;
  std::list<Charge> dispensable_;
  int alarms_ = 0;
};

TEST_F(PodAccountTest, APodAloneIsSlowedAtAHalfRefusedAtThreeQuartersAndCutAtSevenEighths) {
  PodAccount& account = Open();
  Charge& queue = Queue(account, 0);
  for (std::size_t mebibytes = 1; mebibytes < 64; mebibytes += 2) {
    SCOPED_TRACE(mebibytes);
    queue.SetQueued(mebibytes * kMiB);
    EXPECT_EQ(account.Shortage({}, Pressure::kRefused), mebibytes > 48 ? "memory" : "");
    EXPECT_EQ(account.slowed(), mebibytes > 32);
    EXPECT_EQ(account.BytesToShed() > 0, mebibytes > 56);
  }
}

TEST_F(PodAccountTest, AGrowingNeighbourExhaustsThePodThatHoldsMostAndRaisesTheAlarm) {
  PodAccount& hoarder = Open();
  Queue(hoarder, 55 * kMiB);
  ASSERT_EQ(hoarder.BytesToShed(), 0U);
  world_.Run();
  alarms_ = 0;

  PodAccount& neighbour = Open();
  Queue(neighbour, 5 * kMiB);
  world_.Run();

  EXPECT_EQ(alarms_, 1);
  EXPECT_GT(hoarder.excess(), 0);
  EXPECT_EQ(neighbour.excess(), 0);
}

TEST_F(PodAccountTest, WhatTheKernelHoldsForASocketThatIsNotReadIsChargedUntilItIsRead) {
  PodAccount& account = Open();
  const auto [near, far] = world_.engine.MakeConnection();
  io::Handle<io::Socket> socket = world_.Adopt(near);
  socket->MeterWith(account.meter());
  test::App reader(std::move(socket));
  const test::App writer(world_.Adopt(far));
  reader.channel->Pace(0, 0);
  world_.Run(std::chrono::minutes(1));

  writer.Write(std::string(50 * kKiB, 'x'));
  world_.Run(std::chrono::seconds(2));
  EXPECT_EQ(budget_.used().Read().bytes, 50 * kKiB);
  EXPECT_EQ(budget_.used().socket_bytes(), 50 * kKiB);

  reader.Read();
  world_.Run(std::chrono::seconds(2));
  EXPECT_EQ(budget_.used().Read().bytes, 0);
}

TEST_F(PodAccountTest, APodReservesAQuarterOfTheBudgetForBuffersAndLeavesSomeToTheNext) {
  const auto reserve_all = [this] {
    io::SocketMeter::Account& account = Open().meter().account();
    int mebibytes = 0;
    while (mebibytes < 64 && account.ReserveBuffers(kMiB)) ++mebibytes;
    return mebibytes;
  };
  EXPECT_EQ(reserve_all(), 16);
  EXPECT_EQ(reserve_all(), 8);
  EXPECT_EQ(budget_.used().Read().bytes, 0);
}

TEST_F(PodAccountTest, TheWorkerWithTheQueuesShedsWhateverElseTheOtherHolds) {
  const auto usage = std::make_shared<Usage>();
  PodAccount& with_connections = Open(usage);
  PodAccount& with_queues = Open(usage);
  charges_.emplace_back(with_connections, Cost{.kib = 47 * 1024});
  Queue(with_queues, 10 * kMiB);

  EXPECT_GT(with_queues.BytesToShed(), 0U);
  EXPECT_FALSE(with_queues.HoldsLittle(2));
  EXPECT_TRUE(with_connections.HoldsLittle(2));
}

TEST_F(PodAccountTest, WhatIsDispensableMakesWayForDnsToo) {
  PodAccount& account = Open();
  dns::Account& allowance = account;
  for (int i = 0; i < 700; ++i) dispensable_.emplace_back(account, Cost{.descriptors = 1});

  ASSERT_TRUE(allowance.Take({.sockets = 2, .kib = 256}));

  EXPECT_EQ(dispensable_.size(), 698U);
  EXPECT_EQ(budget_.used().Read().bytes, 256 * 1024);
  EXPECT_FALSE(allowance.Take({.kib = 56 * 1024}));
  allowance.Return({.sockets = 2, .kib = 256});
  EXPECT_EQ(budget_.used().Read().bytes, 0);
}

}  // namespace
}  // namespace culvert::proxy
