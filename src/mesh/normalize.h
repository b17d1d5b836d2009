// Brings records to the one form that the Store keeps, so that equal meaning compares equal.
#pragma once

#include "mesh/model.h"

namespace culvert::mesh {

// Each fills in defaults, drops repeats, and resets `derived` to what the content alone implies.
void Normalize(Workload& workload);
void Normalize(Service& service);

}  // namespace culvert::mesh
