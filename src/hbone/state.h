// The state of a tunnel as plain data. A predecessor may send anything, so importing validates it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/shared_bytes.h"
#include "base/time.h"
#include "tls/record/session_state.h"

namespace culvert::hbone {

// proto/handover.proto explains the fields of these.
struct StreamState {
  std::uint32_t id = 0;
  std::int32_t send_window = 0;
  std::uint32_t receive_window = 0;
  std::uint32_t receive_window_size = 0;
  bool widened = false;
  SharedBytes unsent;
  bool finish_asked = false;
  bool end_sent = false;
  bool peer_ended = false;
};

struct SessionState {
  using SettingValues = std::map<std::uint32_t, std::uint32_t>;

  SettingValues our_settings;
  SettingValues peer_settings;
  std::uint32_t highest_stream_id = 0;
  std::uint32_t send_window = 0;
  std::uint32_t receive_window = 0;
  bool retiring = false;
  bool goaway_sent = false;
  std::vector<StreamState> streams;
  std::string unparsed;
};

struct TunnelState {
  tls::SessionState tls;
  SessionState http2;
  Duration idle{};  // The time since a stream was last opened on it.
};

}  // namespace culvert::hbone
