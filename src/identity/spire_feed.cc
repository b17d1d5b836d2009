#include "identity/spire_feed.h"

#include <utility>

#include "base/log.h"

namespace culvert::identity {
namespace {

// The agent is on this machine, so trying it costs little.
constexpr Duration kFirstAgentRetry = std::chrono::milliseconds(250);
constexpr Duration kLongestAgentRetry = std::chrono::seconds(5);

}  // namespace

SpireFeed::SpireFeed(control::Scheduler& scheduler, control::Channel& channel, Random& random,
                     Topic topic)
    : scheduler_(scheduler),
      channel_(channel),
      random_(random),
      topic_(std::move(topic)),
      backoff_(kFirstAgentRetry, kLongestAgentRetry) {
  Subscribe();
}

void SpireFeed::Subscribe() {
  call_ = channel_.Start(
      topic_.method, {.on_message =
                          [this](control::Message message) {
                            OnMessage(message.bytes());
                            message.Wipe();
                          },
                      .on_end = [this](const control::CallEnd& end) { RetryLater(end.cause); }});
  call_->Send(topic_.make_request ? topic_.make_request() : "");
  call_->EndSending();
  timer_ = scheduler_.After(kFirstUpdateDeadline, [this] { RetryLater("no answer in time"); });
}

void SpireFeed::OnMessage(std::string_view message) {
  if (const Result<> taken = topic_.on_update(message); !taken) {
    return RetryLater("an update is unusable: " + taken.error().message);
  }
  timer_.reset();
  failure_.reset();
  backoff_.Reset();
}

void SpireFeed::RetryLater(std::string_view cause) {
  Error failure = Fail("the SPIRE agent: {}", cause).error();
  const bool is_new = !failure_ || failure_->message != failure.message;
  log::At(is_new ? log::Level::kWarn : log::Level::kDebug, log::kIdentity, "{}", failure.message);
  failure_ = std::move(failure);
  call_.reset();
  timer_ = scheduler_.After(backoff_.NextWithJitter(random_), [this] { Subscribe(); });
}

}  // namespace culvert::identity
