// The set-up of a connection that a pod makes: route it, dial, and retry on other endpoints.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "dns/lookup.h"
#include "hbone/pool.h"
#include "hbone/stream.h"
#include "inpod/network.h"
#include "mesh/outbound.h"
#include "proxy/connection/prerequisites.h"
#include "proxy/connection/setup.h"
#include "proxy/outbound/client_protocol.h"

namespace culvert::proxy {

class Outbound final : public Setup {
 public:
  // `protocol` must outlive the flow.
  Outbound(ServedPod& pod, const ClientProtocol& protocol, io::Handle<io::Channel> client,
           const SocketAddress& source, const SocketAddress& target);

  // Describes a connection that would reach one of the proxy's own listeners.
  [[nodiscard]] static Failure LoopFailure();

 private:
  // One try at one endpoint. The snapshot keeps the records alive.
  struct Attempt {
    std::shared_ptr<const mesh::Snapshot> mesh;
    const mesh::Workload* source;
    mesh::Route route;
    std::string authority;
    std::vector<IpAddress> spare_addresses;  // The next hop's untried ones. The last is next.
  };

  [[nodiscard]] State Route() override;
  [[nodiscard]] State OnServerOpened() override;
  [[nodiscard]] State OnServerFailed(const Failure& failure) override;
  [[nodiscard]] State OnTimeout() override;
  [[nodiscard]] std::optional<telemetry::ConnectionInfo> Info() const override;
  void TellClient(const Failure& failure) override;

  [[nodiscard]] Awaited<std::monostate> AwaitResources(const mesh::Workload& source);
  [[nodiscard]] Result<mesh::Route> FindRoute(const mesh::Workload& source) const;
  [[nodiscard]] State BeginAttempt(const mesh::Workload& source, const mesh::Route& route);
  void StartTimer();
  [[nodiscard]] State OnResolved(const Result<std::vector<IpAddress>>& addresses);
  [[nodiscard]] State DialNextAddress();
  [[nodiscard]] State Dial();
  [[nodiscard]] State DialTunnel();
  [[nodiscard]] PodSockets::Client DescribeClient() const;
  [[nodiscard]] hbone::Request MakeRequest() const;
  [[nodiscard]] hbone::PoolKey MakeKey(const mesh::AcceptedIdentities& identities) const;

  [[nodiscard]] State RetryOrRefuse(const Failure& failure);
  // Each returns nothing, and leaves the present attempt as it is, if there is no other to make.
  [[nodiscard]] std::optional<State> TryAnother(const Failure& failure);
  [[nodiscard]] std::optional<State> TryAnotherAddress(const Failure& failure);
  [[nodiscard]] std::optional<State> TryAnotherEndpoint(const Failure& failure);
  [[nodiscard]] bool MayTryAnotherEndpoint() const;
  void AvoidIfAtFault(const mesh::EndpointKey& endpoint, const Failure& failure) const;

  const ClientProtocol& protocol_;
  std::optional<Attempt> attempt_;
  std::optional<Instant> deadline_;  // The first attempt sets it, so that waits do not use it up.
  std::vector<mesh::EndpointKey> tried_;
  std::vector<std::string> demanded_;
  std::unique_ptr<dns::Lookup> lookup_;
  const hbone::Stream* stream_ = nullptr;  // The server, while a tunnelled route is dialled.
  std::size_t replays_ = 0;
  std::optional<inpod::IpOptions> ip_options_;  // The first plain dial reads them.
  bool was_routed_ = false;  // It is routed a second time only after a wait for its certificate.
};

}  // namespace culvert::proxy
