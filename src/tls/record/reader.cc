#include "tls/record/reader.h"

#include <openssl/err.h>

#include <algorithm>

#include "base/cursor.h"
#include "tls/record/record.h"

namespace culvert::tls {
namespace {

// Splits off the first `count` bytes, or as many as there are.
template <typename Span>
Span TakeUpTo(Span& bytes, std::size_t count) {
  const Span front = bytes.first(std::min(count, bytes.size()));
  bytes = bytes.subspan(front.size());
  return front;
}

}  // namespace

Result<RecordReader> RecordReader::Import(const SessionState& state) {
  Result<TrafficKey> key =
      TrafficKey::Import(state.cipher_suite, state.read, TrafficKey::Use::kDecrypt);
  if (!key) return std::unexpected(std::move(key).error());
  RecordReader reader(*std::move(key), state.server ? Side::kServer : Side::kClient);
  Result<> valid = reader.ImportPartialRecord(state.partial_record);
  if (valid) valid = reader.ImportMessage(state.message_header, state.message_bytes_left);
  if (!valid) return std::unexpected(std::move(valid).error());
  if (state.steps_without_data > kMaxStepsWithoutData) {
    return Fail("the count of records without data is out of range");
  }
  reader.steps_without_data_ = state.steps_without_data;
  return reader;
}

Result<> RecordReader::ImportPartialRecord(Bytes partial_record) {
  if (partial_record.size() >= kHeaderBytes) {
    const Result<std::size_t> size = RecordSize(partial_record);
    if (!size || partial_record.size() >= *size)
      return Fail("the undecrypted bytes are not a partial record");
  }
  split_.Append(partial_record);
  return {};
}

Result<> RecordReader::ImportMessage(Bytes header, std::uint32_t body_bytes_left) {
  const auto malformed = [] { return Fail("the partial handshake message is malformed"); };
  if (header.size() > message_.header.size()) return malformed();
  std::ranges::copy(header, message_.header.begin());
  message_.header_bytes = static_cast<std::uint8_t>(header.size());
  if (header.size() == message_.header.size() && (!OnMessageHeader() || body_bytes_left == 0)) {
    return malformed();
  }
  if (body_bytes_left > message_.body_bytes_left) return malformed();
  message_.body_bytes_left = body_bytes_left;
  return {};
}

void RecordReader::Export(SessionState& state) const {
  state.cipher_suite = std::to_underlying(key_.state().suite);
  state.server = side_ == Side::kServer;
  state.read.secret = key_.state().secret;
  state.read.sequence = key_.state().sequence;
  const Bytes partial_record = split_decrypted_ ? Bytes() : split_.bytes();
  state.partial_record.assign(partial_record.begin(), partial_record.end());
  const Bytes header = Bytes(message_.header).first(message_.header_bytes);
  state.message_header.assign(header.begin(), header.end());
  state.message_bytes_left = message_.body_bytes_left;
  state.steps_without_data = steps_without_data_;
}

Result<Event> RecordReader::Read(MutableBytes& input) {
  while (true) {  // Each iteration consumes a record of the input.
    if (std::exchange(split_decrypted_, false)) split_.Release();
    if (input.empty()) return Event{};
    const Result<MutableBytes> record = TakeRecord(input);
    if (!record) return std::unexpected(record.error());
    if (record->empty()) return Event{};
    Result<Event> event = OnRecord(*record);
    if (!event || event->kind != Event::Kind::kNeedInput) return event;
  }
}

Result<MutableBytes> RecordReader::TakeRecord(MutableBytes& input) {
  if (split_.empty() && input.size() >= kHeaderBytes) {
    const Result<std::size_t> size = RecordSize(input);
    if (!size) return std::unexpected(size.error());
    if (*size <= input.size()) return TakeUpTo(input, *size);
  }
  return TakeSplitRecord(input);
}

Result<MutableBytes> RecordReader::TakeSplitRecord(MutableBytes& input) {
  if (split_.size() < kHeaderBytes) split_.Append(TakeUpTo(input, kHeaderBytes - split_.size()));
  if (split_.size() < kHeaderBytes) return MutableBytes();
  const Result<std::size_t> size = RecordSize(split_.bytes());
  if (!size) return std::unexpected(size.error());
  split_.Append(TakeUpTo(input, *size - split_.size()));
  if (split_.size() < *size) return MutableBytes();
  split_decrypted_ = true;
  return split_.bytes();
}

// The header's version field is authenticated, and otherwise ignored (RFC 8446, section 5.1).
Result<std::size_t> RecordReader::RecordSize(Bytes header) {
  if (header[0] != std::to_underlying(ContentType::kApplicationData)) {
    return Refuse(Alert::kUnexpectedMessage,
                  fmt::format("an unprotected record of type {} after the handshake", header[0]));
  }
  const std::size_t size = kHeaderBytes + ((std::size_t{header[3]} << 8U) | header[4]);
  if (size > kMaxRecordBytes) {
    return Refuse(Alert::kRecordOverflow, fmt::format("an oversized record of {} bytes", size));
  }
  if (size < kRecordOverheadBytes) {
    return Refuse(Alert::kBadRecordMac, fmt::format("an undersized record of {} bytes", size));
  }
  return size;
}

Result<Event> RecordReader::OnRecord(MutableBytes record) {
  if (!key_.Decrypt(record)) {
    ERR_clear_error();
    return Refuse(Alert::kBadRecordMac, "a record that fails authentication");
  }
  Bytes inner = record.first(record.size() - kTagBytes).subspan(kHeaderBytes);
  while (!inner.empty() && inner.back() == 0) inner = inner.first(inner.size() - 1);  // Padding.
  if (inner.empty()) return Refuse(Alert::kUnexpectedMessage, "a record with no content type");
  const ContentType type{inner.back()};
  const Bytes content = inner.first(inner.size() - 1);

  if (message_.header_bytes != 0 && type != ContentType::kHandshake) {
    return Refuse(Alert::kUnexpectedMessage, "another record amid a handshake message");
  }
  if (type == ContentType::kApplicationData && !content.empty()) [[likely]] {
    steps_without_data_ = 0;
    return Event{.kind = Event::Kind::kPlaintext, .plaintext = content};
  }
  if (const Result<> counted = CountStepWithoutData(); !counted) {
    return std::unexpected(counted.error());
  }
  switch (type) {
    case ContentType::kApplicationData:
      return Event{};
    case ContentType::kAlert:
      return OnAlert(content);
    case ContentType::kHandshake:
      if (const Result<> read = OnHandshake(content); !read) return std::unexpected(read.error());
      return Event{};
  }
  return Refuse(Alert::kUnexpectedMessage,
                fmt::format("a record of unknown type {}", std::to_underlying(type)));
}

Result<Event> RecordReader::OnAlert(Bytes content) {
  if (content.empty()) return Refuse(Alert::kUnexpectedMessage, "an empty alert");
  if (content.size() != 2) return Refuse(Alert::kDecodeError, "a malformed alert");
  // The level says nothing in TLS 1.3: all alerts are fatal but these two.
  const Alert alert{content[1]};
  if (alert == Alert::kCloseNotify) return Event{.kind = Event::Kind::kClosed};
  if (alert == Alert::kUserCanceled) return Event{};
  return FailPeerAlert(content[1]);
}

Result<> RecordReader::OnHandshake(Bytes content) {
  if (content.empty()) return Refuse(Alert::kUnexpectedMessage, "an empty handshake record");
  while (!content.empty()) {
    if (message_.header_bytes < message_.header.size()) {
      message_.header.at(message_.header_bytes++) = TakeUpTo(content, 1).front();
      if (message_.header_bytes < message_.header.size()) continue;
      if (Result<> valid = OnMessageHeader(); !valid) return valid;
    } else if (HandshakeType{message_.header[0]} == HandshakeType::kKeyUpdate) {
      return OnKeyUpdate(content);
    } else {  // Session tickets are skipped, because we never resume.
      const Bytes skipped = TakeUpTo(content, message_.body_bytes_left);
      message_.body_bytes_left -= static_cast<std::uint32_t>(skipped.size());
      if (message_.body_bytes_left == 0) message_ = {};
    }
  }
  return {};
}

Result<> RecordReader::OnMessageHeader() {
  const HandshakeType type{message_.header[0]};
  const std::uint32_t size = Cursor(Bytes(message_.header).subspan(1)).TakeU24().value_or(0);
  const bool is_ticket = type == HandshakeType::kNewSessionTicket && side_ == Side::kClient;
  if (!is_ticket && type != HandshakeType::kKeyUpdate) {
    return Refuse(Alert::kUnexpectedMessage,
                  fmt::format("handshake message {} after the handshake", message_.header[0]));
  }
  if (size == 0 || size > (is_ticket ? kMaxTicketBytes : 1)) {
    return Refuse(
        Alert::kDecodeError,
        fmt::format("a {} of {} bytes", is_ticket ? "session ticket" : "KeyUpdate", size));
  }
  message_.body_bytes_left = size;
  return CountStepWithoutData();
}

Result<> RecordReader::OnKeyUpdate(Bytes rest_of_record) {
  // Whatever followed would have been protected by the key that the message retires.
  if (rest_of_record.size() != 1) {
    return Refuse(Alert::kUnexpectedMessage, "a KeyUpdate that does not end its record");
  }
  const std::uint8_t request = rest_of_record.front();
  if (request > 1) return Refuse(Alert::kIllegalParameter, "a KeyUpdate with an unknown request");
  if (request == 1) key_update_requested_ = true;
  ++key_updates_;
  message_ = {};
  Result<> updated = key_.Update();
  if (!updated) alert_ = Alert::kInternalError;
  return updated;
}

Result<> RecordReader::CountStepWithoutData() {
  if (++steps_without_data_ <= kMaxStepsWithoutData) return {};
  return Refuse(Alert::kUnexpectedMessage, "too many records and messages without data");
}

std::unexpected<Error> RecordReader::Refuse(Alert alert, std::string_view cause) {
  alert_ = alert;
  return Fail("TLS protocol error: the peer sent {}", cause);
}

}  // namespace culvert::tls
