// Where a connection that arrives for a local workload goes. Authorize it afterwards.
#pragma once

#include <cstdint>
#include <expected>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/address.h"
#include "base/error.h"
#include "mesh/model.h"
#include "mesh/settings.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

struct InboundRequest {
  IpAddress local_ip;               // What the tunnel connected to.
  std::string_view authority;       // As the peer sent it.
  std::string_view forwarded_host;  // The `host` of the `forwarded` header, or empty.
};

// What a PROXY v2 header says of the destination. Its source is the tunnel's TCP peer. If their
// families differ, write both as IPv6, the IPv4 one in mapped form.
struct ProxyHeader {
  SocketAddress destination;
  std::string_view service_hostname;  // For TLV 0xD1; empty unless the authority named a service.
};

// Points into the snapshot: copy what must outlive it.
struct InboundTarget {
  SocketAddress destination;  // What policies see.
  SocketAddress dial;
  bool keep_source = true;                  // Dial from the peer's IP, where that is enabled.
  std::optional<ProxyHeader> proxy_header;  // To be written before the payload.
  const Service* service = nullptr;         // For telemetry; may be null.
};

struct Refusal {
  std::uint16_t status = 0;  // 400 or 503.
  std::string reason;        // May quote the peer's text.
};

// Decides one CONNECT request to the workload `local`.
[[nodiscard]] std::expected<InboundTarget, Refusal> RouteInbound(const Snapshot& mesh,
                                                                 const Settings& settings,
                                                                 const Workload& local,
                                                                 const InboundRequest& request);

// Decides a plaintext connection, given its original destination. That must be the pod's, or the
// proxy would relay for anyone who routes packets through the pod. A record can lag and never lists
// secondary interfaces, so for an address that it lacks `pod_has_address` is asked whether the
// pod's network namespace has it.
[[nodiscard]] Result<InboundTarget> RoutePlaintext(
    const Snapshot& mesh, const Settings& settings, const Workload& local,
    const SocketAddress& destination, const std::function<bool(const IpAddress&)>& pod_has_address);

}  // namespace culvert::mesh
