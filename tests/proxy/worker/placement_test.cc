#include "proxy/worker/placement.h"

#include <gtest/gtest.h>

#include <array>

#include "proxy/shared/avoid_list.h"

namespace culvert::proxy {
namespace {

using namespace std::chrono_literals;

class PlacementTest : public testing::Test {
 protected:
  PlacementTest() {
    for (std::size_t i = 0; i < loads_.size(); ++i) {
      loads_.at(i).cpu_time = [this, i] { return cpu_times_.at(i); };
    }
  }

  std::size_t ChooseAfterASecond(std::uint32_t slack = Placement::kConnectionSlack) {
    now_ += 1s;
    return placement_.Choose(slack, now_);
  }

  std::array<Load, 3> loads_;
  std::array<Duration, 3> cpu_times_{};
  Placement placement_{loads_, 0};
  Instant now_;
};

TEST_F(PlacementTest, AConnectionStaysUntilItsWorkerIsWellAhead) {
  loads_[0].flows = 4;
  loads_[1].flows = 2;
  loads_[2].flows = 1;
  EXPECT_EQ(ChooseAfterASecond(), 0U);
  EXPECT_EQ(ChooseAfterASecond(Placement::kTunnelSlack), 2U);
  loads_[0].flows = 5;
  EXPECT_EQ(ChooseAfterASecond(), 2U);
}

TEST_F(PlacementTest, ABusyWorkerPassesItOnEvenToOneThatHoldsMore) {
  loads_[1].flows = 1;
  loads_[2].flows = 1000;
  cpu_times_ = {900ms, 900ms, 10ms};
  EXPECT_EQ(ChooseAfterASecond(), 2U);
  EXPECT_EQ(ChooseAfterASecond(), 0U);
}

TEST(AvoidList, ForgetsAnEndpointInTimeAndNeverOutgrowsItsBound) {
  AvoidList list;
  const Instant now(1h);
  for (std::uint64_t host = 0; host <= AvoidList::kMaxEndpoints; ++host) {
    list.Add({host, 80}, now + 10s, now);
  }
  EXPECT_TRUE(list.Contains({0, 80}, now + 9s));
  EXPECT_FALSE(list.Contains({0, 81}, now));
  EXPECT_FALSE(list.Contains({AvoidList::kMaxEndpoints, 80}, now));
  EXPECT_TRUE(list.Empty(now + 10s));
  list.Add({1, 443}, now + 20s, now + 10s);
  EXPECT_TRUE(list.Contains({1, 443}, now + 10s));
}

}  // namespace
}  // namespace culvert::proxy
