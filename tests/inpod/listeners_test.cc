#include "inpod/listeners.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <cerrno>
#include <set>

namespace culvert::inpod {
namespace {

// Only loopback ports, of the kernel's choosing.
ListenerOptions LoopbackOnly() {
  return {.outbound_port = std::nullopt,
          .plaintext_port = std::nullopt,
          .hbone_port = std::nullopt,
          .socks5_port = 0,
          .ipv6 = false,
          .original_source = OriginalSource::kOff};
}

int TcpOption(const UniqueFd& fd, int name) {
  int value = -1;
  socklen_t size = sizeof(value);
  ::getsockopt(fd.get(), IPPROTO_TCP, name, &value, &size);
  return value;
}

TEST(Listeners, OnlyWhatWasAskedForIsOpened) {
  ListenerOptions options = LoopbackOnly();
  options.dns = DnsEndpoint{.port = 0};
  const Listeners set = OpenListeners(Pod({}), options).value();
  EXPECT_FALSE(set.outbound || set.plaintext || set.hbone || set.transparent);
  EXPECT_EQ(set.dns_udp.size(), 1);
  EXPECT_EQ(set.dns_tcp.size(), 1);
  EXPECT_TRUE(LocalAddress(set.socks5.at(0).get()).value().ip.IsLoopback());
}

TEST(Listeners, ASuccessorSharesAPortOnlyWithPortReuse) {
  ListenerOptions options = LoopbackOnly();
  const Listeners first = OpenListeners(Pod({}), options).value();
  const SocketAddress address = LocalAddress(first.socks5.at(0).get()).value();
  options.socks5_port = address.port;
  EXPECT_TRUE(OpenListeners(Pod({}), options));

  options.reuse_port = false;
  const Error error = OpenListeners(Pod({}), options).error();
  EXPECT_EQ(error.code, EADDRINUSE);
  EXPECT_TRUE(error.message.contains(address.ToString())) << error.message;
}

TEST(Listeners, AnAcceptedSocketInheritsItsOptions) {
  ListenerOptions options = LoopbackOnly();
  options.socket.keepalive_time = std::chrono::seconds(7);
  const Listeners set = OpenListeners(Pod({}), options).value();
  const SocketAddress address = LocalAddress(set.socks5.at(0).get()).value();
  const UniqueFd client(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const RawSocketAddress raw = address.ToRaw();
  ASSERT_EQ(::connect(client.get(), raw.get(), raw.length), 0);
  pollfd queued{.fd = set.socks5[0].get(), .events = POLLIN};
  ASSERT_EQ(::poll(&queued, 1, 60'000), 1);

  const UniqueFd accepted(::accept4(queued.fd, nullptr, nullptr, SOCK_CLOEXEC));
  EXPECT_EQ(TcpOption(accepted, TCP_NODELAY), 1);
  EXPECT_EQ(TcpOption(accepted, TCP_KEEPIDLE), 7);
  EXPECT_EQ(TcpOption(accepted, TCP_NOTSENT_LOWAT), kUnsentLimitBytes);
  EXPECT_EQ(OriginalDestination(accepted.get(), Family::kV4).value(), address);
}

TEST(StandInPort, IsOneToOneAndLeavesTheEphemeralRange) {
  std::set<std::uint16_t> seen;
  for (std::uint16_t port = 32768; port <= 60999; ++port) {
    const std::uint16_t stand_in = StandInPort(port);
    ASSERT_TRUE(stand_in >= 1024 && stand_in < 32768 && seen.insert(stand_in).second) << port;
  }
}

TEST(StandInPort, IsNeverEphemeralNorTheClientsOwnAndPrivilegedOnlyIfThatIs) {
  for (std::uint16_t port = 1; port != 0; ++port) {
    const std::uint16_t stand_in = StandInPort(port);
    ASSERT_TRUE(stand_in != 0 && stand_in < 32768 && stand_in != port) << port;
    ASSERT_EQ(stand_in < 1024, port < 1024) << port;
  }
  EXPECT_EQ(StandInPort(0), 0);
}

}  // namespace
}  // namespace culvert::inpod
