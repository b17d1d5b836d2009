#include "tests/fuzz/mesh_checks.h"

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "admin/views/config_dump.h"
#include "admin/views/explain.h"
#include "base/check.h"

namespace culvert::fuzz {
namespace {

// Every source is tried with every destination.
constexpr std::size_t kMaxSources = 2;
constexpr std::size_t kMaxDestinations = 4;

constexpr std::string_view kSampleMesh = R"(
workloads:
- {name: client, namespace: ns, workloadIps: [10.0.0.1, "fd00::1"], protocol: HBONE, services: {}}
- name: server
  namespace: ns
  workloadIps: [10.0.0.2, "fd00::2"]
  protocol: HBONE
  authorizationPolicies: [ns/web]
  services: {ns/web.ns.svc.cluster.local: {80: 8080}, ns/db.ns.svc.cluster.local: {80: 80}}
- name: waypoint
  namespace: ns
  workloadIps: [10.0.0.3]
  protocol: HBONE
  services: {}
  applicationTunnel: {protocol: PROXY, port: 15088}
- name: guarded
  namespace: ns
  workloadIps: [10.0.0.4]
  protocol: TCP
  services: {}
  waypoint: {destination: /10.0.0.3, hboneMtlsPort: 15008}
services:
- name: web
  namespace: ns
  hostname: web.ns.svc.cluster.local
  vips: [/10.1.0.1, "/fd01::1"]
  ports: {80: 8080}
- {name: db, namespace: ns, hostname: db.ns.svc.cluster.local, vips: [], ports: {80: 80}}
- {name: any, namespace: ns, hostname: "*.example.com", vips: [/10.1.0.2], ports: {443: 443}}
policies:
- name: web
  namespace: ns
  scope: WorkloadSelector
  action: Allow
  dryRun: false
  rules: [[[{destinationPorts: [8080]}]]]
)";

void CheckConnections(const mesh::Snapshot& mesh) {
  std::vector<std::string> sources;
  std::vector<SocketAddress> destinations;
  mesh.ForEachService([&](const mesh::Service& service) {
    const std::uint16_t port = service.ports.empty() ? 80 : service.ports.front().service_port;
    if (!service.vips.empty()) destinations.push_back({service.vips.front().ip, port});
    if (!service.cidr_vips.empty()) {
      destinations.push_back({service.cidr_vips.front().cidr.network(), port});
    }
  });
  mesh.ForEachWorkload([&](const mesh::Workload& workload) {
    sources.push_back(fmt::format("{}/{}", workload.ns, workload.name));
    if (!workload.ips.empty()) destinations.push_back({workload.ips.front(), 80});
  });
  // The mesh's own order depends on where its names lie in memory.
  std::ranges::sort(sources);
  std::ranges::sort(destinations);
  sources.resize(std::min(sources.size(), kMaxSources));
  destinations.resize(std::min(destinations.size(), kMaxDestinations));
  for (const std::string& from : sources) {
    for (const SocketAddress& to : destinations) {
      const Result<std::string> answer = admin::Explain(mesh, {}, from, to.ToString());
      CULVERT_CHECK(!answer || IsJson(*answer));
    }
  }
}

void CheckRemoval(mesh::Store& store, const mesh::Snapshot& before) {
  before.ForEachWorkload(
      [&](const mesh::Workload& workload) { CULVERT_CHECK(store.RemoveWorkload(workload.uid)); });
  before.ForEachService([&](const mesh::Service& service) {
    CULVERT_CHECK(store.RemoveService(fmt::format("{}/{}", service.ns, service.hostname)));
  });
  before.ForEachPolicy(
      [&](const mesh::Policy& policy) { CULVERT_CHECK(store.RemovePolicy(policy.Key())); });

  const auto after = store.Publish();
  CULVERT_CHECK(after->workload_count() + after->service_count() + after->policy_count() == 0);
  CULVERT_CHECK(after->MissingPolicies().empty());
  before.ForEachWorkload([&](const mesh::Workload& workload) {
    for (const IpAddress& ip : workload.ips) {
      CULVERT_CHECK(after->FindWorkloadByIp(workload.network, ip) == nullptr);
    }
  });
  before.ForEachService([&](const mesh::Service& service) {
    CULVERT_CHECK(after->ServicesByHostname(service.hostname).empty());
    for (const mesh::NetworkAddress& vip : service.vips) {
      CULVERT_CHECK(after->FindServiceByIp(vip.network, vip.ip, service.ns) == nullptr);
    }
  });
}

}  // namespace

bool IsJson(std::string_view text) { return nlohmann::json::accept(text); }

void Fill(mesh::Store& store, xds::LocalConfig config) {
  for (mesh::Workload& workload : config.workloads) store.Upsert(std::move(workload));
  for (mesh::Service& service : config.services) store.Upsert(std::move(service));
  for (mesh::Policy& policy : config.policies) store.Upsert(std::move(policy));
}

const mesh::Snapshot& SampleMesh() {
  static const std::shared_ptr<const mesh::Snapshot> kMesh = [] {
    Result<xds::LocalConfig> config = xds::ParseLocalConfig(kSampleMesh);
    if (!config) CheckFailed(config.error().message.c_str());
    mesh::Store store;
    Fill(store, std::move(*config));
    return store.Publish();
  }();
  return *kMesh;
}

void CheckMesh(mesh::Store& store) {
  const std::shared_ptr<const mesh::Snapshot> mesh = store.Publish();
  if (mesh->workload_count() + mesh->service_count() + mesh->policy_count() == 0) return;
  std::string dump;
  for (auto next = admin::StreamConfigDump({.mesh = mesh}); next(dump);) {
  }
  CULVERT_CHECK(IsJson(dump));
  CheckConnections(*mesh);
  CheckRemoval(store, *mesh);
}

}  // namespace culvert::fuzz
