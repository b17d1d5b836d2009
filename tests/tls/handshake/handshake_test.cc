// Whom a session accepts, what it negotiates, and how it explains a refusal.
#include <gtest/gtest.h>

#include <cerrno>
#include <thread>

#include "tests/tls/expect.h"
#include "tests/tls/libssl_peer.h"
#include "tls/x509/certificate.h"
#include "tls/x509/revocation.h"

namespace culvert::test {
namespace {

using std::chrono::seconds;

// The parameter says whether the endpoint that verifies is the server.
class Verification : public testing::TestWithParam<bool> {
 protected:
  void Handshake(const std::shared_ptr<const tls::Credentials>& other, WallTime now = kNow) {
    if (GetParam()) {
      verifier_.emplace(own_, tls::ServerRole{}, now);
      other_.emplace(other, tls::ClientRole{{Id("verifier")}});
    } else {
      verifier_.emplace(own_, tls::ClientRole{{Id("nobody"), Id("other")}}, now);
      other_.emplace(other, tls::ServerRole{});
    }
    Exchange(*verifier_, *other_);
  }

  testing::AssertionResult Refused(std::string_view cause) {
    if (verifier_->session.established()) return testing::AssertionFailure() << "it was accepted";
    if (!other_->failure().contains("TLS alert")) return Mentions(other_->failure(), "TLS alert");
    return Mentions(verifier_->failure(), cause);
  }

