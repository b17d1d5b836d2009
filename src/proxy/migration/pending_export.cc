#include "proxy/migration/pending_export.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "proxy/inbound/tunnel.h"

namespace culvert::proxy {
namespace {

// Copying this much takes about as long as moving an idle connection.
constexpr std::size_t kBytesPerWeight = 16 * kKiB;
// And so does replaying this much of a window.
constexpr std::size_t kWindowBytesPerWeight = 4 * kMiB;

using StreamPlaces = std::unordered_map<const io::Channel*, StreamReference>;

io::Socket* AsSocket(io::Channel* channel) { return dynamic_cast<io::Socket*>(channel); }

template <typename Visit>
void ForEachSocket(const Connection& connection, const Visit& visit) {
  for (io::Channel* channel : connection.relay().channels()) {
    if (io::Socket* socket = AsSocket(channel)) visit(*socket);
  }
}

bool IsQuiesced(io::Channel* channel) {
  if (const io::Socket* socket = AsSocket(channel)) return socket->Quiesced();
  const auto* stream = dynamic_cast<const hbone::Stream*>(channel);
  return stream == nullptr || stream->Quiesced();
}

Result<> ExportChannel(io::Channel* channel, const StreamPlaces& places, ChannelState& into) {
  if (io::Socket* socket = AsSocket(channel)) {
    Result<io::SocketState> state = socket->Export();
    if (!state) return std::unexpected(state.error());
    into = std::move(*state);
  } else if (const auto place = places.find(channel); place != places.end()) {
    into = place->second;
  } else if (channel != nullptr) {
    into = ClosedStream{channel->Finished()};
  }
  return {};
}

}  // namespace

PendingExport::Members PendingExport::Find() const {
  Members members;
  if (Connection* connection = connection_.get()) members.connections.push_back(connection);
  if (hbone::Tunnel* tunnel = tunnel_.get()) members.tunnels.push_back(tunnel);
  for (std::size_t i = 0; i < members.tunnels.size(); ++i) {
    for (const hbone::Stream& stream : members.tunnels[i]->session().streams()) {
      if (auto* inner = dynamic_cast<hbone::Tunnel*>(stream.listener())) {
        members.tunnels.push_back(inner);
      } else if (auto* connection = dynamic_cast<Connection*>(Relay::OwnerOf(stream))) {
        members.connections.push_back(connection);
      } else {
        members.complete = false;
      }
    }
  }
  return members;
}

std::size_t PendingExport::Weight() const {
  const Members members = Find();
  std::size_t bytes = 0;
  for (const Connection* connection : members.connections) bytes += connection->Queued();
  std::size_t window = 0;
  for (hbone::Tunnel* tunnel : members.tunnels) {
    bytes += tunnel->session().queued();
    for (const hbone::Stream& stream : tunnel->session().streams()) window += stream.spent_window();
  }
  return members.connections.size() + members.tunnels.size() + (bytes / kBytesPerWeight) +
         (window / kWindowBytesPerWeight);
}

PendingExport::Step PendingExport::Advance() {
  const Members members = Find();
  if (members.connections.empty() && members.tunnels.empty()) return Step::kNotNow;
  if (std::ranges::any_of(members.tunnels, &hbone::Tunnel::Immovable)) return Step::kNever;
  if (!std::ranges::all_of(members.tunnels, &hbone::Tunnel::Negotiated)) return Step::kNotNow;
  hbone::Tunnel* root = tunnel_.get();
  // A request of ours needs the peer's answer. The peer's own needs only the application's.
  if (!members.complete && hbone::Pool::KeyOf(*root) != nullptr) return Step::kNotNow;

  begun_ = true;
  if (root != nullptr) AsSocket(&root->transport())->Freeze();
  for (Connection* connection : members.connections) {
    if (!connection->tracked()) stopped_connections_.emplace_back(connection);
    ForEachSocket(*connection, [](io::Socket& socket) { socket.Freeze(); });
  }
  return Quiesced(members) ? Step::kQuiesced : Step::kPaused;
}

bool PendingExport::Quiesced(const Members& members) {
  const auto tunnel_is_still = [](const hbone::Tunnel* tunnel) {
    return tunnel->Quiesced() && IsQuiesced(&tunnel->transport());
  };
  const auto connection_is_still = [](const Connection* connection) {
    return std::ranges::all_of(connection->relay().channels(), IsQuiesced);
  };
  return members.complete && std::ranges::all_of(members.tunnels, tunnel_is_still) &&
         std::ranges::all_of(members.connections, connection_is_still);
}

Result<ConnectionGroup> PendingExport::Export() {
  const Members members = Find();
  exported_members_ = members.connections.size() + members.tunnels.size();
  ConnectionGroup parcel{.pod_uid = pod_.pod()->uid()};
  StreamPlaces places;
  Result<> step;
  for (hbone::Tunnel* tunnel : members.tunnels) {
    const auto index = static_cast<std::uint32_t>(parcel.tunnels.size());
    for (const hbone::Stream& stream : tunnel->session().streams()) {
      places[&stream] = {index, stream.id()};
    }
    ExportedTunnel& moved = parcel.tunnels.emplace_back(ExportedTunnel{.state = tunnel->Export()});
    if (const hbone::PoolKey* key = hbone::Pool::KeyOf(*tunnel)) {
      moved.origin = *key;
    } else {
      moved.origin = EndsOfAccepted(*tunnel);
    }
    if (step) step = ExportChannel(&tunnel->transport(), places, moved.transport);
  }
  for (const Connection* connection : members.connections) {
    ExportedConnection& moved = parcel.connections.emplace_back(connection->Export());
    const auto [client, server] = connection->relay().channels();
    if (step) step = ExportChannel(client, places, moved.client);
    if (step) step = ExportChannel(server, places, moved.server);
  }
  if (!step) return std::unexpected(step.error());
  return parcel;
}

bool PendingExport::Unchanged() const {
  const Members members = Find();
  return members.connections.size() + members.tunnels.size() == exported_members_ &&
         Quiesced(members) &&
         std::ranges::none_of(members.tunnels, &hbone::Tunnel::changed_since_export);
}

void PendingExport::Depart() {
  const Members members = Find();
  begun_ = false;
  if (hbone::Tunnel* root = tunnel_.get()) AsSocket(&root->transport())->Disown();
  for (hbone::Tunnel* tunnel : members.tunnels) tunnel->Depart();
  for (Connection* connection : members.connections) {
    ForEachSocket(*connection, [](io::Socket& socket) { socket.Disown(); });
    connection->Depart();
  }
}

void PendingExport::Decline() {
  Resume();
  if (hbone::Tunnel* root = tunnel_.get()) root->Retire();
}

void PendingExport::Resume() {
  const auto thaw = [](const Connection* connection) {
    if (connection == nullptr) return;
    ForEachSocket(*connection, [](io::Socket& socket) { socket.Thaw(); });
  };
  for (const io::Tracker<Connection>& stopped : stopped_connections_) thaw(stopped.get());
  stopped_connections_.clear();
  if (!std::exchange(begun_, false)) return;
  thaw(connection_.get());
  if (hbone::Tunnel* root = tunnel_.get()) AsSocket(&root->transport())->Thaw();
}

}  // namespace culvert::proxy
