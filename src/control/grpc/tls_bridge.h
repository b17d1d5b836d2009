// A connection to a server that gRPC sees as a plain local socket.
//
// gRPC's own TLS cannot offer a post-quantum group or accept a second server name, and gRPC buffers
// a message whole before it looks at the size. So we connect, and copy between the server and a
// socket pair.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "base/error.h"
#include "base/unique_fd.h"
#include "control/channel_options.h"
#include "control/grpc/server_trust.h"
#include "control/scheduler.h"

namespace culvert::control {

struct BridgeHandlers {
  // This runs when the name has been resolved, and never for a Unix socket.
  std::move_only_function<void()> on_found;
  // This runs once, with gRPC's end of the pair, which reads as closed when the server has gone.
  std::move_only_function<void(Result<UniqueFd>)> on_open;
  // The server sent that many bytes. Returning false closes the bridge.
  std::move_only_function<bool(std::size_t)> admit;
};

// A bridge has no deadline of its own. Destroying the handle closes it. The name's addresses are
// tried in a ring, starting `first_address` places in.
[[nodiscard]] std::unique_ptr<Pending> OpenTlsBridge(boost::asio::io_context& io,
                                                     const ChannelOptions& options,
                                                     std::size_t first_address, SslPtr session,
                                                     BridgeHandlers handlers);
[[nodiscard]] Result<std::unique_ptr<Pending>> OpenUnixBridge(boost::asio::io_context& io,
                                                              const std::string& path,
                                                              BridgeHandlers handlers);

}  // namespace culvert::control
