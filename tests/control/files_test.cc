// Files, timers and the small pieces beside them.

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <string>

#include "base/read_file.h"
#include "control/file_watch.h"
#include "control/message.h"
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

TEST(SchedulerTest, ATaskThatIsAlreadyDueCanStillBeCancelled) {
  test::EventLoop loop;
  const std::unique_ptr<Scheduler> scheduler = MakeScheduler(loop.io());
  std::string ran;
  std::unique_ptr<Pending> second;
  const auto first = scheduler->After(0s, [&] { second.reset(); });
  second = scheduler->After(0s, [&] { ran += "second"; });
  const auto third = scheduler->After(1ms, [&] { ran += "third"; });
  ASSERT_TRUE(loop.RunUntil([&] { return !ran.empty(); }));
  EXPECT_EQ(ran, "third");
}

TEST(MessageTest, DiscardingGivesBackTheFrontAndKeepsTheRest) {
  Message message(std::string(3 * kReleaseStepBytes, 'x'));
  const std::size_t count = (2 * kReleaseStepBytes) + 1;
  message.Discard(count);
  EXPECT_EQ(message.bytes()[kReleaseStepBytes], '\0');
  EXPECT_EQ(message.bytes().find_first_not_of('x', count), std::string::npos);
}

}  // namespace
}  // namespace culvert::control
