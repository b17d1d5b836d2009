// On a machine, resolv.conf may name a local stub resolver whose own queries the proxy captures.
// The stub then knows only the mesh's answer for a name that the mesh has, and caches it. So the
// proxy asks the stub for a name below the one that it wants. That query comes back to the proxy,
// which answers with the server that the stub addressed, and can then ask that server itself.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/address.h"
#include "dns/message.h"

namespace culvert::dns {

[[nodiscard]] std::string ProbeName(std::string_view name);
[[nodiscard]] bool IsProbe(const Query& query);

// The answer is an alias that spells the server out. A wildcard record cannot be taken for that,
// and a stub's filter against private addresses leaves it alone.
[[nodiscard]] Answer ProbeAnswer(const IpAddress& server);
[[nodiscard]] std::optional<IpAddress> ReadProbeAnswer(Bytes response);

}  // namespace culvert::dns
