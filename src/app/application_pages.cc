// The pages of the admin port, and what they gather from the parts of the application.

#include <utility>

#include "admin/profile_pages.h"
#include "app/application.h"
#include "app/status.h"

namespace culvert::app {

std::vector<admin::Page> Application::AdminPages() {
  std::vector<admin::Page> pages = {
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

admin::Response Application::StatusPage(proxy::Inspection traffic) const {
  Status status{.engine = io::EngineName(workers_->engine()),
                .workers = settings_.proxy.worker_count,
                .pending = PendingForReadiness(),
                .pods = pods_->All(),
                .certificates = certificates_->manager().Certificates(),
                .traffic = std::move(traffic)};
  if (const xds::Client* xds = mesh_source_->client())
    status.xds_connected = xds->stats().connected;
  for (const std::string_view key : mesh_source_->snapshot().MissingPolicies()) {
    status.missing_policies.emplace_back(key);
  }
  return {admin::kOk, StatusJson(std::move(status)), admin::kJson};
}

}  // namespace culvert::app
