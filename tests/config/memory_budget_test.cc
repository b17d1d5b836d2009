#include "config/memory_budget.h"

#include <gtest/gtest.h>

#include "base/bytes.h"

namespace culvert::config {
namespace {

constexpr std::uint64_t kMachineBytes = 4096 * kMiB;

std::uint64_t DefaultBudget(std::optional<std::uint64_t> cgroup_limit_bytes) {
  Environment unset({});
  return ReadMemoryBudget(unset, kMachineBytes, cgroup_limit_bytes);
}

TEST(MemoryBudget, IsAtMostHalfOfTheMachineByDefault) {
  EXPECT_EQ(DefaultBudget(std::nullopt), kMachineBytes / 2);
  EXPECT_EQ(DefaultBudget(kMachineBytes), kMachineBytes / 2);
}

TEST(MemoryBudget, IsACgroupsLimitLessAReserveByDefault) {
  EXPECT_EQ(DefaultBudget(1024 * kMiB), 760 * kMiB);
  EXPECT_EQ(DefaultBudget(64 * kMiB), 40 * kMiB);
  EXPECT_EQ(DefaultBudget(24 * kMiB), 16 * kMiB);
  EXPECT_EQ(DefaultBudget(kMiB), 16 * kMiB);
}

TEST(MemoryBudget, ChargesSocketsInFullUnlessTheLimitLeavesThemOut) {
  CgroupLimits cgroup{.memory_bytes = 64 * kMiB};
  EXPECT_EQ(SocketBytesPerChargedByte(40 * kMiB, 8000 * kMiB, cgroup), 1U);
  cgroup.memory_excludes_sockets = true;
  EXPECT_EQ(SocketBytesPerChargedByte(40 * kMiB, 8000 * kMiB, cgroup), 100U);
  EXPECT_EQ(SocketBytesPerChargedByte(6000 * kMiB, 8000 * kMiB, cgroup), 1U);
}

TEST(MemoryBudget, FollowsTheSettingWhateverTheLimit) {
  for (const char* text : {"1Gi", "1024Mi", "1048576Ki", "1073741824", "1GiB", "1024 MiB",
                           "1024mib", "1.0Gi", "1073.741824MB", "1073741824B"}) {
    Environment env(Environment::Variables{{"CULVERT_MEMORY_BUDGET", text}});
    EXPECT_EQ(ReadMemoryBudget(env, kMachineBytes, 512 * kMiB), 1024 * kMiB) << text;
  }
  for (const char* text :
       {"", "0", "15Mi", "1,5Gi", "1GiBs", "1iB", "-1Gi", "Gi", "99999999999Gi"}) {
    Environment env(Environment::Variables{{"CULVERT_MEMORY_BUDGET", text}});
    std::ignore = ReadMemoryBudget(env, kMachineBytes, 512 * kMiB);
    EXPECT_EQ(env.faults().size(), 1U) << text;
  }
}

}  // namespace
}  // namespace culvert::config
