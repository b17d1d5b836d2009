#include "control/channel_options.h"

#include <algorithm>

#include "base/address.h"
#include "base/text.h"

namespace culvert::control {
namespace {

constexpr std::uint16_t kHttpsPort = 443;
constexpr std::size_t kMaxHostBytes = 253;  // RFC 1035.

// Checks host names and header names alike.
bool IsLowerCaseName(std::string_view text) {
  return !text.empty() &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos;
}

}  // namespace

Result<ServerAddress> ServerAddress::Parse(std::string_view text) {
  text = Trim(text);
  if (text.contains("://")) {
    if (ToLower(TakeUntil(text, ':')) != "https" || !text.starts_with("//")) {
      return Fail("the scheme must be https");
    }
    text.remove_prefix(2);
  }
  if (text.ends_with('/')) text.remove_suffix(1);

  ServerAddress address{.port = kHttpsPort};
  if (const std::size_t colon = text.rfind(':'); colon != std::string::npos && text.back() != ']') {
    address.port = ParsePort(text.substr(colon + 1)).value_or(0);
    if (address.port == 0) return Fail("the port must be a number from 1 to 65535");
    text = text.substr(0, colon);
  }
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  address.host = ToLower(bracketed ? text.substr(1, text.size() - 2) : text);
  const bool valid = bracketed ? IpAddress::Parse(address.host).has_value()
                               : IsLowerCaseName(address.host) && text.size() <= kMaxHostBytes;
  if (!valid) return Fail("the host must be a name, an IPv4 address or an [IPv6] address");
  return address;
}

std::string ServerAddress::ToString() const {
  return host.contains(':') ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

Result<> CheckHeader(const Header& header) {
  const auto& [name, value] = header;
  if (!IsLowerCaseName(name)) {
    return Fail("header name \"{}\" must be made of a-z, 0-9, '-', '_' and '.'", name);
  }
  if (!std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; })) {
    return Fail("the value of header {} must be printable ASCII", name);
  }
  return {};
}

std::optional<std::string> RootsPath(std::string_view roots) {
  roots = Trim(roots);
  if (roots == kSystemRoots || roots.contains("-----BEGIN")) return std::nullopt;
  return std::string(roots);
}

}  // namespace culvert::control
