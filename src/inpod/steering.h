// Sending a port's new connections to another process that listens on it too.
#pragma once

#include <chrono>

#include "base/time.h"

namespace culvert::inpod {

// This is long enough for the handshakes that had begun to end, across a continent.
inline constexpr Duration kSteeringTime = std::chrono::milliseconds(200);

// Closing a listener resets its half-open connections, so none may begin shortly before. From now
// on the kernel prefers the listener that was bound second, and this one ignores every SYN: a
// client that still meets it tries again a second later. If the kernel refuses, the listener
// stays as it was.
void SteerAway(int listener);
// Call it just before closing the listener: the preference would outlive it. It goes on ignoring
// SYNs, unless it is `shared` with another process, which may go on using it.
void StopSteering(int listener, bool shared);

}  // namespace culvert::inpod
