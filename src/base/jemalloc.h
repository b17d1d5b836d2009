// jemalloc's mallctl() interface. Under another allocator, such as a sanitizer's, every call fails.
#pragma once

#include "base/error.h"

namespace culvert::jemalloc {

// Triggers an action that takes no value, such as "thread.tcache.flush".
Result<> Run(const char* name);
Result<bool> GetFlag(const char* name);
Result<> SetFlag(const char* name, bool value);
Result<> SetText(const char* name, const char* value);

}  // namespace culvert::jemalloc
