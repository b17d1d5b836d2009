// One line of the report of `culvert check`.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "base/error.h"

namespace culvert::machine {

// A fault keeps the proxy from starting or from working. A warning may be intended.
enum class Outcome : std::uint8_t { kOk, kWarning, kFault };

struct Finding {
  std::string subject;
  Outcome outcome = Outcome::kOk;
  std::string detail;
  std::string remedy;  // It is empty only for kOk.
};

// Reports `success` if `trial` worked, and otherwise its error with `failure` and `remedy`.
template <typename T>
Finding FindingOf(std::string subject, const Result<T>& trial, std::string success, Outcome failure,
                  std::string remedy) {
  if (trial) return {std::move(subject), Outcome::kOk, std::move(success)};
  return {std::move(subject), failure, trial.error().message, std::move(remedy)};
}

}  // namespace culvert::machine
