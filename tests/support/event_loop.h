// A real event loop and a scratch directory, without the headers that they need.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/pinned.h"
#include "control/scheduler.h"

namespace culvert::test {

class EventLoop : Pinned {
 public:
  EventLoop();
  ~EventLoop();

  [[nodiscard]] boost::asio::io_context& io() { return *io_; }
  // Returns false if a minute passes first.
  [[nodiscard]] bool RunUntil(const std::function<bool()>& done);

 private:
  std::unique_ptr<boost::asio::io_context> io_;
};

// Names are relative to the directory. Any failure aborts.
class ScratchDirectory : Pinned {
 public:
  ScratchDirectory();
  ~ScratchDirectory();

  [[nodiscard]] std::string Path(std::string_view name) const;
  // Writes the file in place, and makes directories as needed.
  void Write(std::string_view name, std::string_view content) const;
  // Makes or replaces a symbolic link in one step.
  void Link(std::string_view name, std::string_view target) const;
  void Remove(std::string_view name) const;

 private:
  std::string root_;
};

}  // namespace culvert::test
