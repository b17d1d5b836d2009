#include <gtest/gtest.h>

#include <string>

#include "proxy/inbound/proxy_protocol.h"
#include "tests/support/test_pki.h"

namespace culvert::proxy {
namespace {

using namespace std::string_literals;

std::string ProxyHeaderOf(std::string_view source, std::string_view destination,
                          std::string_view service) {
  return std::string(AsText(EncodeProxyHeader(
      SocketAddress::Parse(source).value_or(SocketAddress()),
      {SocketAddress::Parse(destination).value_or(SocketAddress()), service}, test::Id("a", "t"))));
}

TEST(ProxyHeader, CarriesAddressesIdentityAndService) {
  EXPECT_EQ(ProxyHeaderOf("1.2.3.4:256", "5.6.7.8:80", "svc"),
            "\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x2f\1\2\3\4\5\6\7\x08\1\0\0P"s +
                "\xd0\0\x1aspiffe://t/ns/default/sa/a\xd1\0\3svc"s);
}

TEST(ProxyHeader, WritesMixedFamiliesAsIpv6) {
  const std::string header = ProxyHeaderOf("1.2.3.4:1", "[::1]:2", "");
  EXPECT_EQ(header.substr(13, 39), "\x21\0\x41"s + std::string(10, '\0') + "\xff\xff\1\2\3\4" +
                                       std::string(15, '\0') + "\1\0\1\0\2"s);
}

}  // namespace
}  // namespace culvert::proxy
