// Small operations on text, and the escaping that keeps others' text from being more than text.
#pragma once

#include <string>
#include <string_view>

namespace culvert {

// Without ASCII white space at either end.
[[nodiscard]] std::string_view Trim(std::string_view text);
[[nodiscard]] std::string ToLower(std::string_view text);
// In lower case, without a trailing dot.
[[nodiscard]] std::string CanonicalHostname(std::string_view name);

// Removes from `text` everything up to and including the first `separator`, or all of it, and
// returns what came before the separator.
std::string_view TakeUntil(std::string_view& text, char separator);

enum class Escaping : char {
  kPrintable,  // Control characters and bytes that are not UTF-8: \n, \t, \r, else \xNN.
  kQuoted,     // The same, and \" and \\.
  kJson,       // For a JSON string. A byte that is not UTF-8 becomes the text \xNN.
};

void AppendEscaped(std::string& out, std::string_view text, Escaping escaping);
[[nodiscard]] std::string Printable(std::string_view text);

}  // namespace culvert
