// What the tunnels of one worker share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "hbone/settings.h"
#include "io/loop.h"

namespace culvert::tls {
class RevocationList;
}

namespace culvert::hbone {

// It must outlive every tunnel, and every handle of a stream.
struct Context {
  io::Loop& loop;
  Settings settings;
  std::size_t spare_window_bytes = 0;  // What is left of this worker's share of the budget.
  // This is what is left for the bytes that streams with widened windows really hold. It can go
  // below zero.
  std::int64_t spare_widened_bytes = static_cast<std::int64_t>(spare_window_bytes);
  std::shared_ptr<const tls::RevocationList> revocations;  // May be null.
};

}  // namespace culvert::hbone
