#pragma once

#include <cstdint>
#include <string_view>

namespace culvert::io {

enum class EngineKind : std::uint8_t { kIoUring, kEpoll };

[[nodiscard]] constexpr std::string_view EngineName(EngineKind kind) {
  return kind == EngineKind::kIoUring ? "io_uring" : "epoll";
}

}  // namespace culvert::io
