#include "inpod/socket_table.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "inpod/netlink.h"

namespace culvert::inpod {
namespace {

constexpr std::uint32_t kCarryingStates = (1U << TCP_ESTABLISHED) | (1U << TCP_SYN_SENT) |
                                          (1U << TCP_FIN_WAIT1) | (1U << TCP_FIN_WAIT2) |
                                          (1U << TCP_CLOSE_WAIT);

SocketEntry EntryOf(const NetlinkReply<inet_diag_msg>& reply) {
  const inet_diag_msg socket = reply.header();
  const auto address = [size = socket.idiag_family == AF_INET ? 4U : 16U](Bytes ip, __be16 port) {
    return SocketAddress{IpAddress::FromBytes(ip.first(size)).value_or(IpAddress()), ntohs(port)};
  };
  return {.local = address(BytesOf(socket.id.idiag_src), socket.id.idiag_sport),
          .remote = address(BytesOf(socket.id.idiag_dst), socket.id.idiag_dport),
          .uid = socket.idiag_uid,
          .mark = reply.Number(INET_DIAG_MARK),
          .interface = socket.id.idiag_if,
          .cookie = {socket.id.idiag_cookie[0], socket.id.idiag_cookie[1]},
          .inode = socket.idiag_inode};
}

Result<std::vector<SocketEntry>> ListInStates(std::uint32_t states) {
  std::vector<SocketEntry> entries;
  for (const Family family : {Family::kV4, Family::kV6}) {
    const inet_diag_req_v2 query{.sdiag_family = static_cast<std::uint8_t>(SocketDomain(family)),
                                 .sdiag_protocol = IPPROTO_TCP,
                                 .idiag_states = states};
    const auto replies = AskKernel<inet_diag_msg>(
        {.protocol = NETLINK_SOCK_DIAG, .type = SOCK_DIAG_BY_FAMILY, .header = BytesOf(query)});
    if (!replies) return FailWith("list the sockets", replies.error());
    for (const auto& reply : *replies) entries.push_back(EntryOf(reply));
  }
  return entries;
}

auto AskAbout(const SocketEntry& socket, unsigned type) {
  const IpAddress& local = socket.local.ip;
  inet_diag_req_v2 query{.sdiag_family = static_cast<std::uint8_t>(SocketDomain(local.family())),
                         .sdiag_protocol = IPPROTO_TCP,
                         .idiag_states = kCarryingStates,
                         .id = {.idiag_sport = htons(socket.local.port),
                                .idiag_dport = htons(socket.remote.port),
                                .idiag_if = socket.interface,
                                .idiag_cookie = {socket.cookie[0], socket.cookie[1]}}};
  std::memcpy(&query.id.idiag_src, local.bytes().data(), local.bytes().size());
  std::memcpy(&query.id.idiag_dst, socket.remote.ip.bytes().data(),
              socket.remote.ip.bytes().size());
  return AskKernel<inet_diag_msg>(
      {.protocol = NETLINK_SOCK_DIAG, .type = type, .dump = false, .header = BytesOf(query)});
}

}  // namespace

Result<std::vector<SocketEntry>> ListListeners() { return ListInStates(1U << TCP_LISTEN); }

Result<std::vector<SocketEntry>> ListConnections() { return ListInStates(kCarryingStates); }

Result<SocketEntry> FindConnection(const SocketAddress& local, const SocketAddress& remote) {
  const auto replies = AskAbout({local, remote}, SOCK_DIAG_BY_FAMILY);
  if (!replies) return std::unexpected(replies.error());
  // For want of the connection, the kernel answers with a listener on its port.
  if (replies->empty() || EntryOf(replies->front()).remote != remote) return Fail("no such socket");
  return EntryOf(replies->front());
}

Result<> AbortConnection(const SocketEntry& socket) {
  const auto done = AskAbout(socket, SOCK_DESTROY);
  return done ? Result<>() : std::unexpected(done.error());
}

}  // namespace culvert::inpod
