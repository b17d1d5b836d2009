#include "base/jemalloc.h"

#include <cstddef>

// The symbol is weak, so it is null in a program with another allocator.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int mallctl(const char* name, void* old_value, std::size_t* old_size,
                                     void* new_value, std::size_t new_size);

namespace culvert::jemalloc {
namespace {

Result<> Control(const char* name, bool* old_value, void* new_value, std::size_t new_size) {
  if (mallctl == nullptr) return Fail("the allocator is not jemalloc");
  std::size_t old_size = sizeof(bool);
  const int code =
      mallctl(name, old_value, old_value != nullptr ? &old_size : nullptr, new_value, new_size);
  if (code != 0) return FailErrno(fmt::format("jemalloc's {}", name), code);
  return {};
}

}  // namespace

Result<> Run(const char* name) { return Control(name, nullptr, nullptr, 0); }

Result<bool> GetFlag(const char* name) {
  bool value = false;
  if (const Result<> got = Control(name, &value, nullptr, 0); !got) {
    return std::unexpected(got.error());
  }
  return value;
}

Result<> SetFlag(const char* name, bool value) {
  return Control(name, nullptr, &value, sizeof(value));
}

Result<> SetText(const char* name, const char* value) {
  return Control(name, nullptr, static_cast<void*>(&value), sizeof(value));
}

}  // namespace culvert::jemalloc
