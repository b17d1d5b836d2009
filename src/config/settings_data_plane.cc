// The settings of workers, tunnels, sockets and pods.

#include <algorithm>

#include "base/spiffe_id.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "config/cgroup.h"
#include "config/memory_budget.h"
#include "config/settings_parts.h"
#include "config/worker_count.h"

namespace culvert::config {
namespace {

// Istio's redirection rules let packets with this mark through.
constexpr std::uint32_t kSharedModeMark = 1337;
// The kernel accepts no keepalive settings above these.
constexpr Duration kLongestKeepalive = std::chrono::seconds(32767);
constexpr std::uint64_t kMostKeepaliveRetries = 127;

inpod::SocketOptions ReadSocketOptions(Environment& env) {
  inpod::SocketOptions socket;
  const auto read_seconds = [&env](std::string_view name, std::chrono::seconds& into) {
    Duration value = into;
    env.Read(name, value, std::chrono::seconds(1), kLongestKeepalive);
    into = floor<std::chrono::seconds>(value);
  };
  env.Read("KEEPALIVE_ENABLED", socket.keepalive);
  read_seconds("KEEPALIVE_TIME", socket.keepalive_time);
  read_seconds("KEEPALIVE_INTERVAL", socket.keepalive_interval);
  env.ReadNumber("KEEPALIVE_RETRIES", socket.keepalive_retries, 1, kMostKeepaliveRetries);
  if (env.Parse("USER_TIMEOUT_ENABLED", ParseBool).value_or(false)) {
    socket.user_timeout =
        socket.keepalive_time + (socket.keepalive_retries * socket.keepalive_interval);
  }
  return socket;
}

void ReadTunnels(Environment& env, hbone::Settings& hbone) {
  const auto read_bytes = [&env]<typename Size>(std::string_view name, Size& into,
                                                std::uint64_t min, std::uint64_t max) {
    const auto bytes = env.Parse(name, [&](auto text) { return ParseBytes(text, min, max); });
    if (bytes) into = static_cast<Size>(*bytes);
  };
  read_bytes("HTTP2_STREAM_WINDOW_SIZE", hbone.max_stream_window, 1, hbone::kMaxWindowBytes);
  read_bytes("HTTP2_CONNECTION_WINDOW_SIZE", hbone.connection_window, 1, hbone::kMaxWindowBytes);
  read_bytes("HTTP2_FRAME_SIZE", hbone.max_frame, hbone::kMinFrameBytes, hbone::kMaxFrameBytes);
  env.ReadNumber("POOL_MAX_STREAMS_PER_CONNECTION", hbone.max_pooled_streams, 1, UINT16_MAX);
  env.Read("POOL_UNUSED_RELEASE_TIMEOUT", hbone.pool_idle_timeout, Duration::zero());
  env.Read("CULVERT_PING_INTERVAL", hbone.ping_interval);
  env.Read("CULVERT_PING_TIMEOUT", hbone.ping_timeout);
}

Result<std::vector<std::string>> ParseTrustDomains(std::string_view text) {
  std::vector<std::string> domains = SplitList(text);
  for (std::string& domain : domains) {
    domain = std::string(WithoutSpiffeScheme(domain));
    if (!SpiffeId::Make(domain, "ns", "sa")) {
      return Fail("\"{}\" is not a trust domain, such as example.org", domain);
    }
  }
  return domains;
}

void ReadConnections(Environment& env, proxy::Options& proxy) {
  if (const auto engine = env.Choice("CULVERT_IO_ENGINE", {"auto", "io_uring", "epoll"});
      engine > 0U) {
    proxy.engine = engine == 1U ? io::EngineKind::kIoUring : io::EngineKind::kEpoll;
  }
  env.Read("NETWORK", proxy.mesh.network);
  env.Read("IPV6_ENABLED", proxy.mesh.ipv6_enabled);
  env.Read("UNSTABLE_ENABLE_SOCKS5", proxy.mesh.socks5_enabled);
  env.Read("LOCALHOST_APP_TUNNEL", proxy.mesh.localhost_app_tunnel);
  env.Read("ENABLE_RESPONSE_BAGGAGE", proxy.response_baggage);
  if (env.NonEmpty("AUTHZ_POLICY_INFO_LOGGING")) {
    env.Read("AUTHZ_POLICY_INFO_LOGGING", proxy.log_policy_decisions);
  }
  if (auto aliases = env.Parse("TRUST_DOMAIN_ALIASES", ParseTrustDomains)) {
    proxy.trust_domain_aliases = std::move(*aliases);
  }
  env.Read("CULVERT_ENDPOINT_RETRY", proxy.endpoint_retry);
  env.Read("CULVERT_RESET_PROPAGATION", proxy.reset_propagation);
  env.Read("CULVERT_CONNECT_TIMEOUT", proxy.connect_timeout);
  proxy.hbone.setup_timeout = proxy.connect_timeout;
  env.Read("CULVERT_WORKLOAD_WAIT", proxy.workload_wait, Duration::zero());
  env.Read("CULVERT_POLICY_WAIT", proxy.policy_wait, Duration::zero());
  env.Read("CULVERT_ENDPOINT_AVOID_TIME", proxy.endpoint_avoid_time, Duration::zero());
  env.Read("CULVERT_DEAD_PEER_TIMEOUT", proxy.dead_peer_timeout, Duration::zero());
}

// Such a setting may come from proxyMetadata as well as from a variable.
template <typename T>
std::optional<T> ParseMetadata(Environment& env, const ProxyConfig& config, const std::string& key,
                               Result<T> (*parser)(std::string_view)) {
  const std::string name = "ISTIO_META_" + key;
  const bool from_variable = env.Raw(name).has_value();
  const auto entry = config.metadata.find(key);
  if (entry == config.metadata.end()) return std::nullopt;
  const Result<T> value = parser(entry->second);
  if (value) return *value;
  env.AddFault(fmt::format("{}{}=\"{}\": {}", from_variable ? env.Place(name) : "proxyMetadata ",
                           name, entry->second, value.error().message));
  return std::nullopt;
}

// Istio's own profiles turn it off with an empty value.
Result<bool> ParseDnsCapture(std::string_view text) {
  return text.empty() ? false : ParseBool(text);
}

Result<inpod::DnsEndpoint> ParseDnsEndpoint(std::string_view text) {
  if (const auto address = SocketAddress::Parse(text)) {
    return inpod::DnsEndpoint{address->ip, address->port};
  }
  const bool local = ToLower(TakeUntil(text, ':')) == "localhost";
  if (const auto port = ParsePort(text); local && port) return inpod::DnsEndpoint{.port = *port};
  return Fail("expected localhost:port or ip:port");
}

inpod::ListenerOptions ReadListeners(Environment& env, const ProxyConfig& config,
                                     const proxy::Options& proxy) {
  inpod::ListenerOptions listeners{.ipv6 = proxy.mesh.ipv6_enabled, .socket = proxy.socket};
  env.Read("INPOD_PORT_REUSE", listeners.reuse_port);
  if (const std::optional<bool> required = env.Parse("ENABLE_ORIG_SRC", ParseBool)) {
    listeners.original_source =
        *required ? inpod::OriginalSource::kRequired : inpod::OriginalSource::kOff;
  }
  const auto dns = ParseMetadata(env, config, "DNS_PROXY_ADDR", ParseDnsEndpoint);
  if (ParseMetadata(env, config, "DNS_CAPTURE", ParseDnsCapture).value_or(true)) {
    listeners.dns = dns.value_or(inpod::DnsEndpoint{});
  }
  if (!env.Parse("ENABLE_PROXY", ParseBool).value_or(true)) {
    listeners.outbound_port = listeners.plaintext_port = listeners.hbone_port = std::nullopt;
    if (!listeners.dns) env.Reject("ENABLE_PROXY", "DNS is off too, which leaves nothing to run");
  } else if (proxy.mesh.socks5_enabled) {
    listeners.socks5_port = kSocks5Port;
  }
  return listeners;
}

Result<inpod::PodInfo> ParseWorkloadInfo(std::string_view text) {
  inpod::PodInfo info{.uid = "dedicated"};
  info.ns = Trim(TakeUntil(text, '/'));
  info.name = Trim(TakeUntil(text, '/'));
  info.service_account = Trim(text);
  if (info.ns.empty() || info.name.empty() || text.empty() || text.contains('/')) {
    return Fail("expected namespace/name/serviceaccount");
  }
  return info;
}

void ReadMode(Environment& env, PodSettings& pods) {
  inpod::PodInfo own{.uid = "own-pod"};
  env.Read("POD_NAME", own.name);
  env.Read("POD_NAMESPACE", own.ns);
  env.Read("SERVICE_ACCOUNT", own.service_account);
  const bool described = env.Text("PROXY_WORKLOAD_INFO").has_value();
  if (env.Choice("PROXY_MODE", {"shared", "dedicated"}) == 1U) {
    pods.dedicated = env.Parse("PROXY_WORKLOAD_INFO", ParseWorkloadInfo);
    if (!described) {
      env.Reject("PROXY_WORKLOAD_INFO", "dedicated mode needs namespace/name/serviceaccount");
    }
  } else {
    // A machine that lacks this line would wait for a node agent, and never say why.
    if (!env.Place("PROXY_WORKLOAD_INFO").empty() && !env.Raw("PROXY_MODE")) {
      env.Reject("PROXY_WORKLOAD_INFO", "it needs PROXY_MODE=dedicated");
    }
    pods.mark = kSharedModeMark;
    const bool known = !own.name.empty() && !own.ns.empty() && !own.service_account.empty();
    if (known && pods.listeners.hbone_port) pods.own = std::move(own);
  }
  env.ReadNumber("PACKET_MARK", pods.mark, 0);
  env.Read("INPOD_UDS", pods.agent_socket);
}

void ReadDns(Environment& env, Settings& settings) {
  dns::Options& dns = settings.proxy.dns;
  env.Read("CLUSTER_DOMAIN", dns.cluster_domain);
  env.Read("PREFERED_SERVICE_NAMESPACE", dns.preferred_namespace);
  env.Read("CULVERT_DNS_POD_RESOLVER", dns.pod_resolver);
  dns.ipv6 = settings.proxy.mesh.ipv6_enabled;
  dns.dedicated = settings.pods.dedicated.has_value();
  if (dns.dedicated) dns.mark = settings.pods.mark;
}

}  // namespace

void ReadDataPlaneSettings(Environment& env, const ProxyConfig& config, Settings& settings) {
  proxy::Options& proxy = settings.proxy;
  const CgroupLimits cgroup = ReadCgroupLimits();
  proxy.worker_count = ReadWorkerCount(env, config.concurrency, UsableCpus(cgroup.cpus));
  proxy.memory_budget = ReadMemoryBudget(env, MachineMemory(), cgroup.memory_bytes);
  proxy.socket_bytes_per_charged_byte =
      SocketBytesPerChargedByte(proxy.memory_budget, MachineMemory(), cgroup);
  proxy.socket = ReadSocketOptions(env);
  ReadTunnels(env, proxy.hbone);
  ReadConnections(env, proxy);
  settings.pods.listeners = ReadListeners(env, config, proxy);
  ReadMode(env, settings.pods);
  ReadDns(env, settings);
}

}  // namespace culvert::config
