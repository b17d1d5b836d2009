// An established connection: its relay, its books, and what is needed to judge it again.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/address.h"
#include "base/spiffe_id.h"
#include "io/tracker.h"
#include "mesh/interned.h"
#include "proxy/connection/relay.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/inspection.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

struct ExportedConnection;

// It holds no snapshot, so a long connection keeps no old mesh alive.
class Connection final : public Flow, public Relay::Owner, public io::Trackable {
 public:
  struct Path {
    std::shared_ptr<const SpiffeId> client_identity;  // Inbound, with mutual TLS.
    mesh::Name forwarded_service;                     // Inbound.
    SocketAddress addressed;  // Outbound, what the pod dialled. Inbound, what policies see.
    SocketAddress actual;     // What we dialled.
    Protocol protocol = Protocol::kTcp;
  };

  Connection(ServedPod& pod, std::optional<Direction> accepted,
             const telemetry::ConnectionInfo& info, Instant started, Path path,
             io::Handle<io::Channel> client, io::Handle<io::Channel> server);
  // Carries on another process's connection, on these channels in place of those in `moved`.
  Connection(ServedPod& pod, ExportedConnection moved, io::Handle<io::Channel> client,
             io::Handle<io::Channel> server);

  // All but its channels.
  [[nodiscard]] ExportedConnection Export() const;
  // Ends it without a line in the log: another process carries on.
  void Depart();
  [[nodiscard]] const Relay& relay() const { return relay_; }

  [[nodiscard]] bool settled() const override { return true; }
  void OnCut(std::string_view cause, log::Level level) override;
  void Review() override;
  void Describe(Inspection& inspection) const override;

 private:
  ~Connection() override = default;

  void OnRelayed(Relay::End from, std::size_t bytes) override;
  [[nodiscard]] bool OnQueued(std::size_t bytes) override;
  void OnRelayOver(const std::optional<Relay::Failure>& failure) override;

  telemetry::ConnectionRecord record_;
  Path path_;
  Relay relay_;
};

}  // namespace culvert::proxy
