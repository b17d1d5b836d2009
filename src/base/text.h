// Small operations on text, and the escaping of untrusted text.
#pragma once

#include <string>
#include <string_view>

namespace culvert {

// Removes ASCII white space from both ends.
[[nodiscard]] std::string_view Trim(std::string_view text);
[[nodiscard]] std::string ToLower(std::string_view text);
// Returns the name in lower case, without a trailing dot.
[[nodiscard]] std::string CanonicalHostname(std::string_view name);

// Removes from `text` everything up to and including the first `separator`, or all of it, and
// returns what came before the separator.
std::string_view TakeUntil(std::string_view& text, char separator);

enum class Escaping : char {
  kPrintable,  // Escapes control characters and invalid UTF-8 as \n, \t, \r or \xNN.
  kQuoted,     // Also escapes quotes and backslashes.
  kJson,       // Escapes for a JSON string. A byte that is not UTF-8 becomes the text \xNN.
};

void AppendEscaped(std::string& out, std::string_view text, Escaping escaping);
[[nodiscard]] std::string Printable(std::string_view text);

}  // namespace culvert
