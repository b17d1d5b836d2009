// How many worker threads to run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "config/environment.h"

namespace culvert::config {

inline constexpr std::size_t kMaxWorkers = 1024;

// Returns how many CPUs this process may use, by its affinity and its cgroup's quota.
[[nodiscard]] std::size_t UsableCpus(std::optional<std::uint64_t> cgroup_quota);

// `concurrency` is the field of that name in Istio's ProxyConfig.
[[nodiscard]] std::size_t ReadWorkerCount(Environment& env,
                                          std::optional<std::uint16_t> concurrency,
                                          std::size_t detected_cpus);

}  // namespace culvert::config
