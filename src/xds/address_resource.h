// Converts an istio.workload.Address to a mesh record.
#pragma once

#include <string_view>
#include <variant>

#include "base/error.h"
#include "mesh/model.h"

namespace culvert::xds {

using AddressRecord = std::variant<mesh::Workload, mesh::Service>;

// Fails, naming the first fault, unless all of it can be converted.
[[nodiscard]] Result<AddressRecord> DecodeAddress(std::string_view body);

}  // namespace culvert::xds
