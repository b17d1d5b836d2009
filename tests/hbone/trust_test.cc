// A tunnel takes new streams only while its peer is trusted, and keeps its open ones.
#include <gtest/gtest.h>

#include <list>
#include <vector>

#include "tests/support/sim_tunnels.h"
#include "tls/x509/revocation.h"

namespace culvert::hbone {
namespace {

using namespace std::chrono_literals;
using test::Authority;
using test::Id;
using test::kNow;
using Causes = std::vector<Retirement>;

// The parameter says whether the end that verifies is the server.
class TunnelTrust : public testing::TestWithParam<bool> {
 protected:
  TunnelTrust() {
    tunnels_.client_context.settings.pool_idle_timeout = 24h;
    tunnels_.on_request = [this](io::Handle<Stream> stream) {
      stream->Accept("");
      served_.emplace_back(std::move(stream)).Read();
    };
    Trust(root_.pem());
    Present(root_);
  }

  [[nodiscard]] static SpiffeId VerifierId() { return Id(GetParam() ? "server" : "client"); }
  Pool::Credentials& own() {
    return GetParam() ? tunnels_.server_credentials : tunnels_.client_credentials;
  }
  const Causes& causes() {
    return GetParam() ? tunnels_.server_retirements : tunnels_.client_retirements;
  }

  // Each is for the next tunnel.
  tls::RootsPtr Trust(const std::string& roots) {
    own() = verifier_ca_.MakeCredentials(test::SpecFor(VerifierId()), {}, roots);
    return own()->anchors();
  }
  void Present(const Authority& signer, Duration life = 24h, const std::string& extras = "") {
    test::CertificateSpec spec = test::SpecFor(Id(GetParam() ? "client" : "server"));
    spec.not_after = kNow + life;
    const test::Leaf leaf = signer.Issue(spec);
    (GetParam() ? tunnels_.client_credentials : tunnels_.server_credentials) =
        tls::Credentials::Make(tls::PrivateKey::FromPem(leaf.key_pem).value(),
                               leaf.chain_pem + extras, verifier_ca_.pem(), {})
            .value();
  }

  // The first tunnel, at the end that verifies.
  Tunnel& Verifier() {
    Tunnel* first = GetParam() ? &tunnels_.servers.front().tunnel.value() : nullptr;
    tunnels_.pool->ForEachTunnel([&](const PoolKey& /*key*/, Tunnel& tunnel) {
      if (first == nullptr) first = &tunnel;
    });
    return *first;
  }

  void Connect() {
    held_.Attach(tunnels_.Open());
    world_.Run();
    ASSERT_TRUE(held_.opened) << held_.error_text();
  }

  // Whether the first tunnel carries a new stream. The peer has no time to hear of a change.
  bool TakesAStream() {
    Request request{.authority = "10.0.0.2:80"};
    io::Handle<Stream> stream = tunnels_.pool->TryOpen(tunnels_.key, request);
    if (!stream) return false;
    const test::App client(std::move(stream));
    world_.Run();
    return client.opened;
  }

  bool HeldStreamWorks() {
    served_.front().received.clear();
    held_.Write("still here");
    world_.Run();
    return served_.front().received == "still here";
  }

