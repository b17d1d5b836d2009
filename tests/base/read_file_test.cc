#include "base/read_file.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/bytes.h"

namespace culvert {
namespace {

class ReadFileTest : public testing::Test {
 protected:
  ~ReadFileTest() override { std::filesystem::remove(path_); }

  std::string path_ = fmt::format("{}read-file-{}", testing::TempDir(), ::getpid());
};

TEST_F(ReadFileTest, ReadsUpToTheLimitAndNoByteMore) {
  for (const std::size_t size : {1U, 4095U, 4096U, 4097U, 100'000U}) {
    std::string content;
    while (content.size() < size) content += std::to_string(content.size());
    content.resize(size);
    std::ofstream(path_) << content;

    EXPECT_EQ(ReadFile(path_, size).value(), content);
    EXPECT_EQ(ReadFile(path_, kMiB).value(), content);
    EXPECT_EQ(ReadFile(path_, size - 1).error().message,
              fmt::format("cannot read {}: larger than {} bytes", path_, size - 1));
    EXPECT_EQ(ReadFilePrefix(path_, size - 1).value(), content.substr(0, size - 1));
  }
}

TEST_F(ReadFileTest, ReadsAFileThatReportsNoSize) {
  ASSERT_EQ(std::filesystem::file_size("/proc/self/limits"), 0U);
  const std::string limits = ReadFile("/proc/self/limits", kMiB).value();
  EXPECT_TRUE(limits.starts_with("Limit"));
  EXPECT_TRUE(limits.contains("Max realtime timeout"));
  EXPECT_FALSE(ReadFile("/proc/self/limits", limits.size() - 1));
}

TEST_F(ReadFileTest, KeepsTheErrnoOfAMissingFile) {
  EXPECT_EQ(ReadFile(path_, kKiB).error().code, ENOENT);
}

TEST_F(ReadFileTest, RefusesAFifoWithoutWaitingForAWriter) {
  ASSERT_EQ(::mkfifo(path_.c_str(), 0600), 0);
  EXPECT_TRUE(ReadFile(path_, kKiB).error().message.contains("not a regular file"));
}

}  // namespace
}  // namespace culvert
