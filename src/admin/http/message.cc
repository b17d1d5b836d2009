#include "admin/http/message.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "base/text.h"

namespace culvert::admin {
namespace {

// A "%" that starts no escape stands for itself.
std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view digits = text.substr(i + 1, 2);
    std::uint8_t byte = 0;
    if (text[i] == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end()) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i] == '+' ? ' ' : text[i];
    }
  }
  return decoded;
}

}  // namespace

std::optional<std::string> Request::Parameter(std::string_view name) const {
  for (std::string_view rest = query; !rest.empty();) {
    std::string_view pair = TakeUntil(rest, '&');
    if (PercentDecode(TakeUntil(pair, '=')) == name) return PercentDecode(pair);
  }
  return std::nullopt;
}

Response Refusal(int status, std::string_view cause) { return {status, Printable(cause) + '\n'}; }

Response MethodNotAllowed(std::string_view allow, std::string_view body) {
  return {.status = kMethodNotAllowed, .body = std::string(body), .allow = allow};
}

bool IsAuthority(std::string_view text) {
  constexpr std::string_view kHostCharacters =
      "abcdefghijklmnopqrstuvwxyz0123456789-._~%!$&'()*+,;=:";
  const std::size_t colon = text.find(':', text.starts_with('[') ? text.find(']') : 0);
  std::string_view host = text.substr(0, colon);
  const std::string_view port = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return ToLower(host).find_first_not_of(kHostCharacters) == std::string::npos &&
         port.find_first_not_of("0123456789") == std::string_view::npos;
}

std::optional<std::string> OriginForm(std::string_view target) {
  if (target.starts_with('/')) return std::string(target);
  const std::string scheme = ToLower(TakeUntil(target, ':'));
  if ((scheme != "http" && scheme != "https") || !target.starts_with("//")) return std::nullopt;
  target.remove_prefix(2);
  const std::size_t end = std::min(target.find_first_of("/?"), target.size());
  if (end == 0 || target.starts_with(':') || !IsAuthority(target.substr(0, end))) {
    return std::nullopt;
  }
  target.remove_prefix(end);
  return fmt::format("{}{}", target.starts_with('/') ? "" : "/", target);
}

bool Accepts(std::string_view header, std::string_view item) {
  while (!header.empty()) {
    std::string_view entry = TakeUntil(header, ',');
    if (ToLower(Trim(TakeUntil(entry, ';'))) != item) continue;
    entry = Trim(entry);
    return !entry.starts_with("q=0") || entry.find_first_not_of("q=0.") != std::string_view::npos;
  }
  return false;
}

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (const char c : text) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= '-' && c <= ':');
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<std::uint8_t>(c));
  }
  return encoded;
}

}  // namespace culvert::admin
