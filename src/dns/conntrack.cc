#include "dns/conntrack.h"

#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "base/cursor.h"
#include "base/log.h"
#include "inpod/netlink.h"

namespace culvert::dns {
namespace {

using inpod::FindAttribute;

// The request takes about 100 bytes, and an entry with every extension about 600.
constexpr std::size_t kNetlinkBytes = 2048;

// Entries are found by either direction, and all that we know is how our reply would travel.
const nlmsghdr* WriteRequest(void* buffer, const SocketAddress& from, const SocketAddress& to) {
  const bool v4 = from.ip.family() == Family::kV4;
  nlmsghdr* request = mnl_nlmsg_put_header(buffer);
  request->nlmsg_type = (NFNL_SUBSYS_CTNETLINK << 8U) | IPCTNL_MSG_CT_GET;
  request->nlmsg_flags = NLM_F_REQUEST;
  auto* family = static_cast<nfgenmsg*>(mnl_nlmsg_put_extra_header(request, sizeof(nfgenmsg)));
  family->nfgen_family = static_cast<std::uint8_t>(SocketDomain(from.ip.family()));

  nlattr* tuple = mnl_attr_nest_start(request, CTA_TUPLE_REPLY);
  nlattr* ips = mnl_attr_nest_start(request, CTA_TUPLE_IP);
  const std::size_t size = from.ip.bytes().size();
  mnl_attr_put(request, v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, size, from.ip.bytes().data());
  mnl_attr_put(request, v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, size, to.ip.bytes().data());
  mnl_attr_nest_end(request, ips);
  nlattr* ports = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
  mnl_attr_put_u8(request, CTA_PROTO_NUM, IPPROTO_UDP);
  mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, htons(from.port));
  mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, htons(to.port));
  mnl_attr_nest_end(request, ports);
  mnl_attr_nest_end(request, tuple);
  return request;
}

int ReadEntry(const nlmsghdr* entry, void* destination) {
  Cursor cursor({static_cast<const std::uint8_t*>(mnl_nlmsg_get_payload(entry)),
                 mnl_nlmsg_get_payload_len(entry)});
  if (!cursor.Take(sizeof(nfgenmsg))) return MNL_CB_STOP;
  const Bytes tuple = FindAttribute(cursor.rest(), {CTA_TUPLE_ORIG});
  auto ip = IpAddress::FromBytes(FindAttribute(tuple, {CTA_TUPLE_IP, CTA_IP_V4_DST}));
  if (!ip) ip = IpAddress::FromBytes(FindAttribute(tuple, {CTA_TUPLE_IP, CTA_IP_V6_DST}));
  const auto port = Cursor(FindAttribute(tuple, {CTA_TUPLE_PROTO, CTA_PROTO_DST_PORT})).TakeU16();
  if (ip && port) *static_cast<std::optional<SocketAddress>*>(destination) = {*ip, *port};
  return MNL_CB_STOP;
}

}  // namespace

std::optional<SocketAddress> Conntrack::OriginalDestination(const SocketAddress& client,
                                                            const SocketAddress& local) {
  if (unavailable_ || client.ip.family() != local.ip.family()) return std::nullopt;
  const Result<SocketAddress> destination = Ask(client, local);
  if (destination) return *destination;
  const int code = destination.error().code;
  if (code == ENOENT) return std::nullopt;
  // A late reply must not be taken for the next request's.
  socket_.Reset();
  // Asking again for a module that is missing would have the kernel run modprobe at each query.
  unavailable_ = code == EPERM || code == EINVAL || code == EOPNOTSUPP || code == EPROTONOSUPPORT;
  log::At(unavailable_ ? log::Level::kWarn : log::Level::kDebug, log::kDns,
          "cannot tell which resolver {}/{} addresses over UDP, so using the proxy's own: {}",
          pod_.ns(), pod_.name(), destination.error().message);
  return std::nullopt;
}

Result<SocketAddress> Conntrack::Ask(const SocketAddress& client, const SocketAddress& local) {
  if (!socket_) {
    Result<UniqueFd> fd = pod_.UnmarkedSocket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
    if (!fd) return std::unexpected(fd.error());
    socket_ = std::move(*fd);
  }
  alignas(nlmsghdr) std::array<std::uint8_t, kNetlinkBytes> buffer{};
  const nlmsghdr* request = WriteRequest(buffer.data(), local, client);
  if (::send(socket_.get(), request, request->nlmsg_len, 0) < 0) {
    return FailErrno("ask conntrack", errno);
  }
  sockaddr_nl sender{};
  socklen_t length = sizeof(sender);
  const ssize_t count = ::recvfrom(socket_.get(), buffer.data(), buffer.size(), 0,
                                   reinterpret_cast<sockaddr*>(&sender), &length);
  if (count < 0) return FailErrno("read conntrack", errno);
  // A pod with CAP_NET_ADMIN can write to this socket too.
  if (sender.nl_pid != 0) return Fail("a conntrack reply did not come from the kernel");
  std::optional<SocketAddress> found;
  if (mnl_cb_run(buffer.data(), static_cast<std::size_t>(count), 0, 0, ReadEntry, &found) < 0) {
    return FailErrno("conntrack", errno);
  }
  if (!found) return Fail("a conntrack entry has no destination");
  return *found;
}

}  // namespace culvert::dns
