// What every reader of a file that people type has in common.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace culvert {

// Undoes what editors and web pages add unseen. Lines end in LF, no-break spaces become spaces, and
// byte-order marks and zero-width spaces go.
[[nodiscard]] std::string PlainText(std::string_view text);

// Returns whether two words differ at most in case, hyphens and underscores.
[[nodiscard]] bool SameWord(std::string_view one, std::string_view other);

// Returns "; did you mean X?" if `typed` is near enough to one of `words` to be a slip for it, and
// otherwise nothing. Advice from further away may name the opposite of what was meant.
[[nodiscard]] std::string Suggestion(std::string_view typed,
                                     std::span<const std::string_view> words);

// Removes "spiffe://", in any case, from the start of `text`.
[[nodiscard]] std::string_view WithoutSpiffeScheme(std::string_view text);

// Reads true, yes, y, on or 1, and false, no, n, off or 0, in any case.
[[nodiscard]] std::optional<bool> ParseYesOrNo(std::string_view text);

}  // namespace culvert
