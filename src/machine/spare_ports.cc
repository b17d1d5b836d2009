#include "machine/spare_ports.h"

#include <unistd.h>

#include <algorithm>

#include "inpod/socket_table.h"

namespace culvert::machine {
namespace {

// Spare ports lie above Linux's ephemeral range, in blocks of one for each listener.
constexpr unsigned kFirstSparePort = 61000;
constexpr unsigned kSpareBlockSize = 4;
constexpr unsigned kSpareBlocks = (65536 - kFirstSparePort) / kSpareBlockSize;

}  // namespace

bool HasTrustedListener(std::span<const std::uint16_t> ports) {
  const auto listeners = inpod::ListListeners();
  return !listeners || std::ranges::any_of(*listeners, [ports](const inpod::SocketEntry& socket) {
    return (socket.uid == 0 || socket.uid == ::geteuid()) &&
           std::ranges::count(ports, socket.local.port) > 0;
  });
}

inpod::ListenerOptions OnSparePorts(inpod::ListenerOptions options, std::uint64_t seed) {
  auto port = static_cast<std::uint16_t>(kFirstSparePort + (seed % kSpareBlocks * kSpareBlockSize));
  if (options.dns) options.dns->port = port;
  for (auto* listener : {&options.outbound_port, &options.plaintext_port, &options.hbone_port}) {
    ++port;
    if (*listener) *listener = port;
  }
  return options;
}

inpod::ListenerOptions OnPortsOf(const ProxyPart& predecessor, inpod::ListenerOptions options) {
  if (predecessor.outbound_port < kFirstSparePort) return options;
  return OnSparePorts(options, (predecessor.outbound_port - kFirstSparePort) / kSpareBlockSize);
}

}  // namespace culvert::machine
