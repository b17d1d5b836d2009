#include "base/spiffe_id.h"

#include <gtest/gtest.h>

#include <string>

namespace culvert {
namespace {

TEST(SpiffeId, HasExactlyThreeParts) {
  const SpiffeId id = SpiffeId::Parse("spiffe://td/ns/shop/sa/cart").value();
  EXPECT_EQ(id.trust_domain(), "td");
  EXPECT_EQ(id.ns(), "shop");
  EXPECT_EQ(id.service_account(), "cart");
  for (const char* text : {"spiffe://td/ns/shop/sa/", "spiffe://td/ns/shop/sa/cart/x",
                           "https://td/ns/shop/sa/cart", "spiffe://td/ns/sh op/sa/cart"}) {
    EXPECT_FALSE(SpiffeId::Parse(text)) << text;
  }
  EXPECT_FALSE(SpiffeId::Make("td", "shop/sa/admin", "cart"));
}

TEST(SpiffeId, HasOnlyTheCharactersThatSpiffeAllows) {
  for (const char* text :
       {"spiffe://td/ns/a/sa/b?x", "spiffe://td/ns/a/sa/b#x", "spiffe://td:443/ns/a/sa/b",
        "spiffe://user@td/ns/a/sa/b", "spiffe://td/ns/a/sa/%62", "spiffe://t%64/ns/a/sa/b",
        "spiffe://td/ns/../sa/b", "spiffe://td/ns/a/sa/.", "spiffe://td/ns/a/sa/*",
        "spiffe://[::1]/ns/a/sa/b"}) {
    EXPECT_FALSE(SpiffeId::Parse(text)) << text;
    EXPECT_TRUE(SpiffeId::Restore(text)) << text;
  }
}

TEST(SpiffeId, TakesEveryNameThatKubernetesAndIstioAllow) {
  for (const char* domain :
       {"cluster.local", "my-1.svc.id.goog", "Corp.Example", "istio.io.", "a_b"}) {
    EXPECT_TRUE(SpiffeId::Make(domain, "0-shop", "cart.v2-1")) << domain;
  }
  EXPECT_TRUE(SpiffeId::Make("td", std::string(63, 'n'), std::string(253, 's')));
}

}  // namespace
}  // namespace culvert
