#include "base/check.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

#include "base/log.h"

namespace culvert {

void CheckFailed(const char* condition, std::source_location where) {
  fmt::print(stderr, "{}:{}: check failed: {}\n", where.file_name(), where.line(), condition);
  log::Flush();
  std::abort();
}

}  // namespace culvert
