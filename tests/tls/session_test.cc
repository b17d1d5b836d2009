// Data through a session, with libssl as the peer.
#include "tls/session.h"

#include <gtest/gtest.h>

#include <tuple>

#include "tests/tls/expect.h"
#include "tests/tls/libssl_peer.h"

namespace culvert::test {
namespace {

using Side = LibsslPeer::Side;

std::vector<std::size_t> RecordSizes(const Wire& wire) {
  std::vector<std::size_t> sizes;
  for (std::size_t at = 0; at < wire.size(); at += 5 + sizes.back()) {
    sizes.push_back((std::size_t{wire[at + 3]} << 8U) | wire[at + 4]);
  }
  return sizes;
}

// The parameters are libssl's side and the one suite that it speaks.
class AgainstLibssl : public testing::TestWithParam<std::tuple<Side, std::string>> {
 protected:
  static Side side() { return std::get<0>(GetParam()); }
  static const std::string& suite() { return std::get<1>(GetParam()); }
  static bool tls13() { return suite().starts_with("TLS_"); }

  static void OnlyTheSuite(SSL_CTX* context) {
    SSL_CTX_set_max_proto_version(context, tls13() ? TLS1_3_VERSION : TLS1_2_VERSION);
    (tls13() ? SSL_CTX_set_ciphersuites : SSL_CTX_set_cipher_list)(context, suite().c_str());
  }

  [[nodiscard]] TlsEndpoint MakeOurs() const {
    auto credentials = ca_.MakeCredentials(Id("ours"), {.allow_tls12 = true});
    if (side() == Side::kClient) return {credentials, tls::ServerRole{}};
    return {credentials, tls::ClientRole{{Id("theirs")}}};
  }

  void Connect() {
    Exchange(ours_, theirs_);
    ASSERT_TRUE(ours_.session.established()) << ours_.failure();
    ASSERT_EQ(theirs_.failure, "");
  }