  Authority ca_ = Authority::Root();
  std::shared_ptr<const tls::Credentials> own_ = ca_.MakeCredentials(Id("verifier"));
  CertificateSpec spec_ = SpecFor(Id("other"));
  std::optional<TlsEndpoint> verifier_;
  std::optional<TlsEndpoint> other_;
};

TEST_P(Verification, GivesTheIdentityAndTheWholePathAndLetsTheCredentialsGo) {
  const auto other = ca_.Intermediate().MakeCredentials(spec_);
  Handshake(other);
  ASSERT_TRUE(verifier_->session.established()) << verifier_->failure();
  EXPECT_EQ(verifier_->session.peer_identity(), Id("other"));
  const std::string path = other->chain()[0].pem + other->chain()[1].pem + ca_.root_pem();
  EXPECT_EQ(verifier_->session.peer_chain(), tls::PemBlocks(path, "CERTIFICATE").value());
  EXPECT_EQ(own_.use_count(), 1);
}

TEST_P(Verification, SansOfOtherKindsMayStandBesideTheIdentity) {
  spec_.sans.insert(spec_.sans.begin(), {"DNS:x", "IP:10.0.0.1"});
  Handshake(ca_.MakeCredentials(spec_));
  EXPECT_EQ(verifier_->session.peer_identity(), Id("other"));
}

TEST_P(Verification, AcceptsAnyOfSeveralRootsAndRsaKeys) {
  const Authority second = Authority::Root("second");
  own_ = ca_.MakeCredentials(SpecFor(Id("verifier")), {}, ca_.root_pem() + second.root_pem());
  spec_.rsa = true;
  Handshake(second.MakeCredentials(spec_, {}, ca_.root_pem()));
  EXPECT_TRUE(verifier_->session.established()) << verifier_->failure();
}

TEST_P(Verification, RefusesAnotherRootEvenOfTheSameName) {
  Handshake(Authority::Root().MakeCredentials(spec_, {}, ca_.root_pem()));
  EXPECT_TRUE(Refused("does not lead to a trusted root: unknown issuer \"O=root\""));
  EXPECT_EQ(verifier_->error->reason, Reason::kTls);
  EXPECT_TRUE(Mentions(other_->failure(), "does not trust the root"));
}

TEST_P(Verification, ChecksDatesAsOfTheGivenTime) {
  spec_.not_before = kNow;
  spec_.not_after = kNow + seconds(10);
  const auto other = ca_.MakeCredentials(spec_);
  Handshake(other, kNow + seconds(9));
  EXPECT_TRUE(verifier_->session.established());
  Handshake(other, kNow + seconds(11));
  EXPECT_TRUE(Refused("sa/other\" expired at 2030-01-01 00:00:10Z"));
  Handshake(other, kNow - seconds(1));
  EXPECT_TRUE(Refused("is not valid until 2030-01-01 00:00:00Z"));
}

TEST_P(Verification, APeerMetBeforeIsRefusedOnceItsCaHasExpired) {
  const CertificateSpec brief{.not_after = kNow + seconds(10)};
  const auto other = ca_.Intermediate("brief", brief).MakeCredentials(spec_);
  Handshake(other);
  ASSERT_TRUE(verifier_->session.established());
  Handshake(other, brief.not_after);
  EXPECT_TRUE(Refused("CA certificate \"O=brief\" expired"));

  ca_ = Authority::Root("brief root", brief);
  own_ = ca_.MakeCredentials(Id("verifier"));
  const auto under_root = ca_.MakeCredentials(spec_);
  Handshake(under_root);
  ASSERT_TRUE(verifier_->session.established());
  Handshake(under_root, brief.not_after);
  EXPECT_TRUE(Refused("CA certificate \"O=brief root\" expired"));
}

TEST_P(Verification, APeerMetBeforeIsRefusedOnceItsRootIsNoLongerTrusted) {
  const auto other = ca_.MakeCredentials(spec_);
  Handshake(other);
  ASSERT_TRUE(verifier_->session.established());
  own_ = ca_.MakeCredentials(SpecFor(Id("verifier")), {}, Authority::Root().root_pem());
  Handshake(other);
  EXPECT_TRUE(Refused("does not lead to a trusted root"));
}

TEST_P(Verification, ASpoiledSignatureIsRefusedEveryTimeThoughTheTrueOneWasMet) {
  const Leaf leaf = ca_.Issue(spec_);
  const auto presenting = [&](const std::string& chain_pem) {
    const tls::PrivateKey key = tls::PrivateKey::FromPem(leaf.key_pem).value();
    return tls::Credentials::Make(key, chain_pem, ca_.root_pem(), {}).value();
  };
  Handshake(presenting(leaf.chain_pem));
  ASSERT_TRUE(verifier_->session.established());
  tls::Der der = verifier_->session.peer_chain().front();
  der.back() ^= 1U;
  for (int attempt = 0; attempt < 2; ++attempt) {
    Handshake(presenting(tls::ToPem(*tls::CertificateFromDer(der))));
    EXPECT_TRUE(Refused("does not lead to a trusted root"));
  }
}

TEST_P(Verification, RefusesAnExpiredIntermediate) {
  Handshake(ca_.Intermediate("old", {.not_after = kNow - seconds(1)}).MakeCredentials(spec_));
  EXPECT_TRUE(Refused("CA certificate \"O=old\" expired"));
}

TEST_P(Verification, RefusesALeafMeantForTheOtherSideOrForACa) {
  spec_.extended_key_usage = GetParam() ? "serverAuth" : "clientAuth";
  Handshake(ca_.MakeCredentials(spec_));
  EXPECT_TRUE(Refused("key usage"));
  Handshake(ca_.MakeCredentials({.sans = spec_.sans, .ca = true}));
  EXPECT_TRUE(Refused("is a CA's"));
}

TEST_P(Verification, AKeyUsageMustBeAWorkloadsIfThereIsOne) {
  for (const char* usage :
       {"digitalSignature,keyCertSign", "digitalSignature,cRLSign", "keyAgreement"}) {
    spec_.key_usage = usage;
    Handshake(ca_.MakeCredentials(spec_));
    EXPECT_TRUE(Refused("key usage")) << usage;
  }
  spec_.key_usage = "";
  Handshake(ca_.MakeCredentials(spec_));
  EXPECT_TRUE(verifier_->session.established()) << verifier_->failure();
}

TEST_P(Verification, AnIntermediateAmongTheRootsCanStillBeRevoked) {
  const Authority signer = ca_.Intermediate();
  own_ =
      ca_.MakeCredentials(SpecFor(Id("verifier")), {}, ca_.root_pem() + signer.intermediates_pem());
  Handshake(signer.MakeCredentials(spec_));
  ASSERT_TRUE(verifier_->session.established()) << verifier_->failure();
  const auto list = tls::RevocationList::Parse(ca_.Revoke({signer.intermediates_pem()})).value();
  EXPECT_TRUE(FailsWith(list->Check(verifier_->session.peer_chain()), "is revoked"));
}

TEST_P(Verification, RefusesAnotherIdentityNamingBoth) {
  Handshake(ca_.MakeCredentials(Id("other", "elsewhere")));
  EXPECT_TRUE(Refused("presented spiffe://elsewhere/ns/default/sa/other"));
  EXPECT_TRUE(Refused(GetParam() ? "trust domain elsewhere is not accepted"
                                 : "expected spiffe://cluster.local/ns/default/sa/nobody, "));
  EXPECT_EQ(verifier_->error->reason, Reason::kPeerIdentity);
}

INSTANTIATE_TEST_SUITE_P(AsServer, Verification, testing::Bool());

TEST(Handshakes, RunOnSeveralThreadsThatShareCredentialsAndRevocations) {
  const Authority ca = Authority::Root();
  const auto credentials = ca.MakeCredentials(Id("both"));
  const auto revocations = tls::RevocationList::Parse(ca.Revoke({})).value();
  const auto shake_hands = [&] {
    for (int round = 0; round < 3; ++round) {
      TlsEndpoint client(credentials, tls::ClientRole{{Id("both")}});
      TlsEndpoint server(credentials, tls::ServerRole{});
      Exchange(client, server);
      ASSERT_TRUE(server.session.established()) << client.failure() << server.failure();
      EXPECT_TRUE(revocations->CheckSignatures(server.session.peer_chain()));
    }
  };
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread(shake_hands);
}

TEST(AcceptIdentity, TakesAliasesAndOnlyWholeNames) {
  const std::vector<std::string> uris{Id("a", "old.example").uri()};
  EXPECT_EQ(tls::AcceptIdentity(tls::ServerRole{{"x", "old.example"}}, Id("own"), uris).value(),
            Id("a", "old.example"));
  EXPECT_FALSE(tls::AcceptIdentity(tls::ServerRole{{"old", "example", ""}}, Id("own"), uris));
  EXPECT_TRUE(FailsWith(tls::AcceptIdentity(tls::ClientRole{}, Id("own"), uris), "expected none"));

  const std::vector<std::string> cut{Id("a").uri() + std::string("\0x", 2)};
  EXPECT_FALSE(tls::AcceptIdentity(tls::ClientRole{{Id("a")}}, Id("own"), cut));
  EXPECT_TRUE(FailsWith(tls::AcceptIdentity(tls::ServerRole{}, Id("own"), cut), "no SPIFFE"));
}

TEST(AcceptIdentity, RefusesASecondUriInEitherRole) {
  for (const std::string& second : {Id("b").uri(), Id("a").uri(), std::string("https://x")}) {
    const std::vector<std::string> uris{Id("a").uri(), second};
    for (const tls::Role& role :
         {tls::Role(tls::ServerRole{}), tls::Role(tls::ClientRole{{Id("a")}})}) {
      EXPECT_TRUE(FailsWith(tls::AcceptIdentity(role, Id("own"), uris), "more than one URI SAN"));
    }
  }
}

TEST(AcceptIdentity, QuotesOnlySoMuchOfWhatThePeerSent) {
  const std::vector<std::string> uris(100, std::string(5000, 'x'));
  const auto refused = tls::AcceptIdentity(tls::ClientRole{{Id("a")}}, Id("own"), uris);
  EXPECT_TRUE(FailsWith(refused, "and 92 more"));
  EXPECT_LT(refused.error().message.size(), 2500U);
}

class OurServer : public testing::Test {
 protected:
  LibsslPeer& Serve(const LibsslPeer::Configure& configure = {}) {
    server_.emplace(credentials_, tls::ServerRole{});
    client_.emplace(LibsslPeer::Side::kClient, leaf_, ca_.root_pem(), configure);
    Exchange(*client_, *server_);
    return *client_;
  }

