// Serves a pod's TCP listeners.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <vector>

#include "base/address.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "dns/request.h"
#include "io/acceptor.h"

namespace culvert::dns {

// The limit applies to each pod. A further connection evicts the oldest that is owed no reply, if
// there is one.
inline constexpr std::size_t kMaxTcpConnections = 256;
// The limit applies to each connection. Further queries wait unread, as they do while a reply is
// unsent.
inline constexpr std::size_t kMaxPipelinedQueries = 4;

class TcpServer : Pinned {
 public:
  TcpServer(Context& context, Origin& origin, std::vector<UniqueFd> listeners);
  ~TcpServer();

  void StopListening() { acceptors_.clear(); }

 private:
  class Connection;
  using Connections = std::list<std::unique_ptr<Connection>>;

  void OnAccept(UniqueFd socket, const SocketAddress& peer);

  Context& context_;
  Origin& origin_;
  Connections connections_;  // The connection whose last query is oldest comes first.
  std::list<io::Acceptor> acceptors_;
  bool warned_full_ = false;
};

}  // namespace culvert::dns
