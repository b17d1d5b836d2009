#include "proxy/shared/budget.h"

#include <sys/resource.h>

#include <algorithm>

namespace culvert::proxy {
namespace {

constexpr std::int64_t kRefusedMultiple = 3;
constexpr std::int64_t kExhaustedMultiple = 7;
// The workers' engines, the control channels and the clients of the admin ports need these.
constexpr std::int64_t kMostOwnDescriptors = 1024;

}  // namespace

void Usage::Add(const Amount& change) {
  if (change.bytes != 0) bytes_.fetch_add(change.bytes, std::memory_order_relaxed);
  if (change.descriptors != 0)
    descriptors_.fetch_add(change.descriptors, std::memory_order_relaxed);
}

void Usage::AddQueued(std::int64_t change) {
  if (change != 0) queued_bytes_.fetch_add(change, std::memory_order_relaxed);
}

Amount Usage::Read() const {
  return {bytes_.load(std::memory_order_relaxed), descriptors_.load(std::memory_order_relaxed)};
}

Pressure PressureOn(std::int64_t held, std::int64_t free) {
  if (held > kExhaustedMultiple * free) return Pressure::kExhausted;
  if (held > kRefusedMultiple * free) return Pressure::kRefused;
  return held > free ? Pressure::kSlowed : Pressure::kNone;
}

// Each byte that the pod frees lowers `held` and raises `free`, so it counts on both sides.
std::int64_t Excess(std::int64_t held, std::int64_t free) {
  const std::int64_t over = std::max<std::int64_t>(held - (kExhaustedMultiple * free), 0);
  return (over + kExhaustedMultiple) / (kExhaustedMultiple + 1);
}

std::int64_t DescriptorBudget() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const auto most = static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX));
  return most - std::min(most / 8, kMostOwnDescriptors);
}

Amount NodeBudget::Free() const {
  const Amount used = used_.Read();
  return {capacity_.bytes - used.bytes, capacity_.descriptors - used.descriptors};
}

}  // namespace culvert::proxy
