#include "tests/support/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/check.h"

namespace culvert::test {

namespace fs = std::filesystem;

EventLoop::EventLoop() : io_(std::make_unique<boost::asio::io_context>()) {}
EventLoop::~EventLoop() = default;

bool EventLoop::RunUntil(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  io_->restart();
  const auto work = boost::asio::make_work_guard(*io_);
  while (!done()) {
    if (io_->run_one_until(deadline) == 0) return false;
  }
  return true;
}

ScratchDirectory::ScratchDirectory() : root_(fs::temp_directory_path() / "culvert-test-XXXXXX") {
  CULVERT_CHECK(::mkdtemp(root_.data()) != nullptr);
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

std::string ScratchDirectory::Path(std::string_view name) const { return fs::path(root_) / name; }

void ScratchDirectory::Write(std::string_view name, std::string_view content) const {
  fs::create_directories(fs::path(Path(name)).parent_path());
  CULVERT_CHECK(std::ofstream(Path(name)) << content);
}

void ScratchDirectory::Link(std::string_view name, std::string_view target) const {
  fs::create_symlink(target, Path(name) + ".new");
  fs::rename(Path(name) + ".new", Path(name));
}

void ScratchDirectory::Remove(std::string_view name) const { fs::remove_all(Path(name)); }

}  // namespace culvert::test
