#include "xds/local/source.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <fstream>

#include "tests/mesh/records.h"

namespace culvert::xds {
namespace {

std::string OneOfEach(std::string_view name) {
  return fmt::format(
      "workloads: [{{uid: {0}, namespace: ns, workloadIps: [], services: {{}}}}]\n"
      "services: [{{name: {0}, namespace: ns, hostname: {0}, vips: [], ports: {{}}}}]\n"
      "policies: [{{name: {0}, namespace: ns, scope: Global, action: Deny, dryRun: false,"
      " rules: []}}]\n",
      name);
}

class LocalSourceTest : public ::testing::Test {
 protected:
  void TearDown() override { (void)std::remove(path_.c_str()); }

  void WriteConfig(std::string_view text) const { std::ofstream(path_) << text; }
  // Returns how many of the three records of OneOfEach() are published.
  [[nodiscard]] int Held(const std::string& name) const {
    const mesh::Snapshot& mesh = *store_.snapshot();
    return static_cast<int>(mesh.FindWorkload(name) != nullptr) +
           static_cast<int>(mesh.FindService("ns", name) != nullptr) +
           static_cast<int>(mesh.FindPolicy("ns/" + name) != nullptr);
  }
  bool RunUntil(const std::function<bool()>& done) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!done() && io_.run_one_until(deadline) > 0) {
    }
    return done();
  }

  std::string path_ = fmt::format("{}local-{}.yaml", ::testing::TempDir(), getpid());
  boost::asio::io_context io_;
  mesh::Store store_;
  LocalSource source_{store_};
};

TEST_F(LocalSourceTest, ReplacesItsOwnRecordsInOneStepAndLeavesOthers) {
  store_.Upsert(mesh::test::Pod("from-xds", {}));
  ASSERT_TRUE(source_.LoadText(OneOfEach("a")));
  int updates = 0;
  store_.Subscribe([&](const mesh::Update&) { ++updates; });
  ASSERT_TRUE(source_.LoadText(OneOfEach("b")));
  ASSERT_TRUE(source_.LoadText(OneOfEach("b")));
  EXPECT_EQ(updates, 1);
  EXPECT_EQ(Held("a"), 0);
  EXPECT_EQ(Held("b"), 3);
  EXPECT_EQ(store_.snapshot()->workload_count(), 2);
}

TEST_F(LocalSourceTest, AMissingFileFailsTheFirstLoadAndNamesItself) {
  const Result<> loaded = source_.LoadAndWatch(io_, path_);
  ASSERT_FALSE(loaded);
  EXPECT_TRUE(loaded.error().message.contains(path_));
}

TEST_F(LocalSourceTest, ABadEditOrADeletionKeepsTheLastGoodStateUntilAGoodEdit) {
  WriteConfig(OneOfEach("a"));
  ASSERT_TRUE(source_.LoadAndWatch(io_, path_));

  WriteConfig(OneOfEach("b") + "polices: []\n");
  ASSERT_TRUE(RunUntil([&] { return source_.reload_error().has_value(); }));
  EXPECT_TRUE(source_.reload_error().value_or(Error()).message.starts_with(path_ + ": line 4: "));
  ASSERT_EQ(std::remove(path_.c_str()), 0);
  ASSERT_TRUE(RunUntil([&] { return source_.reload_error().value_or(Error()).code == ENOENT; }));
  EXPECT_EQ(Held("a"), 3);
  EXPECT_EQ(Held("b"), 0);

  WriteConfig(OneOfEach("b"));
  ASSERT_TRUE(RunUntil([&] { return Held("b") == 3; }));
  EXPECT_EQ(Held("a"), 0);
  EXPECT_FALSE(source_.reload_error());
}

TEST_F(LocalSourceTest, AFileIsNotLoadedUntilItsWriterHasClosedIt) {
  WriteConfig(OneOfEach("a"));
  ASSERT_TRUE(source_.LoadAndWatch(io_, path_));
  const std::string text = OneOfEach("b");
  const std::size_t half = text.find("policies");

  std::ofstream writer(path_);
  writer << text.substr(0, half) << std::flush;
  ASSERT_TRUE(RunUntil([&] { return source_.reload_error() || Held("b") > 0; }));
  EXPECT_EQ(Held("a"), 3);
  writer << text.substr(half) << std::flush;
  // Nothing announces the close, so let the last write be noticed before it.
  io_.run_for(std::chrono::milliseconds(400));
  EXPECT_EQ(Held("a"), 3);
  writer.close();
  ASSERT_TRUE(RunUntil([&] { return Held("b") == 3; }));
  EXPECT_FALSE(source_.reload_error());
}

TEST_F(LocalSourceTest, AFileThatIsEmptiedOrCutOffInALineIsRefused) {
  const std::string text = "policies:\n- rules: [[]]\n  name: web\n";
  WriteConfig(text);
  FinishedFile file(path_, kMaxLocalConfigBytes);
  file.Accept(text);
  const auto outcome = [&](std::string_view written) {
    WriteConfig(written);
    const Result<std::string> read = file.Read();
    return read ? "read" : read.error().message.substr(path_.size());
  };
  EXPECT_TRUE(outcome("").starts_with(": line 1: the file is empty"));
  EXPECT_TRUE(
      outcome(text.substr(0, text.size() - 2)).starts_with(": line 3: the file is cut off"));
  EXPECT_EQ(outcome(text.substr(0, text.size() - 1)), "read");
  EXPECT_EQ(outcome("{}"), "read");
}

}  // namespace
}  // namespace culvert::xds
