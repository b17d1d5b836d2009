// Workloads, services and policies written in YAML, for a mesh with no control plane.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "mesh/model.h"
#include "mesh/policy.h"

namespace culvert::xds {

// The limit has room for some 20,000 workloads. The file is parsed on the control thread, all at
// once.
inline constexpr std::size_t kMaxLocalConfigBytes = 8 * kMiB;

// No two records of a kind have the same key.
struct LocalConfig {
  std::vector<mesh::Workload> workloads;
  std::vector<mesh::Service> services;
  std::vector<mesh::Policy> policies;
  // Each begins "line N: ", and tells of something that may be meant, but rarely is.
  std::vector<std::string> warnings;
};

// What the proxy's settings say about the text.
struct LocalContext {
  struct OwnWorkload {
    std::string ns;
    std::string name;
    std::string service_account;
    std::string node;  // If it is empty, the workload may be on any.
  };

  bool whole_mesh = true;          // No control plane supplies what the text leaves out.
  std::optional<OwnWorkload> own;  // It is set in dedicated mode.
};

// Any error rejects the whole text, and so does a slip that would weaken protection unseen. An
// error begins "line N: ", unless the text is too large to look at.
[[nodiscard]] Result<LocalConfig> ParseLocalConfig(std::string_view yaml,
                                                   const LocalContext& context = {});
// Parses a file in the same way. An error also names the path.
[[nodiscard]] Result<LocalConfig> ReadLocalConfig(const std::string& path,
                                                  const LocalContext& context = {});

}  // namespace culvert::xds
