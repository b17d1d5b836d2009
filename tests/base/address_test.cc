#include "base/address.h"

#include <gtest/gtest.h>

#include <string>

namespace culvert {
namespace {

using namespace std::string_view_literals;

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

}  // namespace
}  // namespace culvert
