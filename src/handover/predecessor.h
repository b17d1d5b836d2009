// The predecessor's side of a handover.
#pragma once

#include <stop_token>

#include "base/error.h"
#include "handover/context.h"
#include "handover/transport.h"

namespace culvert::handover {

// Blocks until all that can move has moved, or a stop is requested. After a failure, whatever was
// not released carries on here.
[[nodiscard]] Result<> HandOver(const Context& context, const Transport& transport,
                                Instant deadline, const std::stop_token& stop);

}  // namespace culvert::handover
