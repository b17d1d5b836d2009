// The text of one log line.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/log.h"
#include "base/time.h"

namespace culvert::log {

struct Event {
  WallTime time;
  Level level = Level::kInfo;
  std::string_view target;
  std::string_view message;
  std::span<const Field> fields;
};

// Appends exactly one line, with its newline, whatever the message and the values hold.
void AppendLine(std::string& out, Format format, const Event& event);

}  // namespace culvert::log
