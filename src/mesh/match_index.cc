#include "mesh/match_index.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>

namespace culvert::mesh {
namespace {

// Fewer entries are as quick to try in turn.
constexpr std::size_t kEntriesWorthAnIndex = 32;

// Sorting puts each entry right after the one that covers it, if one does.
template <typename Entry, typename Covers>
void SortAndDropCovered(std::vector<Entry>& entries, const Covers& covers) {
  std::ranges::sort(entries);
  std::vector<Entry> kept;
  for (Entry& entry : entries) {
    if (kept.empty() || !covers(kept.back(), entry)) kept.push_back(std::move(entry));
  }
  entries = std::move(kept);
}

bool StartsWithOneOf(const std::vector<std::string>& prefixes, std::string_view text) {
  const auto after = std::upper_bound(prefixes.begin(), prefixes.end(), text);
  return after != prefixes.begin() && text.starts_with(*std::prev(after));
}

ServiceAccountSet::Account AccountOf(const ServiceAccountMatch& match) {
  return {match.ns, match.service_account};
}

std::shared_ptr<const MatchIndex> IndexOf(const Match& match) {
  const std::size_t entries = match.namespaces.size() + match.not_namespaces.size() +
                              match.principals.size() + match.not_principals.size() +
                              match.service_accounts.size() + match.not_service_accounts.size() +
                              match.source_ips.size() + match.not_source_ips.size() +
                              match.destination_ips.size() + match.not_destination_ips.size();
  if (entries < kEntriesWorthAnIndex) return nullptr;
  return std::make_shared<const MatchIndex>(
      MatchIndex{.namespaces = StringSet(match.namespaces),
                 .not_namespaces = StringSet(match.not_namespaces),
                 .principals = StringSet(match.principals),
                 .not_principals = StringSet(match.not_principals),
                 .service_accounts = ServiceAccountSet(match.service_accounts),
                 .not_service_accounts = ServiceAccountSet(match.not_service_accounts),
                 .source_ips = PrefixSet(match.source_ips),
                 .not_source_ips = PrefixSet(match.not_source_ips),
                 .destination_ips = PrefixSet(match.destination_ips),
                 .not_destination_ips = PrefixSet(match.not_destination_ips)});
}

}  // namespace

PrefixSet::PrefixSet(std::vector<Cidr> prefixes) : prefixes_(std::move(prefixes)) {
  SortAndDropCovered(prefixes_, [](const Cidr& wider, const Cidr& next) {
    return wider.Contains(next.network());
  });
}

bool PrefixSet::Hits(const IpAddress& ip) const {
  const auto after = std::ranges::upper_bound(prefixes_, ip, {}, &Cidr::network);
  return after != prefixes_.begin() && std::prev(after)->Contains(ip);
}

StringSet::StringSet(const std::vector<StringMatch>& matches) {
  for (const auto& [kind, text] : matches) {
    switch (kind) {
      case StringMatch::Kind::kExact:
        exact_.push_back(text);
        break;
      case StringMatch::Kind::kPrefix:
        prefixes_.push_back(text);
        break;
      case StringMatch::Kind::kSuffix:
        reversed_suffixes_.emplace_back(text.rbegin(), text.rend());
        break;
      case StringMatch::Kind::kPresence:
        presence_ = true;
        break;
    }
  }
  const auto starts = [](const std::string& shorter, const std::string& next) {
    return next.starts_with(shorter);
  };
  std::ranges::sort(exact_);
  SortAndDropCovered(prefixes_, starts);
  SortAndDropCovered(reversed_suffixes_, starts);
}

bool StringSet::Hits(std::string_view text) const {
  return (presence_ && !text.empty()) || std::binary_search(exact_.begin(), exact_.end(), text) ||
         StartsWithOneOf(prefixes_, text) ||
         (!reversed_suffixes_.empty() &&
          StartsWithOneOf(reversed_suffixes_, std::string(text.rbegin(), text.rend())));
}

ServiceAccountSet::ServiceAccountSet(std::vector<ServiceAccountMatch> matches)
    : accounts_(std::move(matches)) {
  std::ranges::sort(accounts_, {}, AccountOf);
}

bool ServiceAccountSet::Hits(const Account& account) const {
  return std::ranges::binary_search(accounts_, account, {}, AccountOf);
}

void IndexLongLists(Policy& policy) {
  for (Rule& rule : policy.rules) {
    for (Clause& clause : rule) {
      for (Match& match : clause) match.derived.index = IndexOf(match);
    }
  }
}

}  // namespace culvert::mesh
