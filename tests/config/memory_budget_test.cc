#include "config/memory_budget.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/bytes.h"

namespace culvert::app {
namespace {

class MemoryDetection : public testing::Test {
 protected:
  ~MemoryDetection() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, std::string_view text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  std::filesystem::path root_ = fmt::format("{}cgroups-{}", testing::TempDir(), ::getpid());
};

TEST_F(MemoryDetection, TakesTheLowestLimitOnTheWayToTheRoot) {
  const std::uint64_t machine = DetectMemory(root_);
  Write("proc/self/cgroup", "0::/system.slice/culvert.service\n");
  Write("sys/fs/cgroup/system.slice/culvert.service/memory.max", "max\n");
  EXPECT_EQ(DetectMemory(root_), machine);
  Write("sys/fs/cgroup/system.slice/memory.max", "104857600\n");
  Write("sys/fs/cgroup/memory.max", "209715200\n");
  EXPECT_EQ(DetectMemory(root_), 100 * kMiB);
}

TEST_F(MemoryDetection, FindsAContainersLimitUnderVersionOne) {
  Write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/kubepods/pod1\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "104857600\n");
  EXPECT_EQ(DetectMemory(root_), 100 * kMiB);
}

TEST(MemoryBudget, IsHalfOfWhatWasDetectedUnlessItIsSet) {
  Environment unset({});
  EXPECT_EQ(ReadMemoryBudget(unset, 512 * kMiB), 256 * kMiB);
  for (const char* text : {"1Gi", "1024Mi", "1048576Ki", "1073741824"}) {
    Environment env(Environment::Variables{{"CULVERT_MEMORY_BUDGET", text}});
    EXPECT_EQ(ReadMemoryBudget(env, 512 * kMiB), 1024 * kMiB) << text;
  }
  for (const char* text : {"", "0", "15Mi", "1.5Gi", "1GB", "Gi", "99999999999Gi"}) {
    Environment env(Environment::Variables{{"CULVERT_MEMORY_BUDGET", text}});
    std::ignore = ReadMemoryBudget(env, 512 * kMiB);
    EXPECT_EQ(env.faults().size(), 1U) << text;
  }
}

}  // namespace
}  // namespace culvert::app
