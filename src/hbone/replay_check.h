// A self-test that the loaded nghttp2 can do what a handover needs.
#pragma once

#include <string>

#include "base/error.h"

namespace culvert::hbone {

// Moves both ends of a small tunnel to new sessions, in memory, and uses it again. The result names
// the library and its version, and so does an error.
[[nodiscard]] Result<std::string> CheckReplay();

}  // namespace culvert::hbone
