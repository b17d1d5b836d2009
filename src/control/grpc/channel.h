// The real Channel: gRPC over TLS.
#pragma once

#include <memory>

#include "base/error.h"
#include "control/channel.h"
#include "control/channel_options.h"

namespace culvert::control {

// Connects only while there are calls, which share a connection when they overlap. Fails only for a
// header that cannot be sent: roots and tokens may appear later. Destroy it before `io`.
[[nodiscard]] Result<std::unique_ptr<Channel>> MakeGrpcChannel(boost::asio::io_context& io,
                                                               ChannelOptions options);

}  // namespace culvert::control
