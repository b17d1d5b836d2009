#include "xds/client.h"

#include <optional>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/text.h"
#include "mesh/store.h"
#include "xds/demands.h"
#include "xds/request.h"
#include "xds/response.h"
#include "xds/subscription.h"

namespace culvert::xds {
namespace {

using EndKind = control::CallEnd::Kind;

constexpr std::string_view kDeltaMethod =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";

constexpr Duration kFirstRetry = std::chrono::milliseconds(20);
constexpr Duration kLongestRetry = std::chrono::seconds(15);
// A stream that served this long resets the backoff. A shorter one may be a server that flaps.
constexpr Duration kHealthyStream = std::chrono::seconds(1);

// These keep a NACK and its log line short, whatever the response held.
constexpr std::size_t kMaxListedRejections = 16;
constexpr std::size_t kMaxQuotedBytes = 256;

// Collects a response's errors, as "name: reason; name: reason".
class Rejections {
 public:
  void Add(std::string_view name, std::string_view reason) {
    if (++count_ > kMaxListedRejections) return;
    text_ +=
        fmt::format("{}{}: {}", count_ > 1 ? "; " : "", Printable(name.substr(0, kMaxQuotedBytes)),
                    Printable(reason.substr(0, kMaxQuotedBytes)));
  }

  [[nodiscard]] std::optional<std::string> Text() const {
    if (count_ == 0) return std::nullopt;
    if (count_ <= kMaxListedRejections) return text_;
    return fmt::format("{}; and {} more", text_, count_ - kMaxListedRejections);
  }

 private:
  std::string text_;
  std::size_t count_ = 0;
};

std::uint64_t& CounterFor(Terminations& terminations, EndKind kind) {
  if (kind == EndKind::kOk) return terminations.complete;
  if (kind == EndKind::kNotStarted) return terminations.connection_error;
  return kind == EndKind::kInterrupted ? terminations.reconnect : terminations.error;
}

}  // namespace

// The state of one resource type on the stream.
struct Client::TypeState {
  TypeState(Subscription::Type type, mesh::Store& store, TypeStats& counters,
            std::vector<std::string> root_namespaces = {})
      : subscription(type, store, std::move(root_namespaces)), stats(counters) {}

