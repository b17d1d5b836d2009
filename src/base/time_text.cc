#include "base/time_text.h"

#include <fmt/chrono.h>

namespace culvert {

std::string TimeText(WallTime time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
}

}  // namespace culvert
