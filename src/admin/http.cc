#include "admin/http.h"

#include <fmt/core.h>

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
