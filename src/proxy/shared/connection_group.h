// Live connections as plain data, on their way to another process. proto/handover.proto explains
// the fields.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "hbone/pool.h"
#include "hbone/state.h"
#include "io/channel_state.h"
#include "proxy/shared/connection_path.h"
#include "proxy/shared/relay_state.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

struct ExportedTunnel {
  std::variant<Ends, hbone::PoolKey> origin;  // It was accepted, or dialled.
  io::ChannelState transport;
  hbone::TunnelState state;
};

struct ExportedConnection {
  io::ChannelState client;
  io::ChannelState server;
  RelayState relay;
  telemetry::RecordState record;
  ConnectionPath path;
};

// These move together: a tunnel with all that it carries, or one connection that is on no tunnel.
// A group from another process may hold anything, and PendingImport validates it.
struct ConnectionGroup {
  std::string pod_uid;
  std::vector<ExportedTunnel> tunnels;  // Each comes after the one that carries it.
  std::vector<ExportedConnection> connections;
};

}  // namespace culvert::proxy
