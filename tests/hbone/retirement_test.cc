// A session that refuses new streams starts none, whatever its peer does, and keeps its open ones.

#include <gtest/gtest.h>

#include <vector>

#include "tests/hbone/raw_peer.h"

namespace culvert::hbone::raw {
namespace {

void ExpectOnlyTheFirstStreamWorks(Peer& peer) {
  peer.Write(Frame(kData, 0, 1, "still here"));
  ASSERT_FALSE(peer.streams.empty());
  EXPECT_EQ(peer.streams.front()->received, "still here");
  EXPECT_EQ(peer.session->stream_count(), 1U);
  EXPECT_FALSE(peer.session->failure());
}

TEST(RefuseNewStreams, AServerIgnoresRequestsAboveItsGoawayBeforeAndAfterThatIsSent) {
  Peer peer(/*server=*/true);
  peer.Open();

  peer.session->RefuseNewStreams();
  peer.Write(Connect(3) + Frame(kData, 0, 3, "early"));
  peer.Write(Connect(5));

  EXPECT_EQ(peer.streams.size(), 1U);
  ASSERT_EQ(peer.GoawayCodes(), std::vector{kNoError});
  EXPECT_EQ(peer.SentOf(kGoaway).back().first, 1U);
  ExpectOnlyTheFirstStreamWorks(peer);
}

TEST(RefuseNewStreams, AServerRefusesARequestThatItHasReadAndNotYetServed) {
  Peer peer(/*server=*/true);
  peer.Open();
  peer.session->Receive(AsBytes(Connect(3)));

  peer.session->RefuseNewStreams();
  peer.EndTurn();

  EXPECT_EQ(peer.streams.size(), 1U);
  ASSERT_EQ(peer.SentOf(kReset).size(), 1U);
  EXPECT_EQ(peer.SentOf(kReset).front().id, 3U);
  EXPECT_EQ(peer.SentOf(kReset).front().first, kRefusedStream);
  ExpectOnlyTheFirstStreamWorks(peer);
}

TEST(RefuseNewStreams, ItCutsShortARetirementWhosePingIsNeverAnswered) {
  Peer peer(/*server=*/true);
  peer.Open();
  peer.session->Retire();

  peer.session->RefuseNewStreams();
  peer.Write(Connect(3));

  EXPECT_EQ(peer.streams.size(), 1U);
  EXPECT_EQ(peer.SentOf(kGoaway).back().first, 1U);
  ExpectOnlyTheFirstStreamWorks(peer);
}

TEST(RefuseNewStreams, ItOutlastsAHandoverInTheMiddleOfARequest) {
  Peer peer(/*server=*/true);
  peer.Open();
  peer.Write(Connect(3).substr(0, 12));
  peer.session->RefuseNewStreams();
  peer.EndTurn();

  peer.MoveSession();
  peer.Write(Connect(3).substr(12) + Connect(5));

  EXPECT_EQ(peer.streams.size(), 1U);
  ExpectOnlyTheFirstStreamWorks(peer);
}

TEST(RefuseNewStreams, AClientSendsBackTheRequestsThatHaveNotLeft) {
  Peer peer(/*server=*/false);
  peer.Open();
  const Reader waiting(peer.session->Open({.authority = "10.0.0.2:80"}));

  peer.session->RefuseNewStreams();
  peer.EndTurn();

  EXPECT_EQ(waiting.failure.value_or(Failure()).retry, Retry::kOtherTunnel);
  EXPECT_EQ(peer.SentOf(kHeaders).size(), 1U);
  EXPECT_FALSE(peer.session->HasRoom(100));
  ExpectOnlyTheFirstStreamWorks(peer);
}

}  // namespace
}  // namespace culvert::hbone::raw
