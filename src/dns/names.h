// The names that a query may stand for. All are in lower case, without the final dot.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"

namespace culvert::dns {

// Returns what comes before `domain` in `name`, if that is a proper suffix of whole labels.
[[nodiscard]] std::optional<std::string_view> StripDomain(std::string_view name,
                                                          std::string_view domain);

// Returns whether `name` is `domain` or a name under it.
[[nodiscard]] bool IsWithin(std::string_view name, std::string_view domain);
// Returns the name without its first label.
[[nodiscard]] std::string_view ParentOf(std::string_view name);

// Returns the search list that Kubernetes gives a pod in `ns`.
[[nodiscard]] std::vector<std::string> ClusterSearchDomains(std::string_view ns,
                                                            std::string_view cluster_domain);

// Returns the candidates, best first: `name`, its expansions to full Kubernetes names, then the
// same for `name` less each search domain.
[[nodiscard]] std::vector<std::string> Candidates(std::string_view name, std::string_view ns,
                                                  std::string_view cluster_domain,
                                                  std::span<const std::string> search_domains);

// Kubernetes's DNS gives addresses to names of these forms.
enum class ClusterForm : std::uint8_t {
  kNone,
  kService,     // service.namespace.svc.D
  kEndpoint,    // hostname.service.namespace.svc.D
  kPodAddress,  // 1-2-3-4.namespace.pod.D
};
[[nodiscard]] ClusterForm FormOf(std::string_view name, std::string_view cluster_domain);

// For "a.b.c", returns "a.b.c", "*.b.c" and "*.c".
[[nodiscard]] std::vector<std::string> WithWildcards(std::string_view name);

// Returns the address that a name under in-addr.arpa or ip6.arpa spells.
[[nodiscard]] std::optional<IpAddress> ReversedAddress(std::string_view name);

}  // namespace culvert::dns
