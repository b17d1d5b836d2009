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

struct LinkHandlers {
  // The name has been looked up. Never for a Unix socket.
  std::move_only_function<void()> on_found;
  // Once, with the far end of the pair. It reads as closed when the server has gone.
  std::move_only_function<void(Result<UniqueFd>)> on_open;
  // The server sent that many bytes. Returning false cuts the link.
  std::move_only_function<bool(std::size_t)> admit;
};

// Has no deadline of its own. Destroying the handle closes the link. The name's addresses are
// tried in a ring, starting `first_address` places in.
[[nodiscard]] std::unique_ptr<Pending> OpenTlsLink(boost::asio::io_context& io,
                                                   const ServerAddress& server,
                                                   std::size_t first_address, SslPtr session,
                                                   LinkHandlers handlers);
[[nodiscard]] Result<std::unique_ptr<Pending>> OpenUnixLink(boost::asio::io_context& io,
                                                            const std::string& path,
                                                            LinkHandlers handlers);

}  // namespace culvert::control
