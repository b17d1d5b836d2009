// IP addresses, socket addresses and prefixes, as small comparable values.
#pragma once

#include <fmt/format.h>
#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace culvert {

enum class Family : std::uint8_t { kV4, kV6 };

[[nodiscard]] constexpr int SocketDomain(Family family) {
  return family == Family::kV4 ? AF_INET : AF_INET6;
}

// An IPv4-mapped IPv6 address becomes IPv4 on the way in, so one host has one value.
class IpAddress {
 public:
  IpAddress() = default;  // 0.0.0.0

  [[nodiscard]] static std::optional<IpAddress> Parse(std::string_view text);
  // Takes 4 or 16 bytes in network order.
  [[nodiscard]] static std::optional<IpAddress> FromBytes(Bytes bytes);
  [[nodiscard]] static IpAddress Any(Family family);
  [[nodiscard]] static IpAddress Loopback(Family family);

  [[nodiscard]] Family family() const { return family_; }
  [[nodiscard]] Bytes bytes() const { return {bytes_.data(), family_ == Family::kV4 ? 4U : 16U}; }
  [[nodiscard]] unsigned bit_count() const { return family_ == Family::kV4 ? 32 : 128; }
  [[nodiscard]] bool IsLoopback() const;
  // Returns the address with every bit after the first `prefix_length` cleared.
  [[nodiscard]] IpAddress Masked(unsigned prefix_length) const;
  [[nodiscard]] std::string ToString() const;

  auto operator<=>(const IpAddress&) const = default;

 private:
  friend class Cidr;

  Family family_ = Family::kV4;
  std::array<std::uint8_t, 16> bytes_{};
};

// A socket address in the kernel's form.
struct RawSocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(sockaddr_storage);

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

struct SocketAddress {
  IpAddress ip;
  std::uint16_t port = 0;

  // Parses "1.2.3.4:80" or "[::1]:80".
  [[nodiscard]] static std::optional<SocketAddress> Parse(std::string_view text);
  [[nodiscard]] static std::optional<SocketAddress> FromRaw(const RawSocketAddress& raw);

  [[nodiscard]] RawSocketAddress ToRaw() const;
  [[nodiscard]] std::string ToString() const;

  auto operator<=>(const SocketAddress&) const = default;
};

class Cidr {
 public:
  // Clears the host bits. Fails if the prefix is longer than the address.
  [[nodiscard]] static std::optional<Cidr> Make(IpAddress ip, unsigned prefix_length);
  // Does the same for 4 or 16 bytes. An IPv4-mapped prefix stays IPv6, and so contains no IPv4
  // host.
  [[nodiscard]] static std::optional<Cidr> FromBytes(Bytes bytes, unsigned prefix_length);
  // Parses "10.0.0.0/8". A bare address is one host.
  [[nodiscard]] static std::optional<Cidr> Parse(std::string_view text);

  [[nodiscard]] const IpAddress& network() const { return network_; }
  [[nodiscard]] unsigned prefix_length() const { return prefix_length_; }
  // A prefix never contains an address of the other family.
  [[nodiscard]] bool Contains(const IpAddress& ip) const {
    return ip.Masked(prefix_length_) == network_;
  }
  [[nodiscard]] std::string ToString() const;

  auto operator<=>(const Cidr&) const = default;

 private:
  Cidr(IpAddress network, std::uint8_t prefix_length)
      : network_(network), prefix_length_(prefix_length) {}

  IpAddress network_;
  std::uint8_t prefix_length_;
};

// Parses a decimal port, which has only digits and is at most 65535.
[[nodiscard]] std::optional<std::uint16_t> ParsePort(std::string_view text);

// Makes a type with ToString() printable by fmt.
template <typename T>
struct ToStringFormatter : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(value.ToString(), context);
  }
};

}  // namespace culvert

template <>
struct std::hash<culvert::IpAddress> {
  std::size_t operator()(const culvert::IpAddress& ip) const noexcept {
    return std::hash<std::string_view>()(culvert::AsText(ip.bytes()));
  }
};
template <>
struct std::hash<culvert::SocketAddress> {
  std::size_t operator()(const culvert::SocketAddress& address) const noexcept {
    return (std::hash<culvert::IpAddress>()(address.ip) * 31) + address.port;
  }
};

template <>
struct fmt::formatter<culvert::IpAddress> : culvert::ToStringFormatter<culvert::IpAddress> {};
template <>
struct fmt::formatter<culvert::SocketAddress> : culvert::ToStringFormatter<culvert::SocketAddress> {
};
template <>
struct fmt::formatter<culvert::Cidr> : culvert::ToStringFormatter<culvert::Cidr> {};
