// Profiles in the format that `pprof` reads.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "admin/http/message.h"
#include "base/time.h"

namespace culvert::admin {

// The innermost frame is first. Each address lies within the running or calling instruction.
using Stack = std::vector<std::uintptr_t>;

struct Profile {
  struct Measure {
    std::string_view name;  // Both are static.
    std::string_view unit;
  };
  struct Tally {
    std::int64_t count = 0;
    std::int64_t amount = 0;
  };

  Measure count;
  Measure amount;
  std::int64_t period = 0;  // The amount between two samples.
  Duration duration{};
  std::map<Stack, Tally> stacks;
};

// The encoding names this process's functions, so that a reader needs no copy of the program.
[[nodiscard]] BodySource EncodeProfile(Profile profile);

}  // namespace culvert::admin
