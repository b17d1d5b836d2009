// Sending a port's new connections to another process that listens on it too.
#pragma once

#include <chrono>

#include "base/time.h"

namespace culvert::inpod {

// Long enough for the handshakes that had begun to end, across a continent.
inline constexpr Duration kSteeringTime = std::chrono::milliseconds(200);

// Closing a listener resets its half-open connections, so none may begin shortly before. From now
// on the kernel prefers the listener that was bound second, and this one ignores every SYN: a
// client that still meets it tries again a second later. If the kernel refuses, the listener
// stays as it was.
void SteerAway(int listener);
// Call it just before closing the listener. The preference would outlive it, and so would its
// deafness, should another process hold it too.
void StopSteering(int listener);

}  // namespace culvert::inpod
