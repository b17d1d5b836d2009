// Live connections as plain data, on their way to another process.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "hbone/pool.h"
#include "hbone/state.h"
#include "io/socket.h"
#include "proxy/connection/arrival.h"
#include "proxy/connection/connection.h"
#include "proxy/connection/relay.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

// proto/handover.proto explains these. A parcel may hold anything: PendingImport judges it.
struct StreamReference {
  std::uint32_t tunnel_index = 0;
  std::uint32_t stream_id = 0;

  auto operator<=>(const StreamReference&) const = default;
};

struct ClosedStream {
  bool finished = false;
};

using ChannelState = std::variant<std::monostate, io::SocketState, StreamReference, ClosedStream>;

struct ExportedTunnel {
  std::variant<Ends, hbone::PoolKey> origin;  // It was accepted, or dialled.
  ChannelState transport;
  hbone::TunnelState state;
};

struct ExportedConnection {
  ChannelState client;
  ChannelState server;
  Relay::State relay;
  telemetry::RecordState record;
  Connection::Path path;
};

struct ConnectionGroup {
  std::string pod_uid;
  std::vector<ExportedTunnel> tunnels;
  std::vector<ExportedConnection> connections;
};

}  // namespace culvert::proxy
