// How a loop's time is shared among owners, with slots of given lengths.
#include "io/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>

namespace culvert::io {
namespace {

using namespace std::chrono_literals;

struct Work final : Task {
  void RunTask() override {}
};

class Owners : public testing::Test {
 protected:
  void Give(std::size_t owner) { scheduler_.Add(work_.at(owner), tenants_.at(owner).id(), now_); }

  // Returns whose slot it was. The owner's work is done after it, unless it is `endless`.
  std::size_t RunSlot(const std::array<Duration, 3>& lengths, bool endless = true) {
    Scheduler::Queue* queue = scheduler_.BeginSlot(now_);
    const std::size_t owner = queue->id - tenants_[0].id();
    if (!endless) queue->tasks.clear();
    now_ += lengths.at(owner);
    EXPECT_EQ(scheduler_.EndSlot(lengths.at(owner)), endless);
    return owner;
  }

  Scheduler scheduler_;
  std::array<Scheduler::Tenant, 3> tenants_{
      Scheduler::Tenant(scheduler_), Scheduler::Tenant(scheduler_), Scheduler::Tenant(scheduler_)};
  std::array<Work, 3> work_;
  Instant now_ = Instant() + 1h;
};

TEST_F(Owners, BusyOnesGetEqualTimeHoweverLongTheirSlotsAre) {
  const std::array<Duration, 3> lengths = {50us, 400us, 1ms};
  std::array<Duration, 3> used{};
  for (std::size_t owner = 0; owner < 3; ++owner) Give(owner);

  for (int slot = 0; slot < 10'000; ++slot) {
    const std::size_t owner = RunSlot(lengths);
    used.at(owner) += lengths.at(owner);
  }

  EXPECT_LE(std::ranges::max(used) - std::ranges::min(used), 1ms);
}

TEST_F(Owners, AQuietOneGoesFirstEveryTime) {
  const std::array<Duration, 3> lengths = {5us, 1ms, 1ms};
  Give(1);
  Give(2);
  for (int round = 0; round < 100; ++round) {
    for (int slot = 0; slot < 3; ++slot) RunSlot(lengths);
    Give(0);
    ASSERT_EQ(RunSlot(lengths, /*endless=*/false), 0U);
  }
}

TEST_F(Owners, ALongRestEarnsOnlyABriefLead) {
  const std::array<Duration, 3> lengths = {1ms, 1ms, 1ms};
  Give(1);
  for (int slot = 0; slot < 1000; ++slot) RunSlot(lengths);

  Give(0);
  int in_a_row = 0;
  while (in_a_row < 1000 && RunSlot(lengths) == 0) ++in_a_row;

  EXPECT_EQ(in_a_row, 3);
}

TEST_F(Owners, SlotsAreShortOnlyWhileAQuietOneCompetes) {
  const std::array<Duration, 3> lengths = {5us, 1ms, 1ms};
  Give(1);
  Give(2);
  for (int slot = 0; slot < 100; ++slot) RunSlot(lengths);
  EXPECT_FALSE(scheduler_.contended());
  const Duration long_slot = scheduler_.slot_length();

  Give(0);
  RunSlot(lengths, /*endless=*/false);
  EXPECT_TRUE(scheduler_.contended());
  EXPECT_LT(scheduler_.slot_length(), long_slot / 10);

  for (int slot = 0; slot < 101; ++slot) RunSlot(lengths);
  EXPECT_FALSE(scheduler_.contended());
}

TEST_F(Owners, TheKernelsTimeForASlotCountsToo) {
  const std::array<Duration, 3> lengths = {100us, 100us, 100us};
  Give(0);
  Give(1);
  ASSERT_EQ(RunSlot(lengths), 0U);

  scheduler_.ChargeLastSlot(850us);

  for (int slot = 0; slot < 10; ++slot) EXPECT_EQ(RunSlot(lengths), 1U);
  EXPECT_EQ(RunSlot(lengths), 0U);
}

TEST_F(Owners, OneThatHasLeftGivesItsIdToTheNext) {
  std::optional<Scheduler::Tenant> tenant;
  const OwnerId first = tenant.emplace(scheduler_).id();
  EXPECT_EQ(tenant.emplace(scheduler_).id(), first);
  EXPECT_NE(Scheduler::Tenant(scheduler_).id(), first);
}

}  // namespace
}  // namespace culvert::io
