// JSON, for the files that make it and show it.
#pragma once

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>
#include <string>

#include "base/time.h"

namespace culvert::admin {

using Json = nlohmann::ordered_json;

// Returns indented text. It never throws: a byte that is not UTF-8 becomes U+FFFD.
[[nodiscard]] inline std::string ToText(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

[[nodiscard]] inline std::string TimeText(WallTime time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
}

}  // namespace culvert::admin
