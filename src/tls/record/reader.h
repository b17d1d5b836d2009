// Decrypts TLS 1.3 records in place, and handles the messages that come after the handshake.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "tls/record/alert.h"
#include "tls/record/buffer.h"
#include "tls/record/session_state.h"
#include "tls/record/stream.h"
#include "tls/record/traffic_key.h"

namespace culvert::tls {

// A reader must not be used again after a failure or kClosed.
class RecordReader {
 public:
  // Records and messages that carry no data cost us work and the peer no flow-control credit. No
  // honest peer sends this many in a row.
  static constexpr unsigned kMaxStepsWithoutData = 64;
  // The fields of a NewSessionTicket cannot add up to more than this.
  static constexpr std::size_t kMaxTicketBytes = (128 * kKiB) + 266;

  enum class Side : std::uint8_t { kClient, kServer };

  RecordReader(TrafficKey key, Side side) : key_(std::move(key)), side_(side) {}

  // These import and export the read side of a session's state, except for `read.closed`.
  [[nodiscard]] static Result<RecordReader> Import(const SessionState& state);
  void Export(SessionState& state) const;

  // Behaves like Session::Read().
  [[nodiscard]] Result<Event> Read(MutableBytes& input);

  // Returns whether the peer has asked us to update our key since the last call.
  [[nodiscard]] bool TakeKeyUpdateRequest() { return std::exchange(key_update_requested_, false); }
  // Returns how often the peer has updated its own key since the last call. Call it after each
  // Read.
  [[nodiscard]] std::uint8_t TakeKeyUpdateCount() { return std::exchange(key_updates_, 0); }
  // Returns the alert to send after a failure, or nullopt if the failure was the peer's own alert.
  [[nodiscard]] std::optional<Alert> alert() const { return alert_; }

 private:
  // A handshake message, which may span records. Bodies are never kept.
  struct Message {
    std::array<std::uint8_t, 4> header{};
    std::uint8_t header_bytes = 0;  // It is zero between messages.
    std::uint32_t body_bytes_left = 0;
  };

  [[nodiscard]] Result<> ImportPartialRecord(Bytes partial_record);
  [[nodiscard]] Result<> ImportMessage(Bytes header, std::uint32_t body_bytes_left);
  // Returns the next whole record, or an empty span if the input ran out.
  [[nodiscard]] Result<MutableBytes> TakeRecord(MutableBytes& input);
  [[nodiscard]] Result<MutableBytes> TakeSplitRecord(MutableBytes& input);
  [[nodiscard]] Result<std::size_t> RecordSize(Bytes header);
  // Returns kNeedInput for a record that has nothing for the caller.
  [[nodiscard]] Result<Event> OnRecord(MutableBytes record);
  [[nodiscard]] Result<Event> OnAlert(Bytes content);
  [[nodiscard]] Result<> OnHandshake(Bytes content);
  [[nodiscard]] Result<> OnMessageHeader();
  [[nodiscard]] Result<> OnKeyUpdate(Bytes rest_of_record);
  [[nodiscard]] Result<> CountStepWithoutData();
  [[nodiscard]] std::unexpected<Error> Refuse(Alert alert, std::string_view cause);

  TrafficKey key_;
  RecordBuffer split_;  // A record that did not arrive in one piece.
  // `split_` is complete, and the caller may still be reading its plaintext.
  bool split_decrypted_ = false;
  Message message_;
  unsigned steps_without_data_ = 0;
  Side side_;
  bool key_update_requested_ = false;
  std::uint8_t key_updates_ = 0;  // Counts one Read, so kMaxStepsWithoutData bounds it.
  std::optional<Alert> alert_;
};

}  // namespace culvert::tls
