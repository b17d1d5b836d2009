#include "config/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/bytes.h"
#include "base/text.h"
#include "base/typed_text.h"

namespace culvert::config {
namespace {

// Adding this duration to a clock is still far from overflowing.
constexpr Duration kLongestDuration = std::chrono::years(50);
constexpr long double kLargestDecimal = 1e19L;
constexpr double kMaxCpus = 1e6;

struct Unit {
  std::string_view names;  // Spaces separate them.
  Duration length;
};

constexpr std::array<Unit, 10> kUnits = {{
    {"ns nsec nsecs nanosecond nanoseconds", std::chrono::nanoseconds(1)},
    {"us µs usec usecs microsecond microseconds", std::chrono::microseconds(1)},
    {"ms msec msecs millisecond milliseconds", std::chrono::milliseconds(1)},
    {" s sec secs second seconds", std::chrono::seconds(1)},  // The first name is the empty one.
    {"m min mins minute minutes", std::chrono::minutes(1)},
    {"h hr hrs hour hours", std::chrono::hours(1)},
    {"d day days", std::chrono::days(1)},
    {"w week weeks", std::chrono::weeks(1)},
    {"mon month months", std::chrono::days(30)},
    {"y yr yrs year years", std::chrono::days(365)},
}};

std::optional<Duration> FindUnit(std::string_view name) {
  for (const Unit& unit : kUnits) {
    for (std::string_view names = unit.names; !names.empty();) {
      if (TakeUntil(names, ' ') == name) return unit.length;
    }
  }
  return std::nullopt;
}

std::string_view TakePrefix(std::string_view& text, std::size_t length) {
  const std::string_view prefix = text.substr(0, length);
  text = Trim(text.substr(prefix.size()));
  return prefix;
}

// Takes digits with at most one point. A long double holds each whole value that is in range
// exactly, and cannot overflow.
std::optional<long double> TakeDecimal(std::string_view& text) {
  const std::string_view digits = TakePrefix(text, text.find_first_not_of("0123456789."));
  long double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end() || number > kLargestDecimal) return std::nullopt;
  return number;
}

// Returns nanoseconds.
std::optional<long double> TakeTerm(std::string_view& text) {
  const std::optional<long double> count = TakeDecimal(text);
  const std::optional<Duration> unit =
      FindUnit(TakePrefix(text, text.find_first_of("0123456789+* ")));
  if (!count || !unit) return std::nullopt;
  return std::round(*count * static_cast<long double>(unit->count()));
}

// `unit` is in lower case.
std::optional<long double> BytesPerUnit(std::string_view unit) {
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  const bool binary = unit.substr(1) == "i";
  if (power == std::string_view::npos || (unit.size() > 1 && !binary)) return std::nullopt;
  return std::pow(static_cast<long double>(binary ? kKiB : 1000), power + 1);
}

}  // namespace

Result<std::size_t> ParseChoice(std::string_view text, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find_if(choices, [text](auto it) { return SameWord(text, it); });
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  return Fail("expected {}{}", fmt::join(choices, " or "), Suggestion(text, choices));
}

Result<bool> ParseBool(std::string_view text) {
  if (const std::optional<bool> value = ParseYesOrNo(text)) return *value;
  return Fail("expected true or false{}",
              Suggestion(text, std::array<std::string_view, 2>{"true", "false"}));
}

Result<std::uint64_t> ParseBytes(std::string_view text, std::uint64_t min, std::uint64_t max) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::optional<long double> count = TakeDecimal(text);
  const std::optional<long double> unit = BytesPerUnit(ToLower(text));
  if (!count || !unit) return Fail("expected a size, such as 65536, 4MiB or 1.5GB");
  const long double bytes = std::round(*count * *unit);
  if (bytes < static_cast<long double>(min) || bytes > static_cast<long double>(max)) {
    return Fail("expected a size from {} to {} bytes", min, max);
  }
  return static_cast<std::uint64_t>(bytes);
}

Result<std::uint64_t> ParseNumber(std::string_view text, std::uint64_t min, std::uint64_t max) {
  if (text.starts_with('+')) text.remove_prefix(1);
  // nft and ip print marks in hexadecimal.
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  if (hexadecimal) text.remove_prefix(2);
  std::uint64_t number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, hexadecimal ? 16 : 10);
  if (error != std::errc() || end != text.end() || number < min || number > max) {
    return Fail("expected a whole number from {} to {}", min, max);
  }
  return number;
}

Result<Duration> ParseDuration(std::string_view text) {
  const std::string lower = ToLower(Trim(text));
  std::string_view rest = lower;
  long double total = 0;
  for (char operation = '+';;) {
    const std::optional<long double> term = TakeTerm(rest);
    if (!term) return Fail("expected a duration, such as 500ms, 1.5s or 1h30m");
    // A product counts its factors in seconds, so that "1m * 10" is ten minutes.
    total = operation == '*' ? total * *term / std::nano::den : total + *term;
    if (total > static_cast<long double>(kLongestDuration.count())) {
      return Fail("expected a duration under 50 years");
    }
    if (rest.empty()) return Duration(static_cast<Duration::rep>(total));
    operation = rest.starts_with('+') || rest.starts_with('*') ? TakePrefix(rest, 1).front() : '+';
  }
}

Result<std::uint64_t> ParseCpuQuantity(std::string_view text) {
  const bool thousandths = text.ends_with('m');
  if (thousandths) text.remove_suffix(1);
  double cpus = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), cpus);
  if (thousandths) cpus /= 1000;
  if (error != std::errc() || end != text.end() || !std::isfinite(cpus) || cpus <= 0 ||
      cpus > kMaxCpus) {
    return Fail("expected a positive number of CPUs, such as 2, 1.5 or 500m");
  }
  return static_cast<std::uint64_t>(std::ceil(cpus));
}

std::vector<std::string> SplitList(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view item = Trim(TakeUntil(text, ','));
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

}  // namespace culvert::config
