#include "base/spiffe_id.h"

#include <fmt/core.h>

#include <algorithm>

namespace culvert {
namespace {

constexpr std::string_view kScheme = "spiffe://";
// The SPIFFE specification sets this limit on a whole identity.
constexpr std::size_t kMaxUriBytes = 2048;

bool IsVisibleAscii(char c) { return c > ' ' && c <= '~'; }

// This leaves no way to write a query, a fragment, a port, a user or an escape. SPIFFE has no
// capitals in a trust domain, but Istio allows them and issues certificates with them.
bool IsSpiffePart(std::string_view part) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '-' || c == '_';
  };
  return part != "." && part != ".." && std::ranges::all_of(part, is_allowed);
}

}  // namespace

std::optional<SpiffeId> SpiffeId::Parse(std::string_view uri) {
  std::optional<SpiffeId> id = Restore(uri);
  if (id && IsSpiffePart(id->trust_domain()) && IsSpiffePart(id->ns()) &&
      IsSpiffePart(id->service_account())) {
    return id;
  }
  return std::nullopt;
}

std::optional<SpiffeId> SpiffeId::Restore(std::string_view uri) {
  if (uri.size() > kMaxUriBytes || !uri.starts_with(kScheme) ||
      !std::ranges::all_of(uri, IsVisibleAscii)) {
    return std::nullopt;
  }
  SpiffeId id(uri);
  if (std::ranges::count(id.principal(), '/') != 4 || id.Segment(1) != "ns" ||
      id.Segment(3) != "sa" || id.trust_domain().empty() || id.ns().empty() ||
      id.service_account().empty()) {
    return std::nullopt;
  }
  return id;
}

std::optional<SpiffeId> SpiffeId::Make(std::string_view trust_domain, std::string_view ns,
                                       std::string_view service_account) {
  return Parse(fmt::format("{}{}/ns/{}/sa/{}", kScheme, trust_domain, ns, service_account));
}

std::string_view SpiffeId::principal() const {
  return std::string_view(uri_).substr(kScheme.size());
}

std::string_view SpiffeId::Segment(unsigned index) const {
  std::string_view rest = principal();
  for (; index > 0; --index) rest.remove_prefix(rest.find('/') + 1);
  return rest.substr(0, rest.find('/'));
}

}  // namespace culvert
