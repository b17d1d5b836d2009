// A node's proxy, and its upgrades.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "base/pinned.h"
#include "tests/simulation/handover_attempt.h"

namespace culvert::simulation {

class Node : Pinned {
 public:
  Node(Environment& environment, Fabric& fabric, Observers observers, std::size_t index);

  // Starts a successor, and a thread that hands over to it. Some attempts meet a fault if `faults`
  // is set. No upgrade may be under way.
  void StartUpgrade(bool faults);
  [[nodiscard]] bool upgrading() const { return upgrade_ && !upgrade_->finished(); }
  // Returns the newest process.
  [[nodiscard]] Process& process() { return *process_; }

 private:
  void Upgrade(bool faults);
  [[nodiscard]] std::unique_ptr<Process> StartProcess();

  Environment& environment_;
  Fabric& fabric_;
  Observers observers_;
  std::size_t index_;
  std::unique_ptr<Process> process_;
  std::optional<Thread> upgrade_;
};

}  // namespace culvert::simulation
