#include "handover/statistics.h"

#include <algorithm>
#include <chrono>
#include <limits>

namespace culvert::handover {

void Statistics::AddMetrics(telemetry::Registry& registry) const {
  using telemetry::MetricType;
  registry.AddSamples({"culvert_handover_connections_total",
                       "Connections that a handover moved, left behind or lost."},
                      [this] { return Connections(); });
  registry.AddSamples(
      {"culvert_handover_pause_seconds", "How long each connection stood still on its way here.",
       MetricType::kHistogram},
      [this] { return std::vector{Pauses()}; });
  registry.AddValue({"culvert_handover_longest_pause_seconds", "The longest of those pauses.",
                     MetricType::kGauge},
                    [this] {
                      const std::scoped_lock lock(mutex_);
                      return longest_pause_seconds_;
                    });
}

void Statistics::Count(Way way, const Tally& change) {
  const std::scoped_lock lock(mutex_);
  tallies_.at(static_cast<std::size_t>(way)) += change;
}

void Statistics::NotePause(Duration pause, std::size_t connections) {
  if (connections == 0) return;
  const double seconds = std::chrono::duration<double>(pause).count();
  const auto bucket = std::ranges::count_if(kPauseBoundsSeconds,
                                            [seconds](double bound) { return bound < seconds; });
  const std::scoped_lock lock(mutex_);
  pause_counts_.at(static_cast<std::size_t>(bucket)) += connections;
  pause_sum_seconds_ += seconds * static_cast<double>(connections);
  longest_pause_seconds_ = std::max(longest_pause_seconds_, seconds);
}

std::vector<telemetry::Sample> Statistics::Connections() const {
  const std::scoped_lock lock(mutex_);
  std::vector<telemetry::Sample> samples;
  for (const Way way : {Way::kIn, Way::kOut}) {
    const Tally& tally = tallies_.at(static_cast<std::size_t>(way));
    const auto add = [&](const char* outcome, std::size_t count) {
      samples.push_back({{{"direction", way == Way::kIn ? "in" : "out"}, {"outcome", outcome}},
                         static_cast<double>(count)});
    };
    add("moved", tally.moved);
    add("declined", tally.declined);
    add("lost", tally.lost);
  }
  return samples;
}

telemetry::Sample Statistics::Pauses() const {
  const std::scoped_lock lock(mutex_);
  telemetry::Sample sample{.value = pause_sum_seconds_};
  std::uint64_t so_far = 0;
  for (std::size_t i = 0; i < pause_counts_.size(); ++i) {
    so_far += pause_counts_.at(i);
    const bool last = i == kPauseBoundsSeconds.size();
    sample.buckets.emplace_back(
        last ? std::numeric_limits<double>::infinity() : kPauseBoundsSeconds.at(i), so_far);
  }
  return sample;
}

}  // namespace culvert::handover
