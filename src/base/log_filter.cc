#include "base/log_filter.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/spelling.h"
#include "base/text.h"

namespace culvert::log {
namespace {

// The names are in the order of Level.
constexpr std::array<std::string_view, 6> kLevelNames = {"off",  "error", "warn",
                                                         "info", "debug", "trace"};
// The size is bounded because every clause is checked for each event that the default level does
// not decide.
constexpr std::size_t kMaxFilterBytes = 4096;

std::optional<Level> ParseLevel(std::string_view text) {
  const std::string name = ToLower(Trim(text));
  if (name == "warning") return Level::kWarn;
  if (name == "critical") return Level::kError;
  if (name == "none") return Level::kOff;
  for (std::size_t i = 0; i < kLevelNames.size(); ++i) {
    if (name == kLevelNames[i] || name == std::to_string(i)) return static_cast<Level>(i);
  }
  return std::nullopt;
}

bool IsTargetName(std::string_view text) {
  return !text.empty() && std::ranges::all_of(ToLower(text), [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || std::string_view("_:.-").contains(c);
  });
}

// Finds the separator between target and level. A lone colon separates too, but a pair of them is
// part of a target.
std::size_t FindSeparator(std::string_view clause) {
  if (clause.contains('=')) return clause.find('=');
  const std::size_t colon = clause.rfind(':');
  const bool paired = colon != std::string_view::npos && clause.substr(0, colon).ends_with(':');
  return paired ? std::string_view::npos : colon;
}

Result<std::pair<std::string, Level>> ParseClause(std::string_view clause,
                                                  Filter::BareWord bare_word) {
  if (const std::optional<Level> level = ParseLevel(clause)) return std::pair("", *level);
  const std::size_t separator = FindSeparator(clause);
  const std::string_view target = Trim(clause.substr(0, separator));
  std::optional<Level> level;
  if (separator != std::string_view::npos) {
    level = ParseLevel(clause.substr(separator + 1));
  } else if (bare_word == Filter::BareWord::kTargetAtTrace) {
    level = Level::kTrace;
  }
  if (!level || !IsTargetName(target)) {
    return Fail(
        "\"{}\" is neither a level nor target=level; the levels are off, error, warn, info, debug "
        "and trace",
        clause);
  }
  return std::pair(ToLower(target), *level);
}

}  // namespace

std::string_view LevelName(Level level) { return kLevelNames[static_cast<std::size_t>(level)]; }

std::optional<std::string_view> MisspeltLevel(std::string_view filter) {
  while (!filter.empty()) {
    const std::string_view clause = Trim(TakeUntil(filter, ','));
    const std::optional<Spelling> nearest = NearestSpelling(clause, kLevelNames);
    if (nearest && nearest->edits == 1 && !ParseLevel(clause)) return nearest->text;
  }
  return std::nullopt;
}

Result<Filter> Filter::Parse(std::string_view text, BareWord bare_word) {
  if (text.size() > kMaxFilterBytes) return Fail("longer than {} bytes", kMaxFilterBytes);
  Filter filter;
  while (!text.empty()) {
    const std::string_view clause = Trim(TakeUntil(text, ','));
    if (clause.empty()) continue;
    const auto parsed = ParseClause(clause, bare_word);
    if (!parsed) return std::unexpected(parsed.error());
    filter.levels_[parsed->first] = parsed->second;
  }
  return filter;
}

void Filter::Merge(const Filter& other) {
  for (const auto& [target, level] : other.levels_) levels_[target] = level;
}

Level Filter::LevelFor(std::string_view target) const {
  for (const auto& [prefix, level] : levels_) {
    if (target.starts_with(prefix)) return level;
  }
  return Level::kOff;
}

Level Filter::LeastVerbose() const {
  Level least_verbose = LevelFor("");
  for (const auto& [target, level] : levels_) least_verbose = std::min(least_verbose, level);
  return least_verbose;
}

Level Filter::MostVerbose() const {
  Level most_verbose = Level::kOff;
  for (const auto& [target, level] : levels_) most_verbose = std::max(most_verbose, level);
  return most_verbose;
}

std::string Filter::ToString() const {
  std::string text;
  for (const auto& [target, level] : levels_) {
    if (!text.empty()) text += ',';
    if (!target.empty()) text += target + '=';
    text += LevelName(level);
  }
  return text;
}

}  // namespace culvert::log
