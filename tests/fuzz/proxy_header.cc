// The PROXY header, which we only ever write. A waypoint's reading of it gives back what went in.
// The input is two addresses, a service account, and a hostname with a count of its repeats.
#include <map>
#include <optional>
#include <string>

#include "proxy/inbound/proxy_protocol.h"
#include "tests/fuzz/target.h"

namespace culvert::proxy {
namespace {

SocketAddress TakeSocketAddress(fuzz::Input& input) {
  const auto ip = IpAddress::FromBytes(input.Take(input.Flag() ? 16 : 4));
  return {ip.value_or(IpAddress()), input.U16()};
}

std::map<std::uint8_t, std::string_view> ReadTlvs(Cursor& header) {
  std::map<std::uint8_t, std::string_view> values;
  while (const std::optional<std::uint8_t> type = header.TakeU8()) {
    const Bytes value = header.Take(header.TakeU16().value()).value();
    CULVERT_CHECK(values.emplace(*type, AsText(value)).second);
  }
  return values;
}

void FuzzProxyHeader(fuzz::Input& input) {
  constexpr std::string_view kPreamble("\r\n\r\n\0\r\nQUIT\n\x21", 13);
  const SocketAddress source = TakeSocketAddress(input);
  const SocketAddress destination = TakeSocketAddress(input);
  const std::optional<SpiffeId> client = SpiffeId::Make("td", "ns", input.Piece());
  if (!client) return;
  std::string hostname;
  const unsigned repeats = input.U8();
  const std::string part = input.Piece();
  for (unsigned i = 0; i < repeats; ++i) hostname += part;

  const auto bytes = EncodeProxyHeader(source, {destination, hostname}, *client);
  Cursor header(bytes);
  CULVERT_CHECK(AsText(header.Take(kPreamble.size()).value()) == kPreamble);
  const std::uint8_t protocol = header.TakeU8().value();
  CULVERT_CHECK(protocol == 0x11 || protocol == 0x21);
  const std::size_t length = header.TakeU16().value();
  CULVERT_CHECK(length == header.rest().size());
  for (const IpAddress& ip : {source.ip, destination.ip}) {
    CULVERT_CHECK(IpAddress::FromBytes(header.Take(protocol == 0x11 ? 4 : 16).value()) == ip);
  }
  CULVERT_CHECK(header.TakeU16() == source.port && header.TakeU16() == destination.port);

  std::map<std::uint8_t, std::string_view> expected = {{0xd0, client->uri()}};
  if (!hostname.empty() && hostname.size() <= 16 * kKiB) expected[0xd1] = hostname;
  CULVERT_CHECK(ReadTlvs(header) == expected);
}

const fuzz::Registration kProxyHeaderTarget("proxy_header", FuzzProxyHeader);

}  // namespace
}  // namespace culvert::proxy
