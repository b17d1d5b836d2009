#pragma once

#include "control/scheduler.h"
#include "telemetry/registry.h"
#include "xds/stats.h"

namespace culvert::app {

// `stats` and `clock` are read at each scrape.
void AddXdsMetrics(telemetry::Registry& registry, const xds::Stats& stats,
                   const control::Scheduler& clock);

}  // namespace culvert::app
