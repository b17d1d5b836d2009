#include "cli/json_as_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/bytes.h"
#include "base/text.h"

namespace culvert::cli {
namespace {

using admin::Json;

// The proxy's own answers nest four deep.
constexpr int kMaxJsonDepth = 16;
// A longer list gets a line for each item.
constexpr std::size_t kMaxListColumns = 80;

// Turns "peerIdentity" into "peer identity".
std::string Words(std::string_view key) {
  std::string words;
  for (const char c : key) {
    if (c >= 'A' && c <= 'Z') words += ' ';
    words += c;
  }
  return Printable(ToLower(words));
}

bool IsFlat(const Json& value) {
  return value.is_primitive() ||
         (value.is_array() && std::ranges::all_of(value, &Json::is_primitive));
}

bool IsTable(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, [](const Json& row) {
           return row.is_object() && std::ranges::all_of(row, IsFlat);
         });
}

std::string ScalarCell(const Json& value) {
  if (value.is_string()) return Printable(value.get_ref<const std::string&>());
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  return value.is_null() ? "" : value.dump();
}

std::string Cell(const Json& flat) {
  if (!flat.is_array()) return ScalarCell(flat);
  std::vector<std::string> items(flat.size());
  std::ranges::transform(flat, items.begin(), ScalarCell);
  return fmt::format("{}", fmt::join(items, ", "));
}

// Returns the keys that have a value in some row.
std::vector<std::string> ColumnsOf(const Json& rows) {
  std::vector<std::string> keys;
  for (const Json& row : rows) {
    for (const auto& [key, value] : row.items()) {
      if (std::ranges::find(keys, key) == keys.end()) keys.push_back(key);
    }
  }
  std::erase_if(keys, [&rows](const std::string& key) {
    return std::ranges::all_of(
        rows, [&](const Json& row) { return Cell(row.value(key, Json())).empty(); });
  });
  return keys;
}

void AppendTable(std::string& out, const Json& rows, const std::string& indent) {
  std::vector<std::string> lines(rows.size() + 1);
  for (const std::string& key : ColumnsOf(rows)) {
    const std::size_t start = std::ranges::max(lines, {}, &std::string::size).size();
    for (std::string& line : lines) line.resize(start == 0 ? 0 : start + 2, ' ');
    const std::string heading = Words(key);
    for (const std::uint8_t c : AsBytes(heading))
      lines.front() += static_cast<char>(std::toupper(c));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::string cell = Cell(rows[i].value(key, Json()));
      lines[i + 1] += cell.empty() ? "-" : cell;
    }
  }
  for (const std::string& line : lines) out += indent + line + '\n';
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxJsonDepth.
void AppendMembers(std::string& out, const Json& parent, const std::string& indent) {
  for (const auto& [key, value] : parent.items()) {
    const bool flat = IsFlat(value);
    if (flat ? Cell(value).empty() : value.empty()) continue;
    if (flat && value.is_array() && Cell(value).size() > kMaxListColumns) {
      out += fmt::format("{}{}:\n", indent, Words(key));
      for (const Json& item : value) out += fmt::format("{}  {}\n", indent, ScalarCell(item));
      continue;
    }
    if (!flat && indent.empty() && !out.empty()) out += '\n';
    out += fmt::format("{}{}:{}\n", indent, Words(key), flat ? ' ' + Cell(value) : "");
    if (flat) continue;
    if (IsTable(value)) {
      AppendTable(out, value, indent + "  ");
    } else {
      AppendMembers(out, value, indent + "  ");
    }
  }
}

}  // namespace

Result<Json> ParseAnswer(std::string_view json) {
  const auto shallow = [](int depth, auto&&... /*unused*/) { return depth <= kMaxJsonDepth; };
  Json parsed = Json::parse(json, shallow, /*allow_exceptions=*/false);
  if (!parsed.is_object()) return Fail("the answer is not a JSON object");
  return parsed;
}

Result<std::string> JsonAsText(std::string_view json) {
  const Result<Json> parsed = ParseAnswer(json);
  if (!parsed) return std::unexpected(parsed.error());
  std::string out;
  AppendMembers(out, *parsed, "");
  return out;
}

}  // namespace culvert::cli
