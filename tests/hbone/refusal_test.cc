// A peer that is refused loses its session, and nothing else that it sent is acted on.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/hbone/raw_peer.h"

namespace culvert::hbone::raw {
namespace {

// The parameter is whether the session is the server.
class Refusal : public testing::TestWithParam<bool> {
 protected:
  // On a session whose stream 1 is open.
  static void ExpectRefusal(const std::string& offence, std::uint32_t code) {
    const std::string short_ping = Frame(kPing, 0, 0, "1234567");
    const std::string work = Frame(kData, 0, 1, "late") + Connect(101);
    for (const std::string& rest : {short_ping, work, work + short_ping}) {
      Peer peer(GetParam());
      const Reader& reader = peer.Open();

      peer.Write(offence + rest);

      EXPECT_TRUE(peer.session->failure());
      EXPECT_EQ(peer.GoawayCodes(), std::vector{code});
      EXPECT_EQ(reader.received, "");
      EXPECT_EQ(peer.streams.size(), 1U);
    }
  }
};

TEST_P(Refusal, NothingBehindAFloodOfEmptyFramesIsRead) {
  ExpectRefusal(Times(1100, Frame(kData, 0, 1)), kEnhanceYourCalm);
}

TEST_P(Refusal, NothingBehindAFloodOfPingsIsRead) {
  ExpectRefusal(Times(501, Frame(kPing, 0, 0, "12345678")), kEnhanceYourCalm);
}

TEST_P(Refusal, NothingBehindAFloodOfSettingsIsRead) {
  ExpectRefusal(Times(101, Frame(kSettings, 0, 0)), kEnhanceYourCalm);
}

TEST_P(Refusal, AFrameOnTheWrongKindOfStreamIsAProtocolError) {
  for (const std::string& frame :
       {Frame(kPriority, 0, 0, Number(1) + "w"), Frame(kData, 0, 0, "x"), Connect(0),
        Frame(kReset, 0, 0, Number(kCancel)), Frame(kContinuation, kEndHeaders, 0),
        Frame(kPushPromise, kEndHeaders, 0, Number(2)), Frame(kSettings, 0, 1),
        Frame(kPing, 0, 1, "12345678"), Frame(kGoaway, 0, 1, Number(0) + Number(kNoError)),
        Frame(kData, 0, 99, "x"), Frame(kReset, 0, 99, Number(kCancel)),
        Frame(kWindowUpdate, 0, 99, Number(1))}) {
    SCOPED_TRACE(testing::PrintToString(frame));
    ExpectRefusal(frame, kProtocolError);
  }
}

TEST_P(Refusal, AFrameOfTheWrongLengthIsAFrameSizeError) {
  for (const std::string& frame :
       {Frame(kPriority, 0, 1, "1234"), Frame(kPriority, 0, 1, "123456"), Frame(kPriority, 0, 0),
        Frame(kReset, 0, 1, "123"), Frame(kSettings, 0, 0, "12345"),
        Frame(kSettings, kAck, 0, "123456"), Frame(kPing, 0, 0, "123456789"),
        Frame(kGoaway, 0, 0, "1234567"), Frame(kWindowUpdate, 0, 1, "12345")}) {
    SCOPED_TRACE(testing::PrintToString(frame));
    ExpectRefusal(frame, kFrameSizeError);
  }
}

TEST_P(Refusal, PriorityIsIgnoredOnAnOpenStreamAndOnAnIdleOne) {
  Peer peer(GetParam());
  const Reader& reader = peer.Open();
  const std::string priority = Number(0) + "w";

  peer.Write(Frame(kPriority, 0, 1, priority) + Frame(kPriority, 0, 99, priority) +
             Frame(kData, 0, 1, "alive"));

  EXPECT_EQ(reader.received, "alive");
  EXPECT_FALSE(peer.session->failure());
}

TEST_P(Refusal, NothingBehindAGoawayWithAnErrorIsRead) {
  Peer peer(GetParam());
  const Reader& reader = peer.Open();

  peer.Write(Frame(kGoaway, 0, 0, Number(GetParam() ? 0 : 1) + Number(kProtocolError)) +
             Frame(kData, 0, 1, "late"));

  EXPECT_TRUE(peer.session->failure());
  EXPECT_EQ(reader.received, "");
}

TEST_P(Refusal, FramesThatWereInFlightWhenWeResetTheirStreamAreNoFlood) {
  Peer peer(GetParam());
  const Reader& neighbour = peer.Open();
  peer.Open().stream.reset();
  peer.Request().stream.reset();
  peer.EndTurn();

  peer.Write(Times(11'000, Frame(kData, 0, 3, "x") + Headers(5, {{":status", "200"}})));
  peer.Write(Frame(kData, 0, 1, "alive"));

  EXPECT_FALSE(peer.session->failure());
  EXPECT_EQ(neighbour.received, "alive");
}

INSTANTIATE_TEST_SUITE_P(EitherSide, Refusal, testing::Bool());

TEST(ServerRefusal, ARequestInTheSameReadAsAFloodIsNeverServed) {
  Peer peer(/*server=*/true);
  peer.Write(Connect(1) + Times(1001, Frame(kData, 0, 1)));
  EXPECT_TRUE(peer.streams.empty());
}

// Some versions of nghttp2 end the session for this, and some only the stream.
TEST(ServerRefusal, AMalformedFrameBehindAMalformedRequestEndsOnlyTheSession) {
  Peer peer(/*server=*/true);
  peer.Write(Headers(1, {{":method", "CONNECT"}}) + Frame(kPing, 0, 0, "1234567"));
  EXPECT_TRUE(peer.session->failure());
  EXPECT_TRUE(peer.streams.empty());
}

TEST(ServerRefusal, ResetsThatAClientProvokesCountLikeThoseThatItSends) {
  Peer peer(/*server=*/true, {.resets = {.burst = 2}});
  const Reader& neighbour = peer.Open();
  const auto trailers = [](std::int32_t id) { return Headers(id, {{"a", "b"}}, kEndStream); };
  peer.Write(Connect(3) + Frame(kReset, 0, 3, Number(kCancel)) + Connect(5) + trailers(5));
  EXPECT_FALSE(peer.session->failure());

  peer.Write(Connect(7) + trailers(7) + Frame(kData, 0, 1, "late"));

  EXPECT_EQ(peer.limits, std::vector{Limit::kResets});
  EXPECT_EQ(peer.GoawayCodes(), std::vector{kEnhanceYourCalm});
  EXPECT_EQ(neighbour.received, "");
}

TEST(ServerRefusal, ResetsAreStillLimitedOnceTheSessionIsRetiring) {
  Peer peer(/*server=*/true, {.resets = {.burst = 2}});
  peer.Open();
  peer.Open();
  peer.session->Retire();
  peer.Write(Times(3, Frame(kReset, 0, 3, Number(kCancel))));
  EXPECT_EQ(peer.limits, std::vector{Limit::kResets});
}

}  // namespace
}  // namespace culvert::hbone::raw
