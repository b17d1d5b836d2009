// Getting a query answered by somebody else: from the cache, or from the first server that will.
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
#include "dns/allowance.h"
#include "dns/cache.h"
#include "dns/exchange.h"
#include "dns/message.h"
#include "dns/nameserver.h"
#include "dns/system_files.h"
#include "inpod/pod.h"
#include "io/loop.h"

namespace culvert::dns {

// For each pod, and for each worker's own lookups. A query holds one socket for each server asked.
inline constexpr std::size_t kMaxQueriesInFlight = 1024;

// Whom to ask, and how.
struct Route {
  std::vector<Nameserver> servers;
  Transport transport = Transport::kUdp;
  bool tcp_on_truncation = false;
  unsigned rounds = 1;
  Duration round_time = Duration::max();

  // Once, just as the client did. Retrying, and turning to TCP, stay the client's business.
  [[nodiscard]] static Route Addressed(const Nameserver& server, Transport transport);
  // As a stub resolver with this configuration would.
  [[nodiscard]] static Route Configured(const ResolvConf& conf, std::uint16_t port);
};

// Where queries leave from. Nothing learnt in one namespace is used in another: its owner decides
// what an address means there, and could otherwise plant answers for every pod on the node.
struct Origin {
  io::Loop& loop;
  inpod::PodPtr pod;
  Cache cache;
  Allowance& allowance = Allowance::Unlimited();
  std::size_t in_flight = 0;
  bool warned_full = false;
};

// One of an origin's kMaxQueriesInFlight places, held until it is destroyed.
struct LeaveFlight {
  void operator()(Origin* origin) const {
    --origin->in_flight;
    origin->allowance.Return(need);
  }

  Need need;
};
using FlightSlot = std::unique_ptr<Origin, LeaveFlight>;
// Null if none is free, or if the origin cannot have that many sockets, or the memory for a message
// of that size.
[[nodiscard]] FlightSlot TakeFlightSlot(Origin& origin, std::size_t sockets,
                                        std::size_t message_bytes);

// Destroying it cancels it. The origin and the query must outlive it.
class Forward final : Pinned, io::Task {
 public:
  // Runs once, from the loop, and may destroy the forward. The response has the query's id.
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
  FlightSlot slot_;
  std::vector<Attempt> attempts_;  // One for each server. Asking the next leaves the others open.
  std::size_t steps_ = 0;
  Error last_error_;
  std::optional<Message> last_refusal_;  // The result, if no other server does better.
  io::Timer timer_;
};

}  // namespace culvert::dns
