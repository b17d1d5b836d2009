// Samples of live allocations, which jemalloc takes. With another allocator every call fails.
#pragma once

#include <optional>
#include <string_view>

#include "admin/profiles/pprof.h"
#include "base/error.h"

namespace culvert::admin {

// Turns sampling on or off if `active` is set, and returns whether it is on.
[[nodiscard]] Result<bool> SetHeapProfiling(std::optional<bool> active);
// Returns what was allocated while sampling was on, and is still in use.
[[nodiscard]] Result<Profile> TakeHeapProfile();

// Parses jemalloc's "heap_v2" text, and scales the samples up to estimates of the whole.
[[nodiscard]] Result<Profile> ParseHeapDump(std::string_view dump);

}  // namespace culvert::admin
