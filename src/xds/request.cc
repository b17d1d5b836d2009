#include "xds/request.h"

#include <google/protobuf/util/json_util.h>

#include "base/log.h"
#include "discovery.pb.h"

namespace culvert::xds {
namespace {

void Describe(const Node& node, envoy::service::discovery::v3::Node& out) {
  // istiod decides what to send by the first word, and expects the suffix as it stands.
  out.set_id(fmt::format("ztunnel~{0}~{1}.{2}~{2}.svc.cluster.local", node.instance_ip,
                         node.pod_name, node.pod_namespace));
  auto& fields = *out.mutable_metadata()->mutable_fields();
  fields["NAME"].set_string_value(node.pod_name);
  fields["NAMESPACE"].set_string_value(node.pod_namespace);
  fields["INSTANCE_IPS"].set_string_value(node.instance_ip);
  fields["NODE_NAME"].set_string_value(node.node_name);
  for (const auto& [key, text] : node.metadata) fields[key].set_string_value(text);
  for (const auto& [key, json] : node.json_metadata) {
    google::protobuf::Value value;
    if (google::protobuf::util::JsonStringToMessage(json, &value).ok()) {
      fields[key] = std::move(value);
    } else {
      log::Warn(log::kXds, "ignoring ISTIO_METAJSON_{}: it is not JSON", key);
    }
  }
}

}  // namespace

std::string Serialize(const Request& request) {
  envoy::service::discovery::v3::DeltaDiscoveryRequest out;
  out.set_type_url(std::string(request.type_url));
  if (request.node != nullptr) Describe(*request.node, *out.mutable_node());
  for (const std::string& name : request.subscribe) out.add_resource_names_subscribe(name);
  for (const std::string& name : request.unsubscribe) out.add_resource_names_unsubscribe(name);
  for (const auto& [name, version] : request.held_versions) {
    (*out.mutable_initial_resource_versions())[std::string(name)] = version;
  }
  out.set_response_nonce(std::string(request.nonce));
  if (request.error) out.mutable_error_detail()->set_message(*request.error);
  return out.SerializeAsString();
}

}  // namespace culvert::xds
