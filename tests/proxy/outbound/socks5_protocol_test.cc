#include <gtest/gtest.h>

#include <string>

#include "proxy/outbound/socks5_protocol.h"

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

}  // namespace
}  // namespace culvert::proxy
