#include <gtest/gtest.h>

#include <csignal>

#include "admin/profiles/cpu_profiler.h"
#include "admin/profiles/heap_profiler.h"
#include "profile.pb.h"
#include "tests/admin/bodies.h"

namespace culvert::admin {
namespace {

[[gnu::noinline]] void RaiseProfilingSignals() {
  for (int i = 0; i < 5; ++i) EXPECT_EQ(std::raise(SIGPROF), 0);
}

TEST(CpuProfile, NamesTheFunctionThatWasRunning) {
  CpuProfiler profiler(1);
  RaiseProfilingSignals();
  perftools::profiles::Profile profile;
  ASSERT_TRUE(profile.ParseFromString(Gunzip(WholeBody(EncodeProfile(profiler.Finish())))));

  const auto text = [&](std::int64_t index) {
    return profile.string_table(static_cast<int>(index));
  };
  EXPECT_EQ(text(0), "");
  EXPECT_EQ(text(profile.sample_type(1).type()), "cpu");
  std::uint64_t location = 0;
  for (const auto& function : profile.function()) {
    EXPECT_FALSE(text(function.name()).contains("OnProfilingSignal"));
    if (text(function.name()).contains("RaiseProfilingSignals")) location = function.id();
  }
  std::int64_t count = 0;
  for (const auto& sample : profile.sample()) {
    count += std::ranges::count(sample.location_id(), location) * sample.value(0);
  }
  EXPECT_GE(count, 5);
}

TEST(CpuProfile, ALateSignalIsHarmless) {
  static_cast<void>(CpuProfiler(1));
  RaiseProfilingSignals();
  EXPECT_TRUE(CpuProfiler(1).Finish().stacks.empty());
}

TEST(HeapProfile, ScalesSamplesUpByTheirChance) {
  const Profile profile = ParseHeapDump(
                              "heap_v2/1000\n  t*: 9: 9999 [0: 0]\n"
                              "@ 0x11 0x21\n  t*: 2: 2000 [0: 0]\n  t0: 1: 1000 [0: 0]\n"
                              "@ 0x31\n  t*: 1: 1000000 [0: 0]\n\nMAPPED_LIBRARIES:\n")
                              .value();
  ASSERT_EQ(profile.stacks.size(), 2);
  EXPECT_EQ(profile.stacks.at({0x10, 0x20}).amount, 3164);  // 2000 / (1 - 1/e)
  EXPECT_EQ(profile.stacks.at({0x30}).amount, 1000000);
  EXPECT_FALSE(ParseHeapDump("heap_v3/1000\n"));
}

TEST(HeapProfile, SaysWhatItNeeds) {
  EXPECT_TRUE(TakeHeapProfile().error().message.contains("jemalloc"));
}

}  // namespace
}  // namespace culvert::admin
