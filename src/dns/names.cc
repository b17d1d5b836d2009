#include "dns/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/text.h"

namespace culvert::dns {
namespace {

constexpr std::size_t kIpv6Nibbles = 32;
constexpr std::size_t kNibblesPerGroup = 4;

std::vector<std::string> Expansions(std::string_view name, std::string_view ns,
                                    std::string_view domain) {
  const auto labels = std::ranges::count(name, '.') + 1;
  std::vector<std::string> names;
  if (((labels == 3 || labels == 4) && name.ends_with(".svc")) ||
      (labels == 3 && name.ends_with(".pod"))) {
    names.push_back(fmt::format("{}.{}", name, domain));
  }
  if (labels <= 2) names.push_back(fmt::format("{}.{}.svc.{}", name, ns, domain));
  if (labels == 2 || labels == 3) names.push_back(fmt::format("{}.svc.{}", name, domain));
  return names;
}

std::vector<std::string_view> LabelsBackwards(std::string_view name) {
  std::vector<std::string_view> labels;
  while (!name.empty()) labels.push_back(TakeUntil(name, '.'));
  std::ranges::reverse(labels);
  return labels;
}

}  // namespace

std::optional<std::string_view> StripDomain(std::string_view name, std::string_view domain) {
  if (name.size() < domain.size() + 2 || !name.ends_with(domain)) return std::nullopt;
  name.remove_suffix(domain.size());
  if (!name.ends_with('.')) return std::nullopt;
  name.remove_suffix(1);
  return name;
}

bool IsWithin(std::string_view name, std::string_view domain) {
  return name == domain || StripDomain(name, domain).has_value();
}

std::string_view ParentOf(std::string_view name) {
  TakeUntil(name, '.');
  return name;
}

std::vector<std::string> ClusterSearchDomains(std::string_view ns,
                                              std::string_view cluster_domain) {
  return {fmt::format("{}.svc.{}", ns, cluster_domain), fmt::format("svc.{}", cluster_domain),
          std::string(cluster_domain)};
}

std::vector<std::string> Candidates(std::string_view name, std::string_view ns,
                                    std::string_view cluster_domain,
                                    std::span<const std::string> search_domains) {
  std::vector<std::string> candidates;
  const auto add = [&](std::string candidate) {
    if (std::ranges::find(candidates, candidate) != candidates.end()) return;
    candidates.push_back(std::move(candidate));
  };
  const auto add_expanded = [&](std::string_view base) {
    add(std::string(base));
    for (std::string& full : Expansions(base, ns, cluster_domain)) add(std::move(full));
  };
  add_expanded(name);
  for (const std::string& domain : search_domains) {
    if (const auto stripped = StripDomain(name, domain)) add_expanded(*stripped);
  }
  return candidates;
}

ClusterForm FormOf(std::string_view name, std::string_view cluster_domain) {
  const std::string_view relative = StripDomain(name, cluster_domain).value_or("");
  const auto labels = std::ranges::count(relative, '.') + 1;
  if (labels == 3 && relative.ends_with(".svc")) return ClusterForm::kService;
  if (labels == 4 && relative.ends_with(".svc")) return ClusterForm::kEndpoint;
  if (labels == 3 && relative.ends_with(".pod")) return ClusterForm::kPodAddress;
  return ClusterForm::kNone;
}

std::vector<std::string> WithWildcards(std::string_view name) {
  std::vector<std::string> names = {std::string(name)};
  for (TakeUntil(name, '.'); !name.empty(); TakeUntil(name, '.')) {
    names.push_back(fmt::format("*.{}", name));
  }
  return names;
}

std::optional<IpAddress> ReversedAddress(std::string_view name) {
  if (const auto octets = StripDomain(name, "in-addr.arpa"); octets && !octets->contains(':')) {
    return IpAddress::Parse(fmt::format("{}", fmt::join(LabelsBackwards(*octets), ".")));
  }
  const std::vector<std::string_view> nibbles =
      LabelsBackwards(StripDomain(name, "ip6.arpa").value_or(""));
  if (nibbles.size() != kIpv6Nibbles) return std::nullopt;
  std::string text;
  for (std::size_t i = 0; i < nibbles.size(); ++i) {
    if (nibbles[i].size() != 1 || nibbles[i] == ":") return std::nullopt;
    if (i > 0 && i % kNibblesPerGroup == 0) text += ':';
    text += nibbles[i];
  }
  return IpAddress::Parse(text);
}

}  // namespace culvert::dns
