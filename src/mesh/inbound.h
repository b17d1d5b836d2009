// Routes a connection that arrives for a local workload. Authorize it afterwards.
#pragma once

#include <cstdint>
#include <expected>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/address.h"
#include "base/error.h"
#include "base/failure.h"
#include "mesh/model.h"
#include "mesh/settings.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

struct InboundRequest {
  IpAddress local_ip;               // The address that the tunnel connected to.
  std::string_view authority;       // The unvalidated text from the peer.
  std::string_view forwarded_host;  // The `host` of the `forwarded` header, or empty.
};

// Holds the destination fields of a PROXY v2 header. The header's source is the tunnel's TCP peer.
// If their families differ, write both as IPv6, the IPv4 one in mapped form.
struct ProxyHeader {
  SocketAddress destination;
  std::string_view service_hostname;  // TLV 0xD1. It is empty unless the authority named a service.
};

// A target points into the snapshot, so copy what must outlive it.
struct InboundTarget {
  SocketAddress destination;  // The address that policies see.
  SocketAddress dial;
  bool keep_source = true;                  // Dial from the peer's IP, where that is enabled.
  std::optional<ProxyHeader> proxy_header;  // It is written before the payload.
  const Service* service = nullptr;         // Only telemetry uses it. It may be null.
};

// Routes one CONNECT request to the workload `local`.
[[nodiscard]] Result<InboundTarget, Failure> RouteInbound(const Snapshot& mesh,
                                                          const Settings& settings,
                                                          const Workload& local,
                                                          const InboundRequest& request);

// Routes a plaintext connection, given its original destination. That must be the pod's, or the
// proxy would relay for anyone who routes packets through the pod. A record can lag and never lists
// secondary interfaces, so for an address that it lacks `pod_has_address` is asked whether the
// pod's network namespace has it.
[[nodiscard]] Result<InboundTarget, Failure> RoutePlaintext(
    const Snapshot& mesh, const Settings& settings, const Workload& local,
    const SocketAddress& destination, const std::function<bool(const IpAddress&)>& pod_has_address);

}  // namespace culvert::mesh
