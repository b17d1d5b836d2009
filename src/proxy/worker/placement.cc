#include "proxy/worker/placement.h"

#include <chrono>
#include <utility>

namespace culvert::proxy {
namespace {

constexpr Duration kSamplePeriod = std::chrono::milliseconds(100);

}  // namespace

std::size_t Placement::Choose(std::uint32_t slack, Instant now) {
  if (loads_.size() == 1) return own_index_;
  if (now - sampled_at_ >= kSamplePeriod) Resample(now);
  const auto cost = [this](std::size_t index) {
    return std::pair(samples_[index].busy, loads_[index].flows.load(std::memory_order_relaxed));
  };
  std::size_t best = own_index_;
  auto least = cost(best);
  const auto [own_busy, own_flows] = least;
  for (std::size_t index = 0; index < loads_.size(); ++index) {
    if (const auto candidate = cost(index); candidate < least) {
      least = candidate;
      best = index;
    }
  }
  const auto [best_busy, best_flows] = least;
  return own_busy != best_busy || own_flows >= best_flows + slack ? best : own_index_;
}

std::size_t Placement::ChooseForPair(const Affinity::Use& pair, Instant now) {
  const std::size_t least_loaded = Choose(kConnectionSlack, now);
  const std::optional<std::size_t> usual = pair.worker();
  if (!usual) {
    pair.SetWorker(least_loaded);
    return least_loaded;
  }
  const Sample& sample = samples_[*usual];
  const std::size_t others = pair.others();
  const bool loaded = others >= kConnectionSlack || (others > 0 && sample.busy) || sample.saturated;
  return loaded ? least_loaded : *usual;
}

// A worker is busy if it has run for more than half the time since the last look, and saturated at
// nine tenths.
void Placement::Resample(Instant now) {
  const Duration elapsed = now - std::exchange(sampled_at_, now);
  for (std::size_t index = 0; index < loads_.size(); ++index) {
    Sample& sample = samples_[index];
    const Duration cpu_time = loads_[index].cpu_time();
    const Duration used = cpu_time - std::exchange(sample.cpu_time, cpu_time);
    sample.busy = used > elapsed / 2;
    sample.saturated = used > elapsed / 10 * 9;
  }
}

}  // namespace culvert::proxy
