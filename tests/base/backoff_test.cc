#include "base/backoff.h"

#include <gtest/gtest.h>

#include <set>

namespace culvert {
namespace {

using namespace std::chrono_literals;

TEST(BackoffTest, DoublesToItsCapAndSaysWhenItIsThere) {
  Backoff backoff(1s, 5s);
  for (const Duration delay : {1s, 2s, 4s}) {
    EXPECT_FALSE(backoff.at_cap());
    EXPECT_EQ(backoff.Next(), delay);
  }
  EXPECT_TRUE(backoff.at_cap());
  EXPECT_EQ(backoff.Next(), 5s);
  EXPECT_EQ(backoff.Next(), 5s);
  backoff.Reset();
  EXPECT_EQ(backoff.Next(), 1s);
}

TEST(BackoffTest, JitterVariesEachDelayByAFifthAtMost) {
  Random random(1);
  Backoff backoff(1s, 8s);
  std::set<Duration> waits;
  for (const Duration nominal : {1s, 2s, 4s, 8s, 8s, 8s}) {
    const Duration wait = *waits.insert(backoff.NextWithJitter(random)).first;
    EXPECT_TRUE(wait >= nominal * 8 / 10 && wait <= nominal * 12 / 10);
  }
  EXPECT_EQ(waits.size(), 6);
  backoff.Reset();
  EXPECT_LE(backoff.NextWithJitter(random), 1200ms);
}

}  // namespace
}  // namespace culvert
