#include "xds/local/source.h"

#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <utility>

#include "base/log.h"
#include "control/file_watch.h"

namespace culvert::xds {
namespace {

// The delay is long enough for an editor to save, which may take several steps.
constexpr Duration kLocalConfigDebounce = std::chrono::milliseconds(250);

}  // namespace

Result<> LocalSource::LoadText(std::string_view yaml) {
  return Apply(ParseLocalConfig(yaml, context_));
}

Result<> LocalSource::LoadAndWatch(boost::asio::io_context& io, const std::string& path) {
  auto watch = control::WatchFile(io, path, kLocalConfigDebounce, [this] { Reload(); });
  scheduler_ = control::MakeScheduler(io);
  file_.emplace(path, kMaxLocalConfigBytes);
  Result<> loaded = LoadFile(file_->Read());
  if (loaded) watch_ = std::move(watch);
  return loaded;
}

void LocalSource::Reload() {
  const Result<> loaded = LoadFile(file_->Read());
  // The watch does not fire when the writer closes the file.
  const bool busy = !loaded && loaded.error().code == EAGAIN;
  retry_ = busy ? scheduler_->After(kLocalConfigDebounce, [this] { Reload(); }) : nullptr;
  if (loaded) return reload_error_.reset();
  const std::optional<Error> previous = std::exchange(reload_error_, loaded.error());
  if (busy && previous && previous->code == EAGAIN) return;
  log::Error(log::kXds, "local configuration not reloaded, keeping the last good one: {}",
             loaded.error().message);
}

Result<> LocalSource::LoadFile(Result<std::string> text) {
  if (!text) return std::unexpected(text.error());
  if (const Result<> loaded = LoadText(*text); !loaded)
    return FailWith(file_->path(), loaded.error());
  file_->Accept(std::move(*text));
  return {};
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
    if (keys.policies.contains(key)) continue;
    log::Info(log::kXds, "local configuration: policy {} is removed", key);
    store_.RemovePolicy(key);
  }
  written_ = std::move(keys);
  store_.Publish();
  warnings_ = std::move(config->warnings);
  for (const std::string& text : warnings_) log::Warn(log::kXds, "local configuration: {}", text);
  log::Info(log::kXds, "local configuration loaded: {} workloads, {} services, {} policies",
            written_.workloads.size(), written_.services.size(), written_.policies.size());
  return {};
}

}  // namespace culvert::xds
