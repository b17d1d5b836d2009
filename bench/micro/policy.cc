// Authorizing one connection.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <cstdint>
#include <optional>

#include "mesh/authorization.h"
#include "mesh/store.h"

namespace culvert::mesh {
namespace {

Policy AllowOneClient(std::string_view ns, std::int64_t index) {
  const std::string principal = fmt::format("cluster.local/ns/clients/sa/client-{}", index);
  const Match match{.principals = {{StringMatch::Kind::kExact, principal}},
                    .destination_ports = {8080}};
  return {.name = fmt::format("policy-{}", index),
          .ns = ns,
          .scope = Policy::Scope::kNamespace,
          .rules = {Rule{Clause{match}}}};
}

// The arguments count the policies that apply to the server, and those of other namespaces. Only
// the last that applies admits the client.
void AuthorizeConnection(benchmark::State& state) {
  Store store;
  for (std::int64_t i = 0; i < state.range(0); ++i) store.Upsert(AllowOneClient("server", i));
  for (std::int64_t i = 0; i < state.range(1); ++i) {
    store.Upsert(AllowOneClient(fmt::format("namespace-{}", i / 10), i));
  }
  const Snapshot& mesh = *store.Publish();
  const Workload server{.ns = "server"};
  const std::optional<SpiffeId> client =
      SpiffeId::Make("cluster.local", "clients", fmt::format("client-{}", state.range(0) - 1));
  const ConnectionFacts facts{.source_identity = client ? &*client : nullptr,
                              .destination = {.port = 8080}};
  for ([[maybe_unused]] auto iteration : state) {
    if (!Authorize(mesh, server, facts).allowed()) return state.SkipWithError("denied");
  }
}

BENCHMARK(AuthorizeConnection)
    ->Args({0, 0})
    ->Args({10, 0})
    ->Args({10, 10'000})
    ->Args({100, 10'000});

}  // namespace
}  // namespace culvert::mesh
