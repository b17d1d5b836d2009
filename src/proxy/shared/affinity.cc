#include "proxy/shared/affinity.h"

#include <algorithm>
#include <span>

#include "mesh/hash.h"

namespace culvert::proxy {

std::optional<std::size_t> Affinity::Use::worker() const {
  const std::size_t stored = slot_->worker;
  return stored == 0 ? std::nullopt : std::optional(stored - 1);
}

void Affinity::Use::SetWorker(std::size_t index) const {
  slot_->worker = static_cast<std::uint16_t>(index + 1);
}

Affinity::Use Affinity::Find(std::string_view pod_uid, const IpAddress& destination,
                             Random& random) {
  const std::uint64_t hash = mesh::Hash(pod_uid, destination);
  const auto tag = static_cast<std::uint32_t>(hash >> 32U) | 1U;
  const std::span<Slot> set =
      std::span(slots_).subspan(hash % (kSlots / kSlotsPerSet) * kSlotsPerSet, kSlotsPerSet);
  // Slots are taken in order and never given back, so none after an empty one is in use.
  auto found = std::ranges::find_if(
      set, [tag](const Slot& slot) { return slot.tag == tag || slot.tag == 0; });
  if (found == set.end()) found = set.begin() + static_cast<int>(random.Below(kSlotsPerSet));
  if (found->tag != tag) {
    found->tag = tag;
    found->worker = 0;
  }
  return Use(*found);
}

}  // namespace culvert::proxy
