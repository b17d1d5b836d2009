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

INSTANTIATE_TEST_SUITE_P(EitherSide, SessionLimits, testing::Bool());

}  // namespace
}  // namespace culvert::hbone
