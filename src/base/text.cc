#include "base/text.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace culvert {
namespace {

// The table marks the ASCII characters that no escaping changes.
constexpr std::array<bool, 256> kNeverEscaped = [] {
  std::array<bool, 256> table{};
  for (std::size_t byte = ' '; byte <= '~'; ++byte) table[byte] = byte != '"' && byte != '\\';
  return table;
}();

// Returns the length of the multi-byte character that starts `text`, or 0 if it is malformed (RFC
// 3629) or a C1 control, which terminals obey.
std::size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text.front());
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const std::size_t length = 2U + (lead >= 0xe0 ? 1U : 0U) + (lead >= 0xf0 ? 1U : 0U);
  if (text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<std::uint8_t>(next);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = (code << 6U) | (byte & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> kSmallestCode = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kSmallestCode[length] || code > 0x10ffff || surrogate ? 0 : length;
}

void AppendEscapedByte(std::string& out, char c, Escaping escaping) {
  constexpr std::string_view kNamed = "\n\r\t";
  constexpr std::string_view kNames = "nrt";
  constexpr std::string_view kHex = "0123456789abcdef";
  const auto byte = static_cast<std::uint8_t>(c);
  if (c == '"' || c == '\\') {
    if (escaping != Escaping::kPrintable) out += '\\';
    out += c;
  } else if (const std::size_t index = kNamed.find(c); index != std::string_view::npos) {
    out += '\\';
    out += kNames[index];
  } else {
    const std::string_view json_prefix = byte < 0x80 ? "\\u00" : "\\\\x";
    out += escaping == Escaping::kJson ? json_prefix : "\\x";
    out += kHex[byte >> 4U];
    out += kHex[byte & 0xfU];
  }
}

}  // namespace

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string ToLower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string CanonicalHostname(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  return ToLower(name);
}

std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

void AppendEscaped(std::string& out, std::string_view text, Escaping escaping) {
  for (;;) {
    std::size_t run = 0;
    while (run < text.size() && kNeverEscaped[static_cast<std::uint8_t>(text[run])]) ++run;
    out += text.substr(0, run);
    text.remove_prefix(run);
    if (text.empty()) return;
    const std::size_t length = CharacterLength(text);
    if (length > 0) {
      out += text.substr(0, length);
    } else {
      AppendEscapedByte(out, text.front(), escaping);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
}

std::string Printable(std::string_view text) {
  std::string out;
  AppendEscaped(out, text, Escaping::kPrintable);
  return out;
}

}  // namespace culvert
