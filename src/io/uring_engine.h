// The io_uring engine. It needs Linux 6.1, for deferred task work.
#pragma once

#include <memory>

#include "io/engine.h"

namespace culvert::io {

[[nodiscard]] Result<std::unique_ptr<Engine>> MakeUringEngine();

}  // namespace culvert::io
