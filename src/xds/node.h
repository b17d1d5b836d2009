// Who we tell the xDS server that we are, and what we assume of it.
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
  // proxyMetadata and ISTIO_META_*, without that prefix. Overrides what the fields above give.
  std::map<std::string, std::string> metadata;
  // ISTIO_METAJSON_*, without the prefix, as JSON text. Overrides both; skipped if it is invalid.
  std::map<std::string, std::string> json_metadata;
  // Those that may be Istio's root namespace, the only one that has global policies.
  std::vector<std::string> root_namespaces;
};

}  // namespace culvert::xds
