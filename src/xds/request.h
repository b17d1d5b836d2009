// Builds DeltaDiscoveryRequests from plain data.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "xds/node.h"

namespace culvert::xds {

struct Request {
  std::string_view type_url;
  const Node* node = nullptr;  // Only a type's first request has it.
  std::vector<std::string> subscribe;
  std::vector<std::string> unsubscribe;
  std::vector<std::pair<std::string_view, std::string_view>> held_versions;  // Name and version.
  std::string_view nonce;
  std::optional<std::string> error;  // An error makes the request a NACK.
};

[[nodiscard]] std::string Serialize(const Request& request);

}  // namespace culvert::xds
