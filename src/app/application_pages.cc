// The pages of the admin port, and what they gather from the parts of the application.

#include <utility>

#include "admin/profiles/pages.h"
#include "admin/views/config_dump.h"
#include "admin/views/explain.h"
#include "admin/views/settings_json.h"
#include "admin/views/status.h"
#include "app/application.h"

namespace culvert::app {
namespace {

admin::Circumstances CircumstancesOf(const config::MeshSourceSettings& settings,
                                     const MeshSource& source,
                                     std::optional<machine::Report> report) {
  admin::Circumstances circumstances;
  if (settings.local_text || !settings.local_path.empty()) {
    circumstances.local_config = {.file = settings.local_path,
                                  .error = source.local().reload_error().value_or(Error()).message,
                                  .warnings = source.local().warnings()};
  }
  if (report)
    circumstances.machine = {std::move(*report), &source.snapshot(), source.OwnWorkload()};
  return circumstances;
}

}  // namespace

std::vector<admin::Page> Application::AdminPages() {
  std::vector<admin::Page> pages = {
      {"/config_dump", "The mesh, certificates, pods and settings, as the proxy holds them",
       Inspecting(&Application::DumpPage)},
      {"/explain", "What would become of a connection: ?from=namespace/pod and to=ip:port",
       [this](const admin::Request& request, admin::Reply reply) { reply(ExplainPage(request)); }},
      {"/status", "Pods, certificates, tunnels, connections and refusals, in brief",
       Inspecting(&Application::StatusPage)},
      admin::LoggingPage(settings_.log_filter),
      admin::QuitPage([this] { Drain("POST /quitquitquit"); })};
  for (admin::Page& page : admin::ProfilePages(thread_.scheduler())) {
    pages.push_back(std::move(page));
  }
  return pages;
}

admin::Handler Application::Inspecting(InspectingPage page) {
  return [this, page](const admin::Request& /*request*/, admin::Reply reply) {
    workers_->Inspect([this, page, reply = std::move(reply)](proxy::Inspection traffic) mutable {
      thread_.Post([this, page, reply = std::move(reply), traffic = std::move(traffic)]() mutable {
        reply((this->*page)(std::move(traffic)));
      });
    });
  };
}

admin::Response Application::DumpPage(proxy::Inspection traffic) const {
  admin::DumpInput dump{.mesh = mesh_source_->store().snapshot(),
                        .local_records = mesh_source_->local_records(),
                        .certificates = certificates_->manager().Certificates(),
                        .connections = std::move(traffic.connections),
                        .config = admin::ConfigJson(settings_),
                        .version = admin::VersionJson(settings_)};
  if (!settings_.pods.dedicated) {
    dump.pods.emplace();
    for (const auto& [uid, entry] : pods_->pod_registry().entries()) {
      const inpod::Pod& pod = *entry.pod;
      dump.pods->push_back({{uid, pod.name(), pod.ns(), pod.service_account()}, !entry.failure});
    }
  }
  return {.content_type = admin::kJson, .source = admin::StreamConfigDump(std::move(dump))};
}

admin::Response Application::ExplainPage(const admin::Request& request) const {
  std::string from(request.Parameter("from").value_or(""));
  if (const auto& own = settings_.pods.dedicated; own && from.empty())
    from = own->ns + '/' + own->name;
  Result<std::string> answer = admin::Explain(
      mesh_source_->snapshot(), settings_.proxy.mesh, from, request.Parameter("to").value_or(""),
      CircumstancesOf(settings_.mesh_source, *mesh_source_, RedirectionReport()));
  if (!answer) return admin::Refusal(admin::kBadRequest, answer.error().message);
  return {admin::kOk, std::move(*answer), admin::kJson};
}

admin::Response Application::StatusPage(proxy::Inspection traffic) const {
  admin::Status status{
      .engine = io::EngineName(workers_->engine()),
      .workers = settings_.proxy.worker_count,
      .pending = PendingForReadiness(),
      .circumstances = CircumstancesOf(settings_.mesh_source, *mesh_source_, RedirectionReport()),
      .pods = pods_->All(),
      .certificates = certificates_->manager().Certificates(),
      .revocations = certificates_->revocations(),
      .traffic = std::move(traffic)};
  if (const xds::Client* xds = mesh_source_->client())
    status.xds_connected = xds->stats().connected;
  for (const std::string_view key : mesh_source_->snapshot().MissingPolicies()) {
    status.missing_policies.emplace_back(key);
  }
  return {admin::kOk, admin::StatusJson(std::move(status)), admin::kJson};
}

}  // namespace culvert::app
