// Serves one of a pod's UDP sockets.
#pragma once

#include "base/address.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "dns/conntrack.h"
#include "dns/request.h"
#include "io/watch.h"

namespace culvert::dns {

class UdpServer : Pinned {
 public:
  UdpServer(Context& context, Origin& origin, Conntrack& conntrack, UniqueFd socket);

  // Keeps the socket, for the replies that are still owed.
  void StopListening();

 private:
  // Returns false once there is nothing to read.
  [[nodiscard]] bool ReceiveOne();
  void Send(RawSocketAddress client, const IpAddress& from, Message reply) const;

  io::Loop& loop_;
  Conntrack& conntrack_;
  SocketAddress bound_;
  Requests requests_;
  io::Handle<io::Watch> watch_;
  bool listening_ = true;
};

}  // namespace culvert::dns
