// Everything that a worker asks of a pod's network: new sockets, and facts about accepted ones.
#pragma once

#include <optional>
#include <utility>

#include "base/address.h"
#include "base/error.h"
#include "base/failure.h"
#include "base/unique_fd.h"
#include "inpod/pod.h"
#include "inpod/sockets.h"
#include "io/loop.h"
#include "io/socket.h"

namespace culvert::proxy {

class PodSockets {
 public:
  using Dialled = Result<io::Handle<io::Socket>, Failure>;
  // The application's connection, for which an onward one is made.
  struct Client {
    SocketAddress source;
    SocketAddress addressed;
    bool source_is_listed = false;  // The pod's record has that address.
  };

  // All four must outlive this object. Every socket that it gives out is charged to `meter`, and
  // is served in the turns of owner().
  PodSockets(io::Loop& loop, const inpod::Pod& pod, const inpod::SocketOptions& options,
             io::SocketMeter& meter)
      : loop_(loop), pod_(pod), options_(options), meter_(meter), tenant_(loop.scheduler()) {}

  [[nodiscard]] io::OwnerId owner() const { return tenant_.id(); }

  [[nodiscard]] io::Handle<io::Socket> Adopt(UniqueFd accepted) const {
    return Metered(io::Socket::Adopt(loop_, std::move(accepted)));
  }
  [[nodiscard]] io::Handle<io::Socket> Import(io::SocketState state,
                                              io::StallMonitor& monitor) const {
    return Metered(io::Socket::Import(loop_, std::move(state), monitor));
  }

  // Each starts a connection from the pod.
  [[nodiscard]] Dialled Dial(const SocketAddress& destination, const Client& client,
                             const inpod::IpOptions& ip_options) const;
  [[nodiscard]] Dialled DialTunnel(const SocketAddress& destination, const Client& client) const;
  // Connects to the pod's own application. inpod::DialSocket explains `original_source`.
  [[nodiscard]] Dialled DialApplication(const SocketAddress& destination,
                                        const std::optional<SocketAddress>& original_source) const;

  // Returns where an accepted connection was going before it was redirected.
  [[nodiscard]] Result<SocketAddress> OriginalDestination(const UniqueFd& accepted,
                                                          Family peer_family) const;
  [[nodiscard]] Result<SocketAddress> LocalAddress(const UniqueFd& accepted) const;
  [[nodiscard]] inpod::IpOptions ReadIpOptions(const io::Socket& accepted) const {
    return pod_.network().ReadIpOptions(accepted.fd());
  }
  // Tells whether an interface of the pod has the address.
  [[nodiscard]] bool HasAddress(const IpAddress& ip) const;

 private:
  [[nodiscard]] Dialled Connect(const inpod::DialRequest& request) const;
  // Returns the address for the onward socket, which is the wildcard if routing should choose.
  [[nodiscard]] IpAddress SourceFor(const IpAddress& destination, const Client& client) const;
  [[nodiscard]] io::Handle<io::Socket> Metered(io::Handle<io::Socket> socket) const {
    socket->MeterWith(meter_);
    socket->set_owner(owner());
    return socket;
  }

  io::Loop& loop_;
  const inpod::Pod& pod_;
  const inpod::SocketOptions& options_;
  io::SocketMeter& meter_;
  io::Scheduler::Tenant tenant_;
};

}  // namespace culvert::proxy
