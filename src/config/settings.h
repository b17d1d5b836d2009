// Everything that configures the process, from the environment and Istio's proxy configuration.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/log_filter.h"
#include "config/environment.h"
#include "control/channel_options.h"
#include "identity/istio_ca.h"
#include "identity/pem_files.h"
#include "identity/spire.h"
#include "inpod/listeners.h"
#include "inpod/pod.h"
#include "proxy/shared/options.h"
#include "telemetry/counter_table.h"
#include "xds/node.h"

namespace culvert::config {

inline constexpr std::string_view kMeshConfigPath = "./etc/istio/config/mesh";
inline constexpr std::uint16_t kReadinessPort = 15021;

struct PodSettings {
  // In dedicated mode this is the one workload, which shares the process's namespace.
  std::optional<inpod::PodInfo> dedicated;
  // In shared mode this is the proxy's own pod, if it is known.
  std::optional<inpod::PodInfo> own;
  std::string agent_socket = "/var/run/ztunnel/ztunnel.sock";
  std::uint32_t mark = 0;
  inpod::ListenerOptions listeners;
};

struct MeshSourceSettings {
  std::optional<control::ChannelOptions> xds;
  xds::Node node;
  bool on_demand = false;
  std::string local_path;
  std::optional<std::string> local_text;
  std::optional<inpod::PodInfo> dedicated;  // The mesh must describe this workload.
};

enum class CertificateSource : std::uint8_t { kIstio, kFiles, kSpire };

struct CertificateSettings {
  CertificateSource source = CertificateSource::kIstio;
  control::ChannelOptions ca;
  identity::IstioCaOptions request;
  identity::PemFiles files;
  std::string spire_socket;
  identity::SpireApi spire_api = identity::SpireApi::kDelegated;
  std::string crl_path;
};

struct Settings {
  log::Filter log_filter{log::Level::kInfo};
  log::Format log_format = log::Format::kPlain;
  std::uint16_t admin_port = 0;
  std::uint16_t stats_port = 0;
  telemetry::TableLimits metrics;
  bool metrics_follow_mesh = true;  // A series lasts as long as its workloads, unless a TTL is set.
  Duration drain_deadline = std::chrono::seconds(5);
  std::string handover_directory;  // A successor finds us here. If empty, handovers are off.
  Duration handover_timeout = std::chrono::seconds(2);  // It applies to each answer.
  std::string istio_version = "unknown";
  std::string trust_domain = "cluster.local";  // It is only shown: workloads have their own.

  PodSettings pods;
  MeshSourceSettings mesh_source;
  CertificateSettings certificates;
  proxy::Options proxy;
};

// The result is fit to run only if `env` has no faults afterwards.
[[nodiscard]] Settings ReadSettings(Environment& env,
                                    std::string_view mesh_config_path = kMeshConfigPath);

}  // namespace culvert::config
