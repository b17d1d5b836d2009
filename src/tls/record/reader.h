// Opens TLS 1.3 records in place, and follows the messages that come after the handshake.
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

// Must not be used again after a failure or kClosed.
class RecordReader {
 public:
  // Records and messages that carry no data cost us work and the peer no flow-control credit. No
  // honest peer sends this many in a row.
  static constexpr unsigned kMaxStepsWithoutData = 64;
  // The most that the fields of a NewSessionTicket can add up to.
  static constexpr std::size_t kMaxTicketBytes = (128 * kKiB) + 266;

  enum class Side : std::uint8_t { kClient, kServer };

  RecordReader(TrafficKey key, Side side) : key_(std::move(key)), side_(side) {}

  // The reading half of a session's state, but for `read.closed`.
  [[nodiscard]] static Result<RecordReader> Import(const SessionState& state);
  void Export(SessionState& state) const;

  // As Session::Read.
  [[nodiscard]] Result<Event> Read(MutableBytes& input);

  // Whether the peer has asked us to update our key since the last call.
  [[nodiscard]] bool TakeKeyUpdateRequest() { return std::exchange(key_update_requested_, false); }
  // How often the peer has updated its own since the last call. Call it after each Read.
  [[nodiscard]] std::uint8_t TakeKeyUpdateCount() { return std::exchange(key_updates_, 0); }
  // After a failure, what to tell the peer. Nothing, if the failure was its own alert.
  [[nodiscard]] std::optional<Alert> alert() const { return alert_; }

 private:
  // A handshake message, which may span records. Bodies are never kept.
  struct Message {
    std::array<std::uint8_t, 4> header{};
    std::uint8_t header_bytes = 0;  // Zero between messages.
    std::uint32_t body_bytes_left = 0;
  };

  [[nodiscard]] Result<> ImportUnopened(Bytes unopened);
  [[nodiscard]] Result<> ImportMessage(Bytes header, std::uint32_t body_bytes_left);
  // The next whole record, or nothing if the input ran out.
  [[nodiscard]] Result<MutableBytes> TakeRecord(MutableBytes& input);
  [[nodiscard]] Result<MutableBytes> TakeSplitRecord(MutableBytes& input);
  [[nodiscard]] Result<std::size_t> RecordSize(Bytes header);
  // kNeedInput for a record that has nothing for the caller.
  [[nodiscard]] Result<Event> OnRecord(MutableBytes record);
  [[nodiscard]] Result<Event> OnAlert(Bytes content);
  [[nodiscard]] Result<> OnHandshake(Bytes content);
  [[nodiscard]] Result<> OnMessageHeader();
  [[nodiscard]] Result<> OnKeyUpdate(Bytes rest_of_record);
  [[nodiscard]] Result<> CountStepWithoutData();
  [[nodiscard]] std::unexpected<Error> Refuse(Alert alert, std::string_view cause);

  TrafficKey key_;
  RecordBuffer split_;         // A record that did not arrive in one piece.
  bool split_opened_ = false;  // It is complete, and the caller may be looking at its plaintext.
  Message message_;
  unsigned steps_without_data_ = 0;
  Side side_;
  bool key_update_requested_ = false;
  std::uint8_t key_updates_ = 0;  // In one Read, so under kMaxStepsWithoutData.
  std::optional<Alert> alert_;
};

}  // namespace culvert::tls
