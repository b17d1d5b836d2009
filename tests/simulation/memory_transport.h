// A handover's transport in memory, which passes simulated descriptors between two processes.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "base/pinned.h"
#include "handover/messages.h"
#include "handover/transport.h"
#include "tests/simulation/environment.h"

namespace culvert::simulation {

class MemoryTransport final : public handover::Transport, Pinned {
 public:
  // An observer sees a copy of each message at the moment when it is sent.
  using Observer = std::function<void(const handover::Message&)>;

  MemoryTransport(Environment& environment, test::ProcessId process, Observer observer);

  static void Connect(MemoryTransport& first, MemoryTransport& second);
  // Closes this end, as the death of its process does. Messages that it has not read are lost.
  void Close();

  [[nodiscard]] Result<> Send(const handover::EncodedMessage& message) const override;
  [[nodiscard]] Result<handover::EncodedMessage> Receive(
      std::optional<Duration> timeout) const override;
  void StopReceiving() const override { receiving_ = false; }
  void ReserveDescriptors(std::size_t /*connections*/) const override {}
  [[nodiscard]] Duration reply_timeout() const override { return std::chrono::seconds(5); }

 private:
  [[nodiscard]] handover::EncodedMessage CopyFor(test::ProcessId process,
                                                 const handover::EncodedMessage& message) const;

  Environment& environment_;
  test::ProcessId process_;
  Observer observer_;
  MemoryTransport* peer_ = nullptr;
  // These stand for the kernel's state, which a const transport can change.
  mutable std::deque<handover::EncodedMessage> inbox_;
  mutable bool receiving_ = true;
  bool closed_ = false;
};

}  // namespace culvert::simulation
