// What the tunnels of one worker share.
#pragma once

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
  std::shared_ptr<const tls::RevocationList> revocations;  // May be null.
};

}  // namespace culvert::hbone
