// A command that changes this machine's rules or routes.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace culvert::machine {

struct Step {
  std::vector<std::string> command;  // The program and its arguments.
  bool may_fail = false;             // The redirection works without it.
};

// Runs the steps in order, without a shell, and returns the first failure. It goes on after that,
// since each step closes the machine further. The programs write their own errors to our standard
// error.
[[nodiscard]] Result<> RunSteps(const std::vector<Step>& steps);

}  // namespace culvert::machine
