// Setting up a connection that a pod makes.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "dns/lookup.h"
#include "hbone/stream.h"
#include "mesh/outbound.h"
#include "proxy/connection/setup.h"

namespace culvert::proxy {

// For a socket from the outbound listener.
void AcceptOutbound(ServedPod& pod, UniqueFd socket, const SocketAddress& peer);

class Outbound : public Setup {
 public:
  Outbound(ServedPod& pod, io::Handle<io::Channel> client, const SocketAddress& source,
           const SocketAddress& target);

  // Ends a connection that was made to the listener itself, and was not redirected to it.
  void RefuseLoop();

 protected:
  ~Outbound() override = default;

  // The last moment to write something ahead of the server's bytes.
  virtual void GreetClient() {}

 private:
  // One try at one endpoint. The snapshot keeps the rest alive.
  struct Attempt {
    std::shared_ptr<const mesh::Snapshot> mesh;
    const mesh::Workload* source;
    mesh::Route route;
    std::string authority;
    std::vector<IpAddress> spare_addresses;  // Of the next hop's hostname. The last is next.
  };

  void Resume() override;
  void OnServerOpened() override;
  void OnServerFailed(const Error& error) override;
  void OnTimeout() override;
  [[nodiscard]] std::optional<telemetry::ConnectionInfo> Info() const override;

  [[nodiscard]] Result<bool> AwaitResources(const mesh::Workload& source);
  [[nodiscard]] Result<mesh::Route> Route(const mesh::Workload& source) const;
  void Start(const mesh::Workload& source, const mesh::Route& route);
  void OnResolved(const Result<std::vector<IpAddress>>& addresses);
  void DialNextAddress();
  void Dial();
  void DialTunnel();
  [[nodiscard]] hbone::Request MakeRequest() const;
  [[nodiscard]] hbone::PoolKey MakeKey(const mesh::AcceptedIdentities& identities) const;
  void StartTimer();
  [[nodiscard]] bool MayRetry() const;
  // Each moves on from the present address or endpoint, if there is another, and may end this
  // object.
  [[nodiscard]] bool TryAnotherAddress(const Error& error);
  [[nodiscard]] bool TryAnotherEndpoint(const Error& error);
  [[nodiscard]] bool TryAnother(const Error& error);
  void FailAttempt(const Error& error);

  std::optional<Attempt> attempt_;
  std::optional<Instant> deadline_;  // Set by the first attempt, so that waits do not use it up.
  std::vector<mesh::EndpointKey> tried_;
  std::vector<std::string> demanded_;
  std::unique_ptr<dns::Lookup> lookup_;
  hbone::Stream* stream_ = nullptr;  // The server, if it is a stream.
  std::size_t replays_ = 0;
  bool was_routed_ = false;  // If it resumes after that, it was waiting for its certificate.
};

}  // namespace culvert::proxy
