// Where a connection comes from and where it goes.
#pragma once

#include <memory>

#include "base/address.h"
#include "base/spiffe_id.h"
#include "mesh/interned.h"
#include "proxy/shared/inspection.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

// The two ends of a connection as it arrived.
struct Ends {
  telemetry::Direction direction;
  SocketAddress source;
  SocketAddress destination;
};

// What an established connection keeps of its route.
struct ConnectionPath {
  std::shared_ptr<const SpiffeId> client_identity;  // Set if it is inbound with mutual TLS.
  mesh::Name forwarded_service;                     // Set only if it is inbound.
  SocketAddress addressed;  // What the pod dialled if outbound; what policies see if inbound.
  SocketAddress actual;     // What the proxy dialled.
  Protocol protocol = Protocol::kTcp;
};

}  // namespace culvert::proxy
