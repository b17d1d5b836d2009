#include "admin/views/settings_json.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "admin/views/json.h"
#include "base/address.h"
#include "base/text.h"

namespace culvert::admin {
namespace {

using SortedMembers = std::map<std::string, Json>;

constexpr const char* kRedacted = "<redacted>";

// Istio's own agent takes proxyMetadata for its environment, so meshes keep credentials there.
Json MetadataJson(std::map<std::string, std::string> metadata) {
  constexpr std::array kSecretWords = {"auth",     "credential", "header", "key",
                                       "password", "secret",     "token"};
  for (auto& [key, value] : metadata) {
    const std::string name = ToLower(key);
    if (std::ranges::any_of(kSecretWords, [&](const char* word) { return name.contains(word); })) {
      value = kRedacted;
    }
  }
  return metadata;
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json DurationJson(Duration duration) {
  return {{"nanos", (duration % std::chrono::seconds(1)).count()},
          {"secs", duration / std::chrono::seconds(1)}};
}

Json InfoJson(const std::optional<inpod::PodInfo>& info) {
  if (!info) return nullptr;
  return {{"name", info->name}, {"namespace", info->ns}, {"serviceAccount", info->service_account}};
}

void AddListeners(SortedMembers& config, const config::Settings& settings) {
  const inpod::ListenerOptions& listeners = settings.pods.listeners;
  const auto wildcard = [&](std::uint16_t port) {
    return SocketAddress{IpAddress::Any(listeners.ipv6 ? Family::kV6 : Family::kV4), port}
        .ToString();
  };
  const auto local = [&](std::uint16_t port) {
    return Json{{"Localhost", {listeners.ipv6, port}}};
  };
  const inpod::DnsEndpoint dns = listeners.dns.value_or(inpod::DnsEndpoint{});
  config["adminAddr"] = local(settings.admin_port);
  config["statsAddr"] = {{"SocketAddr", wildcard(settings.stats_port)}};
  config["readinessAddr"] = {{"SocketAddr", wildcard(config::kReadinessPort)}};
  config["dnsProxyAddr"] =
      dns.ip ? Json{{"SocketAddr", SocketAddress{*dns.ip, dns.port}.ToString()}} : local(dns.port);
  config["inboundAddr"] = wildcard(kHbonePort);
  config["inboundPlaintextAddr"] = wildcard(kPlaintextPort);
  config["outboundAddr"] = wildcard(kOutboundPort);
  config["socks5Addr"] =
      OrNull(listeners.socks5_port ? fmt::format("127.0.0.1:{}", *listeners.socks5_port) : "");
  config["illegalPorts"] = {kOutboundPort, kPlaintextPort, kHbonePort};
  if (listeners.socks5_port) config["illegalPorts"].push_back(*listeners.socks5_port);
  config["proxy"] = listeners.hbone_port.has_value();
  config["dnsProxy"] = listeners.dns.has_value();
  config["ipv6Enabled"] = listeners.ipv6;
  config["inpodPortReuse"] = listeners.reuse_port;
  config["requireOriginalSource"] =
      listeners.original_source == inpod::OriginalSource::kTry
          ? Json()
          : Json(listeners.original_source == inpod::OriginalSource::kRequired);
}

void AddDataPlane(SortedMembers& config, const proxy::Options& proxy) {
  config["numWorkerThreads"] = proxy.worker_count;
  config["network"] = proxy.mesh.network;
  config["localhostAppTunnel"] = proxy.mesh.localhost_app_tunnel;
  config["enableEnhancedBaggage"] = proxy.response_baggage;
  config["windowSize"] = proxy.hbone.max_stream_window;
  config["connectionWindowSize"] = proxy.hbone.connection_window;
  config["frameSize"] = proxy.hbone.max_frame;
  config["poolMaxStreamsPerConn"] = proxy.hbone.max_pooled_streams;
  config["poolUnusedReleaseTimeout"] = DurationJson(proxy.hbone.pool_idle_timeout);
  config["clusterDomain"] = proxy.dns.cluster_domain;
  config["preferedServiceNamespace"] = OrNull(proxy.dns.preferred_namespace);
  config["socketConfig"] = {{"keepaliveEnabled", proxy.socket.keepalive},
                            {"keepaliveInterval", DurationJson(proxy.socket.keepalive_interval)},
                            {"keepaliveRetries", proxy.socket.keepalive_retries},
                            {"keepaliveTime", DurationJson(proxy.socket.keepalive_time)},
                            {"userTimeoutEnabled", proxy.socket.user_timeout.count() > 0}};
}

void AddChannel(SortedMembers& config, const std::string& prefix, const char* alt_hostname_key,
                const std::optional<control::ChannelOptions>& used) {
  const control::ChannelOptions channel = used.value_or(control::ChannelOptions{});
  config[prefix + "Address"] = OrNull(used ? "https://" + channel.server.ToString() : "");
  config[alt_hostname_key] = OrNull(channel.alt_hostname);
  Json& roots = config[prefix + "RootCert"] =
      channel.roots.contains("-----") ? "Static" : "Default";
  if (const auto path = control::RootsPath(channel.roots)) roots = {{"File", *path}};
  Json& headers = config[prefix + "Headers"] = Json::array();
  for (const auto& header : channel.headers) {
    headers.push_back(Json::array({header.first, kRedacted}));
  }
}

void AddControlPlane(SortedMembers& config, const config::Settings& settings) {
  const config::MeshSourceSettings& source = settings.mesh_source;
  AddChannel(config, "xds", "altXdsHostname", source.xds);
  AddChannel(config, "ca", "altCaHostname", settings.certificates.ca);
  config["xdsOnDemand"] = source.on_demand;
  config["localNode"] = OrNull(source.node.node_name);
  config["proxyMetadata"] = MetadataJson(source.node.metadata);
  config["clusterId"] = settings.certificates.ca.cluster_id;
  config["secretTtl"] = DurationJson(settings.certificates.request.lifetime);
  config["crlPath"] = OrNull(settings.certificates.crl_path);
  config["fakeCa"] = false;
}

void AddMode(SortedMembers& config, const config::Settings& settings) {
  const config::PodSettings& pods = settings.pods;
  config["proxyMode"] = pods.dedicated ? "Dedicated" : "Shared";
  config["proxyWorkloadInformation"] = InfoJson(pods.dedicated);
  config["ztunnelWorkload"] = InfoJson(pods.own);
  config["ztunnelIdentity"] =
      OrNull(pods.own ? fmt::format("spiffe://{}/ns/{}/sa/{}", settings.trust_domain, pods.own->ns,
                                    pods.own->service_account)
                      : "");
  config["inpodUds"] = pods.agent_socket;
  config["packetMark"] = pods.mark != 0 ? Json(pods.mark) : Json();
  config["selfTerminationDeadline"] = DurationJson(settings.drain_deadline);
}

// Returns the settings that ztunnel has no key for.
Json OwnSettings(const config::Settings& settings) {
  const proxy::Options& proxy = settings.proxy;
  return {{"connectTimeout", DurationJson(proxy.connect_timeout)},
          {"deadPeerTimeout", DurationJson(proxy.dead_peer_timeout)},
          {"dnsPodResolver", proxy.dns.pod_resolver},
          {"endpointAvoidTime", DurationJson(proxy.endpoint_avoid_time)},
          {"endpointRetry", proxy.endpoint_retry},
          {"handoverDirectory", OrNull(settings.handover_directory)},
          {"ioEngine", proxy.engine ? io::EngineName(*proxy.engine) : "auto"},
          {"memoryBudget", proxy.memory_budget},
          {"metricsTtl", DurationJson(settings.metrics.ttl)},
          {"pingInterval", DurationJson(proxy.hbone.ping_interval)},
          {"pingTimeout", DurationJson(proxy.hbone.ping_timeout)},
          {"policyWait", DurationJson(proxy.policy_wait)},
          {"resetPropagation", proxy.reset_propagation},
          {"trustDomainAliases", proxy.trust_domain_aliases},
          {"workloadWait", DurationJson(proxy.workload_wait)}};
}

}  // namespace

std::string ConfigJson(const config::Settings& settings) {
  SortedMembers config;
  AddListeners(config, settings);
  AddDataPlane(config, settings.proxy);
  AddControlPlane(config, settings);
  AddMode(config, settings);
  config["culvert"] = OwnSettings(settings);
  return ToText(config);
}

std::string VersionJson(const config::Settings& settings) {
  return ToText({{"buildProfile", CULVERT_BUILD_TYPE},
                 {"cryptoProvider", OpenSSL_version(OPENSSL_VERSION)},
                 {"istioVersion", settings.istio_version},
                 {"version", "culvert " CULVERT_VERSION}});
}

}  // namespace culvert::admin
