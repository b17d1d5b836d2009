#include "proxy/outbound/socks5_protocol.h"

#include <algorithm>
#include <utility>

#include "base/cursor.h"

namespace culvert::proxy {
namespace {

constexpr std::uint8_t kVersion = 5;
constexpr std::uint8_t kNoAuthentication = 0;
constexpr std::uint8_t kNoAcceptableMethod = 0xff;
constexpr std::uint8_t kConnect = 1;
constexpr std::uint8_t kIpv4 = 1;
constexpr std::uint8_t kName = 3;
constexpr std::uint8_t kIpv6 = 4;
constexpr std::size_t kRequestHeadBytes = 4;  // Version, command, reserved, address type.
constexpr std::size_t kPortBytes = 2;

Socks5Handshake::Step Rejected(std::vector<std::uint8_t> reply, std::unexpected<Error> why) {
  return {std::move(reply), Result<Socks5Handshake::Target>(std::move(why))};
}

}  // namespace

std::vector<std::uint8_t> Socks5Reply(Socks5Code code) {
  return {kVersion, static_cast<std::uint8_t>(code), 0, kIpv4, 0, 0, 0, 0, 0, 0};
}

Socks5Handshake::Step Socks5Handshake::Feed(Bytes bytes) {
  message_.insert(message_.end(), bytes.begin(), bytes.end());
  if (message_.size() < wanted_) return {};
  return greeted_ ? ReadRequest() : ReadGreeting();
}

bool Socks5Handshake::Has(std::size_t size) {
  wanted_ = std::max(wanted_, size);
  return message_.size() >= size;
}

Socks5Handshake::Step Socks5Handshake::ReadGreeting() {
  if (message_[0] != kVersion) {
    return Rejected({kVersion, kNoAcceptableMethod}, Fail("unsupported version {}", message_[0]));
  }
  if (!Has(2) || !Has(std::size_t{2} + message_[1])) return {};
  if (std::find(message_.begin() + 2, message_.end(), kNoAuthentication) == message_.end()) {
    return Rejected({kVersion, kNoAcceptableMethod}, Fail("the client insists on authentication"));
  }
  greeted_ = true;
  message_.clear();
  wanted_ = kRequestHeadBytes;
  return {.reply = {kVersion, kNoAuthentication}};
}

Socks5Handshake::Step Socks5Handshake::ReadRequest() {
  if (message_[0] != kVersion) {
    return Rejected(Socks5Reply(Socks5Code::kGeneralFailure),
                    Fail("unsupported version {}", message_[0]));
  }
  if (message_[1] != kConnect) {
    return Rejected(Socks5Reply(Socks5Code::kCommandNotSupported),
                    Fail("unsupported command {}", message_[1]));
  }
  const std::uint8_t type = message_[3];
  if (type != kIpv4 && type != kIpv6 && type != kName) {
    return Rejected(Socks5Reply(Socks5Code::kAddressTypeNotSupported),
                    Fail("unsupported address type {}", type));
  }
  const std::size_t start = kRequestHeadBytes + (type == kName ? 1 : 0);
  if (!Has(start)) return {};
  std::size_t size = type == kIpv4 ? 4 : 16;
  if (type == kName) size = message_[kRequestHeadBytes];
  if (!Has(start + size + kPortBytes)) return {};

  Cursor cursor(Bytes(message_).subspan(start));
  const Bytes host = cursor.Take(size).value_or(Bytes());
  const std::uint16_t port = cursor.TakeU16().value_or(0);
  if (host.empty()) {
    return Rejected(Socks5Reply(Socks5Code::kGeneralFailure), Fail("the name is empty"));
  }
  const std::optional<IpAddress> ip =
      type == kName ? IpAddress::Parse(AsText(host)) : IpAddress::FromBytes(host);
  if (ip) return {.outcome = Target{*ip, port}};
  return {.outcome = Target{std::string(AsText(host)), port}};
}

}  // namespace culvert::proxy
