// Checks that the two ends of each tunnel agree on its flow-control windows.
#pragma once

#include <cstdint>
#include <map>

#include "base/pinned.h"
#include "hbone/state.h"
#include "proxy/shared/connection_group.h"
#include "tests/simulation/environment.h"
#include "tests/simulation/process.h"

namespace culvert::simulation {

// If each end has read every record that the other has written, then what one may send is exactly
// what the other expects. Exported states show both, whenever each of them was taken.
class WindowAudit : Pinned {
 public:
  explicit WindowAudit(Environment& environment) : environment_(environment) {}

  // Compares each tunnel of the group with the latest state of its other end.
  void Record(const proxy::ConnectionGroup& group);
  // Has the process export its tunnels, records them, and lets them carry on. It blocks, and no
  // handover may be under way.
  void Inspect(const Process& process);

 private:
  using Secret = decltype(tls::SessionState::Direction().secret.bytes);

  struct End {
    std::uint64_t records_read = 0;
    std::uint64_t records_written = 0;
    hbone::SessionState http2;
  };

  void Compare(const hbone::SessionState& sender, const hbone::SessionState& receiver);

  Environment& environment_;
  std::map<Secret, End> ends_;  // The key is the secret with which that end writes.
};

}  // namespace culvert::simulation
