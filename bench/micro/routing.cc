// Choosing a route, and keeping the mesh that it is chosen from.
#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <malloc.h>

#include <array>
#include <cstdint>
#include <vector>

#include "mesh/outbound.h"
#include "mesh/store.h"

namespace culvert::mesh {
namespace {

constexpr std::uint32_t kFirstPodIp = 0x0a000000;      // 10.0.0.0
constexpr std::uint32_t kFirstServiceIp = 0xac100000;  // 172.16.0.0

IpAddress NumberedIp(std::uint32_t number) {
  const auto byte = [&](unsigned shift) { return static_cast<std::uint8_t>(number >> shift); };
  return IpAddress::FromBytes(std::array{byte(24), byte(16), byte(8), byte(0)})
      .value_or(IpAddress());
}

// Names are as long as Kubernetes makes them. Service 0 has 3% of the workloads.
struct LargeMesh {
  std::uint32_t workloads = 0;
  std::uint32_t services = 0;
  LoadBalancing balancing;

  [[nodiscard]] Service MakeService(std::uint32_t index) const {
    const std::string ns = fmt::format("namespace-{}", index % 200);
    return {.name = fmt::format("service-{}", index),
            .ns = ns,
            .hostname = fmt::format("service-{}.{}.svc.cluster.local", index, ns),
            .vips = {{.ip = NumberedIp(kFirstServiceIp + index)}},
            .ports = {{80, 8080}},
            .load_balancing = balancing};
  }

  [[nodiscard]] Workload MakeWorkload(std::uint32_t index) const {
    const Service service =
        MakeService(index < workloads / 100 * 3 ? 0 : 1 + index % (services - 1));
    const std::string name = fmt::format("{}-5d8f7c9b64-{:05x}", service.name, index);
    return {.uid = fmt::format("Kubernetes//Pod/{}/{}", service.ns, name),
            .name = name,
            .ns = service.ns,
            .service_account = service.name,
            .node = fmt::format("node-{}", index % (workloads / 50)),
            .workload_name = service.name,
            .canonical_name = service.name,
            .canonical_revision = "v1",
            .locality = {"region", fmt::format("zone-{}", index % 3), ""},
            .ips = {NumberedIp(kFirstPodIp + index)},
            .services = {{{service.ns, service.hostname}, service.ports}},
            .protocol = TunnelProtocol::kHbone};
  }

  void Fill(Store& store) const {
    for (std::uint32_t i = 0; i < services; ++i) store.Upsert(MakeService(i));
    for (std::uint32_t i = 0; i < workloads; ++i) store.Upsert(MakeWorkload(i));
    store.Publish();
  }
};

LargeMesh CrowdOf(const benchmark::State& state) {
  return {static_cast<std::uint32_t>(state.range(0)), static_cast<std::uint32_t>(state.range(1))};
}

template <typename NextTarget>
void MeasureRoutes(benchmark::State& state, const LargeMesh& large_mesh,
                   const NextTarget& next_target) {
  Store store("node-0");
  large_mesh.Fill(store);
  const Snapshot& mesh = *store.snapshot();
  const Workload& client = *mesh.FindWorkload(large_mesh.MakeWorkload(0).uid);
  const Settings settings;
  const Avoid avoid{.failed_recently = [](const EndpointKey&) { return false; }};
  Random random(1);
  for ([[maybe_unused]] auto iteration : state) {
    const OutboundRequest request{client.ips.front(), {next_target(random), 80}};
    const Result<Route> route = RouteOutbound(mesh, settings, client, request, avoid, random);
    if (!route || route->kind != Route::Kind::kHbone) return state.SkipWithError("wrong route");
    benchmark::DoNotOptimize(route->next_hop);
  }
}

IpAddress BigService(Random& /*random*/) { return NumberedIp(kFirstServiceIp); }

void RouteToService(benchmark::State& state) { MeasureRoutes(state, CrowdOf(state), BigService); }

void RouteToServiceByLocality(benchmark::State& state) {
  using enum LoadBalancing::Scope;
  LargeMesh large_mesh = CrowdOf(state);
  large_mesh.balancing = {LoadBalancing::Mode::kFailover, {kNetwork, kRegion, kZone}};
  MeasureRoutes(state, large_mesh, BigService);
}

// Every connection goes to another pod, so in a large mesh little of it is in a cache.
void RouteToAnyPod(benchmark::State& state) {
  const LargeMesh large_mesh = CrowdOf(state);
  MeasureRoutes(state, large_mesh, [&](Random& random) {
    return NumberedIp(kFirstPodIp + static_cast<std::uint32_t>(random.Below(large_mesh.workloads)));
  });
}

// Changes one workload and publishes a snapshot, as for one xDS response.
void UpdateOneWorkload(benchmark::State& state) {
  const LargeMesh large_mesh = CrowdOf(state);
  Store store("node-0");
  large_mesh.Fill(store);
  Random random(1);
  for ([[maybe_unused]] auto iteration : state) {
    Workload workload =
        large_mesh.MakeWorkload(static_cast<std::uint32_t>(random.Below(large_mesh.workloads)));
    workload.capacity = static_cast<std::uint32_t>(random());
    store.Upsert(std::move(workload));
    benchmark::DoNotOptimize(store.Publish());
  }
}

// The time includes making the records. The memory is glibc's count, so 0 under another allocator.
void LoadMesh(benchmark::State& state) {
  const auto heap_bytes = [] {
    return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  Store store("node-0");
  const double before = heap_bytes();
  for ([[maybe_unused]] auto iteration : state) CrowdOf(state).Fill(store);
  state.counters["MiB"] = (heap_bytes() - before) / static_cast<double>(kMiB);
}

BENCHMARK(RouteToService)->Args({1'000, 100})->Args({100'000, 10'000})->Iterations(1'000'000);
BENCHMARK(RouteToServiceByLocality)
    ->Args({1'000, 100})
    ->Args({100'000, 10'000})
    ->Iterations(1'000'000);
BENCHMARK(RouteToAnyPod)->Args({1'000, 100})->Args({100'000, 10'000})->Iterations(1'000'000);
BENCHMARK(UpdateOneWorkload)->Args({100'000, 5'000})->Args({1'000'000, 5'000})->Iterations(30'000);
BENCHMARK(LoadMesh)
    ->Args({100'000, 5'000})
    ->Args({1'000'000, 5'000})
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace culvert::mesh
