// The groups that one worker has been offered, until it hears whether they are its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/pinned.h"
#include "io/tracker.h"
#include "proxy/migration/pending_import.h"

namespace culvert::proxy {

class Importer : Pinned {
 public:
  // A ticket tells apart the groups of all handovers that are under way.
  using Ticket = std::uint64_t;

  [[nodiscard]] Result<> Prepare(Ticket ticket, ServedPod& pod, ConnectionGroup group) {
    const Result<PendingImport*> pending = PendingImport::Prepare(pod, std::move(group));
    if (!pending) return std::unexpected(pending.error());
    pending_.try_emplace(ticket, *pending);
    return {};
  }

  // Returns how many connections it has taken on. A group whose pod has gone is lost with it.
  std::size_t Conclude(Ticket ticket, bool released, Duration away = {}) {
    const auto entry = pending_.extract(ticket);
    PendingImport* pending = entry ? entry.mapped().get() : nullptr;
    if (pending == nullptr) return 0;
    const std::size_t count = released ? pending->connection_count() : 0;
    if (released) {
      pending->Activate(away);
    } else {
      pending->Abandon();
    }
    return count;
  }

 private:
  std::map<Ticket, io::Tracker<PendingImport>> pending_;
};

}  // namespace culvert::proxy
