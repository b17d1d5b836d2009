// The state of a relay as plain data.
#pragma once

#include <cstdint>
#include <optional>

#include "base/failure.h"

namespace culvert::proxy {

enum class RelayEnd : std::uint8_t { kClient, kServer };

struct LegFailure {
  RelayEnd end;
  Failure cause;
};

// Another process needs this and the two channels to carry a relay on.
struct RelayState {
  bool client_ended = false;
  bool server_ended = false;
  // One leg has failed, and what it had sent is still owed to the other.
  std::optional<LegFailure> failure;
  bool discarded_data = false;
};

}  // namespace culvert::proxy
