// The local configuration, from its text to a mesh in use.
#include <utility>

#include "tests/fuzz/mesh_checks.h"
#include "tests/fuzz/target.h"
#include "xds/local/config.h"

namespace culvert::xds {
namespace {

void FuzzYaml(fuzz::Input& input) {
  const Result<LocalConfig> config = ParseLocalConfig(input.Piece());
  if (!config) return CULVERT_CHECK(config.error().message.starts_with("line "));
  mesh::Store store;
  fuzz::Fill(store, *config);
  // No record has silently replaced another.
  const auto mesh = store.Publish();
  CULVERT_CHECK(mesh->workload_count() == config->workloads.size());
  CULVERT_CHECK(mesh->service_count() == config->services.size());
  CULVERT_CHECK(mesh->policy_count() == config->policies.size());
  // Reading the same file again changes nothing.
  fuzz::Fill(store, *config);
  CULVERT_CHECK(store.Publish() == mesh);
  fuzz::CheckMesh(store);
}

const fuzz::Registration kYamlTarget("yaml", FuzzYaml);

}  // namespace
}  // namespace culvert::xds
