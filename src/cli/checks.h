// What `culvert check` looks at. Nothing here opens a connection or changes the machine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/environment.h"
#include "config/settings.h"

namespace culvert::app {

struct Finding {
  // A fault keeps the proxy from starting or from working. A warning may be meant.
  enum class Result : std::uint8_t { kOk, kWarning, kFault };

  std::string subject;
  Result result = Result::kOk;
  std::string detail;
  std::string remedy;  // Empty only for kOk.
};

// The variables that `settings` was read from, and the files that it names.
[[nodiscard]] std::vector<Finding> CheckConfiguration(const Environment& env,
                                                      const Settings& settings);
[[nodiscard]] Finding CheckLocalFile(const std::string& path);
// Capabilities, kernel features, limits and libraries.
[[nodiscard]] std::vector<Finding> CheckMachine(const Settings& settings);

}  // namespace culvert::app
