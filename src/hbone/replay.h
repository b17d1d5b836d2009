// Brings a new nghttp2 session into the state of a predecessor's. Only this folder uses it.
#pragma once

#include <nghttp2/nghttp2.h>

#include <cstdint>
#include <string>

#include "base/error.h"
#include "hbone/state.h"

namespace culvert::hbone {

// nghttp2 can neither save nor load a session, so this plays both sides of a short conversation
// that ends in the same place, and throws the output away. The session's callbacks must ignore it.
//
// On success the session agrees with `state`, except that it takes the connection's receive window
// to be at least about `connection_window`. The result is the frame, if any, that makes that true,
// to be sent before any other.
[[nodiscard]] Result<std::string> Replay(nghttp2_session& session, const SessionState& state,
                                         std::uint32_t connection_window);

[[nodiscard]] std::uint32_t InitialWindowOf(const SessionState::SettingValues& settings);

}  // namespace culvert::hbone
