#include "config/environment_file.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/read_file.h"
#include "base/text.h"
#include "base/typed_text.h"

namespace culvert::config {
namespace {

constexpr std::size_t kMaxEnvironmentFileBytes = 1 * kMiB;

// The first of these is what is left of the line that is being read.
using Lines = std::span<std::string_view>;

std::string_view TrimStart(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

bool IsNameCharacter(char c) {
  return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
}

// Removes "NAME =" or "export NAME =" from `line`, and returns the name.
std::optional<std::string_view> TakeName(std::string_view& line) {
  if (!line.contains('=')) return std::nullopt;
  std::string_view name = Trim(TakeUntil(line, '='));
  if (name.starts_with("export ") || name.starts_with("export\t")) {
    name = Trim(name.substr(std::string_view("export").size()));
  }
  if (name.empty() || !std::ranges::all_of(name, IsNameCharacter)) return std::nullopt;
  return name;
}

// Only in node metadata does the case of a name mean something.
std::string CanonicalName(std::string_view name) {
  std::string canonical(name);
  if (name.starts_with("ISTIO_META")) return canonical;
  for (char& c : canonical) c = static_cast<char>(std::toupper(c));
  return canonical;
}

// A value that runs on into such a line has lost its end. The last line of a PEM block, such as
// "MA==", is not one.
bool StartsAssignment(std::string_view line) {
  const std::optional<std::string_view> name = TakeName(line);
  return name && (name->contains('_') || line.find_first_not_of("=\"' \t") != line.npos);
}

// Moves to the next line, if a value may go on there.
bool ContinueValue(Lines& lines) {
  if (lines.size() == 1 || StartsAssignment(lines[1])) return false;
  lines = lines.subspan(1);
  return true;
}

char TakeCharacter(std::string_view& line) {
  const char c = line.front();
  line.remove_prefix(1);
  return c;
}

Result<> TakeQuoted(Lines& lines, std::string& value) {
  const char quote = TakeCharacter(lines.front());
  do {
    bool joined = false;
    for (std::string_view& line = lines.front(); !line.empty();) {
      const char c = TakeCharacter(line);
      if (c == quote) return {};
      const bool escape = c == '\\' && quote == '"';
      if (escape && line.empty()) {
        joined = true;
      } else {
        value += escape && std::string_view("\"\\`$").contains(line[0]) ? TakeCharacter(line) : c;
      }
    }
    if (!joined) value += '\n';
  } while (ContinueValue(lines));
  return Fail("its quote is not closed");
}

Result<std::string> TakeQuotedValue(Lines& lines) {
  std::string value;
  while (lines.front().starts_with('"') || lines.front().starts_with('\'')) {
    if (const Result<> closed = TakeQuoted(lines, value); !closed) {
      return std::unexpected(closed.error());
    }
    lines.front() = TrimStart(lines.front());
  }
  if (lines.front().empty() || lines.front().starts_with('#')) return value;
  return Fail("text follows its closing quote; put the whole value in one pair of quotes");
}

Result<std::string> TakeBareValue(Lines& lines) {
  std::string value;
  while (!lines.front().empty()) {
    std::string_view& line = lines.front();
    const char c = TakeCharacter(line);
    if ((c == ' ' || c == '\t') && line.starts_with('#')) break;
    if (c != '\\') {
      value += c;
    } else if (!line.empty()) {
      value += TakeCharacter(line);
    } else if (lines.size() > 1 && !ContinueValue(lines)) {
      return Fail("its backslash joins the next setting to it");
    }
  }
  for (const std::string_view curly : {"“", "”", "„", "‘", "’"}) {
    if (Trim(value).starts_with(curly)) return Fail("its quotes are curly; use \" or '");
  }
  if (std::ranges::count(value, '"') == 1 && Trim(value).ends_with('"')) {
    return Fail("its quote is not opened");
  }
  return std::string(Trim(value));
}

Result<Assignment> TakeAssignment(Lines& lines) {
  const std::optional<std::string_view> name = TakeName(lines.front());
  if (!name) return Fail("expected NAME=value, or # before a comment");
  const std::string_view start = TrimStart(lines.front());
  const bool quoted = start.starts_with('"') || start.starts_with('\'');
  if (quoted) lines.front() = start;
  Result<std::string> value = quoted ? TakeQuotedValue(lines) : TakeBareValue(lines);
  if (!value) return FailWith(*name, value.error());
  return Assignment{.name = CanonicalName(*name), .value = std::move(*value)};
}

}  // namespace

EnvironmentFile ParseEnvironmentFile(std::string_view text) {
  const std::string plain = PlainText(text);
  std::vector<std::string_view> all;
  for (std::string_view rest = plain; !rest.empty();) all.push_back(TakeUntil(rest, '\n'));

  EnvironmentFile file;
  for (Lines lines = all; !lines.empty(); lines = lines.subspan(1)) {
    const std::size_t number = all.size() - lines.size() + 1;
    const std::string_view line = Trim(lines.front());
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    Result<Assignment> assignment =
        line.contains('\0') ? Fail("it has a NUL byte; save the file as UTF-8, not UTF-16")
                            : TakeAssignment(lines);
    if (assignment) {
      assignment->line = number;
      file.assignments.push_back(std::move(*assignment));
    } else {
      file.errors.push_back(fmt::format("line {}: {}", number, assignment.error().message));
    }
  }
  return file;
}

Result<EnvironmentFile> ReadEnvironmentFile(const std::string& path) {
  const Result<std::string> text = ReadFile(path, kMaxEnvironmentFileBytes);
  if (!text) return std::unexpected(text.error());
  return ParseEnvironmentFile(*text);
}

}  // namespace culvert::config
