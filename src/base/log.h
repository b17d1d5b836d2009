// Logging: one line per event on standard output. Safe from any thread; never blocks on output.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>
#include <variant>

namespace culvert::log {

enum class Level : std::uint8_t { kOff, kError, kWarn, kInfo, kDebug, kTrace };
enum class Format : std::uint8_t { kPlain, kJson };

// A plain line shows this text without quotes. Use it only for text that we formatted, such as an
// address.
struct Bare {
  std::string_view text;
};

struct Field {
  std::string_view key;
  std::variant<std::string_view, Bare, std::uint64_t> value;
};

// Targets keep ztunnel's names, since operators' RUST_LOG filters select by them.
inline constexpr std::string_view kAccess = "access";
inline constexpr std::string_view kApp = "ztunnel";
inline constexpr std::string_view kDns = "dns";
inline constexpr std::string_view kIdentity = "ztunnel::identity";
inline constexpr std::string_view kInpod = "ztunnel::inpod";
inline constexpr std::string_view kProxy = "ztunnel::proxy";
inline constexpr std::string_view kState = "ztunnel::state";
inline constexpr std::string_view kXds = "ztunnel::xds";

[[nodiscard]] bool Enabled(Level level, std::string_view target);

// Writes the event whatever the filter says. The message and the values are escaped.
void Write(Level level, std::string_view target, std::string_view message,
           std::span<const Field> fields = {});

void SetFormat(Format format);
// Waits, for a bounded time, until every line so far has been written. exit() does so by itself.
void Flush();
// Returns how many lines standard output was too slow for, or refused.
[[nodiscard]] std::uint64_t DroppedLines();

template <typename... Args>
void At(Level level, std::string_view target, fmt::format_string<Args...> format, Args&&... args) {
  if (!Enabled(level, target)) return;
  Write(level, target, fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
void Error(std::string_view target, fmt::format_string<Args...> format, Args&&... args) {
  At(Level::kError, target, format, std::forward<Args>(args)...);
}
template <typename... Args>
void Warn(std::string_view target, fmt::format_string<Args...> format, Args&&... args) {
  At(Level::kWarn, target, format, std::forward<Args>(args)...);
}
template <typename... Args>
void Info(std::string_view target, fmt::format_string<Args...> format, Args&&... args) {
  At(Level::kInfo, target, format, std::forward<Args>(args)...);
}
template <typename... Args>
void Debug(std::string_view target, fmt::format_string<Args...> format, Args&&... args) {
  At(Level::kDebug, target, format, std::forward<Args>(args)...);
}

}  // namespace culvert::log
