// The parcels that one worker has been offered, until it hears whether they are its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/pinned.h"
#include "io/tracker.h"
#include "proxy/landing.h"

namespace culvert::proxy {

class Reception : Pinned {
 public:
  // Tells apart the parcels of all exchanges that are under way.
  using Ticket = std::uint64_t;

  [[nodiscard]] Result<> Prepare(Ticket ticket, ServedPod& pod, Parcel parcel) {
    const Result<Landing*> landing = Landing::Prepare(pod, std::move(parcel));
    if (!landing) return std::unexpected(landing.error());
    landings_.try_emplace(ticket, *landing);
    return {};
  }

  // Returns how many connections it has taken on. A parcel whose pod has gone is lost with it.
  std::size_t Conclude(Ticket ticket, bool released, Duration away = {}) {
    const auto entry = landings_.extract(ticket);
    Landing* landing = entry ? entry.mapped().get() : nullptr;
    if (landing == nullptr) return 0;
    const std::size_t count = released ? landing->connection_count() : 0;
    if (released) {
      landing->Activate(away);
    } else {
      landing->Abandon();
    }
    return count;
  }

 private:
  std::map<Ticket, io::Tracker<Landing>> landings_;
};

}  // namespace culvert::proxy
