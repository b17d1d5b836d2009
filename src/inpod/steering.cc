#include "inpod/steering.h"

#include <linux/filter.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <span>

namespace culvert::inpod {
namespace {

void AttachProgram(int listener, int option, std::span<sock_filter> program) {
  const sock_fprog described{static_cast<std::uint16_t>(program.size()), program.data()};
  ::setsockopt(listener, SOL_SOCKET, option, &described, sizeof(described));
}

bool IsListening(int fd) {
  int listening = 0;
  socklen_t length = sizeof(listening);
  return ::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &length) == 0 && listening != 0;
}

}  // namespace

void SteerAway(int listener) {
  // The program returns an index into the port's listeners. With no second one, the kernel chooses
  // as usual.
  auto choose_second = std::to_array<sock_filter>({{BPF_RET | BPF_K, 0, 0, 1}});
  AttachProgram(listener, SO_ATTACH_REUSEPORT_CBPF, choose_second);
  if (!IsListening(listener)) return;

  constexpr std::uint32_t kFlagsOffset = 13;  // The offset is within the TCP header.
  constexpr std::uint32_t kWholePacket = ~0U;
  auto drop_syn = std::to_array<sock_filter>({{BPF_LD | BPF_B | BPF_ABS, 0, 0, kFlagsOffset},
                                              {BPF_JMP | BPF_JSET | BPF_K, 0, 1, TH_SYN},
                                              {BPF_RET | BPF_K, 0, 0, 0},
                                              {BPF_RET | BPF_K, 0, 0, kWholePacket}});
  AttachProgram(listener, SO_ATTACH_FILTER, drop_syn);
}

void StopSteering(int listener, bool shared) {
  const int unused = 0;
  ::setsockopt(listener, SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, &unused, sizeof(unused));
  if (shared) ::setsockopt(listener, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof(unused));
}

}  // namespace culvert::inpod
