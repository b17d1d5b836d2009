#include <gtest/gtest.h>

#include <cerrno>

#include "tests/proxy/connection/owned_relay.h"
#include "tests/support/sim_world.h"

namespace culvert::proxy {
namespace {

using namespace std::chrono_literals;

class RelayTest : public testing::Test {
 protected:
  void Start(bool propagate_resets = true) {
    const auto [client, from_client] = world_.engine.MakeConnection();
    const auto [to_server, server] = world_.engine.MakeConnection();
    world_.engine.EndOf(client).capacity = kKiB;
    client_.Attach(world_.Adopt(client));
    server_.Attach(world_.Adopt(server));
    owner_.Start(world_.loop, world_.Adopt(from_client), world_.Adopt(to_server), propagate_resets);
  }

  // The server writes more than the client's socket holds, closes, and refuses a late byte.
  std::string CloseServerWithReplyUndelivered(std::size_t size) {
    std::string reply = test::Pattern(size);
    server_.Write(reply);
    world_.Run();
    server_.Write("tail");
    reply += "tail";
    server_.channel->Finish();
    world_.Run();
    server_.channel.reset();
    world_.Run();
    client_.Write("late");
    world_.Run();
    return reply;
  }

  test::World world_;
  OwnedRelay owner_;
  test::App client_;
  test::App server_;
};

TEST_F(RelayTest, LastsUntilBothDirectionsHaveEndedAndCountsEach) {
  Start();
  client_.Read();
  server_.Read();
  client_.Write("ask");
  client_.channel->Finish();
  world_.Run(1h);
  EXPECT_TRUE(server_.ended && owner_.relay);
  server_.Write("reply");
  server_.channel->Finish();
  world_.Run();
  EXPECT_EQ(client_.received, "reply");
  EXPECT_TRUE(client_.ended && !client_.failure && !owner_.relay && !owner_.failure);
  EXPECT_EQ(std::pair(owner_.client_bytes, owner_.server_bytes), std::pair(3UL, 5UL));
}

TEST_F(RelayTest, QueuesOneSmallReadAtATimeWhileItsOwnerIsSlowed) {
  owner_.slowed = true;
  Start();
  const std::string reply = test::Pattern(kMiB);
  server_.Write(reply);
  world_.Run(1h);
  EXPECT_LE(owner_.server_bytes, (16 + 1) * kKiB);  // The client's socket holds 1 KiB.
  client_.Read();
  world_.Run();
  EXPECT_TRUE(client_.received == reply);
}

TEST_F(RelayTest, StopsReadingForASlowReader) {
  Start();
  server_.Write(test::Pattern(kMiB));
  world_.Run(1h);
  EXPECT_LT(owner_.server_bytes, 400 * kKiB);
  client_.Read();
  world_.Run();
  EXPECT_EQ(client_.received.size(), kMiB);
}

TEST_F(RelayTest, PassesOnAReset) {
  Start();
  client_.Read();
  server_.Abort();
  world_.Run();
  EXPECT_EQ(client_.error_code(), ECONNRESET);
  EXPECT_FALSE(client_.ended);
  EXPECT_TRUE(owner_.failure && owner_.failure->end == RelayEnd::kServer);
}

TEST_F(RelayTest, DeliversWhatArrivedBeforeAResetToAReaderThatIsBehind) {
  Start();
  std::string reply = test::Pattern(kMiB);
  server_.Write(reply);
  world_.Run();
  // What has arrived fills the relay's queue, and the socket that the relay has stopped reading.
  reply.resize(kMiB - server_.channel->Backlog());
  server_.Abort();
  world_.Run(500ms);
  client_.Read();
  world_.Run(100ms);
  EXPECT_TRUE(client_.received == reply) << client_.received.size();
  EXPECT_EQ(client_.error_code(), ECONNRESET);
  EXPECT_FALSE(client_.ended || owner_.relay);
}

TEST_F(RelayTest, AResetDoesNotWaitLongForAReaderThatHasStopped) {
  Start();
  server_.Write(test::Pattern(kMiB));
  world_.Run();
  server_.Abort();
  world_.Run(1100ms);
  EXPECT_FALSE(owner_.relay);
}

TEST_F(RelayTest, TakesNoMoreFromAWriterWhileAResetWaits) {
  Start();
  server_.Write(test::Pattern(kMiB));
  world_.Run();
  server_.Abort();
  world_.Run();
  client_.Write(test::Pattern(kMiB));
  world_.Run();
  ASSERT_TRUE(owner_.relay);
  EXPECT_GT(client_.channel->Backlog(), 512 * kKiB);
}

TEST_F(RelayTest, AResetWaitsNoMoreThanTenSecondsForASlowReader) {
  Start();
  server_.Write(test::Pattern(kMiB));
  world_.Run();
  server_.Abort();
  client_.stalled = true;
  for (int step = 0; step < 21; ++step) {
    EXPECT_TRUE(owner_.relay) << step;
    client_.Read();
    world_.Run(490ms);
  }
  EXPECT_FALSE(owner_.relay);
}

TEST_F(RelayTest, TurnsAResetIntoAnEndWhenAskedTo) {
  Start(/*propagate_resets=*/false);
  client_.Read();
  server_.Abort();
  world_.Run();
  EXPECT_TRUE(client_.ended && !client_.failure && !owner_.relay);
}

// The relay has read a small reply to its end. It has paused in the middle of a large one.
class RelayAfterCloseTest : public RelayTest, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, RelayAfterCloseTest, testing::Values(8 * kKiB, 60 * kKiB));

TEST_P(RelayAfterCloseTest, DeliversWhatPrecededACleanCloseHoweverLateItIsRead) {
  Start();
  const std::string reply = CloseServerWithReplyUndelivered(GetParam());
  world_.Run(1h);
  client_.Read();
  world_.Run(2s);
  EXPECT_TRUE(client_.received == reply && client_.ended);
  EXPECT_FALSE(owner_.relay);
}

TEST_P(RelayAfterCloseTest, GivesUpOnAWriterThatNeverReadsWhatIsLeft) {
  Start();
  CloseServerWithReplyUndelivered(GetParam());
  client_.Write("and more");
  world_.Run(59s);
  EXPECT_TRUE(owner_.relay);
  world_.Run(3s);
  EXPECT_FALSE(owner_.relay);
}

TEST_F(RelayTest, ResetsBothSidesWhenDestroyedEarly) {
  Start();
  client_.Read();
  server_.Read();
  owner_.relay.reset();
  world_.Run();
  EXPECT_EQ(client_.error_code(), ECONNRESET);
  EXPECT_EQ(server_.error_code(), ECONNRESET);
}

}  // namespace
}  // namespace culvert::proxy
