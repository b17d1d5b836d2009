// Timers, queues and the stall monitor, on the simulated clock.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "io/receive_buffer.h"
#include "tests/support/sim_world.h"

namespace culvert::io {
namespace {

using namespace std::chrono_literals;

TEST(Timer, FiresInOrderOfDeadlineUnlessCancelledOrMoved) {
  test::World world;
  std::string fired;
  Timer a(world.loop, [&] { fired += 'a'; });
  Timer b(world.loop, [&] { fired += 'b'; });
  Timer c(world.loop, [&] { fired += 'c'; });
  a.Start(1s);
  b.Start(2s);
  c.Start(2s);
  a.Start(3s);
  c.Cancel();
  world.Run(2999ms);
  EXPECT_EQ(fired, "b");
  world.Run(1ms);
  EXPECT_EQ(fired, "ba");
}

TEST(Timer, MayDestroyItselfAndTakesTheLongestDelay) {
  test::World world;
  std::unique_ptr<Timer> once;
  once = std::make_unique<Timer>(world.loop, [&] { once.reset(); });
  once->Start(1s);
  Timer never(world.loop, [] {});
  never.Start(Duration::max());
  world.Run(24h);
  EXPECT_FALSE(once);
  EXPECT_TRUE(never.running());
}

TEST(ByteQueue, KeepsOrderThroughAnyMixOfAppendsReservesAndDrops) {
  Random random(7);
  ByteQueue queue;
  std::string model;
  for (int step = 0; step < 500; ++step) {
    const std::string piece = test::Pattern(1 + random.Below(step % 5 == 0 ? 60'000 : 900), step);
    if (random.Below(2) == 0) {
      queue.Append(AsBytes(piece));
    } else {
      std::ranges::copy(AsBytes(piece), queue.Reserve(piece.size()).begin());
      queue.Commit(piece.size());
    }
    model += piece;
    const std::size_t dropped = random.Below(model.size() + 1);
    queue.Drop(dropped);
    model.erase(0, dropped);
    ASSERT_EQ(queue.size(), model.size());
    ASSERT_EQ(queue.Front().empty(), model.empty());
    ASSERT_TRUE(model.starts_with(AsText(queue.Front())));
  }
}

TEST(ByteQueue, BorrowedBytesOutliveTheirPlaceOnceTheyAreCopied) {
  std::string lent = "borrowed, ";
  const MutableBytes bytes(reinterpret_cast<std::uint8_t*>(lent.data()), lent.size());
  ByteQueue queue;
  queue.Append(AsBytes("sent, own, "));
  for (int i = 0; i < 100; ++i) {
    queue.Borrow(bytes);
    queue.Append(AsBytes("own, "));
  }
  queue.Drop(6);
  const auto contents = [&queue] {
    std::array<iovec, 256> runs{};
    std::string text;
    for (const iovec& run : queue.Gather(runs))
      text.append(static_cast<char*>(run.iov_base), run.iov_len);
    return text;
  };
  const std::string before = contents();

  queue.CopyBorrowed();
  std::ranges::fill(lent, 'x');

  EXPECT_TRUE(before.starts_with("own, borrowed, own, borrowed, "));
  EXPECT_EQ(contents(), before);
  EXPECT_EQ(queue.size(), 5U + (100 * 15));
  EXPECT_EQ(queue.footprint(), 2 * kKiB);
}

TEST(ByteQueue, SharedBytesOutliveTheQueueAndWhatItTakesNext) {
  const std::string text(100 * kKiB, 'a');
  ByteQueue queue;
  queue.Append(AsBytes(text));
  const SharedBytes shared = queue.Share();
  EXPECT_EQ(shared.runs().front().bytes.data(), queue.Front().data());

  queue.Clear();
  queue.Append(AsBytes(std::string(100 * kKiB, 'b')));

  std::string read;
  for (const SharedBytes::Run& run : shared.runs()) read += AsText(run.bytes);
  EXPECT_TRUE(read == text);
}

struct CountingBorrower final : Loan::Borrower {
  void OnLoanEnded() override { ++ends; }

  int ends = 0;
};

TEST(Loan, LendsOnlyLargeRunsThatLieWhollyInItsBufferWhileItLasts) {
  std::vector<std::uint8_t> memory(64 * kKiB);
  const auto run = [&](std::size_t start, std::size_t size = 16 * kKiB) {
    return MutableBytes(memory).subspan(start, size);
  };
  Loan loan;
  CountingBorrower borrower;
  loan.Begin(run(16 * kKiB, 32 * kKiB));

  for (const std::size_t start : {16 * kKiB, 32 * kKiB}) {
    EXPECT_EQ(loan.Lend(run(start), borrower).data(), run(start).data());
  }
  EXPECT_TRUE(loan.Lend(run((16 * kKiB) - 1), borrower).empty());
  EXPECT_TRUE(loan.Lend(run((32 * kKiB) + 1), borrower).empty());
  EXPECT_TRUE(loan.Lend(run(16 * kKiB, 100), borrower).empty());
  loan.End();
  EXPECT_TRUE(loan.Lend(run(16 * kKiB), borrower).empty());
  loan.End();
  EXPECT_EQ(borrower.ends, 1);
}

TEST(Loan, LendsToNobodyWhomItCouldNotTellOfItsEnd) {
  std::vector<std::uint8_t> memory(16 * kKiB);
  Loan loan;
  std::array<CountingBorrower, 100> borrowers;
  loan.Begin(memory);
  int lent = 0;
  for (CountingBorrower& borrower : borrowers) lent += loan.Lend(memory, borrower).empty() ? 0 : 1;

  loan.End();

  EXPECT_EQ(std::ranges::count(borrowers, 1, &CountingBorrower::ends), lent);
}

TEST(ByteQueue, CountsAWholeBlockForAsLongAsOneByteIsLeftInIt) {
  ByteQueue queue;
  queue.Append(AsBytes(std::string(17 * kKiB, 'x')));

  queue.Drop(queue.size() - 1);
  EXPECT_EQ(queue.footprint(), ByteQueue::kMaxReserveBytes);
  queue.Drop(1);
  EXPECT_EQ(queue.footprint(), 0U);
}

TEST(ByteQueue, HoldsASlowedConnectionsReadInABlockOfThatSize) {
  ByteQueue queue;
  queue.Append(AsBytes(std::string(16 * kKiB, 'x')));
  EXPECT_EQ(queue.footprint(), 16 * kKiB);
}

TEST(ReceiveBuffer, StaysSmallForASlowConnectionAndGrowsOnceForAFastOne) {
  ReceiveBuffer buffer;
  Instant now;
  bool has_memory = true;
  const auto reserve = [&has_memory] { return has_memory; };
  EXPECT_EQ(buffer.NoteRead(32 * kMiB, now, reserve), std::nullopt);
  EXPECT_TRUE(buffer.fast());

  buffer = {};
  buffer.SetStage(ReceiveBuffer::Stage::kUnset);
  EXPECT_EQ(buffer.NoteRead(128, now, reserve), std::nullopt);
  EXPECT_EQ(buffer.NoteRead(16 * kKiB, now, reserve), 256 * kKiB);
  for (int i = 0; i < 100; ++i) EXPECT_EQ(buffer.NoteRead(kMiB, now += 1s, reserve), std::nullopt);
  has_memory = false;
  EXPECT_EQ(buffer.NoteRead(16 * kMiB, now, reserve), std::nullopt);
  EXPECT_FALSE(buffer.fast());
  has_memory = true;
  EXPECT_EQ(buffer.NoteRead(16 * kMiB, now, reserve), 4 * kMiB);
  EXPECT_EQ(buffer.NoteRead(16 * kMiB, now, reserve), std::nullopt);
}

TEST(StallMonitor, FailsASilentPeerAndSparesOneThatMerelyDoesNotRead) {
  test::World world;
  StallMonitor monitor(world.loop, 30s);
  const auto connect = [&](test::App& sender, test::App& receiver) {
    const auto [near, far] = world.engine.MakeConnection();
    Handle<Socket> socket = world.Adopt(near);
    socket->MonitorWith(monitor);
    sender.Attach(std::move(socket));
    receiver.Attach(world.Adopt(far));
    sender.Write(test::Pattern(kMiB));
    return near;
  };
  test::App to_dead;
  test::App dead;
  test::App to_slow;
  test::App slow;
  world.engine.EndOf(connect(to_dead, dead)).silent = true;
  connect(to_slow, slow);
  world.Run(29s);
  EXPECT_FALSE(to_dead.failure);
  world.Run(2s);
  EXPECT_EQ(to_dead.error_code(), ETIMEDOUT);
  world.Run(1h);
  EXPECT_FALSE(to_slow.failure);
}

}  // namespace
}  // namespace culvert::io
