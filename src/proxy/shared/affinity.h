// Remembers which worker has a pod's tunnels to a destination, and how many connections go there.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/pinned.h"
#include "base/random.h"

namespace culvert::proxy {

// It is a cache of fixed size that any thread may use. It can forget a pair or confuse two, and
// that costs only a handshake.
class Affinity : Pinned {
  struct Slot {
    std::atomic<std::uint32_t> tag;
    std::atomic<std::uint16_t> worker;  // One more than its index, or 0.
    std::atomic<std::uint16_t> connections;
  };

 public:
  // One connection of a pair, which is counted for as long as this lives.
  class Use {
   public:
    Use() = default;

    [[nodiscard]] std::optional<std::size_t> worker() const;
    void SetWorker(std::size_t index) const;
    // Returns how many other connections the pair has.
    [[nodiscard]] std::size_t others() const { return slot_->connections - 1U; }

   private:
    friend Affinity;
    struct Release {
      void operator()(Slot* slot) const { --slot->connections; }
    };

    explicit Use(Slot& slot) : slot_(&slot) { ++slot.connections; }

    std::unique_ptr<Slot, Release> slot_;
  };

  // With one worker it holds no memory, and must not be used.
  explicit Affinity(std::size_t workers) : slots_(workers > 1 ? kSlots : 0) {}

  [[nodiscard]] Use Find(std::string_view pod_uid, const IpAddress& destination, Random& random);

 private:
  static constexpr std::size_t kSlots = 32'768;
  static constexpr std::size_t kSlotsPerSet = 8;

  std::vector<Slot> slots_;
};

}  // namespace culvert::proxy
