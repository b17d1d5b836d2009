#pragma once

#include <vector>

#include "admin/pages.h"
#include "control/scheduler.h"

namespace culvert::admin {

// Returns the pages under /debug/pprof. `scheduler` must outlive them.
[[nodiscard]] std::vector<Page> ProfilePages(control::Scheduler& scheduler);

}  // namespace culvert::admin
