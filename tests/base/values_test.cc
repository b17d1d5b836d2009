// Addresses, identities, text and the cursor.

#include <gtest/gtest.h>

#include <array>
#include <string>

#include "base/address.h"
#include "base/cursor.h"
#include "base/spiffe_id.h"
#include "base/text.h"

namespace culvert {
namespace {

using namespace std::string_view_literals;

std::string Escaped(std::string_view text, Escaping escaping) {
  std::string out;
  AppendEscaped(out, text, escaping);
  return out;
}

TEST(Address, SurvivesTextAndTheKernelsForm) {
  for (const char* text : {"10.0.0.1:80", "[fd00::1]:65535", "0.0.0.0:0"}) {
    const SocketAddress address = SocketAddress::Parse(text).value();
    EXPECT_EQ(address.ToString(), text);
    EXPECT_EQ(SocketAddress::FromRaw(address.ToRaw()), address);
  }
}

TEST(Address, RefusesWhatIsNotExactlyAnAddress) {
  for (const std::string_view text :
       {""sv, "10.0.0.1"sv, "10.0.0.1:"sv, "10.0.0.1:65536"sv, "10.0.0.1:-1"sv, "10.0.0.1:80x"sv,
        "::1:80"sv, "[10.0.0.1]:80"sv, "[]:80"sv, "010.0.0.1:80"sv, "10.0.0.1\0x:80"sv}) {
    EXPECT_FALSE(SocketAddress::Parse(text)) << text;
  }
}

TEST(Address, AMappedAddressIsItsIpv4Self) {
  EXPECT_EQ(IpAddress::Parse("::ffff:10.0.0.1"), IpAddress::Parse("10.0.0.1"));
}

TEST(Cidr, ContainsOnlyItsOwnRangeAndFamily) {
  const Cidr cidr = Cidr::Parse("10.1.255.3/17").value();
  EXPECT_EQ(cidr.ToString(), "10.1.128.0/17");
  EXPECT_TRUE(cidr.Contains(IpAddress::Parse("10.1.128.0").value()));
  EXPECT_FALSE(cidr.Contains(IpAddress::Parse("10.1.127.255").value()));
  EXPECT_FALSE(Cidr::Parse("0.0.0.0/0").value().Contains(IpAddress::Any(Family::kV6)));
  EXPECT_FALSE(Cidr::Parse("10.0.0.0/33"));
}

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

TEST(Text, EscapesWhatCouldActAndKeepsTheRest) {
  const std::string_view text = "a\"\\\n\x1b\xff\xc2\x9b é";
  EXPECT_EQ(Escaped(text, Escaping::kPrintable), R"(a"\\n\x1b\xff\xc2\x9b é)");
  EXPECT_EQ(Escaped(text, Escaping::kQuoted), R"(a\"\\\n\x1b\xff\xc2\x9b é)");
  EXPECT_EQ(Escaped(text, Escaping::kJson), R"(a\"\\\n\u001b\\xff\\xc2\\x9b é)");
}

TEST(Text, OverlongSurrogateAndCutCharactersAreNotUtf8) {
  EXPECT_EQ(Printable("\xe0\x80\xaf"), R"(\xe0\x80\xaf)");
  EXPECT_EQ(Printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");
  EXPECT_EQ(Printable("\xe2\x82"), R"(\xe2\x82)");
}

TEST(Cursor, AReadPastTheEndConsumesNothing) {
  constexpr std::array<std::uint8_t, 3> kInput = {1, 2, 3};
  Cursor cursor(kInput);
  EXPECT_FALSE(cursor.TakeU32());
  EXPECT_EQ(cursor.TakeU16(), 0x0102);
  EXPECT_FALSE(cursor.TakeU16());
  EXPECT_EQ(cursor.TakeU8(), 3);
}

}  // namespace
}  // namespace culvert
