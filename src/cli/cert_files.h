// Writes keys and certificates so that no reader sees half a file, and no key is overwritten.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace culvert::cli {

struct FileToWrite {
  enum class Kind : std::uint8_t {
    kNewKey,          // Only its owner may read it.
    kNewCertificate,  // Anyone may read it.
    kReplacement,     // It keeps the old file's mode and owner. A symbolic link is followed.
  };

  Kind kind;
  std::string path;
  std::string_view content;
};

// Every file is on disk before the first gets its name. A failure leaves no new file behind.
[[nodiscard]] Result<> WriteFiles(std::span<const FileToWrite> files);

}  // namespace culvert::cli
