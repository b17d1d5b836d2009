// Timers, queues and the stall monitor, on the simulated clock.
#include <gtest/gtest.h>

#include <cerrno>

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

TEST(ByteQueue, CountsAWholeBlockForAsLongAsOneByteIsLeftInIt) {
  ByteQueue queue;
  queue.Append(AsBytes(std::string(16 * kKiB, 'x')));

  queue.Drop(queue.size() - 1);
  EXPECT_EQ(queue.footprint(), ByteQueue::kMaxReserveBytes);
  queue.Drop(1);
  EXPECT_EQ(queue.footprint(), 0U);
}

TEST(ReceiveBuffer, StaysSmallForASlowConnectionAndGrowsOnceForAFastOne) {
  ReceiveBuffer buffer;
  Instant now;
  EXPECT_EQ(buffer.NoteRead(32 * kMiB, now), std::nullopt);
  EXPECT_TRUE(buffer.fast());

  buffer = {};
  buffer.SetStage(ReceiveBuffer::Stage::kUnset);
  EXPECT_EQ(buffer.NoteRead(128, now), std::nullopt);
  EXPECT_EQ(buffer.NoteRead(16 * kKiB, now), 256 * kKiB);
  for (int i = 0; i < 100; ++i) EXPECT_EQ(buffer.NoteRead(kMiB, now += 1s), std::nullopt);
  EXPECT_FALSE(buffer.fast());
  EXPECT_EQ(buffer.NoteRead(16 * kMiB, now), 4 * kMiB);
  EXPECT_EQ(buffer.NoteRead(16 * kMiB, now), std::nullopt);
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
