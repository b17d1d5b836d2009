#include "base/typed_text.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace culvert {
namespace {

struct Replacement {
  std::string_view unseen;
  std::string_view plain;
};

constexpr auto kReplacements = std::to_array<Replacement>({{"\r\n", "\n"},
                                                           {"\r", "\n"},
                                                           {"\u00a0", " "},
                                                           {"\u202f", " "},
                                                           {"\ufeff", ""},
                                                           {"\u200b", ""}});

}  // namespace

std::string PlainText(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    Replacement next{text.substr(0, 1), text.substr(0, 1)};
    if (text.front() < ' ' || text.front() > '~') {
      const auto* const found = std::ranges::find_if(
          kReplacements, [text](const Replacement& it) { return text.starts_with(it.unseen); });
      if (found != kReplacements.end()) next = *found;
    }
    plain += next.plain;
    text.remove_prefix(next.unseen.size());
  }
  return plain;
}

std::optional<bool> ParseYesOrNo(std::string_view text) {
  const std::string word = ToLower(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace culvert
