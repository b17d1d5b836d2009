// Notices peers that have died with our data in flight.
#pragma once

#include <cstdint>

#include "base/pinned.h"
#include "base/time.h"
#include "io/engine.h"
#include "io/list.h"
#include "io/loop.h"

namespace culvert::io {

// Left alone, the kernel retransmits for a quarter of an hour. TCP_USER_TIMEOUT would shorten
// that, but it also ends connections whose peer is alive and merely not reading.
class StallMonitor : Pinned {
 public:
  class Subject : public ListHook<Subject> {
   public:
    [[nodiscard]] virtual SendProgress Progress() const = 0;
    // It must not destroy any subject.
    virtual void OnStalled() = 0;

   protected:
    Subject() = default;
    virtual ~Subject() = default;
    void StopMonitoring() { unlink(); }

   private:
    friend StallMonitor;
    std::uint8_t strikes_ = 0;
  };

  // A subject stalls after about `timeout` of unanswered retries. Zero means never.
  StallMonitor(Loop& loop, Duration timeout);

  // Monitors `subject` until all that it has sent is acknowledged.
  void NoteSend(Subject& subject);

 private:
  void Sweep();

  Duration period_;
  Timer timer_;
  List<Subject> sending_;
};

}  // namespace culvert::io
