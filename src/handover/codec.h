// Encoding and decoding the messages of a handover.
#pragma once

#include "base/error.h"
#include "handover/messages.h"
#include "handover/transport.h"

namespace culvert::handover {

[[nodiscard]] EncodedMessage Encode(Message message);
// Checks the form of the message, and not its meaning. Descriptors that the message does not name
// are closed.
[[nodiscard]] Result<Message> Decode(EncodedMessage encoded);

}  // namespace culvert::handover
