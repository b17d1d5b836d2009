// What every reader of a file that people type has in common.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace culvert {

// Undoes what editors and web pages add unseen. Lines end in LF, no-break spaces become spaces, and
// byte-order marks and zero-width spaces go.
[[nodiscard]] std::string PlainText(std::string_view text);

// Reads true, yes, on or 1, and false, no, off or 0, in any case.
[[nodiscard]] std::optional<bool> ParseYesOrNo(std::string_view text);

}  // namespace culvert
