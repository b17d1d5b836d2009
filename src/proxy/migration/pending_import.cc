#include "proxy/migration/pending_import.h"

#include <utility>

#include "proxy/connection/connection.h"
#include "proxy/inbound/tunnel.h"

namespace culvert::proxy {
namespace {

bool IsSocket(const io::ChannelState& state) {
  return std::holds_alternative<io::SocketState>(state);
}

// A side may be missing only if its failure was exported, and only one side can be a stream.
Result<> CheckSides(const ExportedConnection& exported) {
  const auto& failure = exported.relay.failure;
  const auto sound = [&](const io::ChannelState& state, RelayEnd end) {
    return !std::holds_alternative<std::monostate>(state) || (failure && failure->end == end);
  };
  if (!sound(exported.client, RelayEnd::kClient) || !sound(exported.server, RelayEnd::kServer)) {
    return Fail("a connection lacks a side");
  }
  if (std::holds_alternative<io::StreamReference>(exported.client) &&
      std::holds_alternative<io::StreamReference>(exported.server)) {
    return Fail("a connection joins two streams");
  }
  return {};
}

}  // namespace

Result<PendingImport*> PendingImport::Prepare(ServedPod& pod, ConnectionGroup group) {
  PendingImport* pending = &pod.Add<PendingImport>();
  const Result<> rebuilt = pending->Rebuild(std::move(group));
  if (rebuilt) return pending;
  pending->End();
  return std::unexpected(rebuilt.error());
}

Result<> PendingImport::Rebuild(ConnectionGroup group) {
  Result<> step;
  for (ExportedTunnel& exported : group.tunnels) {
    if (step) step = RebuildTunnel(std::move(exported));
  }
  for (ExportedConnection& exported : group.connections) {
    if (step) step = RebuildConnection(std::move(exported));
  }
  if (step && !unclaimed_streams_.empty()) return Fail("a stream belongs to no connection");
  return step;
}

Result<> PendingImport::RebuildTunnel(ExportedTunnel exported) {
  const bool accepted = std::holds_alternative<Ends>(exported.origin);
  const bool nested = !accepted && std::holds_alternative<io::StreamReference>(exported.transport);
  if (!IsSocket(exported.transport) && !nested) return Fail("a tunnel lacks its transport");
  Result<io::Handle<io::Channel>> transport = RebuildChannel(std::move(exported.transport));
  if (!transport) return std::unexpected(transport.error());
  auto tunnel = std::make_unique<hbone::Tunnel>(context().tunnels, static_cast<Owner&>(*this),
                                                std::move(*transport), accepted);
  exported.state.tls.server = accepted;
  Result<std::vector<io::Handle<hbone::Stream>>> streams = tunnel->Import(exported.state);
  if (!streams) return std::unexpected(streams.error());
  const auto index = static_cast<std::uint32_t>(tunnels_.size());
  for (io::Handle<hbone::Stream>& stream : *streams) {
    const io::StreamReference place{index, stream->id()};
    unclaimed_streams_[place] = std::move(stream);
  }
  tunnels_.push_back({std::move(exported.origin), std::move(tunnel)});
  return {};
}

Result<> PendingImport::RebuildConnection(ExportedConnection exported) {
  if (Result<> sound = CheckSides(exported); !sound) return sound;
  Result<io::Handle<io::Channel>> client = RebuildChannel(std::exchange(exported.client, {}));
  if (!client) return std::unexpected(client.error());
  Result<io::Handle<io::Channel>> server = RebuildChannel(std::exchange(exported.server, {}));
  if (!server) return std::unexpected(server.error());
  connections_.push_back({std::move(*client), std::move(*server), std::move(exported)});
  return {};
}

Result<io::Handle<io::Channel>> PendingImport::RebuildChannel(io::ChannelState state) {
  WorkerContext& worker = context();
  if (auto* socket_state = std::get_if<io::SocketState>(&state)) {
    io::Handle<io::Socket> socket =
        pod().sockets().Import(std::move(*socket_state), worker.stall_monitor);
    sockets_.push_back(socket.get());
    return socket;
  }
  if (const auto* closed = std::get_if<io::ClosedStream>(&state)) {
    return hbone::Stream::ImportClosed(worker.tunnels, closed->finished);
  }
  const auto* place = std::get_if<io::StreamReference>(&state);
  if (place == nullptr) return nullptr;
  auto stream = unclaimed_streams_.extract(*place);
  if (!stream) return Fail("stream {} is unknown, or is named twice", place->stream_id);
  return std::move(stream.mapped());
}

// Nothing moves before the loop's next tasks, by when all of this is done.
void PendingImport::Activate(Duration away) {
  for (io::Socket* socket : sockets_) {
    socket->Own();
    socket->Thaw();
  }
  for (auto& [client, server, exported] : connections_) {
    exported.record.age += away;
    pod().Add<Connection>(std::move(exported), std::move(client), std::move(server)).Reauthorize();
  }
  for (auto& [origin, tunnel] : tunnels_) {
    if (pod().roots()) tunnel->SetRoots(pod().roots());
    if (const auto* key = std::get_if<hbone::PoolKey>(&origin)) {
      pod().pool().Adopt(*key, std::move(tunnel));
    } else {
      AdoptTunnel(pod(), std::get<Ends>(origin), std::move(tunnel));
    }
  }
  End();
}

}  // namespace culvert::proxy
