// The limits that take simulated time to reach, on a session that is fed raw frames.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "hbone/session.h"
#include "tests/support/sim_world.h"

namespace culvert::hbone {
namespace {

using namespace std::chrono_literals;
using namespace std::string_view_literals;

// The parameter is whether the session is the server. Its peer never reads.
class SessionLimits : public testing::TestWithParam<bool>, Session::Host, Account {
 protected:
  static constexpr std::string_view kPing =
      "\0\0\x08\x06\0\0\0\0\0"
      "12345678"sv;
  static constexpr std::string_view kSettings = "\0\0\0\x04\0\0\0\0\0"sv;

  SessionLimits() {
    session_.Start();
    if (GetParam()) session_.Receive(AsBytes("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"sv));
    session_.Receive(AsBytes(kSettings));
  }

  void Repeat(std::string_view frame, int count) {
    for (int i = 0; i < count; ++i) session_.Receive(AsBytes(frame));
    session_.Advance();
  }

  void Ping(int count) { Repeat(kPing, count); }

  void Pass(Duration time) {
    io::Timer alarm(world_.loop, [] {});
    alarm.Start(time);
    world_.Run(time);
  }

  test::World world_;
  Context context_{world_.loop, {}};
  std::size_t unread_ = 0;
  std::size_t charged_ = 0;
  std::vector<Limit> limits_;
  int requests_ = 0;
  std::shared_ptr<const SpiffeId> nobody_;
  Session session_{context_, *this, GetParam(), *this};

 private:
  void Send(Bytes head, Bytes payload) override { unread_ += head.size() + payload.size(); }
  [[nodiscard]] std::size_t TransportBacklog() const override { return unread_; }
  [[nodiscard]] bool TransportCongested() const override { return false; }
  void Schedule() override {}
  void OnRequest(io::Handle<Stream> /*stream*/) override { ++requests_; }
  [[nodiscard]] Failure DescribeTimeout() const override { return {}; }
  [[nodiscard]] const std::shared_ptr<const SpiffeId>& peer_identity() const override {
    return nobody_;
  }
  void OnLimit(Limit limit) override { limits_.push_back(limit); }
  void OnQueued(std::size_t before, std::size_t after) override { charged_ += after - before; }
};

TEST_P(SessionLimits, PingsAreAllowedAgainAsTimePassesAndNoFaster) {
  Ping(500);
  Pass(100ms);
  Ping(50);
  EXPECT_FALSE(session_.failure());
  Ping(1);
  EXPECT_TRUE(session_.failure());
  EXPECT_EQ(limits_, std::vector{Limit::kPings});
}

TEST_P(SessionLimits, SettingsAreAllowedAgainAsTimePassesAndNoFaster) {
  Repeat(kSettings, 99);
  Pass(1s);
  Repeat(kSettings, 10);
  EXPECT_FALSE(session_.failure());
  Repeat(kSettings, 1);
  EXPECT_EQ(limits_, std::vector{Limit::kSettings});
}

TEST_P(SessionLimits, RepliesThatNobodyReadsAreChargedAndThenEndTheSession) {
  while (unread_ + (500 * kPing.size()) <= 2 * kMiB && !session_.failure()) {
    Ping(500);
    Pass(1s);
  }
  Ping(static_cast<int>((2 * kMiB - unread_) / kPing.size()));
  EXPECT_FALSE(session_.failure());
  EXPECT_EQ(charged_, unread_);
  Ping(1);
  EXPECT_TRUE(session_.failure());
  EXPECT_EQ(limits_, std::vector{Limit::kUnreadReplies});
}

TEST_P(SessionLimits, AnUnfinishedFrameIsCharged) {
  session_.Advance();
  const std::size_t before = charged_;
  session_.Receive(AsBytes(FrameHead(16 * kKiB, /*type=*/0x55, 0, 0) + std::string(16'000, 'x')));
  session_.Advance();
  EXPECT_GE(charged_, before + 16'000);
}

TEST_P(SessionLimits, AGoawayWithAnErrorIsAFailureThatNamesIt) {
  session_.Receive(AsBytes("\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\x0b"sv));
  EXPECT_EQ(session_.failure().value_or(Failure()).message,
            "h2 failed: the peer ended the tunnel with ENHANCE_YOUR_CALM");
}

INSTANTIATE_TEST_SUITE_P(EitherSide, SessionLimits, testing::Bool());

class ServerLimits : public SessionLimits {
 protected:
  static std::string Data(std::int32_t id, std::size_t size) {
    return FrameHead(size, /*type=*/0, 0, id) + std::string(size, 'x');
  }

  void Connect(std::int32_t id) {
    constexpr std::string_view kRequest =
        "\x02\x07"
        "CONNECT"
        "\x01\x01x";
    constexpr std::uint8_t kHeaders = 1;
    constexpr std::uint8_t kEndHeaders = 4;
    // The first block after our settings must empty the header table.
    const std::string block = std::string(id == 1 ? " " : "").append(kRequest);
    session_.Receive(AsBytes(FrameHead(block.size(), kHeaders, kEndHeaders, id) + block));
  }
};

TEST_P(ServerLimits, EmptyFramesAreAllowedAgainAsTimePassesAndNoFaster) {
  Connect(1);
  Repeat(Data(1, 0), 1000);
  Pass(1s);
  Connect(3);
  Repeat(Data(3, 0), 100);
  EXPECT_FALSE(session_.failure());
  Repeat(Data(3, 0), 1);
  EXPECT_EQ(limits_, std::vector{Limit::kEmptyFrames});
}

TEST_P(ServerLimits, ARequestThatOverstepsItsWindowAtOnceIsNeverServed) {
  session_.Advance();
  session_.Receive(AsBytes("\0\0\0\x04\x01\0\0\0\0"sv));  // It acknowledges our settings.
  // From 1.67 on nghttp2 ends the session for it, so the request that fits must be served first.
  for (const std::int32_t id : {1, 3}) {
    Connect(id);
    for (int i = 0; i < 8; ++i) session_.Receive(AsBytes(Data(id, 16 * kKiB)));
    if (id == 3) session_.Receive(AsBytes(Data(id, 1)));
    world_.Run();
    EXPECT_EQ(requests_, 1);
  }
}

TEST_P(ServerLimits, AStreamTooManyIsOnlyRefusedIfItCameAheadOfOurSettings) {
  for (std::int32_t id = 1; id <= 401; id += 2) Connect(id);
  EXPECT_FALSE(session_.failure());
  EXPECT_EQ(limits_, std::vector{Limit::kStreams});
}

INSTANTIATE_TEST_SUITE_P(, ServerLimits, testing::Values(true));

}  // namespace
}  // namespace culvert::hbone
