// What the record layer and a mutual handshake cost, both ends together.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/check.h"
#include "tests/support/test_pki.h"
#include "tls/session.h"
#include "tls/x509/signature_memo.h"

namespace culvert::tls {
namespace {

constexpr std::size_t kLargestWriteBytes = 128 * kKiB;

class FlatOutput final : public Output {
 public:
  MutableBytes Reserve(std::size_t /*min_bytes*/) override {
    return MutableBytes(space_).subspan(used_);
  }
  void Commit(std::size_t bytes) override { used_ += bytes; }
  MutableBytes Take() { return MutableBytes(space_).first(std::exchange(used_, 0)); }

 private:
  std::vector<std::uint8_t> space_ = std::vector<std::uint8_t>(2 * kLargestWriteBytes);
  std::size_t used_ = 0;
};

// Returns how much plaintext came out.
std::size_t Deliver(FlatOutput& from, Session& to) {
  std::size_t bytes = 0;
  for (MutableBytes input = from.Take();;) {
    const Result<Event, Failure> event = to.Read(input);
    CULVERT_CHECK(event.has_value());
    if (event->kind == Event::Kind::kNeedInput) return bytes;
    bytes += event->plaintext.size();
  }
}

struct SessionPair {
  // Calls `use` with both ends of a fresh connection.
  template <typename Use>
  void Connect(Use use) {
    Session client(client_credentials, ClientRole{{server_credentials->identity()}}, test::kNow,
                   upstream);
    Session server(server_credentials, ServerRole{}, test::kNow, downstream);
    CULVERT_CHECK(client.Start() && server.Start());
    Deliver(upstream, server);
    Deliver(downstream, client);
    Deliver(upstream, server);
    CULVERT_CHECK(client.established() && server.established());
    use(client, server);
  }

  test::Authority ca = test::Authority::Root();
  std::shared_ptr<const Credentials> client_credentials = ca.MakeCredentials(test::Id("client"));
  std::shared_ptr<const Credentials> server_credentials = ca.MakeCredentials(test::Id("server"));
  FlatOutput upstream;
  FlatOutput downstream;
};

// Writes a frame header and then its payload, as a tunnel writes them.
void EncryptAndDecrypt(benchmark::State& state) {
  const std::vector<std::uint8_t> header(9);
  const std::vector<std::uint8_t> payload(static_cast<std::size_t>(state.range(0)));
  SessionPair link;
  link.Connect([&](Session& client, Session& server) {
    while (state.KeepRunning()) {
      client.Write(header);
      client.Write(payload);
      CULVERT_CHECK(client.Flush().has_value());
      CULVERT_CHECK(Deliver(link.upstream, server) == header.size() + payload.size());
    }
  });
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(EncryptAndDecrypt)
    ->Arg(128)
    ->Arg(1024)
    ->Arg(kMaxPlaintextBytes - 9)
    ->Arg(kLargestWriteBytes);

// Connects each of `identities` clients to each of as many servers, so that no pair meets twice.
// Every round starts with an empty signature memo. Without `memo`, every handshake does.
void MutualHandshake(benchmark::State& state) {
  const auto identities = static_cast<std::size_t>(state.range(0));
  const bool intermediate = state.range(1) != 0;
  const bool memo = state.range(2) != 0;
  SessionPair link;
  const test::Authority issuer = intermediate ? link.ca.Intermediate() : link.ca;
  std::vector<std::shared_ptr<const Credentials>> all;
  all.reserve(2 * identities);
  for (std::size_t i = 0; i < 2 * identities; ++i) {
    all.push_back(issuer.MakeCredentials(test::Id("account-" + std::to_string(i))));
  }
  for (std::size_t pair = 0; state.KeepRunning(); pair = (pair + 1) % (identities * identities)) {
    if (!memo || pair == 0) ClearSignatureMemo();
    link.client_credentials = all[pair / identities];
    link.server_credentials = all[identities + (pair % identities)];
    link.Connect([](Session& /*client*/, Session& /*server*/) {});
  }
}
BENCHMARK(MutualHandshake)
    ->ArgNames({"identities", "intermediate", "memo"})
    ->ArgsProduct({{8}, {0, 1}, {0, 1}})
    ->Unit(benchmark::kMicrosecond);

// Measures one end's share of a handover, in both processes.
void ExportAndImport(benchmark::State& state) {
  SessionPair link;
  link.Connect([&](Session& client, Session& /*server*/) {
    while (state.KeepRunning()) {
      Session successor(link.upstream);
      CULVERT_CHECK(successor.Import(client.Export()).has_value());
    }
  });
}
BENCHMARK(ExportAndImport)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace culvert::tls
