// The two small wire formats of the data plane: SOCKS5 and the PROXY header.
#include <gtest/gtest.h>

#include <string>

#include "proxy/inbound/proxy_protocol.h"
#include "proxy/outbound/socks5_protocol.h"
#include "tests/support/test_pki.h"

namespace culvert::proxy {
namespace {

using namespace std::string_literals;

struct Socks5Run {
  std::string replies;
  std::string target;  // Or the error.
  std::string unread;
};

// Gives the handshake at most `piece` bytes at a time.
Socks5Run RunSocks5(std::string_view input, std::size_t piece) {
  Socks5Handshake handshake;
  Socks5Run run;
  while (!input.empty() && run.target.empty()) {
    const std::string_view next = input.substr(0, std::min(piece, handshake.wanted()));
    input.remove_prefix(next.size());
    const Socks5Handshake::Step step = handshake.Feed(AsBytes(next));
    run.replies += AsText(step.reply);
    if (!step.outcome) continue;
    const Result<Socks5Handshake::Target>& target = *step.outcome;
    run.target =
        !target ? target.error().message
                : std::visit([&](auto host) { return fmt::format("{} {}", host, target->port); },
                             target->host);
  }
  run.unread = input;
  return run;
}

TEST(Socks5, ReadsEachKindOfTargetAndLeavesThePayload) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\1\x0a\0\0\2"s, "10.0.0.2 80"},
      {"\4" + std::string(15, '\0') + "\1", "::1 80"},
      {"\3\2db", "db 80"},
      {"\3\3::1", "::1 80"}};
  for (const auto& [address, expected] : cases) {
    for (const std::size_t piece : {1, 3, 1000}) {
      const Socks5Run run = RunSocks5("\5\2\2\0\5\1\0"s + address + "\0Ppayload"s, piece);
      EXPECT_EQ(run.target, expected);
      EXPECT_EQ(run.replies, "\5\0"s);
      EXPECT_EQ(run.unread, "payload");
    }
  }
}

TEST(Socks5, AnswersEachFaultWithTheProtocolsOwnError) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"GET /", "\5\xff"},
      {"\5\0"s, "\5\xff"},
      {"\5\1\2", "\5\xff"},
      {"\5\1\0\4\1\0\1"s, "\5\0\5\1"s},
      {"\5\1\0\5\2\0\1"s, "\5\0\5\7"s},
      {"\5\1\0\5\1\0\2"s, "\5\0\5\x08"s},
      {"\5\1\0\5\1\0\3\0\0P"s, "\5\0\5\1"s}};
  for (const auto& [input, reply] : cases) {
    const Socks5Run run = RunSocks5(input, 1000);
    EXPECT_EQ(run.replies.substr(0, 4), reply) << run.target;
    EXPECT_FALSE(run.target.empty());
  }
}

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
