// The node's description for the xDS server, and what we assume of that server.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace culvert::xds {

struct Node {
  std::string instance_ip = "1.1.1.1";  // INSTANCE_IP
  std::string pod_name;                 // POD_NAME
  std::string pod_namespace;            // POD_NAMESPACE
  std::string node_name;                // NODE_NAME
  // This holds proxyMetadata and ISTIO_META_*, without that prefix. It overrides what the fields
  // above give.
  std::map<std::string, std::string> metadata;
  // This holds ISTIO_METAJSON_*, without the prefix, as JSON text. It overrides both of the above.
  // Invalid JSON is skipped.
  std::map<std::string, std::string> json_metadata;
  // Any of these may be Istio's root namespace, the only one that has global policies.
  std::vector<std::string> root_namespaces;
};

}  // namespace culvert::xds