  static LibsslPeer::Configure Offering(std::string_view protocols) {
    return [protocols](SSL_CTX* context) {
      SSL_CTX_set_alpn_protos(context, AsBytes(protocols).data(), protocols.size());
    };
  }

  Authority ca_ = Authority::Root();
  std::shared_ptr<const tls::Credentials> credentials_ = ca_.MakeCredentials(Id("server"));
  Leaf leaf_ = ca_.Issue(SpecFor(Id("client")));
  std::optional<TlsEndpoint> server_;
  std::optional<LibsslPeer> client_;
};

TEST_F(OurServer, SendsNoRootAndNoTicket) {
  const LibsslPeer& client = Serve();
  ASSERT_TRUE(server_->session.established());
  EXPECT_EQ(sk_X509_num(SSL_get_peer_cert_chain(client.ssl())), 1);
  EXPECT_EQ(SSL_SESSION_is_resumable(SSL_get_session(client.ssl())), 0);
}

TEST_F(OurServer, NeedsAClientCertificateWithAnIdentity) {
  leaf_ = {};
  EXPECT_TRUE(Mentions(Serve().failure, "certificate required"));
  EXPECT_EQ(server_->failure(), "the peer sent no client certificate");
  leaf_ = ca_.Issue({.sans = {"DNS:client"}});
  Serve();
  EXPECT_TRUE(Mentions(server_->failure(), "no SPIFFE identity"));
}

TEST_F(OurServer, SelectsH2AndRefusesAnOfferWithoutIt) {
  const unsigned char* protocol = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(Serve(Offering("\x08http/1.1\x02h2")).ssl(), &protocol, &size);
  EXPECT_EQ(AsText({protocol, size}), "h2");
  Serve(Offering("\x08http/1.1"));
  EXPECT_TRUE(Mentions(server_->failure(), "no application protocol"));
}

TEST_F(OurServer, FollowsTheClientsOrderOfSuitesAndHasNoChaCha) {
  Serve([](SSL_CTX* context) {
    SSL_CTX_set_ciphersuites(
        context, "TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384");
  });
  EXPECT_STREQ(SSL_get_cipher_name(client_->ssl()), "TLS_AES_128_GCM_SHA256");
}

TEST_F(OurServer, SpeaksThreeClassicalGroupsAndAsksAgainForAnotherShare) {
  for (const std::string groups : {"X25519", "P-256", "P-384", "X448:P-256", "X448"}) {
    Serve([&](SSL_CTX* context) { SSL_CTX_set1_groups_list(context, groups.c_str()); });
    ASSERT_EQ(server_->session.established(), groups != "X448") << groups << server_->failure();
    if (groups == "X448") continue;
    client_->Send("hello");
    server_->Receive(client_->Take());
    EXPECT_EQ(server_->received, "hello");
  }
}

TEST_F(OurServer, RefusesTls12UnlessItIsEnabled) {
  Serve([](SSL_CTX* context) { SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION); });
  EXPECT_TRUE(Mentions(server_->failure(), "TLS12_ENABLED"));
}

TEST_F(OurServer, NamesPlainHttp) {
  TlsEndpoint server(credentials_, tls::ServerRole{});
  const Bytes request = AsBytes("GET / HTTP/1.1\r\n\r\n");
  server.Receive({request.begin(), request.end()});
  EXPECT_TRUE(Mentions(server.failure(), "http request"));
}

TEST_F(OurServer, BoundsAHandshakeThatGoesNowhere) {
  TlsEndpoint client(ca_.MakeCredentials(Id("client")), tls::ClientRole{{Id("server")}});
  TlsEndpoint server(credentials_, tls::ServerRole{});
  server.Receive(client.Take());
  const Wire change_cipher_spec{20, 3, 3, 0, 1, 1};
  for (int i = 0; i < 30'000 && !server.error; ++i) server.Receive(change_cipher_spec);
  EXPECT_TRUE(server.error.has_value());
}

TEST_F(OurServer, BoundsAHelloThatLibsslWouldTake) {
  TlsEndpoint server(credentials_, tls::ServerRole{});
  server.Receive({22, 3, 1, 0, 6, 1, 0x01, 0xff, 0xff, 3, 3});  // The start of 131,071 bytes.
  Wire record{22, 3, 1, 0, 100};
  record.resize(105);
  for (int i = 0; i < 1300 && !server.error; ++i) server.Receive(record);
  EXPECT_TRUE(Mentions(server.failure(), "handshake is longer than 131072 bytes"));
}

TEST_F(OurServer, BoundsAnAttemptToRenegotiateTls12) {
  credentials_ = ca_.MakeCredentials(SpecFor(Id("server")), {.allow_tls12 = true});
  Serve([](SSL_CTX* context) {
    const auto pad = [](SSL*, unsigned, const unsigned char** out, std::size_t* size, int*, void*) {
      static const Wire kPadding(60'000);
      *out = kPadding.data();
      *size = kPadding.size();
      return 1;
    };
    SSL_CTX_add_client_custom_ext(context, 1000, pad, nullptr, nullptr, nullptr, nullptr);
    SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION);
  });
  ASSERT_TRUE(server_->session.established());
  ASSERT_EQ(SSL_renegotiate(client_->ssl()), 1);
  SSL_do_handshake(client_->ssl());
  Wire hello = client_->Take();
  hello.pop_back();

  server_->Receive(hello);

  EXPECT_TRUE(Mentions(server_->failure(), "too many records without data"));
}

TEST_F(OurServer, IsNamedWhenItClosesDuringTheHandshake) {
  TlsEndpoint client(credentials_, tls::ClientRole{{Id("server")}});
  client.Receive({21, 3, 3, 0, 2, 1, 0});
  EXPECT_TRUE(Mentions(client.failure(), "closed the connection during the TLS handshake"));
}

TEST_F(OurServer, TakesTheClientsLastFlightAndDataSplitAnywhere) {
  const auto credentials = ca_.MakeCredentials(Id("client"));
  for (std::size_t cut = 0;; ++cut) {
    TlsEndpoint client(credentials, tls::ClientRole{{Id("server")}});
    TlsEndpoint server(credentials_, tls::ServerRole{});
    server.Receive(client.Take());
    client.Receive(server.Take());
    client.Send("hello");
    const Wire wire = client.Take();
    if (cut > wire.size()) break;
    server.Receive({wire.begin(), wire.begin() + cut});
    server.Receive({wire.begin() + cut, wire.end()});
    ASSERT_EQ(server.received, "hello") << cut << server.failure();
  }
}

TEST(OurClient, PrefersAes256AndX25519AndSendsNoServerName) {
  const Authority ca = Authority::Root();
  TlsEndpoint client(ca.MakeCredentials(Id("client")), tls::ClientRole{{Id("server")}});
  LibsslPeer server(LibsslPeer::Side::kServer, ca.Issue(SpecFor(Id("server"))), ca.root_pem(),
                    [](SSL_CTX* context) {
                      SSL_CTX_clear_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE);
                      SSL_CTX_set1_groups_list(context, "P-384:P-256:X25519");
                    });
  Exchange(client, server);
  EXPECT_STREQ(SSL_get_cipher_name(server.ssl()), "TLS_AES_256_GCM_SHA384");
  EXPECT_EQ(SSL_get_negotiated_group(server.ssl()), NID_X25519);
  EXPECT_EQ(SSL_get_servername(server.ssl(), TLSEXT_NAMETYPE_host_name), nullptr);
}

TEST_F(OurServer, PostQuantumPolicyWorksOrIsRefusedAccordingToOpenSsl) {
  constexpr tls::Policy kPqc{.allow_tls12 = true, .pqc = true};
  if (OpenSSL_version_num() < 0x30500000) {
    EXPECT_TRUE(FailsWith(tls::CheckPolicy(kPqc), "COMPLIANCE_POLICY=pqc needs X25519MLKEM768"));
    return;
  }
  TlsEndpoint strict(ca_.MakeCredentials(Id("client"), kPqc), tls::ClientRole{{Id("server")}});
  TlsEndpoint lenient(credentials_, tls::ServerRole{});
  Exchange(strict, lenient);
  EXPECT_TRUE(lenient.session.established()) << lenient.failure();

  credentials_ = ca_.MakeCredentials(Id("server"), kPqc);
  Serve([](SSL_CTX* context) { SSL_CTX_set1_groups_list(context, "X25519MLKEM768"); });
  EXPECT_TRUE(server_->session.established()) << server_->failure();
  Serve([](SSL_CTX* context) { SSL_CTX_set1_groups_list(context, "X25519:P-256"); });
  EXPECT_FALSE(server_->session.established());
}

}  // namespace
}  // namespace culvert::test
