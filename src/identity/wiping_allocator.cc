#include "identity/wiping_allocator.h"

#include <malloc.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(*-no-malloc,*-owning-memory,*-avoid-non-const-global-variables): an allocator.
namespace culvert::identity {
namespace {

// Workers do not wipe, because a handshake frees thousands of blocks, and libssl wipes its secrets
// itself.
constinit thread_local bool thread_wipes = false;

void* AllocateBlock(std::size_t size, const char* /*file*/, int /*line*/) {
  return size == 0 ? nullptr : std::malloc(size);
}

void FreeBlock(void* block, const char* /*file*/, int /*line*/) {
  if (thread_wipes && block != nullptr) OPENSSL_cleanse(block, ::malloc_usable_size(block));
  std::free(block);
}

void* ResizeBlock(void* block, std::size_t size, const char* file, int line) {
  if (!thread_wipes && size != 0) return std::realloc(block, size);
  void* moved = AllocateBlock(size, file, line);
  if (moved == nullptr && size != 0) return nullptr;
  if (moved != nullptr && block != nullptr) {
    std::memcpy(moved, block, std::min(size, ::malloc_usable_size(block)));
  }
  FreeBlock(block, file, line);
  return moved;
}

}  // namespace

bool WipeWhatOpenSslFrees() {
  thread_wipes = CRYPTO_set_mem_functions(AllocateBlock, ResizeBlock, FreeBlock) == 1;
  return thread_wipes;
}

}  // namespace culvert::identity
// NOLINTEND(*-no-malloc,*-owning-memory,*-avoid-non-const-global-variables)
