// The PROXY protocol's version 2 header, which tells a sandwiched waypoint who its client is.
#pragma once

#include <cstdint>
#include <vector>

#include "base/address.h"
#include "base/spiffe_id.h"
#include "mesh/inbound.h"

namespace culvert::proxy {

[[nodiscard]] std::vector<std::uint8_t> EncodeProxyHeader(const SocketAddress& source,
                                                          const mesh::ProxyHeader& header,
                                                          const SpiffeId& client);

}  // namespace culvert::proxy
