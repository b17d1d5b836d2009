// One run: two nodes carry traffic through one or more upgrades, all chosen by a seed.
#pragma once

#include <cstdint>

#include "tests/simulation/environment.h"

namespace culvert::simulation {

struct Outcome {
  std::uint64_t trace = 0;  // A hash of the scheduler's choices.
  Coverage coverage;

  bool operator==(const Outcome&) const = default;
};

// Reports each broken invariant as a failure of the running test.
Outcome Simulate(std::uint64_t seed);

}  // namespace culvert::simulation
