#include "proxy/migration/pending_import.h"

#include <utility>

#include "proxy/connection/connection.h"
#include "proxy/inbound/tunnel.h"

namespace culvert::proxy {
namespace {

bool IsSocket(const ChannelState& state) { return std::holds_alternative<io::SocketState>(state); }

// A side may be missing only if its failure is on record, and only one can be a stream.
Result<> CheckSides(const ExportedConnection& moved) {
  const auto& failure = moved.relay.failure;
  const auto sound = [&](const ChannelState& state, Relay::End end) {
    return !std::holds_alternative<std::monostate>(state) || (failure && failure->end == end);
  };
  if (!sound(moved.client, Relay::End::kClient) || !sound(moved.server, Relay::End::kServer)) {
    return Fail("a connection lacks a side");
  }
  if (std::holds_alternative<StreamReference>(moved.client) &&
      std::holds_alternative<StreamReference>(moved.server)) {
    return Fail("a connection joins two streams");
  }
  return {};
}

}  // namespace

Result<PendingImport*> PendingImport::Prepare(ServedPod& pod, ConnectionGroup parcel) {
  auto* pending = new PendingImport(pod);
  const Result<> rebuilt = pending->Rebuild(std::move(parcel));
  if (rebuilt) return pending;
  pending->End();
  return std::unexpected(rebuilt.error());
}

Result<> PendingImport::Rebuild(ConnectionGroup parcel) {
  Result<> step;
  for (ExportedTunnel& moved : parcel.tunnels) {
    if (step) step = RebuildTunnel(std::move(moved));
  }
  for (ExportedConnection& moved : parcel.connections) {
    if (step) step = RebuildConnection(std::move(moved));
  }
  if (step && !unclaimed_streams_.empty()) return Fail("a stream belongs to no connection");
  return step;
}

Result<> PendingImport::RebuildTunnel(ExportedTunnel moved) {
  const bool accepted = std::holds_alternative<Ends>(moved.origin);
  const bool nested = !accepted && std::holds_alternative<StreamReference>(moved.transport);
  if (!IsSocket(moved.transport) && !nested) return Fail("a tunnel lacks its transport");
  Result<io::Handle<io::Channel>> transport = RebuildChannel(std::move(moved.transport));
  if (!transport) return std::unexpected(transport.error());
  auto tunnel = std::make_unique<hbone::Tunnel>(context().tunnels, static_cast<Owner&>(*this),
                                                std::move(*transport), accepted);
  moved.state.tls.server = accepted;
  Result<std::vector<io::Handle<hbone::Stream>>> streams = tunnel->Import(moved.state);
  if (!streams) return std::unexpected(streams.error());
  const auto index = static_cast<std::uint32_t>(tunnels_.size());
  for (io::Handle<hbone::Stream>& stream : *streams) {
    const StreamReference place{index, stream->id()};
    unclaimed_streams_[place] = std::move(stream);
  }
  tunnels_.push_back({std::move(moved.origin), std::move(tunnel)});
  return {};
}

Result<> PendingImport::RebuildConnection(ExportedConnection moved) {
  if (Result<> sound = CheckSides(moved); !sound) return sound;
  Result<io::Handle<io::Channel>> client = RebuildChannel(std::exchange(moved.client, {}));
  if (!client) return std::unexpected(client.error());
  Result<io::Handle<io::Channel>> server = RebuildChannel(std::exchange(moved.server, {}));
  if (!server) return std::unexpected(server.error());
  connections_.push_back({std::move(*client), std::move(*server), std::move(moved)});
  return {};
}

Result<io::Handle<io::Channel>> PendingImport::RebuildChannel(ChannelState state) {
  WorkerContext& worker = context();
  if (auto* socket_state = std::get_if<io::SocketState>(&state)) {
    io::Handle<io::Socket> socket =
        io::Socket::Import(worker.loop, std::move(*socket_state), worker.stall_monitor);
    sockets_.push_back(socket.get());
    return socket;
  }
  if (const auto* closed = std::get_if<ClosedStream>(&state)) {
    return hbone::Stream::ImportClosed(worker.tunnels, closed->finished);
  }
  const auto* place = std::get_if<StreamReference>(&state);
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
  for (auto& [client, server, moved] : connections_) {
    moved.record.age += away;
    auto* connection =
        new Connection(pod(), std::move(moved), std::move(client), std::move(server));
    connection->Review();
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
