#include "config/cgroup.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/bytes.h"

namespace culvert::config {
namespace {

class CgroupTest : public testing::Test {
 protected:
  ~CgroupTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, std::string_view text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }
  void Join(std::string_view groups) const { Write("proc/self/cgroup", groups); }
  void Set(const std::string& file, std::string_view text) const {
    Write("sys/fs/cgroup/" + file, text);
  }
  [[nodiscard]] CgroupLimits Limits() const { return ReadCgroupLimits(root_); }

  std::filesystem::path root_ = fmt::format("{}cgroups-{}", testing::TempDir(), ::getpid());
};

TEST_F(CgroupTest, VersionTwoSaysMaxForNoLimit) {
  Join("0::/");
  Set("memory.max", "max");
  Set("cpu.max", "max 100000");
  EXPECT_EQ(Limits().memory_bytes, std::nullopt);
  EXPECT_EQ(Limits().cpus, std::nullopt);
}

TEST_F(CgroupTest, VersionOneSaysAHugeNumberOrMinusOneForNoLimit) {
  Join("4:memory:/\n1:cpu:/");
  Set("memory/memory.limit_in_bytes", "9223372036854771712");
  Set("cpu/cpu.cfs_quota_us", "-1");
  Set("cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(Limits().memory_bytes, std::nullopt);
  EXPECT_EQ(Limits().cpus, std::nullopt);
}

TEST_F(CgroupTest, AContainerWithACgroupNamespaceHasItsLimitsAtTheTop) {
  Join("0::/");
  Set("memory.max", "134217728");
  Set("cpu.max", "150000 100000");
  EXPECT_EQ(Limits().memory_bytes, 128 * kMiB);
  EXPECT_EQ(Limits().cpus, 2U);
}

TEST_F(CgroupTest, TheLowestLimitOfAnyAncestorCounts) {
  Join("0::/a.slice/b.slice/cri:c.scope");
  Set("a.slice/b.slice/cri:c.scope/memory.max", "max");
  Set("a.slice/b.slice/cri:c.scope/cpu.max", "20000 100000");
  Set("a.slice/b.slice/memory.max", "104857600");
  Set("a.slice/memory.max", "209715200");
  Set("a.slice/cpu.max", "400000 100000");
  EXPECT_EQ(Limits().memory_bytes, 100 * kMiB);
  EXPECT_EQ(Limits().cpus, 1U);
}

TEST_F(CgroupTest, AVersionOneContainerIsToldItsPathOnTheHostButHasItsLimitsAtTheTop) {
  Join("6:cpuset:/other\n5:cpu,cpuacct:/kubepods/pod1\n4:memory:/kubepods/pod1\n0::/");
  Set("memory/memory.limit_in_bytes", "104857600");
  Set("cpu/cpu.cfs_quota_us", "300000");
  Set("cpu/cpu.cfs_period_us", "100000");
  Set("cpu/other/cpu.cfs_quota_us", "100000");
  Set("cpu/other/cpu.cfs_period_us", "100000");
  EXPECT_EQ(Limits().memory_bytes, 100 * kMiB);
  EXPECT_EQ(Limits().cpus, 3U);
}

}  // namespace
}  // namespace culvert::config
