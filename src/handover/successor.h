// The successor's side of a handover.
#pragma once

#include <stop_token>

#include "base/error.h"
#include "handover/context.h"
#include "handover/transport.h"

namespace culvert::handover {

// Call it after AnswerHello(). It blocks until the predecessor is done or has gone, or the
// transport stops receiving. Whatever was released by then is ours, and nothing else has been
// touched.
[[nodiscard]] Result<> TakeOver(const Context& context, const Transport& transport,
                                const std::stop_token& stop);

}  // namespace culvert::handover