  Authority verifier_ca_ = Authority::Root("verifier");
  Authority root_ = Authority::Root();
  Authority next_ = Authority::Root("next");
  test::World world_;
  test::Tunnels tunnels_{world_};
  std::list<test::App> served_;
  test::App held_;
};

TEST_P(TunnelTrust, ItRetiresAMinuteBeforeThePeersCertificateExpires) {
  Present(root_, 10min);
  Connect();
  world_.Run(8min + 59s);
  EXPECT_TRUE(TakesAStream());
  world_.Run(2s);
  EXPECT_FALSE(TakesAStream());
  world_.Run(5min);
  EXPECT_EQ(causes(), Causes{Retirement::kPeerExpiry});
  EXPECT_TRUE(HeldStreamWorks());
}

TEST(TunnelHandshake, ItAcceptsCertificatesThatWereIssuedAfterItBegan) {
  test::World world;
  test::Tunnels tunnels(world);
  std::list<test::App> served;
  tunnels.on_request = [&](io::Handle<Stream> stream) {
    stream->Accept("");
    served.emplace_back(std::move(stream));
  };
  const auto issue = [](std::string_view name) {
    test::CertificateSpec spec = test::SpecFor(Id(name));
    spec.not_before = kNow + 1s;
    return test::TunnelPki::Get().root.MakeCredentials(spec);
  };
  tunnels.client_credentials = issue("client");
  tunnels.server_credentials = issue("server");

  const test::App client(tunnels.Open());
  world.engine.JumpWallClock(1s);
  world.Run();

  EXPECT_TRUE(client.opened) << client.error_text();
}

TEST_P(TunnelTrust, AJumpOfTheClockPastAnyExpiryOnThePathIsSeenByTheNextStream) {
  Present(root_.Intermediate("brief", {.not_after = kNow + 10min}));
  Connect();
  world_.engine.JumpWallClock(10min);
  EXPECT_FALSE(TakesAStream());
  EXPECT_EQ(causes(), Causes{Retirement::kPeerExpiry});
  EXPECT_TRUE(HeldStreamWorks());
}

TEST_P(TunnelTrust, AJumpBackDoesNotProlongIt) {
  Present(root_, 10min);
  Connect();
  world_.engine.JumpWallClock(-1h);
  world_.Run(10min);
  EXPECT_FALSE(Verifier().CheckTrust());
}

TEST_P(TunnelTrust, ItEndsAtOnceWithTheRoot) {
  Connect();
  Verifier().SetRoots(Trust(root_.pem() + next_.pem()));
  EXPECT_TRUE(TakesAStream());
  Verifier().SetRoots(Trust(next_.pem()));
  EXPECT_FALSE(TakesAStream());
  EXPECT_EQ(causes(), Causes{Retirement::kRootRemoved});
  EXPECT_TRUE(HeldStreamWorks());
}

TEST_P(TunnelTrust, NoticeOfARootsRemovalRetiresItWhileItIsStillTrusted) {
  Connect();
  const tls::RootsPtr roots = Trust(next_.pem());
  Verifier().ExpectRoots(roots);
  world_.Run(1s);
  EXPECT_FALSE(TakesAStream());
  EXPECT_TRUE(Verifier().CheckTrust());
  Verifier().SetRoots(roots);
  EXPECT_FALSE(Verifier().CheckTrust());
  EXPECT_EQ(causes(), Causes{Retirement::kRootRemoved});
  EXPECT_TRUE(HeldStreamWorks());
}

TEST_P(TunnelTrust, ARootThatLeavesDuringTheHandshakeFailsIt) {
  held_.Attach(tunnels_.Open());
  Verifier().SetRoots(Trust(next_.pem()));
  world_.Run();
  EXPECT_FALSE(held_.opened);
  EXPECT_TRUE(served_.empty());
}

TEST_P(TunnelTrust, ARootThatIsIssuedAgainKeepsIt) {
  Connect();
  const tls::RootsPtr roots = Trust(root_.Certify(root_).pem());
  Verifier().ExpectRoots(roots);
  world_.Run(2s);
  Verifier().SetRoots(roots);
  EXPECT_TRUE(TakesAStream());
  EXPECT_EQ(causes(), Causes{});
}

TEST_P(TunnelTrust, ItOutlivesARootWhoseTwinIsInTheBundle) {
  const std::string brief = root_.Certify(root_, {.not_after = kNow + 10min}).pem();
  Trust(brief);
  Connect();
  Verifier().SetRoots(Trust(brief + root_.pem()));
  world_.Run(11min);
  EXPECT_TRUE(TakesAStream());
}

TEST_P(TunnelTrust, ACrossCertificateThatThePeerPresentedKeepsIt) {
  Present(root_, 24h, next_.Certify(root_).pem());
  Connect();
  Verifier().SetRoots(Trust(next_.pem()));
  EXPECT_TRUE(TakesAStream());
}

TEST_P(TunnelTrust, ARevokedCrossCertificateDoesNot) {
  const std::string cross = next_.Certify(root_).pem();
  Present(root_, 24h, cross);
  (GetParam() ? tunnels_.server_context : tunnels_.client_context).revocations =
      tls::RevocationList::Parse(next_.Revoke({cross})).value();
  Connect();
  Verifier().SetRoots(Trust(next_.pem()));
  EXPECT_FALSE(TakesAStream());
}

TEST_P(TunnelTrust, ACertificateThatIsNotRenewedCostsOnlyAFewHandshakesAndNoStream) {
  Present(root_, 100s);
  for (int step = 0; step < 399; ++step) {
    const test::App client(tunnels_.Open());
    world_.Run(250ms);
    world_.engine.JumpWallClock(250ms);
    ASSERT_TRUE(client.opened) << step << client.error_text();
  }
  EXPECT_LE(tunnels_.wires.size(), 8U);
}

INSTANTIATE_TEST_SUITE_P(AsServer, TunnelTrust, testing::Bool());

class DiallersTrust : public TunnelTrust {};

TEST_P(DiallersTrust, ItMovesOffBeforeItsOwnCertificateExpires) {
  test::CertificateSpec spec = test::SpecFor(VerifierId());
  spec.not_after = kNow + 10min;
  own() = verifier_ca_.MakeCredentials(spec, {}, root_.pem());
  Connect();
  // So that the server's own retirement comes too late to be the cause.
  world_.engine.JumpWallClock(9min + 1s);
  EXPECT_FALSE(TakesAStream());
  EXPECT_EQ(causes(), Causes{Retirement::kOwnExpiry});
  EXPECT_TRUE(HeldStreamWorks());
}

INSTANTIATE_TEST_SUITE_P(AsClient, DiallersTrust, testing::Values(false));

}  // namespace
}  // namespace culvert::hbone
