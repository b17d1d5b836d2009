// What a badly signed revocation list does to tunnels.
#include <gtest/gtest.h>

#include "tests/support/sim_tunnels.h"
#include "tls/x509/certificate.h"
#include "tls/x509/revocation.h"

namespace culvert::hbone {
namespace {

class RevocationSignatureTest : public testing::Test {
 protected:
  RevocationSignatureTest() {
    tunnels_.on_request = [this](io::Handle<Stream> stream) {
      stream->Accept("");
      served_ = std::move(stream);
    };
  }

  static std::shared_ptr<const tls::RevocationList> RootsList(bool spoiled) {
    tls::Der der = tls::PemBlocks(test::TunnelPki::Get().root.Revoke({}), "X509 CRL").value()[0];
    if (spoiled) der.back() ^= 1U;
    return tls::RevocationList::Parse(AsText(der)).value();
  }

  test::World world_;
  test::Tunnels tunnels_{world_};
  io::Handle<Stream> served_;
};

TEST_F(RevocationSignatureTest, ABadOneRefusesANewPeer) {
  tunnels_.server_context.revocations = RootsList(/*spoiled=*/true);
  const test::App client(tunnels_.Open());
  world_.Run();
  EXPECT_FALSE(client.opened);
  EXPECT_TRUE(client.failure);
}

TEST_F(RevocationSignatureTest, AGoodOneAdmitsAPeerThatALaterBadOneDoesNotCut) {
  tunnels_.server_context.revocations = RootsList(/*spoiled=*/false);
  const test::App client(tunnels_.Open());
  world_.Run();
  ASSERT_TRUE(client.opened) << client.error_text();
  tunnels_.server_context.revocations = RootsList(/*spoiled=*/true);
  tunnels_.servers.back().tunnel->CheckRevocation();
  world_.Run();
  EXPECT_FALSE(client.failure) << client.error_text();
}

}  // namespace
}  // namespace culvert::hbone
