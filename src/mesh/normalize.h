// Brings records to the one form that the Store keeps, so that equal meaning compares equal.
#pragma once

#include <string>
#include <string_view>

#include "mesh/model.h"

namespace culvert::mesh {

// Each fills in defaults, drops repeats, and resets `derived` to what the content alone implies.
void Normalize(Workload& workload);
void Normalize(Service& service);

// In lower case, without a trailing dot.
[[nodiscard]] std::string DnsNameOf(std::string_view hostname);

}  // namespace culvert::mesh
