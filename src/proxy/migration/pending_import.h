// A predecessor's connection group that has been rebuilt, and waits to be released to us.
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
#include "proxy/pod/served_pod.h"
#include "proxy/shared/connection_group.h"

namespace culvert::proxy {

// Until Activate() it neither reads, writes, encrypts nor counts, and ending it leaves no trace.
class PendingImport final : public Flow, public io::Trackable, hbone::Tunnel::Owner {
 public:
  // Does every part of the import that can fail. The pod owns the result.
  [[nodiscard]] static Result<PendingImport*> Prepare(ServedPod& pod, ConnectionGroup group);

  // Only Prepare() makes one.
  explicit PendingImport(ServedPod& pod) : Flow(pod, IpAddress(), std::nullopt, {}) {}

  [[nodiscard]] std::size_t connection_count() const { return connections_.size(); }
  // Each ends this object. Our own policies and revocations apply before a byte moves. `away` is
  // added to the connections' ages.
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
    ExportedConnection exported;
  };

  [[nodiscard]] io::Movable* movable() override { return nullptr; }

  // Its tunnels are inert, and get their real owners in Activate().
  hbone::Account& account() override { return pod().account(); }
  void OnExport(ConnectionGroup& /*group*/, io::ChannelState /*transport*/,
                hbone::TunnelState /*state*/) override {}
  void OnClosed(const std::optional<Failure>& /*failure*/) override {}

  [[nodiscard]] Result<> Rebuild(ConnectionGroup group);
  [[nodiscard]] Result<> RebuildTunnel(ExportedTunnel exported);
  [[nodiscard]] Result<> RebuildConnection(ExportedConnection exported);
  // Returns null for a side that has failed.
  [[nodiscard]] Result<io::Handle<io::Channel>> RebuildChannel(io::ChannelState state);

  std::vector<RebuiltTunnel> tunnels_;
  std::map<io::StreamReference, io::Handle<hbone::Stream>> unclaimed_streams_;
  std::vector<RebuiltConnection> connections_;
  std::vector<io::Socket*> sockets_;
};

}  // namespace culvert::proxy
