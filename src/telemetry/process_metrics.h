#pragma once

#include "telemetry/registry.h"

namespace culvert::telemetry {

// Adds the process_* families that Prometheus's clients export, and the count of lost log lines.
void AddProcessMetrics(Registry& registry);

}  // namespace culvert::telemetry
