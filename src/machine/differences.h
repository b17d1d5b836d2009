// Compares the kernel's state with a plan, and gives the commands that make them agree.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "machine/kernel_state.h"
#include "machine/plan.h"
#include "machine/step.h"

namespace culvert::machine {

struct Difference {
  enum class Kind : std::uint8_t {
    kLoss,       // Traffic does not reach the proxy.
    kUnguarded,  // Traffic would leave in the clear after a loss.
    kUpkeep,
  };

  Kind kind = Kind::kUpkeep;
  std::string text;
  std::vector<Step> steps;  // There are none if nothing can be done.
};

// The differences are in the order in which to mend them. The nftables rules come last, and change
// in one transaction, so no connection passes between the old ones and the new.
[[nodiscard]] std::vector<Difference> Differences(const KernelState& state, const Plan& plan);
[[nodiscard]] std::vector<Step> RemovalSteps(const KernelState& state);

}  // namespace culvert::machine
