// The settings of xDS, the local configuration and certificates.

#include <algorithm>

#include "base/text.h"
#include "config/settings_parts.h"
#include "tls/handshake/policy.h"

namespace culvert::config {
namespace {

tls::Policy ReadTlsPolicy(Environment& env) {
  tls::Policy policy;
  if (env.NonEmpty("TLS12_ENABLED")) env.Read("TLS12_ENABLED", policy.allow_tls12);
  // An unknown policy is refused, or the user would believe that it is enforced.
  policy.pqc = env.NonEmpty("COMPLIANCE_POLICY") && env.Choice("COMPLIANCE_POLICY", {"pqc"});
  if (const Result<> possible = tls::CheckPolicy(policy); !possible) {
    env.Reject("COMPLIANCE_POLICY", possible.error().message);
  }
  return policy;
}

// Reads the options that the xDS and CA channels share.
control::ChannelOptions ReadCommonChannel(Environment& env) {
  control::ChannelOptions channel;
  const bool in_cluster = env.Text("KUBERNETES_SERVICE_HOST").has_value();
  channel.server = {in_cluster ? "istiod.istio-system.svc" : "localhost", 15012};
  env.Read("AUTH_TOKEN", channel.token);
  env.Read("CLUSTER_ID", channel.cluster_id);
  env.Read("ISTIO_META_CLUSTER_ID", channel.cluster_id);
  channel.tls_policy = ReadTlsPolicy(env);
  env.Read("CULVERT_CONTROL_PING_INTERVAL", channel.ping_interval, std::chrono::seconds(1));
  channel.ping_timeout = std::min(channel.ping_timeout, channel.ping_interval);
  return channel;
}

// `which` is "XDS" or "CA".
void ReadChannel(Environment& env, const std::string& which, control::ChannelOptions& channel) {
  env.Read(which + "_ROOT_CA", channel.roots);
  env.Read("ALT_" + which + "_HOSTNAME", channel.alt_hostname);
  const std::string prefix = which + "_HEADER_";
  for (const auto& [name, value] : env.WithPrefix(prefix)) {
    channel.headers.emplace_back(ToLower(name), value);
    if (const Result<> valid = control::CheckHeader(channel.headers.back()); !valid) {
      env.AddFault(fmt::format("{}{}: {}", prefix, name, valid.error().message));
    }
  }
}

std::optional<control::ChannelOptions> ReadXdsChannel(Environment& env, const ProxyConfig& config,
                                                      control::ChannelOptions channel) {
  ReadChannel(env, "XDS", channel);
  if (const std::optional<std::string_view> address = env.Text("XDS_ADDRESS")) {
    if (address->empty()) return std::nullopt;
    channel.server =
        env.Parse("XDS_ADDRESS", control::ServerAddress::Parse).value_or(channel.server);
  } else if (const std::optional<std::string>& configured = config.discovery_address) {
    if (configured->empty()) return std::nullopt;
    const Result<control::ServerAddress> server = control::ServerAddress::Parse(*configured);
    channel.server = server.value_or(channel.server);
    if (!server) {
      env.AddFault(fmt::format("discoveryAddress \"{}\": {}", *configured, server.error().message));
    }
  }
  return channel;
}

xds::Node ReadNode(Environment& env, const ProxyConfig& config) {
  xds::Node node{.metadata = config.metadata, .json_metadata = env.WithPrefix("ISTIO_METAJSON_")};
  env.Read("INSTANCE_IP", node.instance_ip);
  env.Read("POD_NAME", node.pod_name);
  env.Read("POD_NAMESPACE", node.pod_namespace);
  env.Read("NODE_NAME", node.node_name);
  return node;
}

// Unless the mesh's configuration says otherwise, the root namespace is istiod's. The proxy's own
// counts too: whoever can write a policy there can replace the proxy as well.
std::vector<std::string> ReadRootNamespaces(Environment& env, const MeshSourceSettings& source) {
  if (const auto named = env.NonEmpty("CULVERT_ROOT_NAMESPACE")) return {std::string(*named)};
  std::string_view host = source.xds ? source.xds->server.host : std::string_view();
  TakeUntil(host, '.');
  const std::string_view ns = TakeUntil(host, '.');
  std::vector roots = {std::string(TakeUntil(host, '.') == "svc" ? ns : "istio-system")};
  if (!source.node.pod_namespace.empty()) roots.push_back(source.node.pod_namespace);
  return roots;
}

void ReadLocalSource(Environment& env, MeshSourceSettings& source) {
  env.Read("LOCAL_XDS_PATH", source.local_path);
  if (const std::optional<std::string_view> text = env.Raw("LOCAL_XDS")) source.local_text = *text;
  if (source.local_text && !source.local_path.empty()) {
    env.Reject("LOCAL_XDS_PATH", "LOCAL_XDS is set too; use one of them");
  }
}

void ReadCertificateSource(Environment& env, CertificateSettings& settings) {
  constexpr std::string_view kSource = "CULVERT_CERT_SOURCE";
  settings.source =
      static_cast<CertificateSource>(env.Choice(kSource, {"istio", "files", "spire"}).value_or(0));
  // A path that would be ignored means that certificates come from elsewhere than was intended.
  const auto read = [&](std::string_view name, std::string& path, CertificateSource source,
                        std::string_view source_name) {
    env.Read(name, path);
    if (settings.source == source && path.empty()) {
      env.Reject(kSource, fmt::format("it needs {}", name));
    } else if (settings.source != source && !path.empty()) {
      env.Reject(name, fmt::format("it needs {}={}", kSource, source_name));
    }
  };
  read("CULVERT_CERT_CHAIN_PATH", settings.files.chain, CertificateSource::kFiles, "files");
  read("CULVERT_CERT_KEY_PATH", settings.files.key, CertificateSource::kFiles, "files");
  read("CULVERT_CERT_ROOTS_PATH", settings.files.roots, CertificateSource::kFiles, "files");
  read("CULVERT_SPIRE_SOCKET", settings.spire_socket, CertificateSource::kSpire, "spire");
}

CertificateSettings ReadCertificates(Environment& env, control::ChannelOptions channel,
                                     bool dedicated) {
  ReadChannel(env, "CA", channel);
  channel.server = env.Parse("CA_ADDRESS", control::ServerAddress::Parse).value_or(channel.server);
  channel.max_message_bytes = identity::kMaxCaResponseBytes;
  identity::IstioCaOptions request{.impersonate = !dedicated, .tls_policy = channel.tls_policy};
  Duration lifetime = request.lifetime;
  env.Read("SECRET_TTL", lifetime, std::chrono::seconds(1));
  request.lifetime = floor<std::chrono::seconds>(lifetime);
  if (env.Parse("FAKE_CA", ParseBool).value_or(false)) {
    env.Reject("FAKE_CA", "culvert has no built-in test CA");
  }
  CertificateSettings certificates{.ca = std::move(channel), .request = request};
  ReadCertificateSource(env, certificates);
  if (dedicated) certificates.spire_api = identity::SpireApi::kWorkload;
  env.Read("CRL_PATH", certificates.crl_path);
  return certificates;
}

}  // namespace

void ReadControlPlaneSettings(Environment& env, const ProxyConfig& config, Settings& settings) {
  const control::ChannelOptions common = ReadCommonChannel(env);
  MeshSourceSettings& source = settings.mesh_source;
  source.xds = ReadXdsChannel(env, config, common);
  source.node = ReadNode(env, config);
  source.node.root_namespaces = ReadRootNamespaces(env, source);
  ReadLocalSource(env, source);
  source.dedicated = settings.pods.dedicated;
  env.Read("XDS_ON_DEMAND", source.on_demand);
  if (source.on_demand && settings.pods.listeners.dns) {
    env.Reject("XDS_ON_DEMAND", "DNS needs the whole mesh; set ISTIO_META_DNS_CAPTURE=false");
  }
  settings.certificates = ReadCertificates(env, common, settings.pods.dedicated.has_value());
}

}  // namespace culvert::config
