#include "config/worker_count.h"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.h"

namespace culvert::config {
namespace {

// A result of zero stands for all of `cpus`.
Result<std::size_t> ParseThreads(std::string_view text, std::size_t cpus) {
  if (text.ends_with('%')) {
    text = Trim(text.substr(0, text.size() - 1));
    double percent = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), percent);
    if (error == std::errc() && end == text.end() && percent > 0 && percent <= 100) {
      return static_cast<std::size_t>(std::ceil(static_cast<double>(cpus) * percent / 100));
    }
  } else if (const Result<std::uint64_t> count = ParseNumber(text, 0, kMaxWorkers)) {
    return *count;
  }
  return Fail("expected a count up to {}, or a share of the CPUs above 0% and up to 100%",
              kMaxWorkers);
}

}  // namespace

std::size_t UsableCpus(std::optional<std::uint64_t> cgroup_quota) {
  cpu_set_t allowed{};
  const bool known = ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  const std::size_t cpus = known ? static_cast<std::size_t>(CPU_COUNT(&allowed)) : CPU_SETSIZE;
  return std::min<std::size_t>(cpus, cgroup_quota.value_or(cpus));
}

std::size_t ReadWorkerCount(Environment& env, std::optional<std::uint16_t> concurrency,
                            std::size_t detected_cpus) {
  const auto limit = env.Parse("ZTUNNEL_RESOURCE_CPU_LIMIT", ParseCpuQuantity);
  const std::size_t request =
      env.Parse("ZTUNNEL_RESOURCE_CPU_REQUEST", ParseCpuQuantity).value_or(0);
  std::size_t cpus = detected_cpus;
  env.ReadNumber("ZTUNNEL_CPU_LIMIT", cpus, 0, UINT32_MAX);
  cpus = limit.value_or(cpus);

  std::optional<std::size_t> count = env.Parse(
      "ZTUNNEL_WORKER_THREADS", [cpus](std::string_view text) { return ParseThreads(text, cpus); });
  if (!count && concurrency) count = *concurrency;
  // With no limit of its own, the proxy leaves most of the node to the applications.
  if (!count) count = std::max(request, limit ? cpus : std::max<std::size_t>((cpus + 3) / 4, 2));
  return std::clamp<std::size_t>(*count == 0 ? cpus : *count, 1, kMaxWorkers);
}

}  // namespace culvert::config
