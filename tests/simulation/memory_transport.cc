#include "tests/simulation/memory_transport.h"

#include <gtest/gtest.h>

#include <cerrno>
#include <chrono>
#include <utility>

#include "handover/codec.h"

namespace culvert::simulation {

MemoryTransport::MemoryTransport(Environment& environment, test::ProcessId process,
                                 Observer observer)
    : environment_(environment), process_(process), observer_(std::move(observer)) {}

void MemoryTransport::Connect(MemoryTransport& first, MemoryTransport& second) {
  first.peer_ = &second;
  second.peer_ = &first;
}

void MemoryTransport::Close() {
  closed_ = true;
  receiving_ = false;
  inbox_.clear();
}

Result<> MemoryTransport::Send(const handover::EncodedMessage& message) const {
  if (closed_ || !peer_->receiving_) return FailErrno("send", EPIPE);
  peer_->inbox_.push_back(CopyFor(peer_->process_, message));
  const Result<handover::Message> decoded = handover::Decode(CopyFor(test::kNoProcess, message));
  if (decoded) {
    observer_(*decoded);
  } else {
    ADD_FAILURE() << decoded.error().message;
  }
  return {};
}

Result<handover::EncodedMessage> MemoryTransport::Receive(std::optional<Duration> timeout) const {
  Scheduler& scheduler = environment_.scheduler;
  const auto readable = [this] { return !inbox_.empty() || !receiving_ || peer_->closed_; };
  if (!scheduler.Await(readable, timeout ? scheduler.now() + *timeout : Instant::max())) {
    return FailErrno("receive", ETIMEDOUT);
  }
  // A slow receiver lets timers fire on connections that are frozen.
  if (environment_.OneIn(10)) {
    scheduler.Sleep(std::chrono::milliseconds(environment_.random.Below(200)));
  }
  if (inbox_.empty()) return FailErrno("receive", ECONNRESET);
  handover::EncodedMessage message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

handover::EncodedMessage MemoryTransport::CopyFor(test::ProcessId process,
                                                  const handover::EncodedMessage& message) const {
  handover::EncodedMessage copy;
  copy.bytes = message.bytes;
  for (const UniqueFd& fd : message.descriptors) {
    copy.descriptors.emplace_back(environment_.network.Duplicate(fd.get(), process));
  }
  return copy;
}

}  // namespace culvert::simulation
