// The proxy's own lookups, for workloads that are addressed by hostname.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/pinned.h"
#include "dns/forward.h"
#include "dns/lookup.h"
#include "dns/options.h"
#include "dns/system_files.h"
#include "io/loop.h"

namespace culvert::dns {

// A burst of connections to one hostname shares one search.
class HostResolver : Pinned {
 public:
  HostResolver(io::Loop& loop, const Options& options, SystemFiles& files);
  ~HostResolver();

  [[nodiscard]] std::unique_ptr<Lookup> Resolve(std::string_view hostname,
                                                Lookup::Callback callback);

 private:
  class Search;

  const Options& options_;
  SystemFiles& files_;
  Origin origin_;
  std::map<std::string, std::unique_ptr<Search>> searches_;
};

}  // namespace culvert::dns
