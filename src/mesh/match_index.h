// Finds an entry in a policy's long lists by binary search. Private to this folder.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/address.h"
#include "mesh/policy.h"

namespace culvert::mesh {

class PrefixSet {
 public:
  explicit PrefixSet(std::vector<Cidr> prefixes);
  [[nodiscard]] bool Hits(const IpAddress& ip) const;

 private:
  std::vector<Cidr> prefixes_;  // They are sorted, and none lies within another.
};

class StringSet {
 public:
  explicit StringSet(const std::vector<StringMatch>& matches);
  [[nodiscard]] bool Hits(std::string_view text) const;

 private:
  // Each is sorted. In the last two, no entry starts with another.
  std::vector<std::string> exact_;
  std::vector<std::string> prefixes_;
  std::vector<std::string> reversed_suffixes_;
  bool presence_ = false;
};

class ServiceAccountSet {
 public:
  using Account = std::pair<std::string_view, std::string_view>;  // A namespace and a name.

  explicit ServiceAccountSet(std::vector<ServiceAccountMatch> matches);
  [[nodiscard]] bool Hits(const Account& account) const;

 private:
  std::vector<ServiceAccountMatch> accounts_;
};

struct MatchIndex {
  StringSet namespaces;
  StringSet not_namespaces;
  StringSet principals;
  StringSet not_principals;
  ServiceAccountSet service_accounts;
  ServiceAccountSet not_service_accounts;
  PrefixSet source_ips;
  PrefixSet not_source_ips;
  PrefixSet destination_ips;
  PrefixSet not_destination_ips;
};

// Gives an index to each Match that has long lists, and takes any other's away.
void IndexLongLists(Policy& policy);

}  // namespace culvert::mesh
