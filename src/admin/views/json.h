// JSON, for the files that make it and show it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace culvert::admin {

using Json = nlohmann::ordered_json;

// Returns indented text. It never throws: a byte that is not UTF-8 becomes U+FFFD.
[[nodiscard]] inline std::string ToText(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace culvert::admin
