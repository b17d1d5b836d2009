// The schema of the local configuration: one record at a time.
#pragma once

#include <vector>

#include "base/error.h"
#include "mesh/model.h"
#include "mesh/policy.h"
#include "xds/local/yaml.h"

namespace culvert::xds::yaml {

// An endpoint that a service lists itself, where usually the workload lists the service.
struct ListedEndpoint {
  const Node* workload_uid = nullptr;
  std::vector<mesh::Port> ports;
  bool healthy = true;
};

struct ServiceEntry {
  mesh::Service service;
  std::vector<ListedEndpoint> endpoints;
};

[[nodiscard]] Result<> Decode(const Node& node, mesh::Workload& out);
[[nodiscard]] Result<> Decode(const Node& node, ServiceEntry& out);
[[nodiscard]] Result<> Decode(const Node& node, mesh::Policy& out);

}  // namespace culvert::xds::yaml
