// The SOCKS5 handshake, fed in slices, against a reader that has the whole stream at hand.
// The input is the seed of the slicing, and the client's bytes.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/random.h"
#include "proxy/outbound/socks5_protocol.h"
#include "tests/fuzz/target.h"

namespace culvert::proxy {
namespace {

// RFC 1928, sections 3 and 4. Nothing unless `stream` begins with a whole, acceptable handshake.
std::optional<Socks5Handshake::Target> ReadWholeHandshake(Cursor& stream) {
  if (stream.TakeU8() != 5) return std::nullopt;
  const std::optional<Bytes> methods = stream.Take(stream.TakeU8().value_or(0));
  if (!methods || !AsText(*methods).contains('\0')) return std::nullopt;
  if (stream.TakeU8() != 5 || stream.TakeU8() != 1 || !stream.TakeU8()) return std::nullopt;
  const std::optional<std::uint8_t> type = stream.TakeU8();
  std::optional<Bytes> host;
  if (type == 1) host = stream.Take(4);
  if (type == 3) host = stream.Take(stream.TakeU8().value_or(0));
  if (type == 4) host = stream.Take(16);
  const std::optional<std::uint16_t> port = stream.TakeU16();
  if (!host || host->empty() || !port) return std::nullopt;
  const auto ip = type == 3 ? IpAddress::Parse(AsText(*host)) : IpAddress::FromBytes(*host);
  if (ip) return Socks5Handshake::Target{*ip, *port};
  return Socks5Handshake::Target{std::string(AsText(*host)), *port};
}

void FuzzSocks5(fuzz::Input& input) {
  constexpr std::size_t kLongestMessage = 5 + 255 + 2;
  Random slicing(input.U8());
  const std::string stream = input.Piece();

  fuzz::Input client(AsBytes(stream));
  Socks5Handshake handshake;
  Socks5Handshake::Step step;
  while (!step.outcome && !client.empty()) {
    CULVERT_CHECK(handshake.wanted() > 0 && handshake.wanted() <= kLongestMessage);
    step = handshake.Feed(client.Take(1 + slicing.Below(handshake.wanted())));
    CULVERT_CHECK(step.reply.empty() || step.reply.front() == 5);
  }

  Cursor whole(AsBytes(stream));
  const std::optional<Socks5Handshake::Target> expected = ReadWholeHandshake(whole);
  if (!step.outcome) return CULVERT_CHECK(!expected);
  const Result<Socks5Handshake::Target>& target = *step.outcome;
  if (!target) return CULVERT_CHECK(!expected && step.reply.size() >= 2 && step.reply[1] != 0);
  CULVERT_CHECK(expected && target->host == expected->host && target->port == expected->port);
  // None of the payload was taken.
  CULVERT_CHECK(client.Take(stream.size()).size() == whole.rest().size());
}

const fuzz::Registration kSocks5Target("socks5", FuzzSocks5);

}  // namespace
}  // namespace culvert::proxy
