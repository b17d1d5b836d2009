// How an outbound client is told the outcome of its connection.
#pragma once

#include "base/failure.h"
#include "base/pinned.h"
#include "io/channel.h"
#include "proxy/shared/options.h"

namespace culvert::proxy {

// An implementation has no state, so one object serves every connection.
class ClientProtocol : Pinned {
 public:
  virtual ~ClientProtocol() = default;

  // The server has answered. What this writes precedes the server's bytes.
  virtual void Accept(io::Channel& client) const = 0;
  // The channel is dropped after this call, which resets it unless it was finished.
  virtual void Refuse(io::Channel& client, const Failure& failure,
                      const Options& options) const = 0;
};

}  // namespace culvert::proxy
