#include "cli/local_mesh.h"

#include <utility>

#include "app/mesh_source.h"
#include "machine/redirection.h"
#include "xds/local/config.h"

namespace culvert::cli {

LocalMesh::LocalMesh(const config::MeshSourceSettings& settings)
    : settings_(settings), store_(settings.node.node_name) {
  if (!settings.local_text && settings.local_path.empty()) return;
  const xds::LocalContext context = app::LocalContextOf(settings);
  Result<xds::LocalConfig> config = settings.local_text
                                        ? xds::ParseLocalConfig(*settings.local_text, context)
                                        : xds::ReadLocalConfig(settings.local_path, context);
  state_ = {.file = settings.local_path, .error = config ? "" : config.error().message};
  if (!config) return;
  state_->warnings = std::move(config->warnings);
  for (mesh::Workload& workload : config->workloads) store_.Upsert(std::move(workload));
  for (mesh::Service& service : config->services) store_.Upsert(std::move(service));
  for (mesh::Policy& policy : config->policies) store_.Upsert(std::move(policy));
  store_.Publish();
}

std::optional<admin::MachineState> LocalMesh::InspectMachine() const {
  const auto& own = settings_.dedicated;
  if (!own) return std::nullopt;
  Result<machine::Report> report = machine::Inspect();
  if (!report) return std::nullopt;
  return admin::MachineState{
      .report = std::move(*report),
      .mesh = &snapshot(),
      .workload = snapshot().FindLocalWorkload(own->name, own->ns, own->service_account)};
}

}  // namespace culvert::cli
