#include "tls/record/writer.h"

#include <algorithm>
#include <array>

#include "base/check.h"

namespace culvert::tls {
namespace {

// Up to this size, copying the pieces together is cheaper than a call into EVP for each.
constexpr std::size_t kEncryptInOneCallBytes = 2 * kKiB;

void WriteRecordHeader(MutableBytes record) {
  constexpr std::uint8_t kLegacyVersionByte = 3;
  const std::size_t length = record.size() - kHeaderBytes;
  const std::array<std::uint8_t, kHeaderBytes> header{
      std::to_underlying(ContentType::kApplicationData), kLegacyVersionByte, kLegacyVersionByte,
      static_cast<std::uint8_t>(length >> 8U), static_cast<std::uint8_t>(length)};
  std::ranges::copy(header, record.begin());
}

}  // namespace

Result<RecordWriter> RecordWriter::Import(const SessionState& state, Output& output) {
  Result<TrafficKey> key =
      TrafficKey::Import(state.cipher_suite, state.write, TrafficKey::Use::kEncrypt);
  if (!key) return std::unexpected(std::move(key).error());
  RecordWriter writer(*std::move(key), output);
  writer.key_update_owed_ = state.key_update_owed;
  return writer;
}

void RecordWriter::Export(SessionState& state) const {
  state.write.secret = key_.state().secret;
  state.write.sequence = key_.state().sequence;
  state.key_update_owed = key_update_owed_;
}

Result<> RecordWriter::WriteData(Bytes head, Bytes tail) {
  if (key_update_owed_ || key_.state().sequence >= kRecordsPerKey) [[unlikely]] {
    if (Result<> updated = WriteKeyUpdate(); !updated) return updated;
  }
  return WriteRecord(ContentType::kApplicationData, head, tail);
}

Result<> RecordWriter::WriteAlert(Alert alert) {
  constexpr std::uint8_t kWarning = 1;
  constexpr std::uint8_t kFatal = 2;
  const std::array message{alert == Alert::kCloseNotify ? kWarning : kFatal,
                           std::to_underlying(alert)};
  return WriteRecord(ContentType::kAlert, message, {});
}

Result<> RecordWriter::WriteKeyUpdate() {
  // The body is one byte, update_not_requested.
  constexpr std::array<std::uint8_t, 5> kMessage{std::to_underlying(HandshakeType::kKeyUpdate), 0,
                                                 0, 1, 0};
  key_update_owed_ = false;
  if (Result<> written = WriteRecord(ContentType::kHandshake, kMessage, {}); !written) {
    return written;
  }
  return key_.Update();
}

Result<> RecordWriter::WriteRecord(ContentType type, Bytes head, Bytes tail) {
  const std::size_t size = head.size() + tail.size();
  CULVERT_CHECK(size <= kMaxPlaintextBytes);
  const MutableBytes record =
      output_->Reserve(size + kRecordOverheadBytes).first(size + kRecordOverheadBytes);
  WriteRecordHeader(record);
  const MutableBytes inner = record.subspan(kHeaderBytes, size + 1);
  inner.back() = std::to_underlying(type);
  bool encrypted = false;
  if (size <= kEncryptInOneCallBytes) {
    std::copy_n(tail.data(), tail.size(), std::copy_n(head.data(), head.size(), inner.data()));
    encrypted = key_.Encrypt(record, {inner});
  } else {
    encrypted = key_.Encrypt(record, {head, tail, inner.last(1)});
  }
  if (!encrypted) return FailOpenSsl("cannot encrypt a TLS record");
  output_->Commit(record.size());
  return {};
}

}  // namespace culvert::tls
