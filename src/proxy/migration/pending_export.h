// One attempt to bring a parcel's worth of live connections to rest, and to give them up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "hbone/tunnel.h"
#include "io/tracker.h"
#include "proxy/connection/connection.h"
#include "proxy/connection/connection_group.h"

namespace culvert::proxy {

// Its root is a tunnel on a socket, or a connection that is on no tunnel. Any member may end at any
// time. Destroying it lets whatever it has stopped go on.
class PendingExport : Pinned {
 public:
  enum class Step : std::uint8_t { kPaused, kQuiesced, kNotNow, kNever };

  // The root must not be tracked, and one of the two must be null.
  PendingExport(ServedPod& pod, Connection* connection, hbone::Tunnel* tunnel)
      : pod_(pod), connection_(connection), tunnel_(tunnel) {}
  ~PendingExport() { Resume(); }

  // Roughly how long it takes, in idle connections.
  [[nodiscard]] std::size_t Weight() const;
  [[nodiscard]] std::size_t CountConnections() const { return Find().connections.size(); }

  // Call it in successive turns of the loop.
  [[nodiscard]] Step Advance();
  // Only in the turn of a kQuiesced.
  [[nodiscard]] Result<ConnectionGroup> Export();
  // Whether the parcel still describes every member.
  [[nodiscard]] bool Unchanged() const;
  // Only in the turn in which it is Unchanged(). Ends every member, and leaves their sockets alone.
  void Depart();
  // It stays here: lets it go on, and asks its peer for no more streams.
  void Decline();

 private:
  struct Members {
    std::vector<hbone::Tunnel*> tunnels;  // Each after the one that carries it.
    std::vector<Connection*> connections;
    bool complete = true;  // No stream is still being set up, or ending.
  };

  [[nodiscard]] Members Find() const;
  [[nodiscard]] static bool Quiesced(const Members& members);
  void Resume();

  ServedPod& pod_;  // It lives as long as the root does.
  io::Tracker<Connection> connection_;
  io::Tracker<hbone::Tunnel> tunnel_;
  // What was stopped. A member that leaves the tunnel meanwhile must go on too.
  std::list<io::Tracker<Connection>> stopped_connections_;
  std::size_t exported_members_ = 0;
  bool begun_ = false;
};

}  // namespace culvert::proxy
