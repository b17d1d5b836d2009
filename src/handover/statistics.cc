#include "handover/statistics.h"

#include <algorithm>
#include <chrono>

namespace culvert::handover {

Statistics::Statistics(telemetry::Registry& registry)
    : connections_(registry.AddFamily<prometheus::Counter>(
          "culvert_handover_connections_total",
          "Connections that a handover moved, left behind or lost.")),
      pauses_(registry
                  .AddFamily<prometheus::Histogram>(
                      "culvert_handover_pause_seconds",
                      "How long each connection was paused on its way here.")
                  .Add({}, std::vector{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0})),
      longest_pause_(registry
                         .AddFamily<prometheus::Gauge>("culvert_handover_longest_pause_seconds",
                                                       "The longest of those pauses.")
                         .Add({})) {
  // Every series is there from the start, so that a rate sees its first step.
  for (const Direction direction : {Direction::kIn, Direction::kOut}) Count(direction, {});
}

void Statistics::Count(Direction direction, const Counts& change) {
  const auto add = [&](const char* outcome, std::size_t count) {
    connections_
        .Add({{"direction", direction == Direction::kIn ? "in" : "out"}, {"outcome", outcome}})
        .Increment(static_cast<double>(count));
  };
  add("moved", change.moved);
  add("declined", change.declined);
  add("lost", change.lost);
}

void Statistics::NotePause(Duration pause, std::size_t connections) {
  if (connections == 0) return;
  const double seconds = std::chrono::duration<double>(pause).count();
  for (std::size_t i = 0; i < connections; ++i) pauses_.Observe(seconds);
  const std::scoped_lock lock(longest_pause_mutex_);
  longest_pause_.Set(std::max(longest_pause_.Value(), seconds));
}

}  // namespace culvert::handover
