// Errors are values, and this is their type.
#pragma once

#include <fmt/core.h>

#include <expected>
#include <string>
#include <string_view>
#include <utility>

namespace culvert {

struct Error {
  std::string message;  // Names the cause; may quote others' text, so escape it on output.
  int code = 0;         // The errno behind it, or 0.
};

// The data path uses Failure in place of Error wherever a connection's fate depends on the cause.
template <typename T = void, typename E = Error>
using Result = std::expected<T, E>;

// Usage: return Fail("port {} is out of range", port);
template <typename... Args>
[[nodiscard]] std::unexpected<Error> Fail(fmt::format_string<Args...> format, Args&&... args) {
  return std::unexpected(Error{fmt::format(format, std::forward<Args>(args)...)});
}

// "Connection refused", for ECONNREFUSED.
[[nodiscard]] std::string ErrnoText(int code);

// "<action>: <errno text>", keeping the code.
[[nodiscard]] std::unexpected<Error> FailErrno(std::string_view action, int code);

// "<context>: <cause>", keeping the code.
[[nodiscard]] std::unexpected<Error> FailWith(std::string_view context, const Error& cause);

}  // namespace culvert
