// Calls to a control-plane server. Messages are serialised protobufs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/pinned.h"
#include "control/message.h"
#include "control/scheduler.h"

namespace culvert::control {

struct CallEnd {
  enum class Kind : std::uint8_t {
    kOk,
    kNotStarted,   // There was no connection or no token, so the server never saw the call.
    kInterrupted,  // The call was cancelled or lost its connection, as when a server restarts.
    kTooLarge,     // One side's message was over the other's limit.
    kFailed,       // The call ended with any other status.
  };

  Kind kind = Kind::kOk;
  std::string cause;  // It may quote the server.
};

struct CallHandlers {
  std::move_only_function<void(Message)> on_message;
  std::move_only_function<void(const CallEnd&)> on_end;  // It runs once, and last.
};

// A call has no deadline of its own: its owner sets a timer and destroys it.
class Call : public Pending {
 public:
  // Queues a message, even while the connection is still being made.
  virtual void Send(std::string message) = 0;
  // Tells the server that nothing follows the queued messages.
  virtual void EndSending() = 0;
  // Call Pause() from within `on_message`. No handler runs until Resume(), and the server is held
  // back.
  virtual void Pause() = 0;
  virtual void Resume() = 0;
  // Returns whether part of a message has arrived, for this call or for one that shares its
  // connection.
  [[nodiscard]] virtual bool receiving() const = 0;
};

// Only the control thread uses a channel. It must outlive its calls.
class Channel : Pinned {
 public:
  virtual ~Channel() = default;

  // `method` is the path: "/package.Service/Method".
  [[nodiscard]] virtual std::unique_ptr<Call> Start(std::string_view method,
                                                    CallHandlers handlers) = 0;
};

}  // namespace culvert::control
