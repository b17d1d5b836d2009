#include "dns/host_resolver.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "dns/pending_lookup.h"
#include "dns/upstream_probe.h"

namespace culvert::dns {
namespace {

// The cache holds about 4,096 ordinary responses.
constexpr std::size_t kHostCacheBytes = 1536 * kKiB;
// One family's addresses wait this long for the other's. Some resolvers never answer for AAAA.
constexpr Duration kOtherFamilyWait = std::chrono::seconds(1);
// A probe that is captured never leaves the machine.
constexpr Duration kProbeTimeout = std::chrono::seconds(2);

}  // namespace

// Tries each name of the search order until one has an address. It runs on when its lookups are
// cancelled, which fills the cache for the next.
class HostResolver::Search : Pinned {
 public:
  Search(HostResolver& resolver, std::string hostname)
      : resolver_(resolver),
        hostname_(std::move(hostname)),
        deadline_(resolver.origin_.loop.now() + resolver.options_.query_timeout),
        timer_(resolver.origin_.loop, [this] { Finish(); }) {}

  void Add(PendingLookup& lookup) { lookups_.push_back(lookup); }

  // This may destroy the search.
  void Start() {
    for (const Query& query : QueriesFor(hostname_)) {
      const std::optional<Answer> known = resolver_.files_.hosts().Find(query);
      if (!known) {
        names_ = resolver_.files_.resolv_conf().SearchOrder(hostname_);
        return AskNextName();
      }
      Collect(known->addresses);
    }
    Finish();
  }

 private:
  // Returns no queries if `name` is not a valid name, as when a search domain makes it too long.
  [[nodiscard]] std::vector<Query> QueriesFor(std::string_view name) const {
    std::vector<Query> queries;
    for (const Family family : {Family::kV4, Family::kV6}) {
      if (family == Family::kV6 && !resolver_.options_.ipv6) continue;
      Result<Query> query = MakeQuery(name, family, resolver_.files_.resolv_conf().edns);
      if (query) queries.push_back(std::move(*query));
    }
    return queries;
  }

  void AskNextName() {
    forwards_.clear();
    queries_.clear();
    while (queries_.empty() && next_name_ < names_.size()) {
      queries_ = QueriesFor(names_[next_name_++]);
    }
    if (queries_.empty()) return Finish();
    const Route route =
        Route::Configured(resolver_.files_.resolv_conf(), resolver_.options_.server_port);
    if (!resolver_.options_.behind_own_capture || !route.servers.front().address.ip.IsLoopback()) {
      return Ask(route);
    }
    probe_ = MakeQuery(ProbeName(queries_.front().name), Family::kV4, /*edns=*/false);
    if (!probe_) return Ask(route);
    const Instant give_up = std::min(deadline_, resolver_.origin_.loop.now() + kProbeTimeout);
    forwards_.emplace_back(
        resolver_.origin_, *probe_, route, give_up,
        [this, route](const Result<Message>& response) { Ask(PastStub(route, response)); });
  }

  // A stub that answers for the name itself, or whose queries are not captured, is the one to ask.
  [[nodiscard]] Route PastStub(Route route, const Result<Message>& probed) const {
    if (const auto upstream = probed ? ReadProbeAnswer(*probed) : std::nullopt) {
      route.servers = {{{*upstream, resolver_.options_.server_port}}};
    }
    return route;
  }

  void Ask(const Route& route) {
    unanswered_ = queries_.size();
    for (const Query& query : queries_) {
      forwards_.emplace_back(
          resolver_.origin_, query, route, deadline_,
          [this, &query](const Result<Message>& response) { OnResponse(query, response); });
    }
  }

  void OnResponse(const Query& query, const Result<Message>& response) {
    const Result<std::vector<IpAddress>> found =
        response ? ReadAddresses(query, *response) : std::unexpected(response.error());
    if (found) Collect(*found);
    if (!found && !error_) error_ = found.error();
    if (--unanswered_ == 0) return addresses_.empty() ? AskNextName() : Finish();
    if (!addresses_.empty()) timer_.Start(kOtherFamilyWait);
  }

  void Collect(const std::vector<IpAddress>& found) {
    addresses_.insert(addresses_.end(), found.begin(), found.end());
  }

  void Finish() {
    Result<std::vector<IpAddress>> result = addresses_;
    if (addresses_.empty() && error_) result = std::unexpected(*error_);
    while (!lookups_.empty()) io::PopFront(lookups_).Complete(result);
    resolver_.searches_.erase(resolver_.searches_.find(hostname_));
  }

  HostResolver& resolver_;
  std::string hostname_;
  Instant deadline_;
  io::List<PendingLookup> lookups_;
  std::vector<std::string> names_;
  std::size_t next_name_ = 0;
  std::vector<Query> queries_;
  Result<Query> probe_;
  std::list<Forward> forwards_;
  std::size_t unanswered_ = 0;
  std::vector<IpAddress> addresses_;
  std::optional<Error> error_;
  io::Timer timer_;
};

HostResolver::HostResolver(io::Loop& loop, const Options& options, SystemFiles& files)
    : options_(options),
      files_(files),
      origin_{loop,
              std::make_shared<inpod::Pod>(inpod::PodInfo{.name = "culvert", .ns = "self"},
                                           UniqueFd(), options.mark),
              {loop, kHostCacheBytes}} {}

HostResolver::~HostResolver() = default;

std::unique_ptr<Lookup> HostResolver::Resolve(std::string_view hostname,
                                              Lookup::Callback callback) {
  auto lookup = std::make_unique<PendingLookup>(origin_.loop, std::move(callback));
  if (const std::optional<IpAddress> literal = IpAddress::Parse(hostname)) {
    lookup->Complete(std::vector{*literal});
    return lookup;
  }
  const auto [entry, added] = searches_.try_emplace(std::string(hostname));
  if (added) entry->second = std::make_unique<Search>(*this, entry->first);
  entry->second->Add(*lookup);
  if (added) entry->second->Start();
  return lookup;
}

}  // namespace culvert::dns
