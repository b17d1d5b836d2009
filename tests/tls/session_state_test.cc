// Sessions that move, with libssl as the peer that must not notice.
#include "tls/record/session_state.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <tuple>

#include "tests/tls/expect.h"
#include "tests/tls/libssl_peer.h"
#include "tls/record/reader.h"
#include "tls/record/writer.h"
#include "tls/x509/revocation.h"

namespace culvert::test {
namespace {

using tls::SessionState;

class Handover : public testing::Test {
 protected:
  void Connect(LibsslPeer::Side their_side, const LibsslPeer::Configure& configure = {}) {
    const auto credentials = root_.MakeCredentials(Id("ours"), {.allow_tls12 = true});
    ours_ = their_side == LibsslPeer::Side::kClient
                ? std::make_unique<TlsEndpoint>(credentials, tls::ServerRole{})
                : std::make_unique<TlsEndpoint>(credentials, tls::ClientRole{{Id("theirs")}});
    theirs_ = std::make_unique<LibsslPeer>(their_side, leaf_, root_.root_pem(), configure);
    EXPECT_FALSE(ours_->session.CanExport());
    for (int flight = 0; flight < 3 && !ours_->session.established(); ++flight) {
      theirs_->Receive(ours_->Take());
      ours_->Receive(theirs_->Take());
    }
    theirs_->Receive(ours_->Take());  // A server's tickets are now waiting to be taken.
    ASSERT_TRUE(ours_->session.established()) << ours_->failure();
  }

  void Move() {
    ASSERT_TRUE(ours_->session.CanExport()) << ours_->failure();
    auto successor = std::make_unique<TlsEndpoint>(ours_->session.Export());
    ASSERT_EQ(successor->failure(), "");
    ASSERT_TRUE(successor->Take().empty());
    successor->received = ours_->received;
    ours_ = std::move(successor);
  }

  void MoveAfterEachByte(const Wire& wire) {
    for (const std::uint8_t byte : wire) {
      ours_->Receive({byte});
      ASSERT_NO_FATAL_FAILURE(Move());
    }
  }

  void ExpectDataBothWays() {
    ours_->Send("ping");
    theirs_->Send("pong");
    Exchange(*ours_, *theirs_);
    EXPECT_EQ(std::exchange(theirs_->received, ""), "ping") << theirs_->failure;
    EXPECT_EQ(std::exchange(ours_->received, ""), "pong") << ours_->failure();
  }

