#include "proxy/inbound/proxy_protocol.h"

#include <array>
#include <string_view>

namespace culvert::proxy {
namespace {

using Buffer = std::vector<std::uint8_t>;

// A header starts with the signature, and then version 2 with the command PROXY.
constexpr auto kPreamble = std::to_array<std::uint8_t>(
    {0x0d, 0x0a, 0x0d, 0x0a, 0x00, 0x0d, 0x0a, 0x51, 0x55, 0x49, 0x54, 0x0a, 0x21});
constexpr std::uint8_t kTcpOverIpv4 = 0x11;
constexpr std::uint8_t kTcpOverIpv6 = 0x21;
constexpr auto kMappedPrefix =
    std::to_array<std::uint8_t>({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff});

// Istio defines these two TLV types.
constexpr std::uint8_t kIdentityTlv = 0xd0;
constexpr std::uint8_t kServiceTlv = 0xd1;
// Two of these fit the header's 16-bit length. A longer value is left out: cut short, it could read
// as somebody else's.
constexpr std::size_t kLongestTlv = 16 * kKiB;

void Put(Buffer& out, Bytes bytes) { out.insert(out.end(), bytes.begin(), bytes.end()); }

void PutU16(Buffer& out, std::size_t value) {
  out.push_back(static_cast<std::uint8_t>(value >> 8U));
  out.push_back(static_cast<std::uint8_t>(value));
}

void PutTlv(Buffer& out, std::uint8_t type, std::string_view value) {
  if (value.empty() || value.size() > kLongestTlv) return;
  out.push_back(type);
  PutU16(out, value.size());
  Put(out, AsBytes(value));
}

}  // namespace

Buffer EncodeProxyHeader(const SocketAddress& source, const mesh::ProxyHeader& header,
                         const SpiffeId& client) {
  const SocketAddress& destination = header.destination;
  const bool ipv4 = source.ip.family() == Family::kV4 && destination.ip.family() == Family::kV4;
  Buffer body;
  for (const IpAddress& ip : {source.ip, destination.ip}) {
    if (!ipv4 && ip.family() == Family::kV4) Put(body, kMappedPrefix);
    Put(body, ip.bytes());
  }
  PutU16(body, source.port);
  PutU16(body, destination.port);
  PutTlv(body, kIdentityTlv, client.uri());
  PutTlv(body, kServiceTlv, header.service_hostname);

  Buffer out(kPreamble.begin(), kPreamble.end());
  out.push_back(ipv4 ? kTcpOverIpv4 : kTcpOverIpv6);
  PutU16(out, body.size());
  Put(out, body);
  return out;
}

}  // namespace culvert::proxy