  Authority ca_ = Authority::Root();
  TlsEndpoint ours_ = MakeOurs();
  LibsslPeer theirs_{side(), ca_.Issue(SpecFor(Id("theirs"))), ca_.root_pem(), OnlyTheSuite};
};

TEST_P(AgainstLibssl, CarriesEverySizeAroundTheLimitsBothWays) {
  Connect();
  EXPECT_EQ(SSL_get_cipher_name(theirs_.ssl()), suite());
  EXPECT_EQ(ours_.session.peer_identity(), Id("theirs"));
  for (const std::size_t size : {1, 15, 16, 17, 2047, 2048, 2049, 16383, 16384, 16385, 100'000}) {
    const std::string text = Pattern(size);
    ours_.Send(text);
    theirs_.Send(text);
    Exchange(ours_, theirs_);
    EXPECT_TRUE(std::exchange(ours_.received, "") == text) << size << ours_.failure();
    EXPECT_TRUE(std::exchange(theirs_.received, "") == text) << size << theirs_.failure;
  }
}

TEST_P(AgainstLibssl, GathersWritesIntoFullRecordsUntilFlush) {
  Connect();
  const std::string text = Pattern(9 + 16384 + 100);
  ours_.session.Write(AsBytes(text).first(9));
  EXPECT_TRUE(ours_.Take().empty());
  ours_.session.Write(AsBytes(text).subspan(9, 16384));
  ours_.session.Write({});
  ours_.Send(text.substr(9 + 16384));
  const Wire wire = ours_.Take();
  const std::size_t overhead = tls13() ? 17 : 24;
  EXPECT_EQ(RecordSizes(wire), (std::vector<std::size_t>{16384 + overhead, 109 + overhead}));
  theirs_.Receive(wire);
  EXPECT_TRUE(theirs_.received == text);
  ours_.Send("");
  EXPECT_TRUE(ours_.Take().empty());
}

TEST_P(AgainstLibssl, TakesHandshakeAndDataOneByteAtATime) {
  const auto trickle = [&] {
    theirs_.Receive(ours_.Take());
    for (const std::uint8_t byte : theirs_.Take()) ours_.Receive({byte});
  };
  for (int flight = 0; flight < 3; ++flight) trickle();
  theirs_.Send(Pattern(17'000));
  trickle();
  EXPECT_TRUE(ours_.received == Pattern(17'000)) << ours_.failure();
}

TEST_P(AgainstLibssl, KeepsDataThatArrivesWithTheEndOfTheHandshake) {
  for (int flight = 0; flight < 3; ++flight) {
    theirs_.Receive(ours_.Take());
    if (SSL_is_init_finished(theirs_.ssl()) == 1) break;
    ours_.Receive(theirs_.Take());
  }
  theirs_.Send("early");
  ours_.Receive(theirs_.Take());
  EXPECT_EQ(ours_.received, "early") << ours_.failure();
}

TEST_P(AgainstLibssl, CloseFlushesAndLeavesReadingOpen) {
  Connect();
  ours_.session.Write(AsBytes("last"));
  ours_.session.Close();
  theirs_.Receive(ours_.Take());
  EXPECT_EQ(theirs_.received, "last");
  EXPECT_TRUE(theirs_.closed);
  ours_.session.Close();
  EXPECT_TRUE(ours_.Take().empty());

  theirs_.Send("reply");
  SSL_shutdown(theirs_.ssl());
  ours_.Receive(theirs_.Take());
  EXPECT_EQ(ours_.received, "reply");
  EXPECT_TRUE(ours_.closed);
  MutableBytes nothing;
  EXPECT_EQ(ours_.session.Read(nothing)->kind, tls::Event::Kind::kClosed);

  ours_.session.Write(AsBytes("late"));
  EXPECT_TRUE(FailsWith(ours_.session.Flush(), "write after"));
  EXPECT_TRUE(ours_.Take().empty());
}

TEST_P(AgainstLibssl, ACorruptRecordEndsTheSessionAndTellsThePeer) {
  Connect();
  theirs_.Send("secret");
  Wire wire = theirs_.Take();
  wire.back() ^= 1U;
  ours_.Receive(wire);
  EXPECT_EQ(ours_.received, "");
  EXPECT_TRUE(Mentions(ours_.failure(), "TLS protocol error"));
  theirs_.Receive(ours_.Take());
  EXPECT_TRUE(Mentions(theirs_.failure, "bad record mac"));

  ours_.session.Write(AsBytes(Pattern(20'000)));
  ours_.session.Close();
  MutableBytes nothing;
  EXPECT_TRUE(FailsWith(ours_.session.Read(nothing), ours_.failure()));
  EXPECT_TRUE(FailsWith(ours_.session.Flush(), ours_.failure()));
  EXPECT_TRUE(ours_.Take().empty());
}

INSTANTIATE_TEST_SUITE_P(Suites, AgainstLibssl,
                         testing::Combine(testing::Values(Side::kClient, Side::kServer),
                                          testing::Values("TLS_AES_256_GCM_SHA384",
                                                          "TLS_AES_128_GCM_SHA256",
                                                          "ECDHE-ECDSA-AES256-GCM-SHA384",
                                                          "ECDHE-ECDSA-AES128-GCM-SHA256")));

class AgainstLibsslInTls13 : public AgainstLibssl {};

TEST_P(AgainstLibsslInTls13, FollowsKeyUpdatesAndAnswersRequestsOnceBeforeData) {
  Connect();
  for (const int request : {SSL_KEY_UPDATE_NOT_REQUESTED, SSL_KEY_UPDATE_REQUESTED}) {
    for (const char* text : {"a", "b", "c"}) {
      ASSERT_EQ(SSL_key_update(theirs_.ssl(), request), 1);
      theirs_.Send(text);
    }
    ours_.Receive(theirs_.Take());
    EXPECT_TRUE(ours_.Take().empty());
    ours_.Send("x");
    ours_.Send("y");
    theirs_.Receive(ours_.Take());
    EXPECT_EQ(theirs_.key_updates_received, request == SSL_KEY_UPDATE_REQUESTED ? 1 : 0);
  }
  EXPECT_EQ(ours_.received, "abcabc");
  EXPECT_EQ(theirs_.received, "xyxy");
}

TEST_P(AgainstLibsslInTls13, StripsPadding) {
  ASSERT_EQ(SSL_set_block_padding(theirs_.ssl(), 4096), 1);
  Connect();
  const std::string text("ends in zeros\0\0", 15);
  theirs_.Send(text);
  const Wire wire = theirs_.Take();
  EXPECT_GT(wire.size(), 4096U);
  ours_.Receive(wire);
  EXPECT_EQ(ours_.received, text);
}

TEST_P(AgainstLibsslInTls13, StaysInStepPastOneByteOfSequenceNumber) {
  Connect();
  for (int i = 0; i < 300; ++i) {
    ours_.Send("o");
    theirs_.Send("t");
  }
  Exchange(ours_, theirs_);
  EXPECT_EQ(ours_.received, std::string(300, 't'));
  EXPECT_EQ(theirs_.received, std::string(300, 'o'));
}

INSTANTIATE_TEST_SUITE_P(Suites, AgainstLibsslInTls13,
                         testing::Combine(testing::Values(Side::kClient, Side::kServer),
                                          testing::Values("TLS_AES_256_GCM_SHA384",
                                                          "TLS_AES_128_GCM_SHA256")));

TEST(Session, KeepsToTheFragmentLengthThatAClientAsksFor) {
  const Authority ca = Authority::Root();
  TlsEndpoint server(ca.MakeCredentials(Id("server")), tls::ServerRole{});
  LibsslPeer client(Side::kClient, ca.Issue(SpecFor(Id("client"))), ca.root_pem(), [](SSL_CTX* c) {
    SSL_CTX_set_tlsext_max_fragment_length(c, TLSEXT_max_fragment_length_1024);
  });
  Exchange(client, server);
  server.Send(Pattern(2050));
  const Wire wire = server.Take();
  EXPECT_EQ(RecordSizes(wire), (std::vector<std::size_t>{1041, 1041, 19}));
  client.Receive(wire);
  EXPECT_TRUE(client.received == Pattern(2050)) << client.failure;
}

}  // namespace
}  // namespace culvert::test
