#include "base/typed_text.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/spelling.h"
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

bool SameWord(std::string_view one, std::string_view other) {
  const auto take = [](std::string_view& word) {
    word.remove_prefix(std::min(word.find_first_not_of("-_"), word.size()));
    if (word.empty()) return -1;
    const auto letter = static_cast<unsigned char>(word.front());
    word.remove_prefix(1);
    return std::tolower(letter);
  };
  while (!one.empty() || !other.empty()) {
    if (take(one) != take(other)) return false;
  }
  return true;
}

std::string Suggestion(std::string_view typed, std::span<const std::string_view> words) {
  constexpr std::size_t kLettersPerEdit = 3;
  const std::optional<Spelling> nearest = NearestSpelling(typed, words);
  if (!nearest || nearest->edits * kLettersPerEdit > nearest->text.size()) return "";
  return "; did you mean " + std::string(nearest->text) + '?';
}

std::string_view WithoutSpiffeScheme(std::string_view text) {
  constexpr std::string_view kScheme = "spiffe://";
  return ToLower(text.substr(0, kScheme.size())) == kScheme ? text.substr(kScheme.size()) : text;
}

std::optional<bool> ParseYesOrNo(std::string_view text) {
  const std::string word = ToLower(text);
  if (word == "true" || word == "yes" || word == "y" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "n" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace culvert
