// Reads a file that is rewritten in place, and refuses one that shows signs of being half written.
// The first half of a YAML file is often valid, and lacks the policies.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "base/error.h"

namespace culvert::xds {

class FinishedFile {
 public:
  FinishedFile(std::string path, std::size_t max_bytes);

  [[nodiscard]] const std::string& path() const { return path_; }
  // An error names the path. Its code is EAGAIN while some process has the file open for writing.
  [[nodiscard]] Result<std::string> Read() const;
  // Later texts are compared with this one.
  void Accept(std::string text) { accepted_ = std::move(text); }

 private:
  std::string path_;
  std::size_t max_bytes_;
  bool detects_writers_;
  std::string accepted_;
};

}  // namespace culvert::xds
