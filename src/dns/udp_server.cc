#include "dns/udp_server.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <utility>

#include "inpod/sockets.h"

namespace culvert::dns {
namespace {

// The limit keeps one pod's flood of queries from starving the others.
constexpr int kDatagramsPerTurn = 16;

// A socket on a wildcard address has to be told at which address a query arrived, and to reply
// from that one: the client, and the redirection's reversal, accept no other.
struct alignas(cmsghdr) ControlSpace {
  std::array<std::uint8_t, CMSG_SPACE(sizeof(in6_pktinfo))> bytes{};
};

void AskForArrivalAddresses(int fd) {
  const int on = 1;
  if (::setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof(on)) == 0) return;
  ::setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof(on));
}

std::optional<IpAddress> ArrivalAddress(msghdr& message) {
  cmsghdr* control = CMSG_FIRSTHDR(&message);
  if (control == nullptr) return std::nullopt;
  const Bytes info(CMSG_DATA(control), sizeof(in6_pktinfo));
  if (control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
    return IpAddress::FromBytes(info.subspan(offsetof(in6_pktinfo, ipi6_addr), sizeof(in6_addr)));
  }
  if (control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_PKTINFO) {
    return IpAddress::FromBytes(info.subspan(offsetof(in_pktinfo, ipi_addr), sizeof(in_addr)));
  }
  return std::nullopt;
}

std::uint32_t ScopeOf(const RawSocketAddress& address) {
  sockaddr_in6 v6{};
  std::memcpy(&v6, &address.storage, sizeof(v6));
  return v6.sin6_family == AF_INET6 ? v6.sin6_scope_id : 0;
}

// An IPv6 socket takes the IPv4 form too, for an IPv4 client.
void SetSourceAddress(msghdr& message, ControlSpace& space, const IpAddress& ip) {
  const bool v4 = ip.family() == Family::kV4;
  const std::size_t size = v4 ? sizeof(in_pktinfo) : sizeof(in6_pktinfo);
  message.msg_control = space.bytes.data();
  message.msg_controllen = CMSG_SPACE(size);
  auto* control = static_cast<cmsghdr*>(message.msg_control);
  control->cmsg_level = v4 ? IPPROTO_IP : IPPROTO_IPV6;
  control->cmsg_type = v4 ? IP_PKTINFO : IPV6_PKTINFO;
  control->cmsg_len = CMSG_LEN(size);
  const std::size_t at = v4 ? offsetof(in_pktinfo, ipi_spec_dst) : offsetof(in6_pktinfo, ipi6_addr);
  std::memcpy(CMSG_DATA(control) + at, ip.bytes().data(), ip.bytes().size());
}

}  // namespace

UdpServer::UdpServer(Context& context, Origin& origin, Conntrack& conntrack, UniqueFd socket)
    : loop_(context.loop),
      conntrack_(conntrack),
      bound_(inpod::LocalAddress(socket.get()).value_or(SocketAddress())),
      requests_(context, origin),
      watch_(io::Watch::Start(loop_, std::move(socket), [this] {
        for (int count = 0; count < kDatagramsPerTurn; ++count) {
          if (!ReceiveOne() || loop_.has_messages()) break;
        }
      })) {
  AskForArrivalAddresses(watch_->fd());
}

void UdpServer::StopListening() {
  constexpr Duration kForever = std::chrono::years(10);
  listening_ = false;
  watch_->Pause(kForever);
}

bool UdpServer::ReceiveOne() {
  if (!listening_) return false;  // The watch may have fired in the turn that stopped it.
  // The buffer has one byte more than a query may have, so that a longer one is seen to be too
  // long.
  std::array<std::uint8_t, kMaxQueryBytes + 1> buffer{};
  RawSocketAddress sender;
  ControlSpace control;
  iovec run{buffer.data(), buffer.size()};
  msghdr message{.msg_name = sender.get(),
                 .msg_namelen = sender.length,
                 .msg_iov = &run,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t count = ::recvmsg(watch_->fd(), &message, MSG_DONTWAIT);
  if (count < 0) return false;
  sender.length = message.msg_namelen;
  const SocketAddress client = SocketAddress::FromRaw(sender).value_or(SocketAddress());
  const SocketAddress local{ArrivalAddress(message).value_or(bound_.ip), bound_.port};
  const auto find_resolver = [this, client, local] {
    const std::optional<SocketAddress> resolver = conntrack_.OriginalDestination(client, local);
    return resolver == local ? std::nullopt : resolver;
  };
  requests_.Add(
      Message(buffer.begin(), buffer.begin() + count),
      {.began = loop_.now(), .find_resolver = find_resolver, .interface = ScopeOf(sender)},
      [this, sender, local](Message reply) { Send(sender, local.ip, std::move(reply)); });
  return true;
}

// A reply that finds no room is lost like any datagram, and the client asks again.
void UdpServer::Send(RawSocketAddress client, const IpAddress& from, Message reply) const {
  if (reply.empty()) return;
  ControlSpace control;
  iovec run{reply.data(), reply.size()};
  msghdr message{
      .msg_name = client.get(), .msg_namelen = client.length, .msg_iov = &run, .msg_iovlen = 1};
  SetSourceAddress(message, control, from);
  ::sendmsg(watch_->fd(), &message, MSG_DONTWAIT);
}

}  // namespace culvert::dns
