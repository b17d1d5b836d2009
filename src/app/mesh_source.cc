#include "app/mesh_source.h"

#include <utility>

#include "app/xds_metrics.h"
#include "base/log.h"
#include "base/text.h"
#include "control/grpc/channel.h"

namespace culvert::app {
namespace {

// Missing policies are reported this long after an update. A workload and its policy come in
// separate responses, so a short gap is routine. By then the workers have also released the
// previous snapshot.
constexpr Duration kChecksDelay = std::chrono::seconds(1);

}  // namespace

xds::LocalContext LocalContextOf(const config::MeshSourceSettings& settings) {
  xds::LocalContext context{.whole_mesh = !settings.xds};
  if (const auto& own = settings.dedicated) {
    context.own = {own->ns, own->name, own->service_account, settings.node.node_name};
  }
  return context;
}

MeshSource::MeshSource(ControlThread& thread, const config::MeshSourceSettings& settings)
    : thread_(thread),
      settings_(settings),
      store_(settings.node.node_name),
      local_(store_, LocalContextOf(settings)) {
  store_.Subscribe([this](const mesh::Update& /*update*/) { ScheduleChecks(); });
}

Result<> MeshSource::Start(std::function<void()> on_sync) {
  if (Result<> loaded = LoadLocal(); !loaded) return loaded;
  auto sync = [this, on_sync = std::move(on_sync)] {
    synced_ = true;
    ScheduleChecks();
    on_sync();
  };
  if (!settings_.xds) {
    thread_.Post(std::move(sync));
    return {};
  }
  auto channel = control::MakeGrpcChannel(thread_.io(), *settings_.xds);
  if (!channel) return FailWith("xDS", channel.error());
  channel_ = std::move(*channel);
  client_ = std::make_unique<xds::Client>(
      thread_.scheduler(), *channel_, store_, settings_.node, std::move(sync), RandomSeed(),
      settings_.on_demand ? xds::Mode::kOnDemand : xds::Mode::kEverything);
  return {};
}

Result<> MeshSource::LoadLocal() {
  if (settings_.local_text) {
    const Result<> loaded = local_.LoadText(*settings_.local_text);
    if (!loaded) return FailWith("LOCAL_XDS", loaded.error());
  } else if (!settings_.local_path.empty()) {
    const Result<> loaded = local_.LoadAndWatch(thread_.io(), settings_.local_path);
    if (!loaded) return FailWith("LOCAL_XDS_PATH", loaded.error());
  }
  return {};
}

void MeshSource::ScheduleChecks() {
  if (!synced_ || checks_timer_) return;
  checks_timer_ = thread_.scheduler().After(kChecksDelay, [this] {
    ReportMissingPolicies();
    ReportMissingWorkload();
    store_.FreeRetired();  // In a quiet mesh no further update would.
    checks_timer_.reset();
  });
}

void MeshSource::ReportMissingPolicies() {
  std::set<std::string> missing;
  for (const std::string_view key : snapshot().MissingPolicies()) {
    if (missing_policies_.contains(*missing.emplace(key).first)) continue;
    log::Warn(log::kState, "policy {} is missing: a workload on this node names it", key);
  }
  missing_policies_ = std::move(missing);
}

const mesh::Workload* MeshSource::OwnWorkload() const {
  const auto& own = settings_.dedicated;
  return own ? snapshot().FindLocalWorkload(own->name, own->ns, own->service_account) : nullptr;
}

void MeshSource::ReportMissingWorkload() {
  if (std::exchange(lacked_own_workload_, LacksOwnWorkload()) || !lacked_own_workload_) return;
  const inpod::PodInfo& own = *settings_.dedicated;
  log::Error(log::kState,
             "the mesh has no workload {}/{}/{}, which PROXY_WORKLOAD_INFO names: nothing is "
             "carried until it has",
             own.ns, own.name, own.service_account);
}

void MeshSource::AddMetrics(telemetry::Registry& registry) const {
  constexpr auto kGauge = telemetry::MetricType::Gauge;
  if (client_) AddXdsMetrics(registry, client_->stats(), thread_.scheduler());
  registry.AddCollector<prometheus::Gauge>(
      "culvert_config_resources", "Records of the mesh that are held.",
      [this](telemetry::Gauges& family) {
        const mesh::Snapshot& mesh = snapshot();
        family.Add({{"kind", "workload"}}).Set(static_cast<double>(mesh.workload_count()));
        family.Add({{"kind", "service"}}).Set(static_cast<double>(mesh.service_count()));
        family.Add({{"kind", "policy"}}).Set(static_cast<double>(mesh.policy_count()));
      });
  registry.AddCollector<prometheus::Gauge>(
      "culvert_missing_policies", "A policy that a local workload names has not arrived.",
      [this](telemetry::Gauges& family) {
        for (const std::string_view key : snapshot().MissingPolicies()) {
          family.Add({{"policy", Printable(key)}}).Set(1);
        }
      });
  if (settings_.local_path.empty()) return;
  registry.AddValue(
      {"culvert_local_config_valid", "Whether the local file, as it is now, was loaded.", kGauge},
      [this] { return local_.reload_error() ? 0 : 1; });
}

}  // namespace culvert::app
