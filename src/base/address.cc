#include "base/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <charconv>
#include <cstring>

namespace culvert {
namespace {

constexpr std::array<std::uint8_t, 12> kMappedPrefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

template <typename Field>
Bytes BytesOf(const Field& field) {
  return {reinterpret_cast<const std::uint8_t*>(&field), sizeof(field)};
}

}  // namespace

std::optional<IpAddress> IpAddress::Parse(std::string_view text) {
  std::array<char, INET6_ADDRSTRLEN> terminated{};
  if (text.size() >= terminated.size() || text.contains('\0')) return std::nullopt;
  std::ranges::copy(text, terminated.begin());
  IpAddress ip = Any(text.contains(':') ? Family::kV6 : Family::kV4);
  if (inet_pton(SocketDomain(ip.family_), terminated.data(), ip.bytes_.data()) != 1) {
    return std::nullopt;
  }
  return FromBytes(ip.bytes());
}

std::optional<IpAddress> IpAddress::FromBytes(Bytes bytes) {
  if (bytes.size() != 4 && bytes.size() != 16) return std::nullopt;
  if (bytes.size() == 16 && std::ranges::equal(bytes.first(kMappedPrefix.size()), kMappedPrefix)) {
    bytes = bytes.last(4);
  }
  IpAddress ip = Any(bytes.size() == 4 ? Family::kV4 : Family::kV6);
  std::ranges::copy(bytes, ip.bytes_.begin());
  return ip;
}

IpAddress IpAddress::Any(Family family) {
  IpAddress ip;
  ip.family_ = family;
  return ip;
}

IpAddress IpAddress::Loopback(Family family) {
  IpAddress ip = Any(family);
  if (family == Family::kV4) ip.bytes_[0] = 127;
  ip.bytes_[ip.bytes().size() - 1] = 1;
  return ip;
}

bool IpAddress::IsLoopback() const {
  return family_ == Family::kV4 ? bytes_[0] == 127 : *this == Loopback(Family::kV6);
}

IpAddress IpAddress::Masked(unsigned prefix_length) const {
  IpAddress masked = *this;
  for (std::uint8_t& byte : masked.bytes_) {
    const unsigned kept = std::min(prefix_length, 8U);
    byte &= static_cast<std::uint8_t>(0xff00U >> kept);
    prefix_length -= kept;
  }
  return masked;
}

std::string IpAddress::ToString() const {
  if (family_ == Family::kV4) {
    return fmt::format("{}.{}.{}.{}", bytes_[0], bytes_[1], bytes_[2], bytes_[3]);
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, bytes_.data(), text.data(), text.size());
  return text.data();
}

std::optional<std::uint16_t> ParsePort(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return port;
}

std::optional<SocketAddress> SocketAddress::Parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (bracketed != host.contains(':')) return std::nullopt;
  const std::optional<IpAddress> ip = IpAddress::Parse(host);
  const std::optional<std::uint16_t> port = ParsePort(text.substr(colon + 1));
  if (!ip || !port) return std::nullopt;
  return SocketAddress{*ip, *port};
}

std::optional<SocketAddress> SocketAddress::FromRaw(const RawSocketAddress& raw) {
  std::optional<IpAddress> ip;
  std::uint16_t port = 0;
  if (raw.storage.ss_family == AF_INET && raw.length >= sizeof(sockaddr_in)) {
    sockaddr_in v4{};
    std::memcpy(&v4, &raw.storage, sizeof(v4));
    ip = IpAddress::FromBytes(BytesOf(v4.sin_addr));
    port = ntohs(v4.sin_port);
  } else if (raw.storage.ss_family == AF_INET6 && raw.length >= sizeof(sockaddr_in6)) {
    sockaddr_in6 v6{};
    std::memcpy(&v6, &raw.storage, sizeof(v6));
    ip = IpAddress::FromBytes(BytesOf(v6.sin6_addr));
    port = ntohs(v6.sin6_port);
  }
  if (!ip) return std::nullopt;
  return SocketAddress{*ip, port};
}

RawSocketAddress SocketAddress::ToRaw() const {
  RawSocketAddress raw;
  if (ip.family() == Family::kV4) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, ip.bytes().data(), sizeof(v4.sin_addr));
    std::memcpy(&raw.storage, &v4, sizeof(v4));
    raw.length = sizeof(v4);
  } else {
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&v6.sin6_addr, ip.bytes().data(), sizeof(v6.sin6_addr));
    std::memcpy(&raw.storage, &v6, sizeof(v6));
    raw.length = sizeof(v6);
  }
  return raw;
}

std::string SocketAddress::ToString() const {
  return ip.family() == Family::kV4 ? fmt::format("{}:{}", ip, port)
                                    : fmt::format("[{}]:{}", ip, port);
}

std::optional<Cidr> Cidr::Make(IpAddress ip, unsigned prefix_length) {
  if (prefix_length > ip.bit_count()) return std::nullopt;
  return Cidr(ip.Masked(prefix_length), static_cast<std::uint8_t>(prefix_length));
}

std::optional<Cidr> Cidr::FromBytes(Bytes bytes, unsigned prefix_length) {
  if (bytes.size() != 4 && bytes.size() != 16) return std::nullopt;
  IpAddress ip = IpAddress::Any(bytes.size() == 4 ? Family::kV4 : Family::kV6);
  std::ranges::copy(bytes, ip.bytes_.begin());
  return Make(ip, prefix_length);
}

std::optional<Cidr> Cidr::Parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::optional<IpAddress> ip = IpAddress::Parse(text.substr(0, slash));
  if (!ip) return std::nullopt;
  if (slash == std::string_view::npos) return Make(*ip, ip->bit_count());
  const std::optional<std::uint16_t> prefix_length = ParsePort(text.substr(slash + 1));
  if (!prefix_length) return std::nullopt;
  if (ip->family() == Family::kV6 || !text.contains(':')) return Make(*ip, *prefix_length);
  std::array<std::uint8_t, 16> mapped{};
  std::ranges::copy(ip->bytes(), std::ranges::copy(kMappedPrefix, mapped.begin()).out);
  return FromBytes(mapped, *prefix_length);
}

std::string Cidr::ToString() const { return fmt::format("{}/{}", network_, prefix_length_); }

}  // namespace culvert
