#include "xds/local/source.h"

#include <fmt/core.h>

#include <chrono>
#include <utility>

#include "base/log.h"
#include "control/file_watch.h"

namespace culvert::xds {
namespace {

// The delay is long enough for an editor to finish writing, so that half a file is not taken for
// the whole.
constexpr Duration kLocalConfigDebounce = std::chrono::milliseconds(250);

}  // namespace

Result<> LocalSource::LoadText(std::string_view yaml) { return Apply(ParseLocalConfig(yaml)); }

Result<> LocalSource::LoadAndWatch(boost::asio::io_context& io, const std::string& path) {
  auto watch = control::WatchFile(io, path, kLocalConfigDebounce, [this, path] { Reload(path); });
  Result<> loaded = Apply(ReadLocalConfig(path));
  if (loaded) watch_ = std::move(watch);
  return loaded;
}

void LocalSource::Reload(const std::string& path) {
  const Result<> loaded = Apply(ReadLocalConfig(path));
  if (loaded) {
    reload_error_.reset();
    return;
  }
  reload_error_ = loaded.error();
  log::Error(log::kXds, "local configuration not reloaded, keeping the last good one: {}",
             loaded.error().message);
}

Result<> LocalSource::Apply(Result<LocalConfig> config) {
  if (!config) return std::unexpected(config.error());
  mesh::RecordKeys keys;
  for (mesh::Workload& workload : config->workloads) {
    keys.workloads.insert(workload.uid);
    store_.Upsert(std::move(workload));
  }
  for (mesh::Service& service : config->services) {
    keys.services.insert(fmt::format("{}/{}", service.ns, service.hostname));
    store_.Upsert(std::move(service));
  }
  for (mesh::Policy& policy : config->policies) {
    keys.policies.insert(policy.Key());
    store_.Upsert(std::move(policy));
  }
  for (const std::string& uid : written_.workloads) {
    if (!keys.workloads.contains(uid)) store_.RemoveWorkload(uid);
  }
  for (const std::string& key : written_.services) {
    if (!keys.services.contains(key)) store_.RemoveService(key);
  }
  for (const std::string& key : written_.policies) {
    if (!keys.policies.contains(key)) store_.RemovePolicy(key);
  }
  written_ = std::move(keys);
  store_.Publish();
  log::Info(log::kXds, "local configuration loaded: {} workloads, {} services, {} policies",
            written_.workloads.size(), written_.services.size(), written_.policies.size());
  return {};
}

}  // namespace culvert::xds
