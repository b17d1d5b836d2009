// The headers that identify us on each call.
#pragma once

#include <vector>

#include "base/error.h"
#include "control/channel_options.h"

namespace culvert::control {

// Reads the token afresh, since Kubernetes rotates it. No error quotes it.
[[nodiscard]] Result<std::vector<Header>> MakeCallHeaders(const ChannelOptions& options);

}  // namespace culvert::control
