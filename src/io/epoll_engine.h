// The epoll engine, for hosts that lack or forbid io_uring.
#pragma once

#include <memory>

#include "io/engine.h"

namespace culvert::io {

[[nodiscard]] Result<std::unique_ptr<Engine>> MakeEpollEngine();

}  // namespace culvert::io
