#include "app/application.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "app/process/service_manager.h"
#include "base/log.h"
#include "base/text.h"
#include "telemetry/process_metrics.h"
#include "telemetry/roster.h"

namespace culvert::app {
namespace {

// A series outlives its TTL by at most two sweeps, each a tenth of it within these bounds.
constexpr Duration kShortestSweep = std::chrono::milliseconds(100);
constexpr Duration kLongestSweep = std::chrono::minutes(1);
// Readiness waits this long for certificates, so that a successor takes no traffic without them.
// The wait ends so that a broken CA does not stop a rollout.
constexpr Duration kCertificateWait = std::chrono::seconds(10);
constexpr std::string_view kAwaitingCertificates = "certificates";
constexpr Duration kFirstReadinessCheck = std::chrono::milliseconds(5);
constexpr Duration kLongestReadinessCheck = std::chrono::milliseconds(500);

}  // namespace

Application::Application(config::Settings settings, std::function<void()> on_ready)
    : settings_(WithOwnTrafficExempt(std::move(settings))),
      registry_(settings_.metrics),
      servers_(thread_, registry_),
      on_ready_(std::move(on_ready)) {}

Result<> Application::Run() {
  if (Result<> started = Start(); !started) return started;
  // A reload announces its own proxy. The unit counts as started now, not at readiness, so that it
  // does not time out while the control plane is away.
  if (const Result<> told = on_ready_ ? Result<>() : NotifyServiceManager("READY=1"); !told) {
    log::Warn(log::kApp, "{}", told.error().message);
  }
  thread_.OnSignal([this](int number) { OnSignal(number); });
  thread_.Run();
  return outcome_;
}

Result<> Application::Start() {
  inpod::Inherited inherited = BorrowOwnListeners(settings_);
  has_predecessor_ = !inherited.empty();
  Result<> listening =
      servers_.Bind(settings_,
                    {.readiness = admin::ReadinessHandler([this] { return CheckReadiness(); }),
                     .metrics = admin::MetricsHandler(registry_),
                     .admin = admin::AdminHandler(AdminPages())},
                    inherited);
  if (listening && !has_predecessor_) listening = servers_.Serve();
  if (!listening) return listening;

  if (Result<> started = StartWorkers(); !started) return started;
  certificates_ = std::make_unique<Certificates>(thread_, *workers_);
  if (Result<> started = certificates_->Start(settings_.certificates); !started) return started;
  pods_ = std::make_unique<Pods>(thread_, *workers_, certificates_->source(), settings_.pods);
  if (Result<> bound = pods_->Bind(inherited); !bound) return bound;
  if (settings_.pods.dedicated && settings_.pods.mark != 0) {
    Result<> started = redirection_.emplace().Start(pods_->machine_part(), has_predecessor_);
    if (!started) return started;
  }
  handover_ = std::make_unique<HandoverCoordinator>(settings_, thread_, *workers_, *pods_, servers_,
                                                    registry_);
  if (Result<> started = StartMeshSource(); !started) return started;
  AddMetrics();
  ExpireMetrics();
  return {};
}

Result<> Application::StartWorkers() {
  auto demand_certificate = [this](const SpiffeId& id) {
    thread_.Post([this, id] { certificates_->manager().Demand(id); });
  };
  proxy::Workers::DemandAddress demand_address;
  if (settings_.mesh_source.on_demand && settings_.mesh_source.xds) {
    demand_address = [this](const std::string& name, proxy::Workers::Done done) {
      thread_.Post([this, name, done = std::move(done)]() mutable {
        mesh_source_->client()->Demand(name, std::move(done));
      });
    };
  }
  auto workers = proxy::Workers::Start(settings_.proxy, registry_, demand_certificate,
                                       std::move(demand_address));
  if (!workers) return std::unexpected(workers.error());
  workers_ = std::move(*workers);
  return {};
}

Result<> Application::StartMeshSource() {
  mesh_source_ = std::make_unique<MeshSource>(thread_, settings_.mesh_source);
  mesh_source_->store().Subscribe([this](const mesh::Update& update) {
    workers_->SetMesh(update.snapshot);
    // A dedicated proxy can be given no identity but its own.
    if (!settings_.pods.dedicated) certificates_->Follow(update);
    if (redirection_) redirection_->Follow(*update.snapshot, *settings_.pods.dedicated);
  });
  return mesh_source_->Start([this] { OnMeshKnown(); });
}

void Application::OnMeshKnown() {
  if (drain_deadline_) return;
  const auto& own = settings_.pods.dedicated;
  const mesh::Workload* record =
      own ? mesh_source_->snapshot().FindLocalWorkload(own->name, own->ns, own->service_account)
          : nullptr;
  const SpiffeId* identity = record != nullptr ? record->identity() : nullptr;
  if (has_predecessor_)
    outcome_ = certificates_->CheckFitToSucceed(settings_.certificates, identity);
  if (outcome_) outcome_ = pods_->Serve(handover_->Join());
  if (!outcome_) return thread_.Stop();
  if (redirection_ && !has_predecessor_) redirection_->OnServing();
  if (identity != nullptr) certificates_->manager().Prefetch(*identity);
  AwaitReadiness(kFirstReadinessCheck);
}

void Application::AddMetrics() {
  // Istio's dashboards select this component.
  registry_.AddValue(
      {"istio_build", "The Istio version that the proxy reports.", telemetry::MetricType::Gauge},
      [] { return 1; }, {{"component", "ztunnel"}, {"tag", Printable(settings_.istio_version)}});
  registry_.AddValue({"culvert_build_info", "The proxy's version.", telemetry::MetricType::Gauge},
                     [] { return 1; }, {{"version", CULVERT_VERSION}});
  mesh_source_->AddMetrics(registry_);
  certificates_->AddMetrics(registry_);
  pods_->AddMetrics(registry_);
  if (redirection_) redirection_->AddMetrics(registry_);
  telemetry::AddProcessMetrics(registry_);
}

// The names that stand for xDS and for the node agent are the ones that ztunnel uses.
std::vector<std::string> Application::PendingForReadiness() const {
  if (drain_deadline_) return {"shutdown"};
  std::vector<std::string> pending;
  if (!mesh_source_->synced()) pending.emplace_back("state manager");
  if (mesh_source_->LacksOwnWorkload()) pending.emplace_back("workload record");
  if (pods_->awaiting_agent()) pending.emplace_back("workload proxy manager");
  if (redirection_ && !redirection_->AllowsReadiness(was_ready_))
    pending.emplace_back("redirection");
  if (pending.empty() && !was_ready_) pending.emplace_back(kAwaitingCertificates);
  return pending;
}

std::vector<std::string> Application::CheckReadiness() {
  std::vector<std::string> pending = PendingForReadiness();
  if (pending.empty() || pending.front() != kAwaitingCertificates) return pending;
  const Instant now = thread_.scheduler().Now();
  if (!configured_at_) configured_at_ = now;
  if (!certificates_->Complete() && now - *configured_at_ < kCertificateWait) return pending;
  // `culvert reload` leaves the predecessor alone until it hears from us, so we can still give way.
  if (on_ready_ && settings_.pods.dedicated) outcome_ = certificates_->CheckAllWork();
  if (!outcome_) {
    thread_.Stop();
    return pending;
  }
  was_ready_ = true;
  handover_->StopStandingBy();
  if (redirection_) redirection_->OnServing();
  if (on_ready_) on_ready_();
  return {};
}

// Polls readiness, because there may be no probe that does.
void Application::AwaitReadiness(Duration interval) {
  CheckReadiness();
  if (was_ready_ || drain_deadline_) return;
  readiness_timer_ = thread_.scheduler().After(interval, [this, interval] {
    AwaitReadiness(std::min(interval + (interval / 4), kLongestReadinessCheck));
  });
}

std::optional<machine::Report> Application::RedirectionReport() const {
  return redirection_ ? std::optional(redirection_->report()) : std::nullopt;
}

void Application::ExpireMetrics() {
  if (settings_.metrics.ttl == Duration::zero()) return;
  telemetry::PresenceOf presence;
  if (settings_.metrics_follow_mesh) presence = telemetry::Roster(mesh_source_->snapshot());
  registry_.Expire(thread_.scheduler().Now(), presence);
  expiry_timer_ = thread_.scheduler().After(
      std::clamp(settings_.metrics.ttl / 10, kShortestSweep, kLongestSweep),
      [this] { ExpireMetrics(); });
}

void Application::OnSignal(int number) {
  if (number == SIGINT && std::exchange(interrupted_, true)) {
    log::Info(log::kApp, "interrupted again: exiting now");
    return thread_.Stop();
  }
  Drain(number == SIGINT ? "SIGINT" : "SIGTERM");
}

// Configuration updates, certificate renewal and the HTTP ports keep working during the drain.
void Application::Drain(std::string_view cause) {
  if (drain_deadline_) return;
  log::Info(log::kApp, "{}: draining for up to {}", cause,
            std::chrono::duration<double>(settings_.drain_deadline));
  drain_deadline_ = thread_.scheduler().After(settings_.drain_deadline, [this] {
    log::Warn(log::kApp, "the drain's deadline has passed: closing the connections that are left");
    thread_.Stop();
  });
  if (redirection_) redirection_->OnLeaving();
  handover_->Leave([this] {
    log::Info(log::kApp, "drained");
    thread_.Stop();
  });
}

}  // namespace culvert::app
