// Everything that configures the DNS proxy and the proxy's own lookups.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/time.h"

namespace culvert::dns {

struct Options {
  std::string cluster_domain = "cluster.local";  // CLUSTER_DOMAIN
  std::string preferred_namespace;               // PREFERED_SERVICE_NAMESPACE
  bool ipv6 = true;                              // IPV6_ENABLED
  bool dedicated = false;                        // PROXY_MODE=dedicated
  bool pod_resolver = true;                      // CULVERT_DNS_POD_RESOLVER
  // The proxy's own queries carry this packet mark. A dedicated proxy lives under the rules that
  // capture DNS.
  std::uint32_t mark = 0;
  bool behind_own_capture = false;  // It is dedicated, and serves DNS.
  // The mesh does not answer for these canonical names. They are the control plane's, which a
  // dedicated proxy cannot reach at the address of its service.
  std::vector<std::string> own_servers;

  std::string resolv_conf_path = "/etc/resolv.conf";
  std::string hosts_path = "/etc/hosts";
  std::uint16_t server_port = 53;  // resolv.conf cannot state its servers' port.

  // A new pod's query waits this long for the pod's record.
  Duration workload_wait = std::chrono::seconds(5);
  // A query may take this long, from its first byte to its reply.
  Duration query_timeout = std::chrono::seconds(10);
  // A TCP client may stay idle this long between queries.
  Duration tcp_idle_timeout = std::chrono::seconds(5);
  // A zone transfer may go this long without a message, whichever side is slow.
  Duration transfer_idle_timeout = std::chrono::seconds(30);
};

}  // namespace culvert::dns
