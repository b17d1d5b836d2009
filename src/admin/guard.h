// Who may use the admin port.
#pragma once

#include <cstdint>

#include "admin/http/message.h"
#include "base/error.h"

namespace culvert::admin {

struct GuardOptions {
  // A machine's loopback is shared with its users. A node proxy's pod has no other users, and a
  // port forwarder may enter it under any uid.
  bool on_machine = false;
  std::uint32_t proxy_mark = 0;  // PACKET_MARK, or 0.
};

// Fails if a browser has sent the request for a web page, directly or through DNS rebinding.
[[nodiscard]] Result<> CheckNotFromWebPage(const Request& request, const GuardOptions& options);

// Refuses web pages. On a machine it also keeps all but the index, /status and /explain to root and
// the proxy's user. It sets the request's `caller` for the others.
[[nodiscard]] Handler Guarded(Handler pages, const GuardOptions& options);

}  // namespace culvert::admin