  Subscription subscription;
  TypeStats& stats;
  bool answered = false;
  std::unique_ptr<control::Pending> removal_timer;
};

struct Client::Applying {
  TypeState& state;
  Response response;
  std::shared_ptr<const void> publish_deferral;  // Others must not publish half of the response.
  Rejections rejections;
  std::unique_ptr<control::Pending> next_turn;
  // These demands came while the response was being applied. They wait, because what is held and
  // what is subscribed to are settled only at its end.
  std::vector<std::pair<std::string, Demands::Done>> demands;
};

Client::Client(control::Scheduler& scheduler, control::Channel& channel, mesh::Store& store,
               Node node, std::move_only_function<void()> on_sync, std::uint64_t seed, Mode mode)
    : scheduler_(scheduler),
      channel_(channel),
      store_(store),
      node_(std::move(node)),
      on_sync_(std::move(on_sync)),
      random_(seed),
      backoff_(kFirstRetry, kLongestRetry),
      addresses_(
          std::make_unique<TypeState>(Subscription::Type::kAddress, store, stats_.addresses)),
      authorizations_(std::make_unique<TypeState>(Subscription::Type::kAuthorization, store,
                                                  stats_.authorizations, node_.root_namespaces)) {
  if (mode == Mode::kOnDemand) {
    demands_ = std::make_unique<Demands>(scheduler, [this](const Request& ask) { Send(ask); });
  }
  Connect();
}

Client::~Client() = default;

void Client::Demand(const std::string& name, std::move_only_function<void()> done) {
  if (!demands_) return done();
  if (applying_) {
    applying_->demands.emplace_back(name, std::move(done));
    return;
  }
  if (addresses_->subscription.Holds(name)) return done();
  demands_->Add(name, std::move(done));
}

void Client::Connect() {
  call_ = channel_.Start(
      kDeltaMethod,
      {.on_message = [this](control::Message message) { OnResponse(std::move(message)); },
       .on_end = [this](const control::CallEnd& end) { OnEnd(end); }});
  timer_ = scheduler_.After(
      kAnswerDeadline, [this] { OnEnd({EndKind::kFailed, "the server did not answer in time"}); });
  for (TypeState* state : {addresses_.get(), authorizations_.get()}) {
    Request first = state->subscription.Open(may_list_versions_);
    first.node = &node_;
    if (demands_ && state == addresses_.get()) demands_->Narrow(first);
    state->answered = false;
    Send(first);
  }
}

void Client::Send(const Request& request) {
  if (call_) call_->Send(Serialize(request));
}

void Client::OnResponse(control::Message message) {
  Result<Response> response = Response::Parse(std::move(message));
  if (!response) {
    return OnEnd({EndKind::kFailed, "a response is malformed: " + response.error().message});
  }
  const std::string& type = response->type_url();
  if (type != kAddressType && type != kAuthorizationType) {
    log::Debug(log::kXds, "ignoring a response of type {}", type);
    return Send({.type_url = type, .nonce = response->nonce()});
  }
  TypeState& state = type == kAddressType ? *addresses_ : *authorizations_;
  ++state.stats.messages;
  applying_ =
      std::make_unique<Applying>(Applying{state, *std::move(response), store_.DeferPublishing()});
  if (ApplySome()) return FinishResponse();
  call_->Pause();
  ApplyRestLater();
}

// Returns whether the whole response has now been applied.
bool Client::ApplySome() {
  TypeState& state = applying_->state;
  Response& response = applying_->response;
  Demands* demands = &state == addresses_.get() ? demands_.get() : nullptr;
  for (std::size_t count = 0; count < kResourcesPerTurn; ++count) {
    if (const std::optional<Resource> resource = response.NextResource()) {
      state.stats.message_bytes += resource->body.value_or("").size();
      if (const Result<> applied = state.subscription.Apply(*resource); !applied) {
        ++state.stats.rejected_resources;
        applying_->rejections.Add(resource->name, applied.error().message);
      }
      if (demands != nullptr)
        demands->OnResource(*resource, state.subscription.Holds(resource->name));
    } else if (const std::optional<std::string_view> name = response.NextRemoval()) {
      if (demands != nullptr) demands->OnRemoval(*name, state.subscription.Holds(*name));
      state.subscription.Remove(*name);
    } else {
      return true;
    }
  }
  return false;
}

void Client::ApplyRestLater() {
  applying_->next_turn = scheduler_.After(Duration::zero(), [this] {
    if (!ApplySome()) return ApplyRestLater();
    FinishResponse();
    if (call_) call_->Resume();
  });
}

void Client::FinishResponse() {
  std::unique_ptr<Applying> applied = std::move(applying_);
  TypeState& state = applied->state;
  const Response& response = applied->response;
  // Nothing marks a resend's last part. Ordinary churn must not put the removal off for ever.
  const bool resent_some = state.subscription.TakeConfirmed();
  if (state.subscription.has_unconfirmed() &&
      (!state.answered || resent_some || response.resource_count() >= kResourcesPerTurn)) {
    RemoveUnconfirmedLater(state);
  }
  applied->publish_deferral.reset();
  store_.Publish();

  const std::optional<std::string> error = applied->rejections.Text();
  if (error) log::Warn(log::kXds, "rejected resources of {}: {}", response.type_url(), *error);
  log::Debug(log::kXds, "applied {} resources of {}", response.resource_count(),
             response.type_url());
  Send({.type_url = response.type_url(), .nonce = response.nonce(), .error = error});

  if (demands_) demands_->OnPublished();
  for (auto& [name, done] : applied->demands) Demand(name, std::move(done));

  const bool was_large = response.size_bytes() >= control::kReleaseStepBytes;
  applied.reset();
  if (was_large) control::ReturnFreeMemory();
  state.answered = true;
  if (!stats_.connected && authorizations_->answered && (addresses_->answered || demands_)) {
    OnAnswered();
  }
}

void Client::RemoveUnconfirmedLater(TypeState& state) {
  state.removal_timer = scheduler_.After(kResendQuietPeriod, [this, &state] {
    if (applying_ || call_->receiving()) return RemoveUnconfirmedLater(state);
    state.subscription.RemoveUnconfirmed();
    store_.Publish();
  });
}

void Client::OnAnswered() {
  timer_.reset();
  connected_at_ = scheduler_.Now();
  stats_.connected = true;
  stats_.stale_since.reset();
  const mesh::Snapshot& mesh = *store_.snapshot();
  log::Info(log::kXds, "in sync: {} workloads, {} services, {} policies", mesh.workload_count(),
            mesh.service_count(), mesh.policy_count());
  if (on_sync_) std::exchange(on_sync_, nullptr)();
}

void Client::OnEnd(const control::CallEnd& end) {
  // The store cannot undo half a response, so the rest must follow.
  if (applying_) {
    while (!ApplySome()) {
    }
    FinishResponse();
  }
  call_.reset();
  addresses_->removal_timer.reset();
  authorizations_->removal_timer.reset();
  ++CounterFor(stats_.terminations, end.kind);
  // It may be our list that was too large, for a server with a lower limit than istiod's default.
  may_list_versions_ = end.kind != EndKind::kTooLarge || !may_list_versions_;

  const bool was_connected = std::exchange(stats_.connected, false);
  if (was_connected) {
    stats_.stale_since = scheduler_.Now();
    if (scheduler_.Now() - connected_at_ >= kHealthyStream) backoff_.Reset();
  }
  const Duration wait = backoff_.NextWithJitter(random_);
  // istiod ends every stream after half an hour.
  const bool routine =
      was_connected && (end.kind == EndKind::kOk || end.kind == EndKind::kInterrupted);
  log::At(routine ? log::Level::kInfo : log::Level::kWarn, log::kXds,
          "xDS stream ended, retrying in {} ms: {}",
          std::chrono::duration_cast<std::chrono::milliseconds>(wait).count(), end.cause);
  timer_ = scheduler_.After(wait, [this] { Connect(); });
}

}  // namespace culvert::xds
