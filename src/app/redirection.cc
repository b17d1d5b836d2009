#include "app/redirection.h"

#include <utility>

#include "base/text.h"
#include "machine/listed_addresses.h"

namespace culvert::app {

config::Settings WithOwnTrafficExempt(config::Settings settings) {
  if (!settings.pods.dedicated) return settings;
  settings.proxy.dns.behind_own_capture = settings.pods.listeners.dns.has_value();
  const auto exempt = [&settings](control::ChannelOptions& channel) {
    channel.mark = settings.pods.mark;
    settings.proxy.dns.own_servers.push_back(CanonicalHostname(channel.server.host));
  };
  if (settings.mesh_source.xds) exempt(*settings.mesh_source.xds);
  if (settings.certificates.source == config::CertificateSource::kIstio) {
    exempt(settings.certificates.ca);
  }
  return settings;
}

Result<> Redirection::Start(machine::ProxyPart proxy, bool standing_by) {
  proxy_ = std::move(proxy);
  in_charge_ = !standing_by;
  auto keeper = machine::Keeper::Start(in_charge_ ? std::optional(proxy_) : std::nullopt);
  if (!keeper) return std::unexpected(keeper.error());
  keeper_ = std::move(*keeper);
  return {};
}

void Redirection::Follow(const mesh::Snapshot& mesh, const inpod::PodInfo& own) {
  const mesh::Workload* record = mesh.FindLocalWorkload(own.name, own.ns, own.service_account);
  proxy_.only_addresses.clear();
  if (record != nullptr) proxy_.only_addresses = machine::OnlyAddresses(mesh, *record);
  Describe();
}

void Redirection::OnServing() {
  in_charge_ = true;
  proxy_.answers_dns = proxy_.dns_port != 0;
  Describe();
}

void Redirection::OnLeaving() {
  leaving_ = true;
  Describe();
}

void Redirection::Describe() {
  keeper_->Describe(in_charge_ && !leaving_ ? std::optional(proxy_) : std::nullopt);
}

void Redirection::AddMetrics(telemetry::Registry& registry) const {
  registry.AddValue({"culvert_redirection_in_place",
                     "Whether the rules of `culvert redirect` send this machine's traffic here.",
                     telemetry::MetricType::Gauge},
                    [this] {
                      const machine::Report report = keeper_->report();
                      return report.installed && !report.gone_since ? 1 : 0;
                    });
  registry.AddValue({"culvert_redirection_restorations_total",
                     "Times that the machine's rules were gone, and were put back."},
                    [this] { return static_cast<double>(keeper_->report().restorations); });
}

}  // namespace culvert::app
