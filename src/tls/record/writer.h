// Seals TLS 1.3 records, straight into the output.
#pragma once

#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "tls/record/alert.h"
#include "tls/record/record.h"
#include "tls/record/session_state.h"
#include "tls/record/stream.h"
#include "tls/record/traffic_key.h"

namespace culvert::tls {

// Must not be used again after a failure.
class RecordWriter {
 public:
  // AES-GCM is good for 2^24.5 full records under one key (RFC 8446, section 5.5).
  static constexpr std::uint64_t kRecordsPerKey = std::uint64_t{1} << 24U;

  RecordWriter(TrafficKey key, Output& output) : key_(std::move(key)), output_(&output) {}

  // The key that seals, and whether a KeyUpdate is owed.
  [[nodiscard]] static Result<RecordWriter> Import(const SessionState& state, Output& output);
  void Export(SessionState& state) const;

  // One record of `head` and then `tail`, at most kMaxPlaintextBytes in all.
  [[nodiscard]] Result<> WriteData(Bytes head, Bytes tail);
  [[nodiscard]] Result<> WriteAlert(Alert alert);

  // The answer goes before our next data. So any number of requests get one answer, and a peer
  // that asks without reading cannot make the output grow.
  void OweKeyUpdate() { key_update_owed_ = true; }

 private:
  [[nodiscard]] Result<> WriteKeyUpdate();
  [[nodiscard]] Result<> WriteRecord(ContentType type, Bytes head, Bytes tail);

  TrafficKey key_;
  Output* output_;
  bool key_update_owed_ = false;
};

}  // namespace culvert::tls
