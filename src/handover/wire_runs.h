// Protobuf's wire form as runs of bytes, so that queued data is never copied into a message.
// Only this folder uses it.
#pragma once

#include <google/protobuf/message_lite.h>

#include <initializer_list>

#include "base/shared_bytes.h"

namespace culvert::handover {

[[nodiscard]] SharedBytes Serialise(const google::protobuf::MessageLite& message);

// Returns `value` as the field at the end of a path of field numbers. Appended to a serialised
// message, that sets a singular field and adds to a repeated one, since a parser merges them.
[[nodiscard]] SharedBytes AsField(std::initializer_list<int> path, SharedBytes value);

// Frees each run as soon as it has been parsed.
[[nodiscard]] bool ParseRuns(SharedBytes bytes, google::protobuf::MessageLite& into);

}  // namespace culvert::handover
