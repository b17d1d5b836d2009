// The `baggage` header, in which the two ends of a tunnel describe their workloads.
#pragma once

#include <string>
#include <string_view>

#include "mesh/model.h"

namespace culvert::telemetry {

// Only telemetry may use these claims of a peer. The fields point into the header's text.
struct Baggage {
  std::string_view cluster;
  std::string_view ns;
  std::string_view workload_name;
  std::string_view canonical_name;
  std::string_view canonical_revision;
  std::string_view region;
  std::string_view zone;

  bool operator==(const Baggage&) const = default;
};

// Skips what it does not understand. Join several header lines with commas first.
[[nodiscard]] Baggage ParseBaggage(std::string_view header);

// Returns a legal header value: a part that would break the syntax is left out.
[[nodiscard]] std::string FormatBaggage(const mesh::Workload& workload);

}  // namespace culvert::telemetry
