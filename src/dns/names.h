// The names that a query may stand for. All are in lower case, without the final dot.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"

namespace culvert::dns {

[[nodiscard]] std::string CanonicalName(std::string_view name);

// What comes before `domain` in `name`, if that is a proper suffix of whole labels.
[[nodiscard]] std::optional<std::string_view> StripDomain(std::string_view name,
                                                          std::string_view domain);

// The search list that Kubernetes gives a pod in `ns`.
[[nodiscard]] std::vector<std::string> ClusterSearchDomains(std::string_view ns,
                                                            std::string_view cluster_domain);

struct Candidate {
  std::string name;
  std::string_view stripped;  // The query less a search domain, if that is where this came from.

  bool operator==(const Candidate&) const = default;
};

// Best first: `name`, its expansions to full Kubernetes names, then the same for `name` less each
// search domain. They refer to `name`.
[[nodiscard]] std::vector<Candidate> Candidates(std::string_view name, std::string_view ns,
                                                std::string_view cluster_domain,
                                                std::span<const std::string> search_domains);

// "a.b.c", "*.b.c", "*.c".
[[nodiscard]] std::vector<std::string> WithWildcards(std::string_view name);

// The address that a name under in-addr.arpa or ip6.arpa spells.
[[nodiscard]] std::optional<IpAddress> ReversedAddress(std::string_view name);

}  // namespace culvert::dns
