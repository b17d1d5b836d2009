#include "base/log.h"

namespace culvert::log {

bool Enabled(Level level, std::string_view /*target*/) { return level <= Level::kInfo; }

void Write(Level /*level*/, std::string_view target, std::string_view message,
           std::span<const Field> /*fields*/) {
  fmt::print("{}\t{}\n", target, message);
}

}  // namespace culvert::log
