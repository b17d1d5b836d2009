// How an inbound client names its destination and is told the outcome: plain TCP, or CONNECT.
#pragma once

#include <variant>

#include "base/failure.h"
#include "base/pinned.h"
#include "io/channel.h"
#include "mesh/inbound.h"
#include "proxy/connection/prerequisites.h"
#include "proxy/shared/connection_path.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

// One object serves one connection while it is being set up. `local` is always the pod's record.
class InboundProtocol : Pinned {
 public:
  virtual ~InboundProtocol() = default;

  // Checks that the client's identity, if it has one, can still be trusted.
  [[nodiscard]] virtual Awaited<std::monostate> Authenticate(const mesh::Workload& local,
                                                             Waiter& waiter) = 0;
  [[nodiscard]] virtual Result<mesh::InboundTarget, Failure> FindTarget(
      const mesh::Workload& local) const = 0;
  // The application has answered. What this writes precedes the bytes of both sides.
  virtual void Accept(const mesh::Workload& local, const mesh::InboundTarget& target,
                      io::Channel& server, ConnectionPath& path) = 0;
  // The client's channel is dropped after this call, which resets it unless it was finished.
  virtual void Refuse(const Failure& failure) = 0;
  // Adds what only the protocol knows to the line of the access log.
  virtual void Annotate(telemetry::ConnectionInfo& info) const = 0;
};

}  // namespace culvert::proxy
