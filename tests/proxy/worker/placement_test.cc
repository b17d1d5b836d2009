#include "proxy/worker/placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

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

class PairPlacementTest : public PlacementTest {
 protected:
  // Places a connection, which stays open.
  std::size_t Open(std::string_view destination = "10.0.0.1") {
    now_ += 1s;
    open_.push_back(affinity_.Find("pod", IpAddress::Parse(destination).value(), random_));
    return placement_.ChooseForPair(open_.back(), now_);
  }

  Random random_{1};
  Affinity affinity_{3};
  std::vector<Affinity::Use> open_;
};

TEST_F(PairPlacementTest, APairKeepsItsWorkerUntilItHasManyConnections) {
  ASSERT_EQ(Open(), 0U);
  loads_[0].flows = 1000;
  EXPECT_EQ(Open("10.0.0.2"), 1U);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Open(), 0U);
  EXPECT_EQ(Open(), 1U);
  open_.clear();
  EXPECT_EQ(Open(), 0U);
}

TEST_F(PairPlacementTest, ABusyWorkerKeepsOnlyAPairsFirstConnectionAndASaturatedOneNone) {
  ASSERT_EQ(Open(), 0U);
  open_.clear();
  cpu_times_[0] += 700ms;
  EXPECT_EQ(Open(), 0U);
  cpu_times_[0] += 700ms;
  EXPECT_EQ(Open(), 1U);
  open_.clear();
  cpu_times_[0] += 950ms;
  EXPECT_EQ(Open(), 1U);
}

TEST_F(PairPlacementTest, FiveThousandPairsAreAllRemembered) {
  const auto round = [this] {
    std::vector<std::size_t> workers;
    for (int i = 0; i < 5000; ++i) {
      workers.push_back(Open(fmt::format("10.0.{}.{}", i / 250, i % 250)));
      ++loads_.at(workers.back()).flows;
      open_.clear();
    }
    return workers;
  };
  const std::vector<std::size_t> first = round();
  loads_[1].flows = 0;
  EXPECT_EQ(round(), first);
  EXPECT_GT(std::ranges::count(first, 2U), 1600);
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