  Authority root_ = Authority::Root();
  Authority issuer_ = root_.Intermediate();
  Leaf leaf_ = issuer_.Issue(SpecFor(Id("theirs")));
  std::unique_ptr<TlsEndpoint> ours_;
  std::unique_ptr<LibsslPeer> theirs_;
};

// The parameters are libssl's side and the one suite that it speaks.
class HandoverInEachRole
    : public Handover,
      public testing::WithParamInterface<std::tuple<LibsslPeer::Side, const char*>> {
 protected:
  void SetUp() override {
    Connect(std::get<0>(GetParam()),
            [](SSL_CTX* context) { SSL_CTX_set_ciphersuites(context, std::get<1>(GetParam())); });
  }
};

TEST_P(HandoverInEachRole, AtEveryByteOfTicketsAndRecords) {
  theirs_->Send(Pattern(100));
  theirs_->Send("more");
  MoveAfterEachByte(theirs_->Take());
  EXPECT_EQ(std::exchange(ours_->received, ""), Pattern(100) + "more");
  ExpectDataBothWays();
  EXPECT_EQ(ours_->session.Export().cipher_suite,
            SSL_CIPHER_get_protocol_id(SSL_get_current_cipher(theirs_->ssl())));
}

TEST_P(HandoverInEachRole, OneByteShortOfAFullRecord) {
  theirs_->Send(Pattern(tls::kMaxPlaintextBytes));
  const Wire wire = theirs_->Take();
  ours_->Receive({wire.begin(), wire.end() - 1});
  Move();
  ours_->Receive({wire.back()});
  EXPECT_TRUE(ours_->received == Pattern(tls::kMaxPlaintextBytes));
}

TEST_P(HandoverInEachRole, AtEveryByteOfAKeyUpdateWhichIsThenAnsweredOnce) {
  ASSERT_EQ(SSL_key_update(theirs_->ssl(), SSL_KEY_UPDATE_REQUESTED), 1);
  theirs_->Send("after");
  MoveAfterEachByte(theirs_->Take());
  EXPECT_EQ(std::exchange(ours_->received, ""), "after");
  ExpectDataBothWays();
  Move();
  ExpectDataBothWays();
  EXPECT_EQ(theirs_->key_updates_received, 1);
}

// libssl never splits a message this small, so the test encrypts it with the peer's key.
TEST_P(HandoverInEachRole, AtEveryByteOfMessagesThatSpanRecords) {
  ours_->Receive(theirs_->Take());
  const SessionState state = ours_->session.Export();
  auto key = tls::TrafficKey::Import(state.cipher_suite, state.read, tls::TrafficKey::Use::kEncrypt)
                 .value();
  const auto send = [&](std::uint8_t byte, tls::ContentType type) {
    Wire record{23, 3, 3, 0, 2 + tls::kTagBytes};
    record.resize(tls::kRecordOverheadBytes + 1);
    ASSERT_TRUE(key.Encrypt(record, {Wire{byte, std::to_underlying(type)}}));
    MoveAfterEachByte(record);
  };
  if (!state.server) {
    for (const std::uint8_t byte : {4, 0, 0, 2, 9, 9}) send(byte, tls::ContentType::kHandshake);
  }
  for (const std::uint8_t byte : {24, 0, 0, 1, 1}) send(byte, tls::ContentType::kHandshake);
  ASSERT_TRUE(key.Update());
  send('x', tls::ContentType::kApplicationData);
  EXPECT_EQ(ours_->received, "x");
  ours_->Send("y");
  theirs_->Receive(ours_->Take());
  EXPECT_EQ(theirs_->received, "y");
  EXPECT_EQ(theirs_->key_updates_received, 1);
}

TEST_P(HandoverInEachRole, WithPlaintextThatWasNotFlushed) {
  ours_->session.Write(AsBytes("held "));
  Move();
  ours_->Send("back");
  theirs_->Receive(ours_->Take());
  EXPECT_EQ(theirs_->received, "held back");
}

TEST_P(HandoverInEachRole, ClosedEitherWay) {
  ours_->session.Close();
  theirs_->Receive(ours_->Take());
  Move();
  ours_->session.Close();
  EXPECT_TRUE(ours_->Take().empty());
  theirs_->Send("reply");
  SSL_shutdown(theirs_->ssl());
  MoveAfterEachByte(theirs_->Take());
  ours_->Receive({});
  EXPECT_EQ(ours_->received, "reply");
  EXPECT_TRUE(ours_->closed);
}

TEST_P(HandoverInEachRole, AStateThatNobodyTakesLeavesTheSessionAsItWas) {
  ours_->session.Write(AsBytes("held"));
  theirs_->Send("split");
  for (const std::uint8_t byte : theirs_->Take()) {
    std::ignore = ours_->session.Export();
    ours_->Receive({byte});
  }
  ours_->Send("");
  theirs_->Receive(ours_->Take());
  EXPECT_EQ(ours_->received, "split");
  EXPECT_EQ(theirs_->received, "held");
}

INSTANTIATE_TEST_SUITE_P(
    All, HandoverInEachRole,
    testing::Combine(testing::Values(LibsslPeer::Side::kClient, LibsslPeer::Side::kServer),
                     testing::Values("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384")));

TEST_F(Handover, DoesNotRepeatARecordThatWasJustDecrypted) {
  Connect(LibsslPeer::Side::kClient);
  theirs_->Send("once");
  Wire wire = theirs_->Take();
  ours_->Receive({wire.front()});
  MutableBytes rest = MutableBytes(wire).subspan(1);
  EXPECT_EQ(AsText(ours_->session.Read(rest).value().plaintext), "once");
  Move();
  ExpectDataBothWays();
}

TEST_F(Handover, KeepsThePeersLimitOnRecords) {
  Connect(LibsslPeer::Side::kClient, [](SSL_CTX* context) {
    SSL_CTX_set_tlsext_max_fragment_length(context, TLSEXT_max_fragment_length_512);
  });
  Move();
  ours_->Send(Pattern(2000));
  theirs_->Receive(ours_->Take());
  EXPECT_TRUE(theirs_->received == Pattern(2000)) << theirs_->failure;
}

TEST_F(Handover, KeepsCountOfRecordsWithoutData) {
  Connect(LibsslPeer::Side::kClient);
  for (unsigned i = 0; i < tls::RecordReader::kMaxStepsWithoutData && !ours_->error; ++i) {
    Move();
    ASSERT_EQ(SSL_key_update(theirs_->ssl(), SSL_KEY_UPDATE_NOT_REQUESTED), 1);
    ASSERT_EQ(SSL_do_handshake(theirs_->ssl()), 1);
    ours_->Receive(theirs_->Take());
  }
  EXPECT_TRUE(Mentions(ours_->failure(), "too many"));
  EXPECT_FALSE(ours_->session.CanExport());
}

TEST_F(Handover, KeepsTheAcceptedIdentityAndWhatRevocationNeeds) {
  Connect(LibsslPeer::Side::kClient);
  Move();
  EXPECT_EQ(ours_->session.peer_identity(), Id("theirs"));
  const auto check = [&](const std::string& list) {
    return tls::RevocationList::Parse(list).value()->Check(ours_->session.peer_chain());
  };
  EXPECT_TRUE(check(issuer_.Revoke({issuer_.Issue(SpecFor(Id("another"))).chain_pem})));
  EXPECT_TRUE(FailsWith(check(issuer_.Revoke({leaf_.chain_pem})), "revoked"));
  EXPECT_TRUE(FailsWith(check(root_.Revoke({issuer_.intermediates_pem()})), "revoked"));
}

TEST_F(Handover, IsNotForTls12) {
  Connect(LibsslPeer::Side::kClient,
          [](SSL_CTX* context) { SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION); });
  EXPECT_FALSE(ours_->session.CanExport());
}

TEST_F(Handover, RefusesAStateThatNoSessionCanHaveHad) {
  Connect(LibsslPeer::Side::kClient);
  const auto message = [](const Wire& header, std::uint32_t bytes_left) {
    return [=](SessionState& s) {
      s.message_header = header;
      s.message_bytes_left = bytes_left;
    };
  };
  const std::vector<std::pair<const char*, std::function<void(SessionState&)>>> cases{
      {"0x1303 is not supported", [](auto& s) { s.cipher_suite = 0x1303; }},
      {"too long for its cipher suite", [](auto& s) { s.cipher_suite = 0x1301; }},
      {"secret is missing", [](auto& s) { s.write.secret = {}; }},
      {"same traffic secret", [](auto& s) { s.write.secret = s.read.secret; }},
      {"sequence", [](auto& s) { s.write.sequence = std::numeric_limits<std::uint64_t>::max(); }},
      {"not a partial record", [](auto& s) { s.partial_record = {22, 3, 3, 0, 40}; }},
      {"not a partial record", [](auto& s) { s.partial_record = {23, 3, 3, 255, 255}; }},
      {"not a partial record", [](auto& s) { s.partial_record = Wire(5 + (23 * 257), 23); }},
      {"not a partial record",
       [](auto& s) { s.partial_record = Wire(tls::kMaxRecordBytes + 1, 23); }},
      {"handshake message", message({24, 0, 0, 1, 0}, 0)},
      {"handshake message", message({24, 0, 0, 1}, 0)},
      {"handshake message", message({24, 0, 0, 1}, 2)},
      {"handshake message", message({24, 0}, 1)},
      {"handshake message", message({4, 0, 0, 1}, 1)},  // A server takes no ticket.
      {"without data", [](auto& s) { s.steps_without_data = 65; }},
      {"no limit for a record", [](auto& s) { s.max_plaintext_bytes = 0; }},
      {"no limit for a record", [](auto& s) { s.max_plaintext_bytes = 32 * kKiB; }},
      {"fills a record", [](auto& s) { s.pending_plaintext.resize(tls::kMaxPlaintextBytes); }},
      {"follow close_notify", [](auto& s) { s.pending_plaintext.resize(s.write.closed = true); }},
      {"follow close_notify", [](auto& s) { s.partial_record.resize(s.read.closed = true); }},
      {"not a SPIFFE identity", [](auto& s) { s.peer_identity = "theirs"; }},
      {"does not name its identity", [](auto& s) { s.peer_identity = Id("admin").uri(); }},
      {"no certificate", [](auto& s) { s.peer_chain.clear(); }},
      {"is malformed", [](auto& s) { s.peer_chain.front().pop_back(); }},
      {"is malformed", [](auto& s) { s.peer_chain.back().push_back(0); }},
      {"is malformed", [](auto& s) { s.peer_chain.emplace_back(); }},
      {"chain is over", [](auto& s) { s.peer_chain.emplace_back(128 * kKiB); }},
  };
  for (const auto& [cause, spoil] : cases) {
    SessionState state = ours_->session.Export();
    spoil(state);
    TlsEndpoint successor(state);
    EXPECT_TRUE(Mentions(successor.failure(), cause));
    EXPECT_FALSE(successor.session.established());
    EXPECT_FALSE(successor.session.CanExport());
    EXPECT_TRUE(FailsWith(successor.session.Flush(), cause));
  }
}

}  // namespace
}  // namespace culvert::test
