// Assertions, on in every build. They guard our own invariants: no input may reach one.
#pragma once

#include <source_location>

namespace culvert {

[[noreturn]] void CheckFailed(const char* condition,
                              std::source_location where = std::source_location::current());

}  // namespace culvert

#define CULVERT_CHECK(condition) \
  (__builtin_expect(!!(condition), 1) ? void() : ::culvert::CheckFailed(#condition))
