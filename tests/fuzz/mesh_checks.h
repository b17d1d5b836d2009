// What the targets that make or question a mesh have in common.
#pragma once

#include <string_view>

#include "mesh/snapshot.h"
#include "mesh/store.h"
#include "xds/local/config.h"

namespace culvert::fuzz {

[[nodiscard]] bool IsJson(std::string_view text);

void Fill(mesh::Store& store, xds::LocalConfig config);
// The workloads ns/client at 10.0.0.1 and ns/server at 10.0.0.2, with services, a waypoint and
// policies around them.
[[nodiscard]] const mesh::Snapshot& SampleMesh();

// Whatever its records say, a mesh is dumped as JSON, routes and authorizes connections between
// them, and is empty once each has been removed by its key. Empties `store`.
void CheckMesh(mesh::Store& store);

}  // namespace culvert::fuzz
