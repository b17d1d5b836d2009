// Another process's parcel, rebuilt, and waiting to be released to us.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/error.h"
#include "hbone/tunnel.h"
#include "io/tracker.h"
#include "proxy/connection/connection_group.h"
#include "proxy/pod/served_pod.h"

namespace culvert::proxy {

// Until Activate() it neither reads, writes, seals nor counts, and ending it leaves no trace.
class PendingImport final : public Flow, public io::Trackable, hbone::Tunnel::Owner {
 public:
  // All that can fail. The result belongs to `pod`.
  [[nodiscard]] static Result<PendingImport*> Prepare(ServedPod& pod, ConnectionGroup parcel);

  [[nodiscard]] std::size_t connection_count() const { return connections_.size(); }
  // Each ends this object. Connections meet our own policies and revocations before a byte moves.
  // `away` is added to their ages.
  void Activate(Duration away = {});
  void Abandon() { End(); }

 private:
  struct RebuiltTunnel {
    std::variant<Ends, hbone::PoolKey> origin;
    std::unique_ptr<hbone::Tunnel> tunnel;
  };
  struct RebuiltConnection {
    io::Handle<io::Channel> client;
    io::Handle<io::Channel> server;
    ExportedConnection moved;
  };

  explicit PendingImport(ServedPod& pod) : Flow(pod, std::nullopt, {}) {}
  ~PendingImport() override = default;

  hbone::Account& account() override { return pod().account(); }
  void OnClosed(const std::optional<Error>& /*failure*/) override {}

  [[nodiscard]] Result<> Rebuild(ConnectionGroup parcel);
  [[nodiscard]] Result<> RebuildTunnel(ExportedTunnel moved);
  [[nodiscard]] Result<> RebuildConnection(ExportedConnection moved);
  // Null for a side that has failed.
  [[nodiscard]] Result<io::Handle<io::Channel>> RebuildChannel(ChannelState state);

  std::vector<RebuiltTunnel> tunnels_;
  std::map<StreamReference, io::Handle<hbone::Stream>> unclaimed_streams_;
  std::vector<RebuiltConnection> connections_;
  std::vector<io::Socket*> sockets_;
};

}  // namespace culvert::proxy
