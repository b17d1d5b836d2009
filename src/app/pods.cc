#include "app/pods.h"

#include <fmt/ranges.h>

#include <cerrno>
#include <utility>

#include "base/log.h"
#include "machine/kernel_state.h"
#include "machine/marks.h"
#include "machine/spare_ports.h"

namespace culvert::app {

Pods::Pods(ControlThread& thread, proxy::Workers& workers, identity::Source& issuer,
           const config::PodSettings& settings)
    : thread_(thread),
      workers_(workers),
      issuer_(issuer),
      settings_(settings),
      listeners_(workers),
      pod_registry_(*this, settings.mark) {}

Result<> Pods::Bind(inpod::Inherited& inherited) {
  inpod::ListenerOptions options = settings_.listeners;
  // A successor inherits these, and a second proxy started by mistake should fail.
  options.reuse_port = false;
  if (settings_.dedicated) return BindMachine(options, inherited);
  if (Result<> allowed = inpod::CheckPrivileges(settings_.mark); !allowed) return allowed;
  if (!settings_.own) return {};
  // Lets the mesh scrape us in mutual TLS. No redirection rules apply to our own pod.
  options.outbound_port = options.plaintext_port = options.socks5_port = std::nullopt;
  options.dns.reset();
  options.original_source = inpod::OriginalSource::kOff;
  return BindSelfPod(*settings_.own, 0, options, inherited);
}

Result<> Pods::BindMachine(inpod::ListenerOptions options, inpod::Inherited& inherited) {
  const std::optional<machine::Plan> plan = machine::ReadStoredPlan().value_or(std::nullopt);
  if (plan && !machine::IsUsableProxyMark(settings_.mark)) {
    return Fail("PACKET_MARK={}: this machine's rules know the proxy by a mark, such as {}",
                settings_.mark, machine::kUsualMark);
  }
  if (plan && !inherited.empty()) options = machine::OnPortsOf(plan->proxy, options);
  const auto bind = [&] {
    machine_part_ = machine::ProxyPart::Of(settings_.mark, options);
    return BindSelfPod(*settings_.dedicated, settings_.mark, options, inherited);
  };
  const Result<> usual = bind();
  if (usual || usual.error().code != EADDRINUSE || !plan ||
      machine::HasTrustedListener(machine_part_.Ports()) ||
      machine::HasTrustedListener(plan->proxy.Ports())) {
    return usual;
  }
  constexpr int kSpareAttempts = 16;
  for (int i = 0; i < kSpareAttempts; ++i) {
    options = machine::OnSparePorts(options, RandomSeed());
    if (!bind()) continue;
    log::Warn(log::kApp, "another user holds a port of the proxy's ({}), so it listens on {}",
              usual.error().message, fmt::join(machine_part_.Ports(), ", "));
    return {};
  }
  return usual;
}

Result<> Pods::BindSelfPod(inpod::PodInfo info, std::uint32_t mark,
                           const inpod::ListenerOptions& options, inpod::Inherited& inherited) {
  self_pod_ = std::make_shared<const inpod::Pod>(std::move(info), UniqueFd(), mark);
  if (const Result<UniqueFd> marked = self_pod_->Socket(Family::kV4, SOCK_STREAM); !marked) {
    return FailWith(fmt::format("PACKET_MARK={} needs CAP_NET_ADMIN", mark), marked.error());
  }
  self_pod_inherited_ = !inherited.empty();
  Result<inpod::Listeners> listeners = inpod::OpenListeners(*self_pod_, options, &inherited);
  if (!listeners) return std::unexpected(listeners.error());
  self_pod_listeners_ = std::move(*listeners);
  return {};
}

Result<> Pods::Serve(std::vector<handover::Pods> borrowed) {
  Result<> added;
  if (self_pod_listeners_) {
    added = listeners_.Add(self_pod_, std::move(*self_pod_listeners_), self_pod_inherited_);
  }
  self_pod_listeners_.reset();
  if (!added || settings_.dedicated) return added;
  for (handover::Pods& lent : borrowed) Inherit(std::move(lent.pods));
  ConnectToAgent();
  return {};
}

void Pods::ConnectToAgent() {
  agent_.reset();
  agent_ = std::make_unique<inpod::ZdsClient>(thread_.io(), settings_.agent_socket, pod_registry_);
}

void Pods::Inherit(std::vector<handover::Pod> pods) {
  if (settings_.dedicated) return;
  bool any_new = false;
  for (handover::Pod& pod : pods) {
    const auto known = pod_registry_.entries().find(pod.info.uid);
    if (known != pod_registry_.entries().end() && !known->second.pod->HasNamespace(pod.netns.get()))
      continue;
    inherited_listeners_[pod.info.uid] = std::move(pod.listeners);
    any_new = pod_registry_.Inherit(std::move(pod.info), std::move(pod.netns)) || any_new;
  }
  pod_registry_.RetryPending();  // The predecessor's listeners may have blocked their ports.
  inherited_listeners_.clear();
  // A pod may have been deleted since the predecessor last heard from the agent.
  if (any_new && agent_) ConnectToAgent();
}

void Pods::DisconnectFromAgent() {
  agent_.reset();
  self_pod_listeners_.reset();
}

bool Pods::awaiting_agent() const { return !settings_.dedicated && !(agent_ && agent_->synced()); }

std::vector<inpod::PodRegistry::Entry> Pods::All() const {
  std::vector<inpod::PodRegistry::Entry> all;
  for (const auto& [uid, entry] : pod_registry_.entries()) all.push_back(entry);
  if (self_pod_) all.push_back({self_pod_});
  return all;
}

Result<> Pods::Start(const inpod::PodPtr& pod) {
  if (self_pod_ && pod->uid() == self_pod_->uid()) return Fail("its uid is reserved");
  auto lent = inherited_listeners_.extract(pod->uid());
  const bool inherited = lent && !lent.mapped().empty();
  Result<inpod::Listeners> listeners =
      inpod::OpenListeners(*pod, settings_.listeners, inherited ? &lent.mapped() : nullptr);
  if (!listeners) return std::unexpected(listeners.error());
  if (Result<> added = listeners_.Add(pod, std::move(*listeners), inherited); !added) return added;
  issuer_.AddPod({pod->uid(), pod->ns(), pod->service_account()});
  return {};
}

void Pods::Stop(const std::string& uid, Done done) {
  issuer_.RemovePod(uid);
  listeners_.Remove(uid);
  workers_.RemovePod(uid, thread_.Posting(std::move(done)));
}

void Pods::AddMetrics(telemetry::Registry& registry) const {
  if (settings_.dedicated) return;
  using Stats = inpod::PodRegistry::Stats;
  constexpr auto kGauge = telemetry::MetricType::Gauge;
  const auto add = [&](const telemetry::MetricFamily& family, auto Stats::* count) {
    registry.AddValue(family,
                      [this, count] { return static_cast<double>(pod_registry_.stats().*count); });
  };
  add({"workload_manager_active_proxy_count", "Pods that are served.", kGauge}, &Stats::active);
  add({"workload_manager_pending_proxy_count", "Pods that await a retry.", kGauge},
      &Stats::pending);
  add({"workload_manager_proxies_started_total", "Pods that began to be served."}, &Stats::started);
  add({"workload_manager_proxies_stopped_total", "Pods that ceased to be served."},
      &Stats::stopped);
}

}  // namespace culvert::app
