#include "inpod/network.h"

#include "inpod/acting_user.h"
#include "inpod/onward.h"
#include "inpod/pod.h"
#include "inpod/socket_option.h"
#include "inpod/sockets.h"

namespace culvert::inpod {
namespace {

class Kernel final : public Network {
 public:
  [[nodiscard]] Result<UniqueFd> OpenSocket(const Pod& pod, const SocketOptions& options,
                                            const DialRequest& request) const override {
    Result<UniqueFd> fd = [&] {
      const ActingUser user(pod, request);
      return DialSocket(pod, request.destination, options, request.original_source);
    }();
    if (fd && request.peer == PeerKind::kTunnel) ConfigureTunnel(fd->get());
    if (fd && request.peer == PeerKind::kOwnApplication) ConfigurePodLocal(fd->get());
    if (fd) ApplyChoices(fd->get(), request);
    return fd;
  }

  [[nodiscard]] Result<SocketAddress> OriginalDestination(int fd,
                                                          Family peer_family) const override {
    return inpod::OriginalDestination(fd, peer_family);
  }

  [[nodiscard]] Result<SocketAddress> LocalAddress(int fd) const override {
    return inpod::LocalAddress(fd);
  }

  [[nodiscard]] IpOptions ReadIpOptions(int fd) const override { return inpod::ReadIpOptions(fd); }

  [[nodiscard]] std::optional<IpAddress> DefaultSource(
      const Pod& pod, const SocketAddress& destination) const override {
    return inpod::DefaultSource(pod, destination);
  }

  // The kernel binds an ordinary socket only to an address of its own namespace.
  [[nodiscard]] bool HasAddress(const Pod& pod, const IpAddress& ip) const override {
    const Result<UniqueFd> probe = pod.Socket(ip.family(), SOCK_STREAM);
    return probe && Bind(probe->get(), {ip, 0});
  }
};

}  // namespace

const Network& KernelNetwork() {
  static const Kernel kKernel;
  return kKernel;
}

}  // namespace culvert::inpod
