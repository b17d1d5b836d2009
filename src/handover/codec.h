// Messages to and from the form in which they travel.
#pragma once

#include "base/error.h"
#include "handover/link.h"
#include "handover/messages.h"

namespace culvert::handover {

[[nodiscard]] Envelope Encode(Message message);
// It checks form, not sense. Descriptors that the message does not name are closed.
[[nodiscard]] Result<Message> Decode(Envelope envelope);

}  // namespace culvert::handover
