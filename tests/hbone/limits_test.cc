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

  SessionLimits() {
    session_.Start();
    if (GetParam()) session_.Receive(AsBytes("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"sv));
    session_.Receive(AsBytes("\0\0\0\x04\0\0\0\0\0"sv));
  }

  void Ping(int count) {
    for (int i = 0; i < count; ++i) session_.Receive(AsBytes(kPing));
    session_.Advance();
  }

  void Pass(Duration time) {
    io::Timer alarm(world_.loop, [] {});
    alarm.Start(time);
    world_.Run(time);
  }

  test::World world_;
  Context context_{world_.loop, {}, kMiB};
  std::size_t unread_ = 0;
  std::size_t charged_ = 0;
  std::vector<Limit> limits_;
  std::shared_ptr<const SpiffeId> nobody_;
  Session session_{context_, *this, GetParam(), *this};

 private:
  void Send(Bytes head, Bytes payload) override { unread_ += head.size() + payload.size(); }
  [[nodiscard]] std::size_t TransportBacklog() const override { return unread_; }
  [[nodiscard]] bool TransportCongested() const override { return false; }
  void Schedule() override {}
  void OnRequest(io::Handle<Stream> /*stream*/) override {}
  [[nodiscard]] Error DescribeTimeout() const override { return {}; }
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
  EXPECT_EQ(session_.failure().value_or(Error()).message,
            "h2 failed: the peer ended the tunnel with ENHANCE_YOUR_CALM");
}

INSTANTIATE_TEST_SUITE_P(EitherSide, SessionLimits, testing::Bool());

class ServerLimits : public SessionLimits {};

TEST_P(ServerLimits, AStreamTooManyIsOnlyRefusedIfItCameAheadOfOurSettings) {
  constexpr std::string_view kRequest =
      "\x02\x07"
      "CONNECT"
      "\x01\x01x";
  constexpr std::uint8_t kHeaders = 1;
  constexpr std::uint8_t kEndHeaders = 4;
  for (std::int32_t id = 1; id <= 401; id += 2) {
    session_.Receive(
        AsBytes(FrameHead(kRequest.size(), kHeaders, kEndHeaders, id).append(kRequest)));
  }
  EXPECT_FALSE(session_.failure());
  EXPECT_EQ(limits_, std::vector{Limit::kStreams});
}

INSTANTIATE_TEST_SUITE_P(, ServerLimits, testing::Values(true));

}  // namespace
}  // namespace culvert::hbone
