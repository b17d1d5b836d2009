// Runs the corpus through the targets, with no libFuzzer. A broken invariant aborts.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <set>
#include <string>

#include "base/read_file.h"
#include "tests/fuzz/target.h"

namespace culvert::fuzz {
namespace {

using Folder = std::filesystem::directory_iterator;

// The build links it there.
std::filesystem::path Corpus() {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("corpus");
}

TEST(Corpus, HasAFolderForEachTargetAndNoOther) {
  std::set<std::string> targets;
  for (const auto& [name, target] : Targets()) targets.emplace(name);
  std::set<std::string> folders;
  for (const auto& folder : Folder(Corpus())) folders.insert(folder.path().filename());
  EXPECT_EQ(folders, targets);
}

TEST(Corpus, BreaksNoInvariant) {
  for (const auto& [name, target] : Targets()) {
    for (const auto& file : Folder(Corpus() / name)) {
      fmt::print(stderr, "{}/{}\n", name, file.path().filename().string());
      const Result<std::string> input = ReadFile(file.path(), kMiB);
      ASSERT_TRUE(input) << input.error().message;
      fuzz::Run(target, AsBytes(*input));
    }
  }
}

}  // namespace
}  // namespace culvert::fuzz
