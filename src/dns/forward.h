// Forwards a query: the answer comes from the cache, or from the first server that gives one.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "base/pinned.h"
#include "dns/account.h"
#include "dns/cache.h"
#include "dns/exchange.h"
#include "dns/message.h"
#include "dns/nameserver.h"
#include "dns/system_files.h"
#include "inpod/pod.h"
#include "io/loop.h"

namespace culvert::dns {

// The limit applies to each pod, and to each worker's own lookups. A query holds one socket for
// each server asked.
inline constexpr std::size_t kMaxQueriesInFlight = 1024;

// Says which servers to ask, and how.
struct Route {
  std::vector<Nameserver> servers;
  Transport transport = Transport::kUdp;
  bool tcp_on_truncation = false;
  unsigned rounds = 1;
  Duration round_time = Duration::max();

  // Asks once, as the client did. Retries and the fallback to TCP are left to the client.
  [[nodiscard]] static Route Addressed(const Nameserver& server, Transport transport);
  // Asks as a stub resolver with this configuration would.
  [[nodiscard]] static Route Configured(const ResolvConf& conf, std::uint16_t port);
};

// An origin is the network namespace that queries are sent from. Nothing learnt in one namespace is
// used in another: its owner decides what an address means there, and could otherwise plant answers
// for every pod on the node.
struct Origin {
  io::Loop& loop;
  inpod::PodPtr pod;
  Cache cache;
  Account& account = Account::Unlimited();
  std::size_t in_flight = 0;
  bool warned_full = false;
};

// A QuerySlot holds one of an origin's kMaxQueriesInFlight places until it is destroyed.
struct ReleaseQuerySlot {
  void operator()(Origin* origin) const {
    --origin->in_flight;
    origin->account.Return(resources);
  }

  Resources resources;
};
using QuerySlot = std::unique_ptr<Origin, ReleaseQuerySlot>;
// Returns null if none is free, or if the origin cannot have that many sockets, or the memory for a
// message of that size.
[[nodiscard]] QuerySlot TakeQuerySlot(Origin& origin, std::size_t sockets,
                                      std::size_t message_bytes);

// Destroying a forward cancels it. The origin and the query must outlive it.
class Forward final : Pinned, io::Task {
 public:
  // The callback runs once, from the loop, and may destroy the forward. The response has the
  // query's id.
  using Callback = std::move_only_function<void(Result<Message>)>;

  Forward(Origin& origin, const Query& query, Route route, Instant deadline, Callback callback);

 private:
  struct Attempt {
    std::unique_ptr<Exchange> exchange;
    Transport transport = Transport::kUdp;
    bool failed = false;
  };

  void RunTask() override;
  void AskNext();
  [[nodiscard]] Result<> Ask(std::size_t server);
  void OnResponse(std::size_t server, Result<Message> response);
  void NoteFailure(std::size_t server, const Error& error);
  [[nodiscard]] bool AllFailed() const;
  void Complete(Result<Message> result);

  Origin& origin_;
  const Query& query_;
  Route route_;
  Instant deadline_;
  Callback callback_;
  std::string cache_key_;
  QuerySlot slot_;
  std::vector<Attempt> attempts_;  // Each server has one. Earlier attempts stay open.
  std::size_t steps_ = 0;
  Error last_error_;
  std::optional<Message> last_refusal_;  // The result, if no other server does better.
  io::Timer timer_;
};

}  // namespace culvert::dns
