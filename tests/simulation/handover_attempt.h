// One run of the real handover between two processes, with at most one fault at a random step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/pinned.h"
#include "tests/simulation/memory_transport.h"
#include "tests/simulation/process.h"
#include "tests/simulation/traffic.h"
#include "tests/simulation/window_audit.h"

namespace culvert::simulation {

// These follow a handover, and must outlive it.
struct Observers {
  Traffic& traffic;
  WindowAudit& windows;
};

class HandoverAttempt : Pinned {
 public:
  enum class Fault : std::uint8_t { kNone, kPredecessorDies, kSuccessorDies, kSuccessorGivesUp };

  HandoverAttempt(Environment& environment, Observers observers, std::size_t node,
                  Process& predecessor, Process& successor);

  // Blocks until both sides have returned, and tells whether the predecessor succeeded.
  [[nodiscard]] bool Run(Fault fault);

 private:
  void RunSuccessor();
  void Inject(Fault fault);
  void Observe(const handover::Message& message);
  void ObserveOffer(const handover::Offer& offer);
  void ObserveRelease(const handover::Release& release);

  Environment& environment_;
  Observers observers_;
  std::size_t node_;
  Process& predecessor_;
  Process& successor_;
  MemoryTransport predecessor_end_;
  MemoryTransport successor_end_;
  std::vector<std::vector<test::SimSocket*>> offered_;  // The sockets of each group on offer.
  std::size_t messages_ = 0;
  std::string_view stage_ = "before an offer";
  bool injected_ = false;
  bool over_ = false;
};

}  // namespace culvert::simulation
