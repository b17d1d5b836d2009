// A date as messages and pages show it.
#pragma once

#include <string>

#include "base/time.h"

namespace culvert {

// Returns the form 2030-01-02T03:04:05Z.
[[nodiscard]] std::string TimeText(WallTime time);

}  // namespace culvert
