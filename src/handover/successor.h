// The staying process's side of a handover.
#pragma once

#include <stop_token>

#include "base/error.h"
#include "handover/context.h"
#include "handover/link.h"

namespace culvert::handover {

// After the greeting. Blocks until the other process is done or has gone, or the link stops
// receiving. Whatever was released by then is ours, and nothing else has been touched.
[[nodiscard]] Result<> TakeOver(const Context& context, const Link& link,
                                const std::stop_token& stop);

}  // namespace culvert::handover
