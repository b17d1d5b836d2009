// The values of a CONNECT's headers, and the addresses and identities in them.
// Each piece is a line, "name value".
#include "hbone/headers.h"

#include <algorithm>
#include <string>

#include "base/spiffe_id.h"
#include "base/text.h"
#include "mesh/inbound.h"
#include "telemetry/baggage.h"
#include "tests/fuzz/mesh_checks.h"
#include "tests/fuzz/target.h"

namespace culvert::hbone {
namespace {

template <typename Value>
void CheckRoundTrip(std::string_view text) {
  const std::optional<Value> value = Value::Parse(text);
  CULVERT_CHECK(!value || Value::Parse(value->ToString()) == value);
}

void CheckValues(std::string_view text) {
  CheckRoundTrip<IpAddress>(text);
  CheckRoundTrip<SocketAddress>(text);
  CheckRoundTrip<Cidr>(text);
  if (const std::optional<SpiffeId> id = SpiffeId::Parse(text)) {
    CULVERT_CHECK(SpiffeId::Make(id->trust_domain(), id->ns(), id->service_account()) == id);
  }
  std::string quoted = "\"";
  AppendEscaped(quoted, text, Escaping::kJson);
  CULVERT_CHECK(fuzz::IsJson(quoted + '"'));
}

// A name that we write into a header comes back as it was, or not at all, and adds no other field.
void CheckWrittenHeaders(std::string_view name) {
  const std::string forwarded = FormatForwarded({}, name);
  const std::string_view host = ForwardedHost(forwarded);
  CULVERT_CHECK(host.empty() || host == name);

  const std::string header = telemetry::FormatBaggage({.ns = name});
  const telemetry::Baggage baggage = telemetry::ParseBaggage(header);
  CULVERT_CHECK(baggage == telemetry::Baggage{.ns = header.empty() ? "" : name});
}

void CheckBaggageBounds(std::string_view header) {
  constexpr std::size_t kLongestKubernetesName = 253;
  const auto [cluster, ns, workload, name, revision, region, zone] =
      telemetry::ParseBaggage(header);
  for (const std::string_view field : {cluster, ns, workload, name, revision, region, zone}) {
    CULVERT_CHECK(field.size() <= kLongestKubernetesName && !field.contains(','));
  }
}

// Whatever the peer asks for, we dial only the workload that its tunnel reached.
void CheckRouting(const Request& request) {
  const mesh::Snapshot& mesh = fuzz::SampleMesh();
  const mesh::Settings settings;
  mesh.ForEachWorkload([&](const mesh::Workload& local) {
    const auto target =
        RouteInbound(mesh, settings, local,
                     {local.ips.front(), request.authority, ForwardedHost(request.forwarded)});
    if (!target) {
      const Reason reason = target.error().reason;
      return CULVERT_CHECK(reason == Reason::kBadRequest || reason == Reason::kNoRoute);
    }
    const IpAddress& ip = target->dial.ip;
    CULVERT_CHECK(local.HasIp(ip) || (local.application_tunnel && ip.IsLoopback()));
    CULVERT_CHECK(!settings.IsProxyPort(target->dial.port));
  });
}

void FuzzHeaders(fuzz::Input& input) {
  Request request;
  Response response;
  while (!input.empty()) {
    const std::string line = input.Piece();
    std::string_view value = line;
    const std::string_view name = TakeUntil(value, ' ');
    request.Add(name, value);
    response.Add(name, value);
    CheckValues(value);
    CheckWrittenHeaders(value);
  }
  CheckBaggageBounds(request.baggage);
  CheckRouting(request);
  const Failure refusal = response.ToFailure();
  CULVERT_CHECK(refusal.message.size() <= 100);
  CULVERT_CHECK((refusal.reason == Reason::kPeerDenied) ==
                (response.status == 401 || response.status == 403));
}

const fuzz::Registration kHeadersTarget("headers", FuzzHeaders);

}  // namespace
}  // namespace culvert::hbone
