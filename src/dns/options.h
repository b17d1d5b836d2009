// Everything that configures the DNS proxy and the proxy's own lookups.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "base/time.h"

namespace culvert::dns {

struct Options {
  std::string cluster_domain = "cluster.local";  // CLUSTER_DOMAIN
  std::string preferred_namespace;               // PREFERED_SERVICE_NAMESPACE
  bool ipv6 = true;                              // IPV6_ENABLED
  bool dedicated = false;                        // PROXY_MODE=dedicated
  bool pod_resolver = true;                      // CULVERT_DNS_POD_RESOLVER
  // Of the proxy's own queries. A dedicated proxy lives under the rules that capture DNS.
  std::uint32_t mark = 0;

  std::string resolv_conf_path = "/etc/resolv.conf";
  std::string hosts_path = "/etc/hosts";
  std::uint16_t server_port = 53;  // Of the servers in resolv.conf, which has no way to say it.

  // How long a new pod's query waits for the pod's record.
  Duration workload_wait = std::chrono::seconds(5);
  // A query's whole time, from its first byte to its reply.
  Duration query_timeout = std::chrono::seconds(10);
  // How long a TCP client may stay silent between queries.
  Duration tcp_idle_timeout = std::chrono::seconds(5);
  // How long a zone transfer may go without a message, for want of either side.
  Duration transfer_idle_timeout = std::chrono::seconds(30);
};

}  // namespace culvert::dns
