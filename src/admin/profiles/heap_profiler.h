// Samples of live allocations, which jemalloc takes. With another allocator every call fails.
#pragma once

#include <optional>
#include <string_view>

#include "admin/profiles/pprof.h"
#include "base/error.h"

namespace culvert::admin {

// Whether allocations are sampled from now on. Without `active`, only asks.
[[nodiscard]] Result<bool> SetHeapProfiling(std::optional<bool> active);
// What was allocated while sampling was on, and is still in use.
[[nodiscard]] Result<Profile> TakeHeapProfile();

// From jemalloc's "heap_v2" text, with the samples scaled up to estimates of the whole.
[[nodiscard]] Result<Profile> ParseHeapDump(std::string_view dump);

}  // namespace culvert::admin
