#include "hbone/path.h"

#include <algorithm>

#include "base/bytes.h"

namespace culvert::hbone {
namespace {

// A window must also cover the time that both proxies and both applications wait for a processor.
constexpr Duration kSchedulingDelay = std::chrono::milliseconds(25);
// On a shorter path a window grows in no time, so a head start would only cost memory.
constexpr Duration kLongPath = std::chrono::milliseconds(5);
// Until a stream has shown more, a path is taken to carry this much in a millisecond.
constexpr std::size_t kAssumedBytesPerMillisecond = 16 * kKiB;

}  // namespace

void Path::NoteGrowth(std::uint32_t size) { largest_window_ = std::max(largest_window_, size); }

// A sender that waits for credit uses half a window within one round trip.
bool Path::WindowHeldBack(Duration round, Duration recent_round_trip) const {
  return round < kSchedulingDelay + (2 * std::max(answer_time_, recent_round_trip));
}

std::size_t Path::NeededWindow() const {
  if (least_round_trip_ < kLongPath) return 0;
  const auto milliseconds =
      static_cast<std::size_t>(least_round_trip_ / std::chrono::milliseconds(1));
  return std::max<std::size_t>(largest_window_, milliseconds * kAssumedBytesPerMillisecond);
}

}  // namespace culvert::hbone
