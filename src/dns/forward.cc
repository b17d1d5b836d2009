#include "dns/forward.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"

namespace culvert::dns {
namespace {

// A server has this long to answer before the next is asked too. Servers of one list can disagree,
// so the first should win whenever it is healthy; when it is not, this is all that a query loses.
constexpr Duration kNextServerDelay = std::chrono::milliseconds(300);
constexpr std::size_t kQueryKib = 2;
// The request, the exchange and its socket each hold the message.
constexpr std::size_t kCopiesOfMessage = 3;

// Returns whether the C library would ask its next server after this answer.
bool IsRefusal(Bytes response) {
  const Rcode rcode = ReadHeader(response).value_or(Header()).rcode();
  return rcode == Rcode::kServFail || rcode == Rcode::kNotImp || rcode == Rcode::kRefused;
}

// The key holds everything that could change the response: who is asked, how, and all of the query
// but its id.
std::string CacheKey(const Route& route, const Query& query) {
  return fmt::format("{} {} {} {}", fmt::join(route.servers, ","),
                     static_cast<int>(route.transport), static_cast<int>(route.tcp_on_truncation),
                     AsText(query.wire).substr(sizeof(query.header.id)));
}

}  // namespace

Route Route::Addressed(const Nameserver& server, Transport transport) {
  return {.servers = {server}, .transport = transport};
}

Route Route::Configured(const ResolvConf& conf, std::uint16_t port) {
  Route route{.servers = conf.servers,
              .transport = conf.tcp_only ? Transport::kTcp : Transport::kUdp,
              .tcp_on_truncation = true,
              .rounds = conf.attempts,
              .round_time = conf.timeout};
  for (Nameserver& server : route.servers) server.address.port = port;
  return route;
}

QuerySlot TakeQuerySlot(Origin& origin, std::size_t sockets, std::size_t message_bytes) {
  if (origin.in_flight < kMaxQueriesInFlight) {
    const std::size_t kib = std::max(kQueryKib, kCopiesOfMessage * message_bytes / kKiB);
    const Resources resources{static_cast<std::uint16_t>(sockets), static_cast<std::uint16_t>(kib)};
    if (!origin.account.Take(resources)) return nullptr;
    ++origin.in_flight;
    return {&origin, ReleaseQuerySlot{resources}};
  }
  origin.account.OnLimit(Limit::kQueriesInFlight);
  if (!std::exchange(origin.warned_full, true)) {
    log::Warn(log::kDns, "{}/{} has {} DNS queries in flight; further ones fail until some end",
              origin.pod->ns(), origin.pod->name(), kMaxQueriesInFlight);
  }
  return nullptr;
}

Forward::Forward(Origin& origin, const Query& query, Route route, Instant deadline,
                 Callback callback)
    : origin_(origin),
      query_(query),
      route_(std::move(route)),
      deadline_(deadline),
      callback_(std::move(callback)),
      timer_(origin.loop, [this] { AskNext(); }) {
  origin.loop.Defer(*this);
}

void Forward::RunTask() {
  if (query_.plain) {
    cache_key_ = CacheKey(route_, query_);
    if (std::optional<Message> kept = origin_.cache.Find(cache_key_)) {
      return Complete(std::move(*kept));
    }
  }
  slot_ = TakeQuerySlot(origin_, route_.servers.size(), query_.wire.size());
  if (!slot_) return Complete(Fail("too many queries in flight"));
  attempts_.resize(route_.servers.size());
  AskNext();
}

void Forward::AskNext() {
  const Duration left = deadline_ - origin_.loop.now();
  while (!AllFailed()) {
    if (left <= Duration::zero() || steps_ == attempts_.size() * route_.rounds) {
      return Complete(Fail("no answer from {} in time", fmt::join(route_.servers, ", ")));
    }
    const std::size_t server = steps_++ % attempts_.size();
    if (!attempts_[server].failed) {
      if (const Result<> asked = Ask(server); !asked) NoteFailure(server, asked.error());
    }
    // The end of a round is waited out even if its last server has failed: the others have not.
    const bool ends_round = server + 1 == attempts_.size();
    if (ends_round ? !AllFailed() : !attempts_[server].failed) {
      return timer_.Start(std::min(left, ends_round ? route_.round_time : kNextServerDelay));
    }
  }
  Complete(std::unexpected(last_error_));
}

Result<> Forward::Ask(std::size_t server) {
  Attempt& attempt = attempts_[server];
  if (attempt.exchange) return attempt.exchange->Repeat();
  attempt.transport = route_.transport;
  attempt.exchange = std::make_unique<Exchange>(
      origin_.loop, query_,
      [this, server](Result<Message> response) { OnResponse(server, std::move(response)); });
  return attempt.exchange->Start(*origin_.pod, route_.servers[server], attempt.transport);
}

void Forward::OnResponse(std::size_t server, Result<Message> response) {
  Attempt& attempt = attempts_[server];
  if (response && route_.tcp_on_truncation && attempt.transport == Transport::kUdp &&
      ReadHeader(*response).value_or(Header()).truncated()) {
    attempt.transport = Transport::kTcp;
    const Result<> started =
        attempt.exchange->Start(*origin_.pod, route_.servers[server], attempt.transport);
    if (started) return;
    response = std::unexpected(started.error());
  }
  if (response && IsRefusal(*response)) {
    last_refusal_ = std::move(*response);
    response = Fail("declined to answer");
  }
  if (response) {
    if (query_.plain) origin_.cache.Store(cache_key_, *response);
    return Complete(std::move(response));
  }
  NoteFailure(server, response.error());
  const bool was_latest = steps_ % attempts_.size() == server + 1;
  if (was_latest || AllFailed()) AskNext();
}

void Forward::NoteFailure(std::size_t server, const Error& error) {
  attempts_[server] = {.failed = true};
  last_error_ = FailWith(route_.servers[server].ToString(), error).error();
}

bool Forward::AllFailed() const { return std::ranges::all_of(attempts_, &Attempt::failed); }

void Forward::Complete(Result<Message> result) {
  timer_.Cancel();
  attempts_.clear();
  slot_.reset();
  if (!result && last_refusal_) result = std::move(*last_refusal_);
  if (result) SetId(*result, query_.header.id);
  std::exchange(callback_, nullptr)(std::move(result));
}

}  // namespace culvert::dns
