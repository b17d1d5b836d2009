#pragma once

#include <set>
#include <string>

namespace culvert::mesh {

// Lists some of a Store's records by the keys that remove them.
struct RecordKeys {
  std::set<std::string> workloads;
  std::set<std::string> services;
  std::set<std::string> policies;
};

}  // namespace culvert::mesh
