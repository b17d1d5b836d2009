#include "control/scheduler.h"

#include <gtest/gtest.h>

#include <string>

#include "tests/support/event_loop.h"

namespace culvert::control {
namespace {

using namespace std::chrono_literals;

TEST(SchedulerTest, ATaskThatIsAlreadyDueCanStillBeCancelled) {
  test::EventLoop loop;
  const std::unique_ptr<Scheduler> scheduler = MakeScheduler(loop.io());
  std::string ran;
  std::unique_ptr<Pending> second;
  const auto first = scheduler->After(0s, [&] { second.reset(); });
  second = scheduler->After(0s, [&] { ran += "second"; });
  const auto third = scheduler->After(1ms, [&] { ran += "third"; });
  ASSERT_TRUE(loop.RunUntil([&] { return !ran.empty(); }));
  EXPECT_EQ(ran, "third");
}

}  // namespace
}  // namespace culvert::control
