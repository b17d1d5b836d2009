#include "io/watchdog.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

#include "io/engine.h"
#include "io/loop.h"

namespace culvert::io {
namespace {

// The test sends each tick by hand, to a watchdog whose own timer never fires.
constexpr Duration kNever = std::chrono::hours(100);
void Tick(int count) {
  for (int i = 0; i < count; ++i) ASSERT_EQ(::raise(SIGRTMIN), 0);
}

void RunTurn(Loop::Message work) {
  Loop loop(MakeEngine(EngineKind::kEpoll).value());
  loop.Post(std::move(work));
  loop.RunOnce();
}

class WatchdogDeathTest : public testing::Test {
 protected:
  WatchdogDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(WatchdogDeathTest, ATurnThatNeverEndsAbortsTheProcess) {
  const auto hang = [] {
    const Watchdog watchdog(std::chrono::milliseconds(10));
    RunTurn([] {
      for (int i = 0; i < 1000; ++i) ::sleep(60);  // Each tick cuts one short.
    });
  };
  EXPECT_EXIT(hang(), testing::KilledBySignal(SIGABRT), "a worker is stuck");
}

TEST_F(WatchdogDeathTest, OnlyTicksWithinOneTurnCount) {
  const Watchdog watchdog(kNever);
  Tick(100);
  for (int turn = 0; turn < 3; ++turn) RunTurn([] { Tick(10); });
  Tick(100);
  EXPECT_EXIT(RunTurn([] { Tick(11); }), testing::KilledBySignal(SIGABRT), "a worker is stuck");
}

}  // namespace
}  // namespace culvert::io
