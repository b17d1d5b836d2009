// The `baggage` header, in which the two ends of a tunnel describe their workloads.
#pragma once

#include <string>
#include <string_view>

#include "mesh/model.h"

namespace culvert::telemetry {

// A peer's own claims: for telemetry only. The fields point into the header's text.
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

// Never fails: what is not understood is skipped. Join several header lines with commas first.
[[nodiscard]] Baggage ParseBaggage(std::string_view header);

// Always a legal header value: a part that would break the syntax is left out.
[[nodiscard]] std::string FormatBaggage(const mesh::Workload& workload);

}  // namespace culvert::telemetry
