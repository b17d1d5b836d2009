// How many worker threads to run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "config/environment.h"

namespace culvert::app {

inline constexpr std::size_t kMaxWorkers = 1024;

// The CPUs that this process may use, by its affinity and its cgroup's quota.
[[nodiscard]] std::size_t DetectCpus();

// `concurrency` is the proxy configuration's.
[[nodiscard]] std::size_t ReadWorkerCount(Environment& env,
                                          std::optional<std::uint16_t> concurrency,
                                          std::size_t detected_cpus);

}  // namespace culvert::app
