#include "dns/upstream_probe.h"

#include <algorithm>

namespace culvert::dns {
namespace {

constexpr std::string_view kProbePrefix = "culvert-upstream-probe.";
constexpr std::string_view kServerSuffix = ".culvert-upstream.invalid";

}  // namespace

std::string ProbeName(std::string_view name) { return fmt::format("{}{}", kProbePrefix, name); }

bool IsProbe(const Query& query) {
  return query.name.starts_with(kProbePrefix) && query.family() == Family::kV4 && !query.verbatim;
}

// The address, which is one for documentation, keeps the stub from following the alias.
Answer ProbeAnswer(const IpAddress& server) {
  std::string spelt = server.ToString();
  std::ranges::replace(spelt, ':', 'x');
  return {.addresses = {*IpAddress::Parse("192.0.2.1")},
          .target = fmt::format("{}{}", spelt, kServerSuffix)};
}

std::optional<IpAddress> ReadProbeAnswer(Bytes response) {
  std::string spelt = ReadAlias(response).value_or("");
  if (!spelt.ends_with(kServerSuffix)) return std::nullopt;
  spelt.resize(spelt.size() - kServerSuffix.size());
  std::ranges::replace(spelt, 'x', ':');
  return IpAddress::Parse(spelt);
}

}  // namespace culvert::dns
