// The interface through which a handover stops and exports whatever reads channels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "io/channel.h"
#include "io/channel_state.h"
#include "io/tracker.h"

namespace culvert::proxy {
struct ConnectionGroup;  // The layers below the proxy only pass it on.
}

namespace culvert::io {

// A connection or a tunnel. A root moves as one group with the readers of all the streams that it
// carries. The exporter freezes their channels, waits until all have quiesced, and exports them.
// Then it either thaws the channels, or disowns them and calls Depart().
class Movable : public Trackable {
 public:
  // A later value takes precedence over an earlier one within a group.
  enum class Readiness : std::uint8_t { kReady, kNotNow, kNever };

  // The time that a move takes depends on these.
  struct Load {
    std::size_t connections = 0;
    std::size_t queued_bytes = 0;
    std::size_t spent_window_bytes = 0;
  };

  struct CarriedStream {
    const Channel* channel;
    std::uint32_t id;
  };

  // Returns the channels that it reads. Either may be null.
  [[nodiscard]] virtual std::array<Channel*, 2> channels() const = 0;
  [[nodiscard]] virtual std::vector<CarriedStream> CarriedStreams() const = 0;
  // Tells whether it begins a group, because no tunnel carries it.
  [[nodiscard]] virtual bool IsRoot() const = 0;
  [[nodiscard]] virtual Load MeasureLoad() const = 0;
  [[nodiscard]] virtual Readiness CheckReadiness() const = 0;
  // Tells whether it has no work pending, apart from what its channels have.
  [[nodiscard]] virtual bool Quiesced() const = 0;
  // Adds its state to `group`. `exported` has the states of channels(), in their order.
  virtual void Export(proxy::ConnectionGroup& group, std::array<ChannelState, 2> exported) = 0;
  // If this is true the exported state is stale, and using it could repeat a nonce.
  [[nodiscard]] virtual bool ChangedSinceExport() const = 0;
  // Ends it silently, because the successor carries on. It may be destroyed in this call.
  virtual void Depart() = 0;
  // Tells a root that it will not move, so it should take on no new work.
  virtual void StayBehind() = 0;

 protected:
  Movable() = default;
  virtual ~Movable() = default;
};

}  // namespace culvert::io
