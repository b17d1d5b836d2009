#include "control/file_watch.h"

#include <gtest/gtest.h>

#include <string>

#include "base/bytes.h"
#include "base/read_file.h"
#include "tests/support/event_loop.h"

namespace culvert::control {
namespace {

using namespace std::chrono_literals;

class FileWatchTest : public testing::Test {
 protected:
  void Watch(std::string_view name) {
    watch_ = WatchFile(loop_.io(), files_.Path(name), 1ms, [this, path = files_.Path(name)] {
      ++changes_;
      seen_ = ReadFile(path, kKiB).value_or("missing");
    });
  }
  bool Sees(std::string_view content) {
    return loop_.RunUntil([&] { return seen_ == content; });
  }

  test::ScratchDirectory files_;
  test::EventLoop loop_;
  std::unique_ptr<Pending> watch_;
  std::string seen_;
  int changes_ = 0;
};

TEST_F(FileWatchTest, SeesCreationWritingAndRemoval) {
  Watch("file");
  for (const char* content : {"one", "longer"}) {
    files_.Write("file", content);
    EXPECT_TRUE(Sees(content));
  }
  files_.Remove("file");
  EXPECT_TRUE(Sees("missing"));
}

TEST_F(FileWatchTest, SeesKubernetesSwapAVolumeAgainAndAgain) {
  files_.Write("0/file", "0");
  files_.Link("..data", "0");
  files_.Link("file", "..data/file");
  Watch("file");
  for (const std::string version : {"1", "2", "3"}) {
    files_.Write(version + "/file", version);
    files_.Link("..data", version);
    EXPECT_TRUE(Sees(version));
  }
}

TEST_F(FileWatchTest, SeesALinkAboveItsDirectorySwapped) {
  files_.Write("old/certs/file", "old");
  files_.Write("new/certs/file", "new");
  files_.Link("current", "old");
  Watch("current/certs/file");
  files_.Link("current", "new");
  EXPECT_TRUE(Sees("new"));
}

TEST_F(FileWatchTest, SeesADirectoryThatAppearsLate) {
  Watch("late/file");
  files_.Write("late/file", "here");
  EXPECT_TRUE(Sees("here"));
}

TEST_F(FileWatchTest, IgnoresItsNeighbours) {
  files_.Write("file", "same");
  Watch("file");
  bool neighbour_changed = false;
  const auto neighbour =
      WatchFile(loop_.io(), files_.Path("neighbour"), 20ms, [&] { neighbour_changed = true; });
  files_.Write("neighbour", "new");
  ASSERT_TRUE(loop_.RunUntil([&] { return neighbour_changed; }));
  EXPECT_EQ(changes_, 0);
}

TEST_F(FileWatchTest, TheCallbackMayEndTheWatch) {
  watch_ = WatchFile(loop_.io(), files_.Path("file"), 1ms, [this] { watch_.reset(); });
  files_.Write("file", "new");
  EXPECT_TRUE(loop_.RunUntil([&] { return watch_ == nullptr; }));
}

}  // namespace
}  // namespace culvert::control
