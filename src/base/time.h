// The two kinds of time. Code that needs "now" is given it, so that tests own the clock.
#pragma once

#include <chrono>

namespace culvert {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;   // For deadlines.
using WallTime = std::chrono::system_clock::time_point;  // For certificates and logs.

}  // namespace culvert
