// Drops privileges at start-up, so that a flaw in the proxy can do less harm.
#pragma once

#include "base/error.h"
#include "config/settings.h"

namespace culvert::app {

// Drops, for good, every capability that these settings do not need, and keeps the process's
// memory out of core dumps and from other processes. Call it before any thread is started, the
// log's included: capabilities belong to threads.
[[nodiscard]] Result<> Confine(const config::Settings& settings);

}  // namespace culvert::app
